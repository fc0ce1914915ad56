"""Brings an exported program to the ATen ops that torch.compile would have handed to gk."""

import functools
import warnings
from typing import Any

import torch
from torch import fx
from torch._C import DispatchKey
from torch._export.utils import _collect_all_valid_cia_ops, _get_decomp_for_cia
from torch._higher_order_ops.auto_functionalize import auto_functionalized_v2
from torch.export import ExportedProgram
from torch.export._remove_effect_tokens_pass import _remove_effect_tokens

from .._aliasing import copy_of
from .._flex import expand_flex_attention
from .._mutations import call_mutating_ops_directly
from .._stride_tags import obey_stride_tags
from .._transcribe import nodes_within

aten = torch.ops.aten

# On a GPU they turn into calls of its libraries, which no other device has.
_WHOLE_ON_GPUS = aten.scaled_dot_product_attention.default, aten.batch_norm.default
# See torch_gk/_pregrad/byte_resizing.py.
_WHOLE_ON_BYTES = aten.upsample_bilinear2d.vec, aten.upsample_bicubic2d.vec


def lower(exported: ExportedProgram) -> ExportedProgram:
    """A functional copy, with tensor subclasses taken apart and only composite ops spelled out."""
    nodes: list[Any] = list(nodes_within(exported.graph_module))
    whole = {node.target for node in nodes if _stays_whole(node)}
    table = {op: _get_decomp_for_cia(op) for op in _collect_all_valid_cia_ops() - whole}
    # The operators of torch_gk.fuse give their ops back, to be fused with all the rest.
    for op in (node.target for node in nodes if getattr(node.target, "namespace", "") == "gk"):
        table[op] = functools.partial(op._op_dk, DispatchKey.CompositeExplicitAutograd)
    with warnings.catch_warnings():
        # PyTorch's own copying of tree specs raises it.
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
        # The form that can describe views of a mutated tensor, and that torch.compile uses.
        with torch._export.config.patch(enable_auto_functionalized_v2_for_export=True):
            try:
                return _remove_effect_tokens(exported.run_decompositions(table))
            except Exception as error:
                raise ValueError(f"PyTorch's run_decompositions failed: {error!r}") from error


def prepare(module: fx.GraphModule) -> None:
    """Rewrites the higher-order ops that would need Python."""
    call_mutating_ops_directly(module)
    for call in module.graph.find_nodes(op="call_function", target=auto_functionalized_v2):
        with module.graph.inserting_before(call):
            call.update_kwarg("_all_bases", list(map(copy_of, call.kwargs["_all_bases"])))
    call_mutating_ops_directly(module)
    obey_stride_tags(module)
    expand_flex_attention(module)


def _stays_whole(node: Any) -> bool:
    if node.target in _WHOLE_ON_GPUS:
        return node.meta["val"].is_cuda
    return node.target in _WHOLE_ON_BYTES and node.meta["val"].dtype is torch.uint8
