"""Times each entry of PyTorch's OpInfo database that gk fuses, alone, beside eager."""

import argparse
import dataclasses
import itertools
import logging
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._subclasses import FakeTensorMode
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from tqdm import tqdm

from torch_gk._backend import observe

from .enlarging import ELEMENTS, LAYOUTS, enlargements
from .machine import describe_machine
from .markdown import digits, grid
from .publish import ROOT, fill
from .trial import tensors_in

DTYPES = "float32", "float64", "bfloat16", "int64"
RATIO, OVERHEAD_SECONDS = 1.15, 50e-6
SAMPLES_READ, SAMPLES_TRIED = 40, 8
ROUNDS, CLOSE_ROUNDS = 3, 15
# Above this, a sample's cost is not that of a million elements.
MOST_SECONDS = 0.25
WORST_SHOWN = 10


@dataclasses.dataclass(frozen=True)
class Timing:
    entry: str
    dtype: str
    layout: str
    eager: float
    gk: float

    @property
    def share_of_limit(self) -> float:
        return self.gk / (RATIO * self.eager + OVERHEAD_SECONDS)

    def cells(self) -> list[str]:
        times = (digits(1e6 * seconds) for seconds in (self.eager, self.gk))
        return [f"`{self.entry}`", self.dtype, self.layout, *times]


class _SizeLimit(TorchDispatchMode):
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if any(x.numel() > 16 * ELEMENTS for x in tensors_in(result)):
            raise OverflowError
        return result


def _function_of(op: Any) -> Callable[..., Any]:
    target = op.op
    return lambda first, args, kwargs: target(first, *args, **kwargs)


def _seconds(function: Callable[..., Any], arguments: Any) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def _samples(op: Any, dtype: torch.dtype) -> list[Any]:
    """The likeliest to grow come first: those of rank 2, then of higher ranks, then the largest."""

    def unlikeliness(arguments: Any) -> tuple[Any, ...]:
        tensors = tensors_in(arguments)
        rank = tensors[0].dim() if tensors else 0
        return rank < 2, any(1 in x.shape for x in tensors), rank, -sum(x.dim() for x in tensors)

    samples = itertools.islice(op.sample_inputs("cpu", dtype), SAMPLES_READ)
    found = [(sample.input, sample.args, sample.kwargs) for sample in samples]
    dense = [
        x for x in found if all(t.layout is torch.strided and t.numel() for t in tensors_in(x))
    ]
    return sorted(dense, key=unlikeliness)[:SAMPLES_TRIED]


def large_sample(op: Any, dtype: torch.dtype, layout: str) -> Any:
    """The first enlargement that eager accepts. Fake tensors show whether it would be huge."""
    function = _function_of(op)
    for sample in _samples(op, dtype):
        for arguments in filter(None, enlargements(sample, layout)):
            try:
                with FakeTensorMode() as mode, _SizeLimit():
                    function(*tree_map_only(torch.Tensor, mode.from_tensor, arguments))
                if _seconds(function, arguments) < MOST_SECONDS:
                    return arguments
            except Exception:
                continue
    return None


def compile_if_fused(function: Callable[..., Any], arguments: Any) -> Any:
    """None where some op has no expansion. One that the cost model leaves to ATen still counts."""
    torch._dynamo.reset()
    compiled = torch.compile(function, backend="gk", fullgraph=True, options={"strict": True})
    with observe() as graphs:
        try:
            compiled(*arguments)
        except torch._dynamo.exc.BackendCompilerFailed:
            raise
        except torch._dynamo.exc.TorchDynamoException:
            return None
    steps = [step for graph in graphs for step in graph.steps()]
    work = [step for step in steps if step.kind in ("kernel", "fallback")]
    counts = [step.kind == "kernel" or "faster" in step.reason for step in work]
    return compiled if work and all(counts) else None


def time_entry(op: Any, dtypes: list[str], layouts: list[str]) -> Iterator[Timing]:
    function = _function_of(op)
    supported = [name for name in dtypes if getattr(torch, name) in op.supported_dtypes("cpu")]
    for dtype, layout in itertools.product(supported, layouts):
        torch.manual_seed(0)
        arguments = large_sample(op, getattr(torch, dtype), layout)
        compiled = arguments and compile_if_fused(function, arguments)
        if not compiled:
            if (dtype, layout) == (supported[0], layouts[0]):
                return
            continue
        rounds: list[list[float]] = []
        while True:
            sides = function, compiled
            rounds.append([min(_seconds(f, arguments) for _ in range(2)) for f in sides])
            timing = Timing(
                op.full_name, dtype, layout, *map(statistics.median, zip(*rounds, strict=True))
            )
            if len(rounds) >= (CLOSE_ROUNDS if timing.share_of_limit > 0.9 else ROUNDS):
                break
        yield timing


def report(timings: list[Timing]) -> str:
    def spread(dtype: str) -> list[str]:
        group = [timing for timing in timings if timing.dtype == dtype]
        speedups = sorted(timing.eager / timing.gk for timing in group)
        picks = (speedups[round(share * (len(group) - 1))] for share in (0, 0.1, 0.5, 0.9, 1))
        over = sum(timing.share_of_limit > 1 for timing in group)
        return [dtype, str(len(group)), *(digits(pick, "x") for pick in picks), str(over)]

    header = [
        "Speed over eager",
        "Cases",
        "Least",
        "10%",
        "Median",
        "90%",
        "Most",
        "Over the limit",
    ]
    worst = sorted(timings, key=lambda timing: -timing.share_of_limit)[:WORST_SHOWN]
    entries = len({timing.entry for timing in timings})
    parts = [
        grid(header, map(spread, dict.fromkeys(timing.dtype for timing in timings))),
        grid(["The worst", "Dtype", "Layout", "Eager µs", "gk µs"], map(Timing.cells, worst)),
        f"{entries} entries, measured on {describe_machine('cpu')}.",
    ]
    return "\n\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ops", description=__doc__)
    parser.add_argument("names", nargs="*", help="entries to time (default: all)")
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=LAYOUTS)
    parser.add_argument("--verbose", action="store_true", help="prints each case")
    parser.add_argument("--publish", action="store_true", help="writes the result into docs/")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {op.full_name for op in op_db}:
        parser.error(f"OpInfo has no entry {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore")
    logging.disable()

    ops = [op for op in op_db if not arguments.names or op.full_name in arguments.names]
    timings = []
    for op in tqdm(ops, leave=False, disable=None):
        for timing in time_entry(op, arguments.dtypes, arguments.layouts):
            timings.append(timing)
            if arguments.verbose:
                print(*timing.cells(), f"{timing.share_of_limit:.2f}", flush=True)
    if not timings:
        parser.error("none of these entries fuses at a million elements")
    print(text := report(timings))
    if arguments.publish:
        fill(ROOT / "docs/benchmarks.md", "ops", text)


if __name__ == "__main__":
    main()
