"""Times seeded random matrix products beside torch.mm."""

import dataclasses
import random

import torch

from .lone import main

LONGEST_SIDE = 4096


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

    def operands(self) -> list[torch.Tensor]:
        shapes = (self.rows, self.terms), (self.terms, self.columns)
        return [
            torch.randn(shape[::-1]).T if transposed else torch.randn(shape)
            for shape, transposed in zip(shapes, self.transposed, strict=True)
        ]

    def apply(self, *operands: torch.Tensor) -> torch.Tensor:
        return torch.mm(operands[0], operands[1])

    def __str__(self) -> str:
        left, right = ("ᵀ" * transposed for transposed in self.transposed)
        return f"[{self.rows}, {self.terms}]{left} @ [{self.terms}, {self.columns}]{right}"


if __name__ == "__main__":
    main("products", __doc__, Product.draw)
