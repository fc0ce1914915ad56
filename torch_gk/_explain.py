"""Runs a function once under gk and reports what was compiled."""

import itertools
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from . import _backend
from ._report import Graph, Report

_serial = itertools.count()


def explain(
    f: Callable[..., Any],
    /,
    *args: Any,
    options: Mapping[str, Any] | None = None,
    dynamic: bool | None = None,
    **kwargs: Any,
) -> Report:
    """Compiles and runs `f(*args, **kwargs)`, and reports what was fused, what was not and why.

    If the result needs gradients, the backward pass is reported too, and no `.grad` changes.
    `options` and `dynamic` are those of `torch.compile`.
    """
    if not callable(f):
        raise TypeError(f"explain takes a function or a module first, not {type(f).__name__}")

    # Dynamo reuses code that the same backend object compiled, so each report has its own.
    def gk(module: torch.fx.GraphModule, inputs: list[Any]) -> Any:
        return _backend.backend(module, inputs, options={**(options or {}), "executor": "program"})

    unlimited = {"recompile_limit": sys.maxsize, "accumulated_recompile_limit": sys.maxsize}
    with _backend.observe() as graphs, torch._dynamo.config.patch(unlimited):
        result = torch.compile(_stranger_calling(f), backend=gk, dynamic=dynamic)(*args, **kwargs)
        _differentiate(result)
    name = getattr(f, "__name__", type(f).__name__)
    return Report(name, list(map(Graph.of, graphs)))


def _stranger_calling(f: Callable[..., Any]) -> Callable[..., Any]:
    """A function that Dynamo has never seen, so that what it remembers of `f` stays as it is."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return f(*args, **kwargs)

    code = call.__code__.replace(co_name=f"explained_{next(_serial)}")
    return types.FunctionType(code, globals(), closure=call.__closure__)


def _differentiate(result: Any) -> None:
    roots = [t for t in tree_leaves(result) if isinstance(t, torch.Tensor) and t.grad_fn]
    pending: list[Any] = [root.grad_fn for root in roots]
    seen, leaves = set(pending), []
    while pending:
        node = pending.pop()
        if hasattr(node, "variable"):
            leaves.append(node.variable)
        unseen = {source for source, _ in node.next_functions if source} - seen
        seen |= unseen
        pending += unseen
    if not leaves:
        return
    tangents = [torch.ones_like(root) for root in roots]
    try:
        # The arguments may have a history that their owner has yet to differentiate.
        torch.autograd.grad(roots, leaves, tangents, retain_graph=True, allow_unused=True)
    except RuntimeError as error:
        # The function has run its backward itself.
        if "through the graph a second time" not in str(error):
            raise
