"""Takes back what a call does, so that it can be repeated."""

import collections
import contextlib
import functools
import gc
import sys
import types
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# A function may reach a whole data set.
_MOST_OBJECTS = 500_000
_CONTAINERS = dict, list, set, tuple, collections.deque
_HOLDERS = types.CellType, types.MethodType, functools.partial, types.SimpleNamespace, Namespace
# The batch norms write these although their schemas do not say so.
_STATISTICS = "running_mean", "running_var"


class Snapshot:
    """What the objects that `roots` reach refer to. It keeps no tensor's values."""

    def __init__(self, roots: Any) -> None:
        self._restorers: list[Callable[[], object]] = []
        seen: dict[int, Any] = {}
        pending = [roots]
        while pending and len(seen) < _MOST_OBJECTS:
            if id(value := pending.pop()) not in seen:
                seen[id(value)] = value
                pending += self._record(value)
        self.is_whole = not pending
        self._tensors = [x for x in seen.values() if _is_tensor(x) and not x.is_inference()]

    def _record(self, value: Any) -> list[Any]:
        """Returns the objects that it reaches."""
        if not _is_users_function(value):
            self._restorers += _restorers_of(value)
            return _reached_from(value)
        scope = value.__globals__
        named = {name: scope[name] for name in _names_in(value.__code__) if name in scope}
        self._restorers.append(functools.partial(scope.update, named))
        return [value.__closure__, value.__defaults__, value.__kwdefaults__, *named.values()]

    def versions(self) -> dict[torch.Tensor, int]:
        return {tensor: tensor._version for tensor in self._tensors}

    def restore(self) -> None:
        for restore in self._restorers:
            restore()


def _reached_from(value: Any) -> list[Any]:
    kind = type(value)
    if kind is types.FunctionType:
        return [getattr(value, "__wrapped__", None)]
    if issubclass(kind, (*_CONTAINERS, *_HOLDERS)):
        return gc.get_referents(value)
    # An iterator may read from a file or from other processes, which cannot go back with it.
    if issubclass(kind, type | torch.Tensor) or hasattr(kind, "__next__"):
        return []
    is_open = issubclass(kind, torch.nn.Module) or not _is_foreign(kind.__module__)
    return [getattr(value, "__dict__", None)] if is_open else []


def _is_tensor(value: Any) -> bool:
    return issubclass(type(value), torch.Tensor) and not torch.nn.parameter.is_lazy(value)


def _is_foreign(module: str) -> bool:
    """Whether its objects, such as loggers, queues and compilers, serve more than this call."""
    package = module.partition(".")[0]
    return package in sys.stdlib_module_names or module.startswith(("torch._", "torch_gk."))


def _is_users_function(value: Any) -> bool:
    if type(value) is not types.FunctionType:
        return False
    module = value.__module__ or ""
    return not _is_foreign(module) and not module.startswith("torch.")


def _names_in(code: types.CodeType) -> Iterator[str]:
    """With those of the functions and comprehensions inside it."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _restorers_of(value: Any) -> Iterator[Callable[[], object]]:
    kind = type(value)
    if issubclass(kind, dict | list | set | collections.deque):
        yield functools.partial(_refill, value, _contents_of(value))
    elif _is_tensor(value):
        gradient = value.grad if value.is_leaf or value.retains_grad else None
        yield functools.partial(_rebind, value, value.detach(), gradient)
    elif kind is torch.Generator:
        yield functools.partial(value.set_state, value.get_state())
    elif kind is types.CellType and gc.get_referents(value):
        yield functools.partial(setattr, value, "cell_contents", value.cell_contents)


def _contents_of(container: Any) -> list[Any]:
    if isinstance(container, dict):
        return [part for item in dict.items(container) for part in item]
    return list(container)


def _refill(container: Any, contents: list[Any]) -> None:
    if list(map(id, _contents_of(container))) == list(map(id, contents)):
        return
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(contents[::2], contents[1::2], strict=True):
            container[key] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(contents)


def _rebind(tensor: torch.Tensor, data: torch.Tensor, gradient: torch.Tensor | None) -> None:
    if type(data) is torch.Tensor and not data.is_nested and _place(tensor) != _place(data):
        tensor.data = data
    if tensor.is_leaf or tensor.retains_grad:
        tensor.grad = gradient


def _place(tensor: torch.Tensor) -> Any:
    if not torch._C._has_storage(tensor) or tensor.is_nested:
        return None
    return _memory(tensor), tensor.storage_offset(), tensor.shape, tensor.stride()


class Journal(TorchDispatchMode):
    """Keeps the values that an eager call overwrites in the tensors that it finds."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self._made: set[Any] = set()
        self._written: set[Any] = set()
        self._values: dict[Any, tuple[torch.Tensor, torch.Tensor]] = {}

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        declared = op._schema.arguments if isinstance(op, torch._ops.OpOverload) else []
        given = dict(zip((argument.name for argument in declared), args, strict=False)) | kwargs
        for argument in declared:
            if argument.is_write or argument.name in _STATISTICS:
                for tensor in _tensors(given.get(argument.name)):
                    self._keep(tensor)
        result = op(*args, **kwargs)
        self._made |= set(map(_memory, _tensors(result))) - set(map(_memory, _tensors(given, args)))
        return result

    def _keep(self, tensor: torch.Tensor) -> None:
        if tensor._base is not None and not tensor.grad_fn:
            tensor = tensor._base
        key = _place(tensor) or id(tensor)
        if _memory(tensor) in self._made or key in self._values or tensor.is_meta:
            return
        if tensor.grad_fn:
            raise RuntimeError("it would write again to a tensor that has a history")
        self._values[key] = tensor, tensor.clone()
        self._written.add(_memory(tensor))

    def covers(self, tensor: torch.Tensor) -> bool:
        return _memory(tensor) in self._written

    def undo(self) -> None:
        for tensor, value in reversed(self._values.values()):
            with torch.inference_mode(tensor.is_inference()), torch.no_grad():
                with contextlib.suppress(NotImplementedError):
                    # Writing equal values would still make frozen weights look new.
                    if tensor.shape != value.shape or torch.equal(tensor, value):
                        continue
                tensor.copy_(value)


def _tensors(*values: Any) -> list[torch.Tensor]:
    return [x for x in tree_leaves(values) if isinstance(x, torch.Tensor)]


def _memory(tensor: torch.Tensor) -> Any:
    return StorageWeakRef(tensor.untyped_storage()) if torch._C._has_storage(tensor) else id(tensor)
