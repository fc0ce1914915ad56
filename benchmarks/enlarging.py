"""Grows one of OpInfo's small samples to about a million elements."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map

from .trial import tensors_in

ELEMENTS = 1 << 20
THIN = 4
LAYOUTS = "square", "thin", "transposed"
# OpInfo's values are repeated. This many keep a branch predictor from learning them.
_PERIOD = 65521


def enlargements(arguments: Any, layout: str) -> Iterator[Any]:
    """Guesses at what the sample would be if it were large, the likeliest first.

    The last two dimensions of the first tensor grow or, failing that, only its first.
    """
    tensors = tensors_in(arguments)
    if not tensors or not tensors[0].dim() or not all(x.numel() for x in tensors):
        return
    old = tuple(tensors[0].shape)
    shapes = [(ELEMENTS // math.prod(old[1:]), *old[1:])]
    if len(old) > 1:
        area = ELEMENTS // math.prod(old[:-2])
        side = THIN if layout == "thin" else math.isqrt(area)
        shapes.insert(0, (*old[:-2], area // side, side))
    elif layout != "square":
        return
    for new in shapes:
        yield _grown(arguments, old, new, layout == "transposed")


def _grown(arguments: Any, old: Sequence[int], new: Sequence[int], transposes: bool) -> Any:
    def grown_shape(shape: Sequence[int]) -> list[int]:
        """A size grows with the one that it is aligned with or, failing that, equal to."""
        aligned = dict(enumerate(zip(old[::-1], new[::-1], strict=True)))
        by_value = dict(zip(old, new, strict=True)) | {1: 1}
        return [
            aligned[i][1] if i in aligned and aligned[i][0] == size else by_value.get(size, size)
            for i, size in enumerate(shape[::-1])
        ][::-1]

    def grow(x: Any) -> Any:
        if _is_shape(x):
            return type(x)(grown_shape(x)) if tuple(x) == tuple(old[-len(x) :]) else x
        if not isinstance(x, torch.Tensor) or not x.dim():
            return x
        shape = grown_shape(x.shape)
        if math.prod(shape) > 4 * ELEMENTS:
            raise OverflowError
        return _filled(x, shape, transposes and x.dim() > 1)

    try:
        return tree_map(grow, arguments, is_leaf=_is_shape)
    except OverflowError:
        return None


def _is_shape(x: Any) -> bool:
    return isinstance(x, tuple | list) and bool(x) and all(type(size) is int for size in x)


def _filled(x: torch.Tensor, shape: list[int], transposed: bool) -> torch.Tensor:
    """Of the sample's own values, so that they are in the op's domain."""
    count = math.prod(shape)
    period = x.flatten()[torch.randint(x.numel(), (min(count, _PERIOD),))]
    values = period.repeat(-(-count // len(period)))[:count]
    return values.view(*shape[:-2], shape[-1], shape[-2]).mT if transposed else values.view(shape)
