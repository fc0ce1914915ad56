"""The passes that must run before AOTAutograd differentiates a graph, and so cannot be C++."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from .._extension import extension
from . import log_softmax
from .attention import simplify_masks
from .attention_by_hand import gather_attention
from .byte_resizing import keep_byte_resizing
from .gathers import recompute_gathers
from .pool_strides import correct_pool_strides


class Pregrad:
    """The stage `pregrad` of csrc/options/optional_passes.h, for one of Dynamo's graphs."""

    def __init__(self, options: Any) -> None:
        self._options = options
        self._dump = extension().Dump(options.dump_as_text)
        self.applied: list[str] = []
        """The passes that have changed the graph."""

    def before_tracing(self, module: fx.GraphModule) -> None:
        is_enabled = self._options.enables(
            "pregrad", "simplify_masks", self._options.opt_level >= 2
        )
        if is_enabled and simplify_masks(module, self._options):
            self._record("simplify_masks", module)
        by_default = self._options.admits_every_op and self._options.opt_level >= 2
        is_enabled = self._options.enables("pregrad", "gather_attention", by_default)
        if is_enabled and gather_attention(module):
            self._record("gather_attention", module)
        is_enabled = self._options.enables("pregrad", "keep_byte_resizing", True)
        if is_enabled and keep_byte_resizing(module):
            self._record("keep_byte_resizing", module)
        is_enabled = self._options.enables("pregrad", "correct_pool_strides", True)
        if is_enabled and correct_pool_strides(module):
            self._record("correct_pool_strides", module)

    def decompositions(self, inputs: Sequence[Any]) -> dict[Any, Callable[..., Any]]:
        """The ops to spell out while a graph with these inputs is traced."""
        trains = torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in inputs)
        # Flags name whole ops, so they must find them whole.
        by_default = self._options.admits_every_op
        is_enabled = self._options.enables("pregrad", "split_log_softmax", by_default)
        return {log_softmax.WHOLE: log_softmax.split} if trains and is_enabled else {}

    def before_partitioning(self, joint: fx.GraphModule) -> None:
        if log_softmax.recompute_pieces(joint.graph):
            self._record("split_log_softmax", joint)
        by_default = self._options.admits_every_op
        is_enabled = self._options.enables("pregrad", "recompute_gathers", by_default)
        if is_enabled and recompute_gathers(joint.graph):
            self._record("recompute_gathers", joint)

    def _record(self, name: str, module: fx.GraphModule) -> None:
        self.applied.append(f"pregrad.{name}")
        if self._options.dump_as_text:
            self._dump.write(f"pregrad.{name}", module.print_readable(print_output=False))
