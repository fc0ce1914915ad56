"""Undoes the copies that AOTAutograd's functional form of a mutation asks for and nobody needs."""

import operator
from collections import defaultdict
from typing import Any

import torch
from torch import fx
from torch._higher_order_ops import auto_functionalize
from torch._ops import OpOverload

from ._aliasing import storage_of, written_inputs

aten = torch.ops.aten

_SIZE_QUERIES = aten.sym_size.int, aten.sym_stride.int, aten.sym_storage_offset.default


def return_inputs_themselves(module: fx.GraphModule) -> None:
    """An output that views an input's new value comes to view the input, as it does in eager."""
    graph, output = module.graph, module.graph.output_node()
    writes = {_write_of(node).args[1]: _write_of(node) for node in written_inputs(graph)}

    def rerooted(node: fx.Node) -> fx.Node | None:
        if write := writes.get(node):
            destination: Any = write.args[0]
            return destination if _layout(destination) == _layout(node) else None
        is_view = isinstance(node.target, OpOverload) and node.target.is_view
        viewed: Any = node.args[0] if is_view else None
        if not viewed or not (base := rerooted(viewed)):
            return None
        with graph.inserting_before(min(writes.values())):
            return _call(graph, node.target, (base, *node.args[1:]), node.kwargs)

    for node in output.all_input_nodes if writes else ():
        if twin := rerooted(node):
            output.replace_input_with(node, twin)
            module.recompile()


def call_mutating_ops_directly(module: fx.GraphModule) -> None:
    """A custom op gets the real tensors wherever nothing needs their old values."""
    graph = module.graph
    calls = graph.find_nodes(op="call_function", target=auto_functionalize.auto_functionalized_v2)
    sharers = defaultdict(set)
    for node in graph.nodes if calls else ():
        sharers[storage_of(node)].add(node)
    for call in calls:
        bases: Any = call.kwargs["_all_bases"]
        is_simple = isinstance(call.args[0], OpOverload) and all(
            user.target is operator.getitem for user in call.users
        )
        if not is_simple or not bases:
            continue
        first = len(call.meta["val"]) - len(bases)
        results = {user.args[1]: user for user in call.users}
        pairs = [(base, results.get(first + i)) for i, base in enumerate(bases)]
        if not all(_may_overwrite(call, base, new, sharers) for base, new in pairs):
            continue
        for base, new in pairs:
            merged = sharers[storage_of(base)] | (sharers[storage_of(new)] if new else set())
            sharers.update((storage_of(node), merged) for node in merged)
        _call_directly(call, first)
    if calls:
        module.recompile()


def _write_of(destination: fx.Node) -> Any:
    return next(user for user in destination.users if _writes(user, destination))


def _writes(user: fx.Node, destination: fx.Node) -> bool:
    return user.target is aten.copy_.default and user.args[0] is destination


def _reads(user: fx.Node, tensor: fx.Node) -> bool:
    return not _writes(user, tensor) and user.target not in _SIZE_QUERIES


def _layout(node: Any) -> str:
    value = node.meta["val"]
    return str((value.dtype, value.shape, value.stride(), value.storage_offset()))


def _may_overwrite(call: fx.Node, base: fx.Node, new: fx.Node | None, sharers: Any) -> bool:
    if storage_of(base) is None or (new and _layout(new) != _layout(base)):
        return False
    aliases = sharers[storage_of(base)]
    operands: list[fx.Node] = []
    fx.node.map_arg(call.kwargs, operands.append)
    readers = [user for node in aliases for user in node.users if _reads(user, node)]
    if sum(node in aliases for node in operands) > 1 or any(user > call for user in readers):
        return False
    owner = min(aliases)
    if owner.op != "placeholder":
        return owner.op == "call_function"
    # The caller may change an input later, so no output may come to share its memory.
    outputs = call.graph.output_node().all_input_nodes
    is_returned = new and any(node in sharers[storage_of(new)] for node in outputs)
    return owner is base and base in written_inputs(call.graph) and not is_returned


def _call(graph: fx.Graph, op: Any, args: Any, kwargs: Any) -> fx.Node:
    node = graph.call_function(op, args, kwargs)
    args, kwargs = fx.node.map_arg((args, kwargs), lambda operand: operand.meta["val"])
    with args[0].fake_mode:
        node.meta["val"] = op(*args, **kwargs)
    return node


def _view(graph: fx.Graph, info: Any, bases: Any) -> Any:
    if isinstance(info, list):
        return [_view(graph, element, bases) for element in info]
    base = info and bases[info.base_index]
    if isinstance(info, auto_functionalize.SliceViewInfo):
        return _call(graph, aten.slice.Tensor, (base, info.dim, info.start, info.end), {})
    if isinstance(info, auto_functionalize.AsStridedViewInfo):
        layout = info.size, info.stride, info.storage_offset
        return _call(graph, aten.as_strided.default, (base, *layout), {})
    return base


def _call_directly(call: Any, first_base: int) -> None:
    graph, op, kwargs = call.graph, call.args[0], dict(call.kwargs)
    bases = kwargs.pop("_all_bases")
    mutable = auto_functionalize.get_mutable_args(op)
    views = auto_functionalize.read_view_information_from_args(*mutable, kwargs, bases)
    with graph.inserting_before(call):
        kwargs |= {name: _view(graph, info, bases) for name, info in views.items()}
    is_tuple = len(op._schema.returns) > 1
    value = call.meta["val"][:first_base]
    call.target, call.args, call.kwargs = op, (), kwargs
    call.meta["val"] = value if is_tuple else value[0]
    for item in list(call.users):
        position = item.args[1]
        if position >= first_base or not is_tuple:
            item.replace_all_uses_with(
                bases[position - first_base] if position >= first_base else call
            )
            graph.erase_node(item)
    for base in bases:
        for write in [user for user in base.users if _writes(user, base) and user.args[1] is base]:
            write.replace_all_uses_with(base)
            graph.erase_node(write)
