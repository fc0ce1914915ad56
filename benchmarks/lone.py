"""Times seeded random cases of one op beside eager, for the benchmarks that draw them."""

import argparse
import random
import statistics
import time
from collections.abc import Callable
from typing import Protocol

import torch
from tqdm import tqdm

from torch_gk._backend import observe
from torch_gk._program import CompiledGraph

from .machine import describe_machine
from .markdown import grid, times
from .publish import ROOT, fill

ROUNDS, ROUND_SECONDS = 7, 0.01
WORST_SHOWN = 3


class Case(Protocol):
    def operands(self) -> list[torch.Tensor]: ...
    def apply(self, *operands: torch.Tensor) -> torch.Tensor: ...


def seconds(call: Callable[[], object], repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def speedup(case: Case) -> float:
    """Of the compiled graph alone. Dynamo's guards take longer than many of these ops."""
    operands = case.operands()
    graphs: list[CompiledGraph] = []
    torch._dynamo.reset()
    with observe(graphs):
        torch.compile(case.apply, backend="gk", options={"strict": True})(*operands)
    program = graphs[0].program
    wide = [operand.double() for operand in operands]
    error = (program(list(operands))[0] - case.apply(*wide)).norm()
    if not error <= 1e-6 * case.apply(*map(abs, wide)).norm():
        raise ArithmeticError(f"{case} is wrong")

    calls = (lambda: case.apply(*operands)), (lambda: program(list(operands)))
    repeats = max(1, round(ROUND_SECONDS / seconds(calls[0], 3)))
    rounds = [[seconds(call, repeats) for call in calls] for _ in range(ROUNDS)]
    return statistics.median(eager / gk for eager, gk in rounds)


def report(name: str, speedups: list[tuple[float, str]], shown: int) -> str:
    ratios = [ratio for ratio, _ in speedups]
    rows = [
        ["Geometric mean", f"**{times(statistics.geometric_mean(ratios))}**"],
        ["Median", times(statistics.median(ratios))],
        *([f"`{case}`", times(ratio)] for ratio, case in sorted(speedups)[:shown]),
    ]
    table = grid([f"{len(ratios)} {name}, and the worst", "Over eager"], rows)
    return f"{table}\n\nMeasured on {describe_machine('cpu')}."


def main(name: str, description: str | None, draw: Callable[[random.Random], Case]) -> None:
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{name}", description=description)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--worst", type=int, default=WORST_SHOWN, help="how many cases to list")
    parser.add_argument("--publish", action="store_true", help="writes the result into docs/")
    arguments = parser.parse_args()
    if arguments.count < 1:
        parser.error("--count must be positive")
    rng = random.Random(arguments.seed)
    cases = [draw(rng) for _ in range(arguments.count)]
    speedups = [(speedup(case), str(case)) for case in tqdm(cases, leave=False, disable=None)]
    print(text := report(name, speedups, arguments.worst))
    if arguments.publish:
        fill(ROOT / "docs/benchmarks.md", name, text)
