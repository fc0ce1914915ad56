"""Times seeded random matrix products beside torch.mm."""

import argparse
import dataclasses
import random
import statistics
import time
from collections.abc import Callable

import torch
from tqdm import tqdm

from torch_gk._backend import observe
from torch_gk._program import CompiledGraph

from .machine import describe_machine
from .markdown import grid
from .publish import ROOT, fill

LONGEST_SIDE = 4096
ROUNDS, ROUND_SECONDS = 7, 0.01
WORST_SHOWN = 3


@dataclasses.dataclass(frozen=True)
class Product:
    rows: int
    terms: int
    columns: int
    transposed: tuple[bool, bool]

    @classmethod
    def draw(cls, rng: random.Random) -> "Product":
        """Each doubling of a side is as likely as any other."""
        rows, terms, columns = (round(LONGEST_SIDE ** rng.random()) for _ in range(3))
        return cls(rows, terms, columns, (rng.random() < 0.5, rng.random() < 0.5))

    def factors(self) -> list[torch.Tensor]:
        shapes = (self.rows, self.terms), (self.terms, self.columns)
        return [
            torch.randn(shape[::-1]).T if transposed else torch.randn(shape)
            for shape, transposed in zip(shapes, self.transposed, strict=True)
        ]

    def __str__(self) -> str:
        left, right = ("ᵀ" * transposed for transposed in self.transposed)
        return f"[{self.rows}, {self.terms}]{left} @ [{self.terms}, {self.columns}]{right}"


def seconds(call: Callable[[], object], repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def speedup(product: Product) -> float:
    """Of the compiled graph alone. Dynamo's guards take longer than half of these products."""
    a, b = product.factors()
    graphs: list[CompiledGraph] = []
    torch._dynamo.reset()
    with observe(graphs):
        torch.compile(lambda a, b: torch.mm(a, b), backend="gk", options={"strict": True})(a, b)
    program = graphs[0].program
    exact = a.double() @ b.double()
    if not (program([a, b])[0] - exact).norm() <= 1e-6 * a.norm() * b.norm():
        raise ArithmeticError(f"{product} is wrong")

    calls = (lambda: torch.mm(a, b)), (lambda: program([a, b]))
    repeats = max(1, round(ROUND_SECONDS / seconds(calls[0], 3)))
    rounds = [[seconds(call, repeats) for call in calls] for _ in range(ROUNDS)]
    return statistics.median(eager / gk for eager, gk in rounds)


def report(speedups: dict[Product, float]) -> str:
    ranked = sorted(speedups, key=speedups.__getitem__)
    ratios = [speedups[product] for product in ranked]
    rows = [
        ["Geometric mean", f"**{statistics.geometric_mean(ratios):.2f}x**"],
        ["Median", f"{statistics.median(ratios):.2f}x"],
        *([f"`{product}`", f"{speedups[product]:.2f}x"] for product in ranked[:WORST_SHOWN]),
    ]
    table = grid([f"{len(ranked)} products, and the worst", "Over `torch.mm`"], rows)
    return f"{table}\n\nMeasured on {describe_machine('cpu')}."


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.products", description=__doc__)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--publish", action="store_true", help="writes the result into docs/")
    arguments = parser.parse_args()
    if arguments.count < 1:
        parser.error("--count must be positive")
    rng = random.Random(arguments.seed)
    products = [Product.draw(rng) for _ in range(arguments.count)]
    text = report({each: speedup(each) for each in tqdm(products, leave=False, disable=None)})
    print(text)
    if arguments.publish:
        fill(ROOT / "docs/benchmarks.md", "products", text)


if __name__ == "__main__":
    main()
