"""Times a call by repeating it, in turns with eager."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .._extension import extension
from .undoing import Journal, Snapshot

_FEWEST_ROUNDS, _MOST_ROUNDS, _ENOUGH_SECONDS = 3, 15, 3
_Call = Callable[[], object]
_stance = torch.compiler.set_stance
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
    """Repeats a call from the state that it had before its first run."""

    def __init__(self, f: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self._roots = f, args, kwargs
        self._start, self._journal = Snapshot(self._roots), Journal()
        self.modules: set[torch.nn.Module] = set()
        """Those that the call runs."""

    def compare(self, compiled: _Call, eager: _Call) -> Times:
        """Leaves the state as it finds it."""
        after = Snapshot(self._roots)
        if not (self._start.is_whole and after.is_whole):
            return Times(failure="the call reaches too many objects to take back what it does")
        with _stopwatch:
            try:
                return self._compare(compiled, _stance("force_eager")(eager), after)
            except Exception as error:
                return Times(failure=f"a second call raised {error!r}")
            finally:
                after.restore()

    def _compare(self, compiled: _Call, eager: _Call, after: Snapshot) -> Times:
        self._time(eager, self._watching())
        settled = _stance("fail_on_recompile")(compiled)
        try:
            self._time(settled)
        except RuntimeError as error:
            # Dynamo's refusal has no class of its own.
            if "stance is 'fail_on_recompile'" not in str(error):
                raise
            # Tracing an optimizer makes its state, without which the graph does not run again.
            self._start = after
            self._time(eager, self._watching())
            self._time(compiled)
        rounds: list[tuple[float, float]] = []
        while len(rounds) < _FEWEST_ROUNDS or (
            len(rounds) < _MOST_ROUNDS and sum(map(sum, rounds)) < _ENOUGH_SECONDS
        ):
            in_eager = self._time(eager)
            rounds.append((self._time(settled, _timing_steps(len(rounds))), in_eager))
        return Times([gk for gk, _ in rounds], [eager for _, eager in rounds])

    def _time(self, call: _Call, context: Any = None) -> float:
        self._start.restore()
        versions = self._start.versions()
        devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        try:
            with torch.random.fork_rng(list(devices)), context or contextlib.nullcontext():
                start = _now()
                call()
                seconds = _now() - start
        finally:
            self._journal.undo()
        written = (x for x, version in versions.items() if x._version != version)
        if not all(map(self._journal.covers, written)):
            raise ValueError("it wrote to a tensor that the call before it left alone")
        return seconds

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
