"""Finds out what a mask of Dynamo's graph hides, if that depends on no input."""

import enum
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from .._annotations import example
from .._extension import extension
from .._transcribe import transcribe

# Elements. Up to here ATen needs little memory, and less time than tracing the mask again takes.
_MOST_STORED = 2**20


class Hides(enum.Enum):
    NOTHING = enum.auto()
    FUTURE = enum.auto()
    UNKNOWN = enum.auto()


class _NotConstantError(Exception):
    pass


class _DeterministicOnly(TorchDispatchMode):
    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        if op.namespace not in ("aten", "prim", "prims") or is_random or "empty" in op.name():
            raise _NotConstantError
        return op(*args, **(kwargs or {}))


def what_it_hides(mask: fx.Node, options: Any) -> Hides:
    traced = example(mask)
    if getattr(traced, "dtype", None) != torch.bool or traced.is_meta:
        return Hides.UNKNOWN
    try:
        steps = _ancestors(mask)
        question = functools.partial(_is_full_and_is_causal, steps)
        is_small = all(statically_known_true(example(x).numel() <= _MOST_STORED) for x in steps)
        with torch._guards.tracing(None), unset_fake_temporarily(), _disable_current_modes():
            is_full, is_causal = map(
                bool, question() if is_small else _run_fused(question, options)
            )
    # An op that raises is to do so when the graph runs, as in eager.
    except (_NotConstantError, RuntimeError, IndexError):
        return Hides.UNKNOWN
    return Hides.NOTHING if is_full else Hides.FUTURE if is_causal else Hides.UNKNOWN


def _run_fused(question: Callable[[], Any], options: Any) -> list[torch.Tensor]:
    """Fused into the reductions, the mask is never stored."""
    transcription = transcribe(make_fx(question, tracing_mode="fake")())
    return extension().Program(transcription.text, options, transcription.constants)([])


def _is_full_and_is_causal(steps: list[fx.Node]) -> list[torch.Tensor]:
    values: dict[fx.Node, Any] = {}
    for node in steps:
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
        with _DeterministicOnly():
            values[node] = _callee(node)(*args, **kwargs)
        # The graph may switch autocast on or off around the op.
        if values[node].dtype != example(node).dtype:
            raise _NotConstantError
    mask = torch.atleast_2d(values[steps[-1]])
    queries, keys = (torch.arange(length, device=mask.device) for length in mask.shape[-2:])
    return [mask.all(), (mask == (queries[:, None] >= keys)).all()]


def _callee(node: Any) -> Callable[..., Any]:
    if node.op == "call_method":
        return lambda self, *args, **kwargs: getattr(self, node.target)(*args, **kwargs)
    return node.target


def _ancestors(mask: fx.Node) -> list[fx.Node]:
    """In the graph's order. Each must be a tensor that a public op made and nothing mutated."""
    found, pending = {mask}, [mask]
    while pending:
        node = pending.pop()
        value = example(node)
        module = getattr(node.target, "__module__", None)
        is_public = node.op == "call_method" or module in ("torch", "_operator")
        if not is_public or not isinstance(value, torch.Tensor):
            raise _NotConstantError
        if _may_be_mutated(node) or torch._C._functorch.is_functorch_wrapped_tensor(value):
            raise _NotConstantError
        pending += [operand for operand in node.all_input_nodes if operand not in found]
        found.update(node.all_input_nodes)
    return sorted(found)


def _may_be_mutated(node: fx.Node) -> bool:
    """The version counter misses writes through `.data`, and those of ops on lists."""
    storage = example(node).untyped_storage()
    aliases, pending = {node}, [node]
    while pending:
        alias = pending.pop()
        if any(x.is_inference() or x._version > 0 for x in _results(alias)):
            return True
        for user in alias.users:
            results = _results(user)
            is_alias = any(x.untyped_storage() is storage for x in results)
            if not user.users and user.op != "output" and (is_alias or not results):
                return True
            if is_alias and user not in aliases:
                aliases.add(user)
                pending.append(user)
    return False


def _results(node: fx.Node) -> list[torch.Tensor]:
    """Those that could share storage with a plain tensor."""
    return [
        x
        for x in tree_leaves(example(node))
        if isinstance(x, torch.Tensor) and torch._C._has_storage(x)
    ]
