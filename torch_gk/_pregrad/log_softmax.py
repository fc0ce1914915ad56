"""Keeps a log-softmax from being saved for the backward.

Over a vocabulary it is the largest tensor of a model, and the loss reads one element of each row.
Spelled out, it can be made again from its operand and two numbers per row, inside the kernel that
needs it.
"""

from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils.checkpoint import CheckpointPolicy

from .._annotations import is_kept

aten = torch.ops.aten

WHOLE = aten._log_softmax.default
_CHEAP = (aten.sub.Tensor, aten._to_copy.default)
_ALIASES = (aten.detach.default, aten.alias.default)


def split(x: torch.Tensor, dim: int, half_to_float: bool) -> Any:
    has_rows = x.dim() > 0 and statically_known_true(x.shape[dim] > 1)
    if is_kept(fx.traceback.get_current_meta()) or not (has_rows and x.is_floating_point()):
        return NotImplemented
    wide = x.contiguous().to(torch.promote_types(x.dtype, torch.float32))
    shifted = wide - wide.amax(dim, keepdim=True)
    result = shifted - shifted.exp().sum(dim, keepdim=True).log()
    return result if half_to_float else result.to(x.dtype)


def recompute_pieces(joint: fx.Graph) -> bool:
    """Tells the partitioner not to save what `split` made. Returns whether there was any."""
    remade: set[fx.Node] = set()
    for node in joint.nodes:
        is_piece = node.target in _CHEAP and _is_of_split(node)
        if is_piece or (node.target in _ALIASES and node.args[0] in remade):
            remade.add(node)
            node.meta.setdefault("recompute", CheckpointPolicy.MUST_RECOMPUTE)
            _save_operand(node)
    return bool(remade)


def _is_of_split(node: fx.Node) -> bool:
    # torch 2.11 keeps a copy of the op there, which is not equal to it.
    return str(node.meta.get("original_aten")) == str(WHOLE)


def _save_operand(node: fx.Node) -> None:
    """Stops the recomputing short of other tensors, which may change before the backward."""
    while len(operands := _tensor_operands(node)) == 1 or _is_of_split(node):
        node = operands[0]
    if operands:
        node.meta.setdefault("recompute", CheckpointPolicy.MUST_SAVE)


def _tensor_operands(node: fx.Node) -> list[fx.Node]:
    return [x for x in node.all_input_nodes if isinstance(x.meta.get("val"), torch.Tensor)]
