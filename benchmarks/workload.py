"""What is timed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

T = TypeVar("T")


@dataclass
class Workload:
    function: Callable[..., Any]
    calls: Sequence[tuple[Any, ...]]
    """The arguments of each call. One timed step makes every call once."""
    leaves: tuple[torch.Tensor, ...] = ()
    """Where given, a call is a forward and a backward pass to these."""
    dynamic: bool = False
    script: Callable[[], Any] | None = None
    """Makes the TorchScript form, where tracing the first call will not do."""


@dataclass(frozen=True)
class Target:
    """Where a workload runs: in bfloat16 on CUDA, in float32 and at smaller sizes on the CPU."""

    device: str
    scale: float = 1
    small: bool = False
    """Takes the CPU's sizes on any device."""

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.device == "cuda" else torch.float32

    def pick(self, *, cuda: T, cpu: T) -> T:
        return cuda if self.device == "cuda" and not self.small else cpu

    def scaled(self, *, cuda: int, cpu: int) -> int:
        return max(1, round(self.scale * self.pick(cuda=cuda, cpu=cpu)))

    def randn(self, *shape: int, grad: bool = False) -> torch.Tensor:
        return torch.randn(shape, device=self.device, dtype=self.dtype, requires_grad=grad)


Builder = Callable[[Target], Workload]
