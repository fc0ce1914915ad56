"""Keeps the weights of long attention that is written by hand from being saved for the backward.

As one op, it saves a number for each query and makes the weights again a block at a time.
"""

import math
import operator
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional

from .._annotations import example, is_kept

# Up to here, saving the weights is the quicker way.
_LONGEST_SAVED_ROW = 512

_MATMULS = operator.matmul, torch.matmul, "matmul"
_SOFTMAXES = torch.softmax, functional.softmax, "softmax"
_PRODUCTS = operator.mul, torch.mul, "mul"
_QUOTIENTS = operator.truediv, torch.div, "div"


def gather_attention(module: fx.GraphModule) -> bool:
    """Returns whether there was any."""
    found = [(node, parts) for node in module.graph.nodes if (parts := _match(node))]
    for node, (scores, scale, hidden) in found:
        query, keys = scores.args
        with module.graph.inserting_before(node):
            arguments = query, keys, node.args[1], scale, hidden
            node.replace_all_uses_with(result := module.graph.call_function(_attend, arguments))
        result.meta = node.meta
        _erase_back_to(scores, node)
    if found:
        module.recompile()
    return bool(found)


def _attend(query: Any, keys: Any, value: Any, scale: float, hidden: Any) -> torch.Tensor:
    key, mask = keys.mT, None if hidden is None else ~hidden
    if hidden is not None:
        # The op adds its mask to the scores, which would let a NaN in padding through.
        key = key.masked_fill(hidden.all(-2).unsqueeze(-1), 0)
    result = functional.scaled_dot_product_attention(query, key, value, mask, scale=scale)
    if hidden is not None:
        result = result.masked_fill(hidden.all(-1, keepdim=True), math.nan)
    return result.contiguous()


def _erase_back_to(first: fx.Node, node: Any) -> None:
    operand = node.args[0]
    node.graph.erase_node(node)
    if node is not first:
        _erase_back_to(first, operand)


def _is(node: Any, targets: tuple[Any, ...]) -> bool:
    """Whether it is such a call, and no more than a step on the way."""
    is_call = isinstance(node, fx.Node) and node.op.startswith("call_") and node.target in targets
    return is_call and not is_kept(node.meta) and bool(node.args) and len(node.users) == 1


def _changes_nothing(node: Any) -> bool:
    if _is(node, (functional.dropout,)):
        given = dict(zip(("input", "p", "training"), node.args, strict=False)) | node.kwargs
        return given.get("p") == 0 or given.get("training") is False
    return _is(node, ("to", "type_as", "float")) and example(node) is example(node.args[0])


def _match(result: Any) -> tuple[Any, float, Any] | None:
    """The product of queries and keys, its scale, and the mask of what is hidden, or None."""
    if result.op == "placeholder" or result.target not in _MATMULS or len(result.args) != 2:
        return None
    node, scale = result.args[0], 1.0
    hidden: Any = None
    while _changes_nothing(node):
        node = node.args[0]
    if not _is(node, _SOFTMAXES) or (*node.args, node.kwargs.get("dim"))[1] not in (-1, 3):
        return None
    weights, node = example(node), node.args[0]
    if _is(node, ("masked_fill", torch.masked_fill)) and node.args[2:] == (-math.inf,):
        node, hidden = node.args[:2]
    if _is(node, _PRODUCTS + _QUOTIENTS) and not node.kwargs:
        if type(node.args[1]) not in (int, float) or not 0 < node.args[1] < math.inf:
            return None
        node, scale = node.args[0], node.args[1] ** (1 if node.target in _PRODUCTS else -1)
    if not _is(node, _MATMULS) or len(node.args) != 2:
        return None
    operands = [example(x) for x in (*node.args, result.args[1])]
    reads = [*node.args, *[hidden] * (hidden is not None)]
    # The one op reads them later than the first product did.
    is_intact = all(example(x)._version == 0 for x in reads)
    has_matrix = hidden is None or example(hidden).dim() >= 2
    # Autocast may cover the last product alone.
    fits = is_intact and has_matrix and example(result).dtype == weights.dtype
    return (node, scale, hidden) if fits and _pays(weights, *operands) else None


def _pays(weights: Any, query: Any, keys: Any, value: Any) -> bool:
    if not (weights.requires_grad and weights.is_cpu and query.dim() == keys.dim() == 4):
        return False
    length = weights.shape[-1]
    pairs = [
        *zip(keys.mT.shape, value.shape, strict=False),
        *zip(query.shape[:2], keys.shape, strict=False),
    ]
    return (
        weights.dtype == query.dtype == keys.dtype == value.dtype
        and value.dim() == weights.dim() == 4
        and all(statically_known_true(a == b) for a, b in pairs)
        and (length if isinstance(length, int) else length.node.hint or 0) > _LONGEST_SAVED_ROW
    )
