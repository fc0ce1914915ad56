"""Gives `max_pool1d` eager's strides.

Where no gradient is needed, the CPU has a kernel whose result is contiguous. Tracing goes by way of
`max_pool2d`, whose result keeps its channels last.
"""

import torch
import torch.nn.functional as F
from torch import fx

from .._annotations import example
from .._transcribe import nodes_within


def correct_pool_strides(module: fx.GraphModule) -> bool:
    found = [node for node in nodes_within(module) if _is_mistraced(node)]
    for node in found:
        users = list(node.users)
        with node.graph.inserting_after(node):
            contiguous = node.graph.call_method("contiguous", (node,))
        for user in users:
            user.replace_input_with(node, contiguous)
    for owner in {node.graph.owning_module for node in found}:
        assert owner is not None
        owner.recompile()
    return bool(found)


def _is_mistraced(node: fx.Node) -> bool:
    result = example(node)
    if node.target not in (F.max_pool1d, torch.max_pool1d) or not isinstance(result, torch.Tensor):
        return False
    return result.is_cpu and not result.requires_grad and not result.is_contiguous()
