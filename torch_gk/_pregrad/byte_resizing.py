"""Keeps ATen's kernels for resizing images of bytes.

Tracing spells them out in floats. That is several times as slow as their 16-bit arithmetic, and
rounds some pixels the other way.
"""

import inspect
from typing import Any

import torch
import torch.nn.functional as F
from torch import fx

from .._annotations import example

_KERNELS = {
    torch._C._nn.upsample_bilinear2d: "bilinear",
    torch._C._nn.upsample_bicubic2d: "bicubic",
}


def _resize(
    image: torch.Tensor, size: Any, align_corners: bool, factors: Any, mode: str
) -> torch.Tensor:
    return F.interpolate(image, size, factors, mode, align_corners)


_library = torch.library.Library("gk_library", "FRAGMENT")
_library.define(
    "resize_bytes(Tensor image, SymInt[]? size, bool align_corners, float[]? factors, str mode)"
    " -> Tensor"
)
_library.impl("resize_bytes", _resize, "CPU")
torch.library.register_fake("gk_library::resize_bytes", _resize, lib=_library)


def keep_byte_resizing(module: fx.GraphModule) -> bool:
    found = {node: arguments for node in module.graph.nodes if (arguments := _arguments(node))}
    for node, arguments in found.items():
        node.target, node.args, node.kwargs = (
            torch.ops.gk_library.resize_bytes.default,
            arguments,
            {},
        )
    if found:
        module.recompile()
    return bool(found)


def _arguments(node: fx.Node) -> tuple[Any, ...] | None:
    """Those of `resize_bytes`, if it can stand for the node."""
    result = example(node)
    if node.target is not F.interpolate and node.target not in _KERNELS:
        return None
    if not isinstance(result, torch.Tensor) or result.dtype is not torch.uint8 or not result.is_cpu:
        return None
    if node.target in _KERNELS:
        is_plain = (
            len(node.args) == 4
            and not node.kwargs
            and isinstance(node.args[3], list | tuple | None)
        )
        return (*node.args, _KERNELS[node.target]) if is_plain else None
    given = inspect.signature(F.interpolate).bind(*node.args, **node.kwargs).arguments
    if given.get("mode") not in _KERNELS.values():
        return None
    if given.get("antialias") or given.get("recompute_scale_factor"):
        return None
    size, factors = _pair(given.get("size")), _pair(given.get("scale_factor"))
    if any(isinstance(factor, fx.Node) for factor in factors or ()):
        return None
    return given["input"], size, bool(given.get("align_corners")), factors, given["mode"]


def _pair(value: Any) -> Any:
    traced = example(value) if isinstance(value, fx.Node) else value
    return value if value is None or isinstance(traced, list | tuple) else [value, value]
