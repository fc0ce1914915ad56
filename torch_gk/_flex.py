"""Spells out flex_attention, so that its score and mask functions fuse into one kernel with it."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.proxy_tensor import make_fx


def expand_flex_attention(module: fx.GraphModule) -> None:
    """Takes a graph of ATen ops. A GPU has a kernel for neither form, so its calls stay."""
    calls = [node for node in module.graph.nodes if _is_expandable(node)]
    for call in calls:
        _replace(module, call)
    if calls:
        module.recompile()


def _is_expandable(node: fx.Node) -> bool:
    return (
        isinstance(node.target, torch._ops.HigherOrderOperator)
        and node.target.name() == "flex_attention"
        and node.meta["val"][0].is_cpu
        and all(user.target is operator.getitem for user in node.users)
    )


def _replace(module: fx.GraphModule, call: Any) -> None:
    query, key, value, score_graph, block_mask, scale, _, for_score, for_mask = call.args
    graphs = score_graph, block_mask[-1]
    score_mod, mask_mod = (module.get_submodule(graph.target) for graph in graphs)
    arguments = query, key, value, scale, for_score, for_mask
    operands: list[fx.Node] = []
    fx.node.map_arg(arguments, operands.append)
    order = call.meta["val"][0].dim_order()

    def spelled_out(*values: Any) -> tuple[torch.Tensor, ...]:
        rest = iter(values)
        given: Any = fx.node.map_arg(arguments, lambda _: next(rest))
        result, *statistics = _attention(score_mod, mask_mod, *given)
        result = result.permute(order).contiguous().permute([order.index(d) for d in range(4)])
        return result, *(statistic / math.log(2) for statistic in statistics)

    with query.meta["val"].fake_mode, torch.no_grad():
        traced = make_fx(spelled_out)(*(operand.meta["val"] for operand in operands))
    output: Any = traced.graph.output_node()
    items = list(call.users)
    output.args = ([output.args[0][item.args[1]] for item in items],)
    traced.graph.eliminate_dead_code()
    for item, result in zip(items, _inline(module, traced, operands, call), strict=True):
        item.replace_all_uses_with(result)
        module.graph.erase_node(item)
    for node in (call, *dict.fromkeys(graphs)):
        if not node.users:
            module.graph.erase_node(node)


def _inline(
    module: fx.GraphModule, inner: fx.GraphModule, operands: list[fx.Node], call: fx.Node
) -> Any:
    for node in inner.graph.nodes:
        node.meta["stack_trace"] = call.meta.get("stack_trace")
        if node.op == "get_attr":
            name = f"{call.name}_{node.name}"
            setattr(module, name, operator.attrgetter(node.target)(inner))
            node.target = name
    inputs = dict(zip(inner.graph.find_nodes(op="placeholder"), operands, strict=True))
    with module.graph.inserting_before(call):
        return module.graph.graph_copy(inner.graph, inputs)


def _attention(
    score_mod: Callable[..., Any],
    mask_mod: Callable[..., Any],
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    scale: float,
    for_score: tuple[Any, ...],
    for_mask: tuple[Any, ...],
) -> tuple[torch.Tensor, ...]:
    batch, heads = query.shape[:2]
    key, value = (
        x.unsqueeze(2).expand(batch, -1, heads // x.shape[1], -1, -1).flatten(1, 2)
        for x in (key, value)
    )
    dtype = torch.promote_types(query.dtype, torch.float32)
    scores = query.to(dtype) @ key.to(dtype).mT * scale
    positions = [torch.arange(size, device="cpu") for size in scores.shape]
    scores = _everywhere(lambda *point: score_mod(*point, *for_score), (0,))(scores, *positions)
    is_visible = _everywhere(lambda *point: mask_mod(*point, *for_mask), ())(*positions)
    return torch.ops.gk._attend(scores.to(dtype), is_visible, value)


def _everywhere(function: Callable[..., Any], score_dim: tuple[int, ...]) -> Callable[..., Any]:
    """Takes a vector of positions for each of the batch, the head, the query and the key."""
    for dim in reversed(range(4)):
        dims = (*score_dim, *(0 if other == dim else None for other in range(4)))
        function = torch.vmap(function, in_dims=dims)
    return function
