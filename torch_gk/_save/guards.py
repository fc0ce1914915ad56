"""Turns what export assumed of the arguments' sizes into asserts at the start of the graph."""

import ast
import functools
import math
import operator
import re
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

aten = torch.ops.aten

_OPERATORS: dict[Any, Any] = (
    {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.USub: operator.neg}
    | {ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod}
    | {ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le}
    | {ast.Gt: operator.gt, ast.GtE: operator.ge}
    | {ast.And: operator.and_, ast.Or: operator.or_, ast.Not: torch.sym_not}
)
_FUNCTIONS: dict[str, Any] = {
    "max": torch.sym_max,
    "min": torch.sym_min,
    "int": torch.sym_int,
    "float": torch.sym_float,
    "torch.sym_float": torch.sym_float,
    **{f"math.{name}": getattr(math, name) for name in ("trunc", "floor", "ceil")},
}
_QUERY = re.compile(r"(.*)\.(size|stride)\(\)\[(\d+)\]")


def assert_guards(graph: fx.Graph, guards: list[str], arguments: dict[str, fx.Node]) -> None:
    """`arguments` are by the Python expressions that the guards know them as."""
    first = next(node for node in graph.nodes if node.op != "placeholder")
    with graph.inserting_before(first):
        for guard in dict.fromkeys(guards):
            try:
                holds = _emit(graph, ast.parse(guard, mode="eval").body, arguments)
            except KeyError:
                raise ValueError(f"export assumed {guard}, which a file cannot check") from None
            shown = re.sub(r"L\['(\w+)'\]", r"\1", guard)
            graph.call_function(aten._assert_scalar.default, (holds, f"export assumed {shown}"))


def sources_of(names: list[str], specs: list[Any]) -> list[str]:
    """How a guard refers to each flat argument."""
    return [
        source
        for name, spec in zip(names, specs, strict=True)
        for source in _below(f"L[{name!r}]", spec)
    ]


def _below(root: str, spec: Any) -> list[str]:
    if spec.is_leaf():
        return [root]
    paths = pytree.tree_leaves_with_path(spec.unflatten([torch.empty(0)] * spec.num_leaves))
    return [root + pytree.keystr(path) for path, _ in paths]


def _emit(graph: fx.Graph, expr: ast.expr, arguments: dict[str, fx.Node]) -> Any:
    def call(target: Any, *args: Any) -> fx.Node:
        node = graph.call_function(target, args)
        node.meta["val"] = target(*(x.meta["val"] if isinstance(x, fx.Node) else x for x in args))
        return node

    def fold(target: Any, *operands: ast.expr) -> Any:
        values = [_emit(graph, operand, arguments) for operand in operands]
        binary = functools.partial(call, target)
        return functools.reduce(binary, values) if values[1:] else call(target, *values)

    match expr:
        case ast.Constant(value):
            return value
        case ast.UnaryOp(op, operand):
            return fold(_OPERATORS[type(op)], operand)
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return fold(_OPERATORS[type(op)], left, right)
        case ast.BoolOp(op, operands):
            return fold(_OPERATORS[type(op)], *operands)
        case ast.Call(function, operands):
            return fold(_FUNCTIONS[ast.unparse(function)], *operands)
    if query := _QUERY.fullmatch(ast.unparse(expr)):
        return call(getattr(aten, f"sym_{query[2]}").int, arguments[query[1]], int(query[3]))
    return arguments[ast.unparse(expr)]
