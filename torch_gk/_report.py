"""What gk made of a function, and its form as a table."""

from __future__ import annotations

import os
import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ._program import CompiledGraph


@dataclass(frozen=True, eq=False)
class Step:
    name: str
    types: list[str]
    """The dtypes and shapes of its results."""
    lines: list[str]
    """The user's source lines that it came from."""


@dataclass(frozen=True, eq=False)
class Kernel(Step):
    """Ops that run as one fused kernel."""

    ops: list[str]
    schedule: str
    bytes_moved: int
    source: str = field(repr=False)
    """CUDA C++, or on the CPU the vector program."""
    apart: dict[Kernel, str] = field(repr=False)
    """The kernels whose results it reads, and why each is not part of it."""

    @property
    def summary(self) -> str:
        counts = Counter(map(short_name, self.ops))
        return ", ".join(op if n == 1 else f"{n} {op}" for op, n in counts.items()) or "copy"


@dataclass(frozen=True, eq=False)
class Fallback(Step):
    """An op that ATen runs."""

    op: str
    reason: str

    @property
    def summary(self) -> str:
        return short_name(self.op)


@dataclass(frozen=True)
class Graph:
    phase: str
    steps: list[Kernel | Fallback]
    readers: list[list[int]]
    """For each step, the positions of those that read its results."""
    notes: list[str]
    """What the steps do not show."""

    @staticmethod
    def of(compiled: CompiledGraph) -> Graph:
        """Keeps the steps that do work on the device. Edges pass through the others."""
        graph = Graph(compiled.phase, [], [], _notes(compiled))
        producers: list[set[int]] = []
        kernels: dict[int, Kernel] = {}
        for number, step in enumerate(compiled.steps()):
            sources: set[int] = set().union(*(producers[index] for index in step.inputs))
            common = step.name, step.types, step.lines
            if step.kind == "kernel":
                details = step.ops, step.schedule, step.bytes_moved, step.source
                apart = {kernels[i]: why for i, why in step.apart.items() if i in kernels}
                kernels[number] = Kernel(*common, *details, apart)
                graph.steps.append(kernels[number])
            elif step.kind == "fallback":
                graph.steps.append(Fallback(*common, step.name, step.reason))
            else:
                producers.append(sources)
                continue
            position = len(graph.steps) - 1
            graph.readers.append([])
            for source in sources:
                graph.readers[source].append(position)
            producers.append({position})
        return graph

    def kernel_groups(self) -> list[list[Kernel]]:
        """Kernels that do the same work, as in the layers of a model. The heaviest come first."""
        groups = defaultdict(list)
        for step in self.steps:
            if isinstance(step, Kernel):
                groups[*step.ops, *step.types].append(step)
        return sorted(groups.values(), key=lambda group: -sum(k.bytes_moved for k in group))

    def separations(self) -> list[tuple[int, str, str]]:
        """How often which neighbouring kernels stayed apart, and why."""
        pairs = Counter(
            (f"{_brief(first.summary)} -> {_brief(kernel.summary)}", reason)
            for group in self.kernel_groups()
            for kernel in group
            for first, reason in kernel.apart.items()
        )
        return [(count, *pair) for pair, count in pairs.most_common()]

    def fallback_groups(self) -> list[list[Fallback]]:
        groups = defaultdict(list)
        for step in self.steps:
            if isinstance(step, Fallback):
                groups[step.op, step.reason].append(step)
        return sorted(groups.values(), key=lambda group: -len(group))


class Report:
    """What `torch_gk.explain` found. It prints as a table."""

    def __init__(self, name: str, graphs: list[Graph]) -> None:
        self._name = name
        self._graphs = graphs

    @property
    def kernels(self) -> list[Kernel]:
        """Each has `.ops`, `.lines`, `.schedule`, `.bytes_moved`, `.source` and `.apart`."""
        return [step for g in self._graphs for step in g.steps if isinstance(step, Kernel)]

    @property
    def fallbacks(self) -> list[Fallback]:
        """The ops left to ATen. Each has `.op`, `.reason` and `.lines`."""
        return [step for g in self._graphs for step in g.steps if isinstance(step, Fallback)]

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Writes one self-contained page that draws each graph."""
        from ._page import render

        page = render(self._name, self._headline(), self._graphs)
        file = Path(path).expanduser()
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(page, encoding="utf-8", errors="replace")

    def __repr__(self) -> str:
        parts = [f"{self._name}: {self._headline()}"]
        for number, graph in enumerate(self._graphs, 1):
            kernels = [
                (len(group), group[0].summary, byte_size(sum(k.bytes_moved for k in group)))
                for group in graph.kernel_groups()
            ]
            fallbacks = [(len(g), g[0].summary, g[0].reason) for g in graph.fallback_groups()]
            parts += [
                "\n".join([f"Graph {number}, {graph.phase}", *graph.notes]),
                _table(("Count", "Fused kernel", "Moves"), kernels),
                _table(("Count", "Kept apart", "Why"), graph.separations()),
                _table(("Count", "Left to ATen", "Why"), fallbacks),
            ]
        return "\n\n".join(filter(None, parts))

    def _headline(self) -> str:
        if not self._graphs:
            return "torch.compile captured no tensor operation"
        ops = sum(len(kernel.ops) for kernel in self.kernels)
        return (
            f"{_count(ops, 'op')} fused into {_count(len(self.kernels), 'kernel')}, "
            f"{len(self.fallbacks)} left to ATen, in {_count(len(self._graphs), 'graph')}"
        )


def _notes(compiled: CompiledGraph) -> list[str]:
    notes = [f"Rewritten by {name}." for name in compiled.source.passes]
    if calls := compiled.program.unfused_runs:
        notes.append(f"{_count(calls, 'call')} ran unfused: {compiled.program.unfused_reason}")
    return notes


def short_name(op: str) -> str:
    """`aten.add.Tensor` is `add`, and `mylib.op.default` is `mylib.op`."""
    return ".".join(op.split(".")[:2]).removeprefix("aten.")


def byte_size(count: float) -> str:
    for unit in "B", "KiB", "MiB":
        if count < 1000:
            return f"{count:.3g} {unit}"
        count /= 1024
    return f"{count:.3g} GiB"


def _brief(summary: str) -> str:
    return textwrap.shorten(summary, 34, placeholder=" ...")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _table(header: tuple[str, str, str], rows: Sequence[tuple[int, str, str]]) -> str:
    if not rows:
        return ""
    lines = [(n, textwrap.shorten(what, 72, placeholder=" ..."), why) for n, what, why in rows]
    width = max(len(line[1]) for line in [header, *lines])
    return "\n".join(f"{n:>7}  {what:{width}}  {why}" for n, what, why in [header, *lines])
