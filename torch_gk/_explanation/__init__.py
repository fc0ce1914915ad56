"""Runs a function under gk, and reports what was compiled and where the time goes."""

import itertools
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from .. import _backend
from .._options import resolve
from .advice import Evidence, advise
from .report import Report as Report
from .steps import Graph, notes_on
from .timing import Rehearsal
from .tracing import Tracing

_serial = itertools.count()


def explain(
    f: Callable[..., Any],
    /,
    *args: Any,
    options: Mapping[str, Any] | None = None,
    dynamic: bool | None = None,
    **kwargs: Any,
) -> Report:
    """Compiles and times `f(*args, **kwargs)`, and reports where the time goes, and why.

    If the result needs gradients, the backward pass is reported too, and no `.grad` changes.
    `f` is called several times. What the later calls do to tensors and objects is taken back.
    `options` and `dynamic` are those of `torch.compile`.
    """
    if not callable(f):
        raise TypeError(f"explain takes a function or a module first, not {type(f).__name__}")
    resolved, tracing = resolve(options, None), Tracing()

    # Dynamo reuses code that the same backend object compiled, so each report has its own.
    def gk(module: torch.fx.GraphModule, inputs: list[Any]) -> Any:
        tracing.note_graph(inputs)
        return _backend.backend(module, inputs, options={**(options or {}), "executor": "program"})

    compiled = torch.compile(_stranger_calling(f), backend=gk, dynamic=dynamic)
    rehearsal = Rehearsal(f, args, kwargs)

    def run(function: Callable[..., Any]) -> bool:
        return _differentiate(function(*args, **kwargs))

    unlimited = {"recompile_limit": sys.maxsize, "accumulated_recompile_limit": sys.maxsize}
    with _backend.observe() as graphs, torch._dynamo.config.patch(unlimited):
        with tracing:
            leaves_backward = run(compiled)
        notes = {graph: notes_on(graph) for graph in graphs}
        times = rehearsal.compare(lambda: run(compiled), lambda: run(f))

    timed = {graph: Graph.of(graph, notes.get(graph, []), times) for graph in graphs}
    # A repetition may have compiled a graph that the first call had no use for.
    shown = [graph for source, graph in timed.items() if source in notes or graph.seconds]
    advice = advise(Evidence(shown, tracing, rehearsal.modules, leaves_backward, resolved, dynamic))
    return Report(getattr(f, "__name__", type(f).__name__), shown, times, tracing, advice)


def _stranger_calling(f: Callable[..., Any]) -> Callable[..., Any]:
    """A function that Dynamo has never seen, so that what it remembers of `f` stays as it is."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return f(*args, **kwargs)

    code = call.__code__.replace(co_name=f"explained_{next(_serial)}")
    return types.FunctionType(code, globals(), closure=call.__closure__)


def _differentiate(result: Any) -> bool:
    """Returns whether the result had a backward left to run."""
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
        return False
    tangents = [torch.ones_like(root) for root in roots]
    try:
        # The arguments may have a history that their owner has yet to differentiate.
        torch.autograd.grad(roots, leaves, tangents, retain_graph=True, allow_unused=True)
    except RuntimeError as error:
        # The function has run its backward itself.
        if "through the graph a second time" not in str(error):
            raise
        return False
    return True
