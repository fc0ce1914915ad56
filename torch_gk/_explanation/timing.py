"""Times a call by repeating it, and takes back what the repetitions change."""

import contextlib
import io
import pickle
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from .._extension import extension

_FEWEST_ROUNDS, _MOST_ROUNDS, _ENOUGH_SECONDS = 3, 15, 3
# The batch norms write these although their schemas do not say so.
_STATISTICS = "running_mean", "running_var"
# The process has one stopwatch.
_stopwatch = threading.Lock()


@dataclass(frozen=True)
class Times:
    """Of whole calls, by round."""

    gk: Sequence[float] = ()
    eager: Sequence[float] = ()
    failure: str = ""

    def typical(self, by_round: Sequence[float]) -> float:
        """The mean over gk's middle half of the rounds. Unlike medians, these add up."""
        return _middle_mean(by_round, self.gk)

    @property
    def typical_eager(self) -> float:
        return _middle_mean(self.eager, self.eager)


def _middle_mean(values: Sequence[float], ranks: Sequence[float]) -> float:
    order = sorted(range(len(ranks)), key=ranks.__getitem__)
    outliers = (len(order) + 1) // 4
    middle = order[outliers : len(order) - outliers]
    return sum(values[i] for i in middle if i < len(values)) / (len(middle) or 1)


class Rehearsal:
    """It is made before the first call, which may change the arguments."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._arguments = _Arguments((args, kwargs))
        self._journal = _Journal()
        self.modules: set[torch.nn.Module] = set()
        """Those that the call runs."""

    def compare(self, compiled: Callable[..., None], eager: Callable[..., None]) -> Times:
        devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        with _stopwatch, torch.random.fork_rng(list(devices)):
            try:
                return self._compare(compiled, torch.compiler.set_stance("force_eager")(eager))
            except Exception as error:
                return Times(failure=f"a second call raised {error!r}")

    def _compare(self, compiled: Callable[..., None], eager: Callable[..., None]) -> Times:
        self._time(eager, self._watching())
        self._time(compiled, contextlib.nullcontext())
        rounds: list[tuple[float, float]] = []
        while len(rounds) < _FEWEST_ROUNDS or (
            len(rounds) < _MOST_ROUNDS and sum(map(sum, rounds)) < _ENOUGH_SECONDS
        ):
            in_eager = self._time(eager, contextlib.nullcontext())
            rounds.append((self._time(compiled, _timing_steps(len(rounds))), in_eager))
        return Times([gk for gk, _ in rounds], [eager for _, eager in rounds])

    def _time(
        self, f: Callable[..., None], context: contextlib.AbstractContextManager[Any]
    ) -> float:
        args, kwargs = self._arguments.as_they_were()
        try:
            with context:
                start = _now()
                f(*args, **kwargs)
                return _now() - start
        finally:
            self._journal.undo()

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        register = torch.nn.modules.module.register_module_forward_pre_hook
        with register(lambda module, _: self.modules.add(module)), self._journal:
            yield


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


@contextlib.contextmanager
def _timing_steps(number: int) -> Iterator[None]:
    extension().time_round(number)
    try:
        yield
    finally:
        extension().time_round(None)


class _Arguments:
    """Copies of containers that a call changes, such as a KV cache. They share their tensors."""

    def __init__(self, arguments: Any) -> None:
        self._arguments = arguments
        self._shared: dict[int, Any] = {}
        self._before = self._pickled()

    def as_they_were(self) -> Any:
        if self._before is None or self._pickled() == self._before:
            return self._arguments
        unpickler = pickle.Unpickler(io.BytesIO(self._before))
        unpickler.persistent_load = self._shared.__getitem__  # type: ignore[method-assign,assignment]
        return unpickler.load()

    def _pickled(self) -> bytes | None:
        shared = self._shared

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: Any) -> int | None:
                if not callable(value) and not isinstance(value, torch.Tensor):
                    return None
                shared[id(value)] = value
                return id(value)

        try:
            Pickler(file := io.BytesIO()).dump(self._arguments)
        except (pickle.PicklingError, TypeError, AttributeError, RuntimeError):
            return None
        return file.getvalue()


class _Journal(TorchDispatchMode):
    """Remembers what an eager call overwrites of the tensors and gradients that it finds."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._made: set[StorageWeakRef] = set()
        self._values: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._gradients: dict[torch.Tensor, torch.Tensor | None] = {}

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        operands = _dense(args, kwargs)
        for x in operands:
            if x.is_leaf and x.requires_grad:
                self._gradients.setdefault(x, x.grad)
        declared = op._schema.arguments if isinstance(op, torch._ops.OpOverload) else []
        given = dict(zip((argument.name for argument in declared), args, strict=False)) | kwargs
        for argument in declared:
            if argument.is_write or argument.name in _STATISTICS:
                written = (
                    x for x in _dense(given.get(argument.name)) if _memory(x) not in self._made
                )
                self._values += [(x, x.clone()) for x in written]
        result = op(*args, **kwargs)
        self._made |= set(map(_memory, _dense(result))) - set(map(_memory, operands))
        return result

    @torch.no_grad()
    def undo(self) -> None:
        for tensor, value in reversed(self._values):
            # A write that changes nothing would still make frozen weights look new.
            if tensor.shape == value.shape and not torch.equal(tensor, value):
                tensor.copy_(value)
        for leaf, gradient in self._gradients.items():
            leaf.grad = gradient


def _dense(*values: Any) -> list[torch.Tensor]:
    return [
        x for x in tree_leaves(values) if isinstance(x, torch.Tensor) and torch._C._has_storage(x)
    ]


def _memory(tensor: torch.Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())
