"""Keeps rows that were gathered many times over from being saved for the backward.

A graph network reads each node's features once for every edge. The backward can read them again.
"""

from typing import Any

import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from .._aliasing import storage_of

_LEAST_GROWTH = 2


def recompute_gathers(joint: fx.Graph) -> bool:
    """Returns whether there was any."""
    gathers = joint.find_nodes(op="call_function", target=torch.ops.aten.index_select.default)
    # The caller may write to an input before the backward, since eager would not have saved it.
    inputs = set(map(storage_of, joint.find_nodes(op="placeholder")))
    gathers = [node for node in gathers if storage_of(node.args[0]) not in inputs]
    found = [node for node in gathers if _is_free_to_mark(node) and _grows(node)]
    for node in found:
        node.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE
        for operand in node.all_input_nodes:
            operand.meta.setdefault("recompute", CheckpointPolicy.MUST_SAVE)
    return bool(found)


def _is_free_to_mark(node: fx.Node) -> bool:
    return "recompute" not in node.meta and node.meta.get("partitioner_tag") != "is_backward"


def _grows(node: Any) -> bool:
    sizes = (x.meta["val"].numel() for x in (node, node.args[0]))
    hints: Any = (size.node.hint if isinstance(size, torch.SymInt) else size for size in sizes)
    result, source = hints
    return bool(result and source and result >= _LEAST_GROWTH * source)
