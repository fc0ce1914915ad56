"""Tells frozen weights of optimizers' steps, since fused ones leave version counters alone."""

import functools
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from ._extension import extension


@functools.cache
def watch_steps() -> None:
    register_optimizer_step_post_hook(_note_step)


def _note_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    # A compiled step counts its writes.
    if torch.compiler.is_compiling():
        return
    groups = optimizer.param_groups
    extension().note_writes([p for group in groups for p in group["params"]])
