"""What gk made of a call, and its form as text."""

import os
import textwrap
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from .steps import Fallback, Graph, Group, Kernel, counted, grouped
from .timing import Times
from .tracing import Break, Tracing

_MOST_ROWS, _MOST_SEPARATIONS = 20, 8


class Report:
    """What `torch_gk.explain` found. It prints as a table."""

    def __init__(
        self, name: str, graphs: list[Graph], times: Times, tracing: Tracing, advice: list[str]
    ) -> None:
        self._name, self._graphs, self._times = name, graphs, times
        self._steps = [step for graph in graphs for step in graph.steps]
        self._groups = grouped(self._steps)
        self.seconds = times.typical(times.gk)
        """Of one whole call under gk."""
        self.eager_seconds = times.typical_eager
        self.outside_seconds = max(self.seconds - sum(graph.seconds for graph in graphs), 0)
        """The part of `seconds` in no kernel or library call: Python, guards and eager code."""
        self.first_call_seconds = tracing.seconds
        self.breaks: list[Break] = tracing.breaks
        """Each has `.line` and `.reason`."""
        self.advice = advice

    @property
    def kernels(self) -> list[Kernel]:
        """In their order. Each has `.seconds`, `.ops`, `.lines`, `.schedule` and `.source`."""
        return [step for step in self._steps if isinstance(step, Kernel)]

    @property
    def fallbacks(self) -> list[Fallback]:
        """The ops left to ATen. Each has `.seconds`, `.op`, `.reason` and `.lines`."""
        return [step for step in self._steps if isinstance(step, Fallback)]

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Writes one self-contained page that shows the times and draws each graph."""
        from .page import render

        page = render(self._name, self, self._graphs, self._groups)
        file = Path(path).expanduser()
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(page, encoding="utf-8", errors="replace")

    def __repr__(self) -> str:
        notes = [
            f"Graph {number}, {graph.phase}: {note}"
            for number, graph in enumerate(self._graphs, 1)
            for note in graph.notes
        ]
        reasons = Counter((step.summary, step.reason) for step in self.fallbacks)
        parts = [
            f"{self._name}: {self.headline}\n{self._whole_call()}",
            self._times_table(),
            "\n".join(f"Advice: {advice}" for advice in self.advice),
            "\n".join(f"Graph break at {it.line}\n    {it.reason}" for it in self.breaks),
            _counts_table("Left to ATen", reasons.most_common()),
            _counts_table("Kept apart", self._separations().most_common(_MOST_SEPARATIONS)),
            "\n".join(notes),
        ]
        return "\n\n".join(filter(None, parts))

    @property
    def headline(self) -> str:
        if not self._graphs:
            return "torch.compile captured no tensor operation"
        ops = sum(len(kernel.ops) for kernel in self.kernels)
        return (
            f"{counted(ops, 'op')} fused into {counted(len(self.kernels), 'kernel')}, "
            f"{len(self.fallbacks)} left to ATen, in {counted(len(self._graphs), 'graph')}"
        )

    def _whole_call(self) -> str:
        if self._times.failure:
            return f"Nothing was timed, because {self._times.failure}"
        return (
            f"{duration(self.seconds)} a call, against {duration(self.eager_seconds)} in eager "
            f"({self.eager_seconds / self.seconds:.2g}x). The first took "
            f"{duration(self.first_call_seconds)}."
        )

    def _share(self, seconds: float) -> float:
        return seconds / (self.seconds or 1)

    def _times_table(self) -> str:
        def row(seconds: float, *cells: object) -> tuple[object, ...]:
            return duration(seconds), f"{self._share(seconds):.0%}", *cells

        shown, rest = self._groups[:_MOST_ROWS], self._groups[_MOST_ROWS:]
        rows = [row(group.seconds, *_describe(group)) for group in shown]
        if rest:
            count = sum(len(group.steps) for group in rest)
            rows.append(row(sum(group.seconds for group in rest), count, "(all others)"))
        if rows and self.seconds:
            rows.append(row(self.outside_seconds, "", "(outside gk)"))
        header = "Time", "Share", "Count", "Work", "Moves", "Of the limit", "Shapes", "Modules"
        return _table(header, rows, right=(0, 1, 2, 4))

    def _separations(self) -> Counter[tuple[str, str]]:
        return Counter(
            (f"{_brief(first.summary, 34)} -> {_brief(kernel.summary, 34)}", reason)
            for kernel in self.kernels
            for first, reason in kernel.apart.items()
        )


def duration(seconds: float) -> str:
    for unit, scale in ("µs", 1e6), ("ms", 1e3):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"


def byte_size(count: float) -> str:
    for unit in "B", "KiB", "MiB":
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1024
    return f"{count:.3g} GiB"


def work_of(group: Group) -> str:
    step = group.steps[0]
    if isinstance(step, Fallback):
        return f"ATen: {step.summary}"
    return f"only copies: {step.summary}" if step.only_copies else step.summary


def _describe(group: Group) -> tuple[object, ...]:
    work, moves = _brief(work_of(group), 36), byte_size(group.bytes_moved)
    return (
        len(group.steps),
        work,
        moves,
        group.nearest_limit,
        group.shapes,
        _brief(group.modules, 60),
    )


def _brief(text: str, width: int) -> str:
    return textwrap.wrap(text, width, max_lines=1, placeholder=" ...")[0] if text else ""


def _counts_table(title: str, counts: list[tuple[tuple[str, str], int]]) -> str:
    rows = [(count, *pair) for pair, count in counts]
    return _table(("Count", title, "Why"), rows, right=(0,))


def _table(header: Sequence[str], rows: Sequence[Sequence[object]], right: Sequence[int]) -> str:
    if not rows:
        return ""
    lines = [list(map(str, row)) for row in [header, *rows]]
    widths = [max(len(line[i]) for line in lines if i < len(line)) for i in range(len(header))]
    return "\n".join(
        "  ".join(
            cell.rjust(widths[i]) if i in right else cell.ljust(widths[i])
            for i, cell in enumerate(line)
        ).rstrip()
        for line in lines
    )
