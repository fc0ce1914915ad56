"""What Dynamo did during a first call: where it broke the graph, and what it traced twice."""

import linecache
import logging
import os
import re
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch

# Only this log hears of every break, also of one for which Dynamo gives up a whole frame.
_BREAK_LOG = torch._logging.getArtifactLogger("torch._dynamo.symbolic_convert", "graph_breaks")
_BREAK = re.compile(r"in user code at (.*):(\d+)\nGraph Break Reason: (.*)")
_CAUSE = re.compile(r"(.*)\n\s+Explanation: (.*)")


@dataclass(frozen=True)
class Break:
    """Where Dynamo ended a graph and went back to Python."""

    line: str
    reason: str


class Tracing:
    def __init__(self) -> None:
        self.seconds = 0.0
        self._breaks: dict[str, Break] = {}
        self._shapes: dict[Any, set[tuple[str, ...]]] = defaultdict(set)

    def __enter__(self) -> None:
        self._level, self._was_logged = _BREAK_LOG.level, _BREAK_LOG.isEnabledFor(logging.DEBUG)
        _BREAK_LOG.setLevel(logging.DEBUG)
        _BREAK_LOG.addFilter(self._note_break)
        self._start = time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self.seconds = time.perf_counter() - self._start
        _BREAK_LOG.removeFilter(self._note_break)
        _BREAK_LOG.setLevel(self._level)

    @property
    def breaks(self) -> list[Break]:
        return list(self._breaks.values())

    @property
    def has_retraced_for_sizes(self) -> bool:
        return any(len(shapes) > 1 for shapes in self._shapes.values())

    def note_graph(self, inputs: list[Any]) -> None:
        frame = getattr(torch._guards.CompileContext.current_compile_id(), "frame_id", None)
        tensors = [x for x in inputs if isinstance(x, torch.Tensor)]
        # The sizes of parameters are never dynamic.
        fixed = tuple(x.shape if isinstance(x, torch.nn.Parameter) else x.dim() for x in tensors)
        self._shapes[frame, fixed].add(tuple(str(x.shape) for x in tensors))

    def _note_break(self, record: logging.LogRecord) -> bool:
        """Returns whether the user asked to see the record."""
        message = record.getMessage()
        if found := _BREAK.search(message):
            path, number, reason = found.groups()
            source = linecache.getline(path, int(number)).strip()
            line = f"{os.path.basename(path)}:{number}: {source}"
            if cause := _CAUSE.search(message):
                reason = f"{cause[1].strip()}: {cause[2]}"
            self._breaks.setdefault(line, Break(line, reason))
        return self._was_logged
