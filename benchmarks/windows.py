"""Times seeded random convolutions and poolings, each alone, beside eager."""

import dataclasses
import math
import random
from typing import Any

import torch
import torch.nn.functional as F

from .lone import main

MOST_MULTIPLY_ADDS = 2e9


@dataclasses.dataclass(frozen=True)
class Sliding:
    op: str
    shapes: list[tuple[int, ...]]
    options: dict[str, Any]
    has_channels_last: bool

    def operands(self) -> list[torch.Tensor]:
        tensors = [torch.randn(shape) for shape in self.shapes]
        if self.has_channels_last:
            return [x.movedim(1, -1).contiguous().movedim(-1, 1) for x in tensors]
        return tensors

    def apply(self, *operands: torch.Tensor) -> torch.Tensor:
        return getattr(F, self.op)(*operands, **self.options)

    def __str__(self) -> str:
        arguments = [*map(list, self.shapes), *(f"{k}={v}" for k, v in self.options.items())]
        layout = ", channels last" * self.has_channels_last
        return f"{self.op}({', '.join(map(str, arguments))}){layout}"


def draw(rng: random.Random) -> Sliding:
    rank = rng.choice([1, 2, 2, 2])
    side = round(8 * (14 if rank == 2 else 500) ** rng.random())
    inputs, outputs = (rng.choice([3, 16, 24, 32, 64, 96, 128, 256, 512]) for _ in range(2))
    image = (rng.choice([1, 1, 2, 8]), inputs, *[side] * rank)
    taps, has_channels_last = rng.choice([1, 3, 3, 3, 5, 7]), rank == 2 and rng.random() < 0.4
    options: dict[str, Any] = {"stride": rng.choice([1, 1, 2]), "padding": taps // 2}
    if math.prod(image) * outputs * taps**rank > MOST_MULTIPLY_ADDS:
        return draw(rng)
    if rng.random() < 0.25:
        kind = rng.choice(["max", "avg", "adaptive_avg"])
        is_adaptive = kind == "adaptive_avg"
        options = {"output_size": taps} if is_adaptive else {"kernel_size": max(taps, 2), **options}
        return Sliding(f"{kind}_pool{rank}d", [image], options, has_channels_last)
    groups = options["groups"] = rng.choice([1, 1, 1, math.gcd(inputs, outputs, 4), inputs])
    outputs = inputs if groups == inputs else outputs
    is_transposed = rng.random() < 0.15
    options["dilation"] = rng.choice([1, 1, 1, 2]) if side > 2 * taps else 1
    ends = (inputs, outputs // groups) if is_transposed else (outputs, inputs // groups)
    op = f"conv{'_transpose' * is_transposed}{rank}d"
    return Sliding(op, [image, (*ends, *[taps] * rank)], options, has_channels_last)


if __name__ == "__main__":
    main("windows", __doc__, draw)
