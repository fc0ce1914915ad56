"""A transcribed graph as AOTAutograd calls it, whether just traced or read from the cache."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any

from ._aliasing import Amends
from ._extension import extension

_log = logging.getLogger("torch_gk")


@dataclasses.dataclass(frozen=True)
class DirectCall:
    """How to call a graph that needs none of AOTAutograd's wrappers."""

    inputs: int
    # The positions of those whose version advances.
    written: list[int]


@dataclasses.dataclass(frozen=True)
class Source:
    """All that a graph is compiled from."""

    phase: str  # "inference", "forward" or "backward"
    text: str
    constants: list[Any]
    flags: str
    # The passes that changed it before it was transcribed.
    passes: list[str]
    amends: Amends
    # The positions of parameters and buffers among its inputs, in inference.
    weights: frozenset[int] = frozenset()
    direct_call: DirectCall | None = None


class CompiledGraph:
    def __init__(self, source: Source, options: Any) -> None:
        start = time.perf_counter()
        self.source, self.phase, self.text = source, source.phase, source.text
        self.program = extension().Program(source.text, options, source.constants)
        for graphs in _observers:
            graphs.append(self)
        self._report(time.perf_counter() - start)

    def steps(self) -> list[Any]:
        """The `_C.Step`s in their order, with the schedules of the most recent call."""
        return self.program.steps()

    def quickest_entry(self) -> Callable[[list[Any]], list[Any]]:
        """Does what a call does, with no Python frame where none is needed."""
        return self if self.source.amends else self.program

    def __call__(self, inputs: list[Any]) -> list[Any]:
        """Empties `inputs`."""
        return self.source.amends.run(self.program, inputs)

    def _report(self, seconds: float) -> None:
        if not _log.isEnabledFor(logging.INFO):
            return
        steps = self.steps()
        fallbacks = [step for step in steps if step.kind == "fallback"]
        kernels = sum(step.kind == "kernel" for step in steps)
        message = "compiled the %s graph in %.1f ms: %d kernels, %d library calls"
        _log.info(message, self.phase, seconds * 1e3, kernels, len(fallbacks))
        for step in fallbacks:
            _log.debug("%s is not fused: %s", step.name, step.reason)


_observers: list[list[CompiledGraph]] = []


@contextlib.contextmanager
def observe(graphs: list[CompiledGraph] | None = None) -> Iterator[list[CompiledGraph]]:
    """Collects the graphs compiled inside. It changes nothing about how they are."""
    graphs = [] if graphs is None else graphs
    _observers.append(graphs)
    try:
        yield graphs
    finally:
        _observers[:] = [other for other in _observers if other is not graphs]
