"""Obeys a custom op's tag `needs_contiguous_strides`.

The other tags ask for the traced strides or their order, which every call gets anyway.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._higher_order_ops import auto_functionalize
from torch._library.utils import get_layout_constraint_tag, zip_schema
from torch._ops import OpOverload
from torch._prims_common import make_contiguous_strides_for
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from ._aliasing import copy_of

# The higher-order ops that run a mutating op on copies, and what does so.
_FUNCTIONALIZERS: dict[Any, Callable[..., Any]] = {
    auto_functionalize.auto_functionalized: auto_functionalize.auto_functionalized_dense,
    auto_functionalize.auto_functionalized_v2: auto_functionalize.auto_functionalized_v2_dense,
}


def obey_stride_tags(module: fx.GraphModule) -> None:
    calls = [node for node in module.graph.nodes if _needs_contiguous(_op_of(node))]
    for call in calls:
        if call.target in _FUNCTIONALIZERS:
            call.target = _on_contiguous_operands(_FUNCTIONALIZERS[call.target])
        else:
            for operand in call.all_input_nodes:
                call.replace_input_with(operand, _contiguous_before(call, operand))
    if calls:
        module.recompile()


def _op_of(node: fx.Node) -> Any:
    """The op that it calls, itself or through a higher-order op."""
    return next((x for x in (node.target, *node.args[:2]) if isinstance(x, OpOverload)), None)


def _needs_contiguous(op: OpOverload | None) -> bool:
    return op is not None and get_layout_constraint_tag(op) == torch.Tag.needs_contiguous_strides


def _is_strided(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout is torch.strided


def _contiguous_before(call: fx.Node, operand: fx.Node) -> fx.Node:
    """The copy fuses into the kernel that makes the operand."""
    value: Any = operand.meta.get("val")
    if not _is_strided(value):
        return operand
    pairs = zip(value.stride(), make_contiguous_strides_for(value.shape), strict=True)
    if all(statically_known_true(stride == wanted) for stride, wanted in pairs):
        return operand
    with call.graph.inserting_before(call):
        return copy_of(operand, memory_format=torch.contiguous_format)


def _on_contiguous_operands(functionalizer: Callable[..., Any]) -> Callable[..., Any]:
    """The op's operands are views that `functionalizer` makes, so they are caught as it runs."""

    def auto_functionalized(*args: Any, **kwargs: Any) -> Any:
        with _ContiguousOperands():
            return functionalizer(*args, **kwargs)

    return auto_functionalized


class _ContiguousOperands(TorchDispatchMode):
    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if not _needs_contiguous(op):
            return op(*args, **kwargs)
        dense = {id(x): x.contiguous() for x in tree_leaves((args, kwargs)) if _is_strided(x)}
        dense_args, dense_kwargs = tree_map(lambda x: dense.get(id(x), x), (args, kwargs))
        result = op(*dense_args, **dense_kwargs)
        for parameter, given in zip_schema(op._schema, args, kwargs):
            if parameter.alias_info and parameter.alias_info.is_write:
                for tensor in filter(_is_strided, tree_leaves(given)):
                    tensor.copy_(dense[id(tensor)])
        return result
