"""Gives attention the mask that its fast kernels need.

PyTorch picks attention's kernel while AOTAutograd traces, so this runs on Dynamo's graph.
"""

import functools
from typing import Any

import torch
from torch import fx

from .._annotations import example, is_kept
from .constant_masks import Hides, what_it_hides

_PARAMETERS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")


def simplify_masks(module: fx.GraphModule, options: Any) -> bool:
    """Drops a mask that hides nothing, and says is_causal for one that hides the future.

    Model code builds such masks when it is traced, because it cannot look at their values.
    """
    attention = torch.nn.functional.scaled_dot_product_attention
    hidden_by = functools.cache(lambda mask: what_it_hides(mask, options))
    changed = False
    for node in module.graph.find_nodes(op="call_function", target=attention):
        arguments = dict(zip(_PARAMETERS, node.args, strict=False)) | node.kwargs
        mask = arguments.get("attn_mask")
        if not isinstance(mask, fx.Node) or arguments.get("is_causal") or is_kept(node.meta):
            continue
        if update := _simpler_mask(node, arguments, hidden_by(mask)):
            node.args, node.kwargs = (), arguments | update
            changed = True
    if changed:
        module.recompile()
    return changed


def _simpler_mask(node: fx.Node, arguments: dict[str, Any], hidden: Hides) -> dict[str, Any]:
    if hidden is Hides.NOTHING:
        return {"attn_mask": None}
    if hidden is Hides.FUTURE and _may_say_is_causal(arguments):
        return {"attn_mask": None, "is_causal": True}
    mask = arguments["attn_mask"]
    traced = example(mask)
    last_stride = traced.stride()[-1:] if traced is not None and traced.is_cuda else ()
    # CUDA's fused kernels refuse a mask that is broadcast along the keys.
    if last_stride and type(last_stride[0]) is int and last_stride[0] == 0:
        with node.graph.inserting_before(node):
            return {"attn_mask": node.graph.call_method("contiguous", (mask,))}
    return {}


def _may_say_is_causal(arguments: dict[str, Any]) -> bool:
    mask_shape = example(arguments["attn_mask"]).shape[-2:]
    lengths = [example(arguments[name]).shape[-2] for name in ("query", "key")]
    is_square = all(type(n) is int and mask_shape == (n, n) for n in lengths)
    # Causal kernels scale after they mask, and only a positive factor leaves -inf as it is.
    scale, limits = arguments.get("scale"), torch.finfo(torch.float32)
    is_positive = isinstance(scale, int | float) and limits.tiny <= scale <= limits.max
    return is_square and (scale is None or is_positive)
