"""One workload under one backend. Each trial lives in a process of its own."""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from . import backends, memory, suites
from .workload import Target, Workload

# Long enough to hide the clock and a device's synchronization.
SAMPLE_SECONDS = 0.003


@dataclass(frozen=True)
class Settings:
    target: Target
    dynamic: bool
    gk_options: dict[str, str]


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def relative_distance(got: list[Tensor], want: list[Tensor], noise: float) -> float:
    """The largest relative L2 distance. `noise` excuses gradients that are all rounding error."""
    if [(t.shape, t.dtype) for t in got] != [(t.shape, t.dtype) for t in want]:
        return float("inf")
    norms = [tensor.double().nan_to_num(0, 0, 0).norm().item() for tensor in want]
    floor = max(noise * max(norms, default=0), 1e-300)
    distances = [0.0]
    for ours, eager, norm in zip(got, want, norms, strict=True):
        same = (ours == eager) | (ours.isnan() & eager.isnan())
        gap = (ours.double() - eager.double()).masked_fill(same, 0).nan_to_num(float("inf"))
        distances.append(gap.norm().item() / max(norm, floor))
    return max(distances)


def tolerances(dtypes: set[torch.dtype], is_deep: bool) -> tuple[float, float]:
    """The `noise` and the largest distance allowed where what is compared has these dtypes.

    Halves may be two roundings apart after one kernel, and eight after the layers of a model.
    """
    halves = [torch.finfo(dtype).eps for dtype in dtypes & {torch.float16, torch.bfloat16}]
    return (1e-2, (8 if is_deep else 2) * max(halves)) if halves else (1e-3, 1e-3)


class Trial:
    def __init__(self, name: str, backend: str, settings: Settings) -> None:
        self.backend, self.settings, self.device = backend, settings, settings.target.device
        # A one-line function pays for the backend's imports, so the first call need not.
        tiny = Workload(lambda x: x.sin() + 1, [(torch.ones(8, device=self.device),)])
        if backend in backends.COMPILERS:
            backends.prepare(backend, tiny, {})(*tiny.calls[0])
        torch.manual_seed(0)
        self.workload = suites.build(name, settings.target)
        self.workload.dynamic |= settings.dynamic
        self.is_deep = suites.suite_of(name) != "kernels"
        self.function = self.workload.function
        self.tangents: dict[int, Tensor] = {}

    def first_step(self) -> float:
        start = time.perf_counter()
        self.function = backends.prepare(self.backend, self.workload, self.settings.gk_options)
        self._seconds(self._step, 1)
        return time.perf_counter() - start

    def step_seconds(self, duration: float) -> float:
        time.sleep(0.05)  # The threads of the trial before are still spinning.
        return self._seconds_over(self._step, duration)

    def copy_seconds(self, duration: float) -> float:
        """The time of a plain copy that moves as many bytes as a step must."""
        inputs = tensors_in(self.workload.calls)
        versions = [tensor._version for tensor in inputs]
        written = tensors_in([result for result, _ in self._results(self.function)])
        written += [t for t, version in zip(inputs, versions, strict=True) if t._version != version]
        read = [*inputs, *self.tangents.values()]
        moved = sum(sum({t.data_ptr(): t.nbytes for t in ts}.values()) for ts in (read, written))
        source, sink = torch.ones(2, moved // 8, device=self.device)
        return min(self._seconds_over(lambda: sink.copy_(source), duration) for _ in range(3))

    def error(self) -> tuple[float, bool]:
        """The distance from eager on input values not seen before, and whether it is too large."""
        inputs = tensors_in(self.workload.calls)
        unseen = [tensor.detach().flip(-1 if tensor.dim() else ()) for tensor in inputs]

        def answers(function: Callable[..., Any]) -> list[list[Tensor]]:
            for tensor, value in zip(inputs, unseen, strict=True):
                tensor.detach().copy_(value)
            torch.manual_seed(0)
            parts = (part for call in self._results(function) for part in call)
            return [[tensor.detach().clone() for tensor in tensors_in(part)] for part in parts]

        want, got = answers(self.workload.function), answers(self.function)
        noise, limit = tolerances({t.dtype for t in tensors_in(want)}, self.is_deep)
        error = max(relative_distance(*pair, noise) for pair in zip(got, want, strict=True))
        return error, error > limit

    def peak_bytes(self) -> int:
        """Counts what the compiled function keeps between calls, by discarding it afterwards."""
        memory.reset_peak(self.device)
        self._step()
        peak = memory.peak(self.device)
        self.function = self.workload.function
        torch.compiler.reset()
        return max(0, peak - memory.reset_peak(self.device))

    def _results(self, function: Callable[..., Any]) -> Iterator[tuple[Any, tuple[Any, ...]]]:
        """Each call's outputs and gradients, and its arguments, which it may have changed."""
        leaves = self.workload.leaves
        for index, arguments in enumerate(self.workload.calls):
            if self.backend.endswith("-graphs"):
                torch.compiler.cudagraph_mark_step_begin()
            with torch.set_grad_enabled(bool(leaves)):
                result = function(*arguments)
            if leaves:
                if index not in self.tangents:
                    self.tangents[index] = torch.randn_like(result)
                result = result, torch.autograd.grad(result, leaves, self.tangents[index])
            yield result, arguments

    def _step(self) -> None:
        for _ in self._results(self.function):
            pass

    def _seconds_over(self, action: Callable[[], object], duration: float) -> float:
        """The median ignores the first runs, which refill the caches after another trial's turn."""
        samples = [self._seconds(action, 1)]
        end = time.perf_counter() + duration
        while time.perf_counter() < end or len(samples) < 3:
            samples.append(self._seconds(action, max(1, int(SAMPLE_SECONDS / samples[-1]))))
        return statistics.median(samples)

    def _seconds(self, action: Callable[[], object], repeats: int) -> float:
        synchronize = torch.get_device_module(self.device).synchronize
        synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            action()
        synchronize()
        return (time.perf_counter() - start) / repeats
