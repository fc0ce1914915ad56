"""The kernels and library calls of a compiled graph, with what each costs."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch

from .._limits import limits
from .._program import CompiledGraph
from .timing import Times

_VIEWS = {"view", "_unsafe_view", "t", "transpose", "permute", "expand", "squeeze", "unsqueeze"}
_VIEWS |= {"slice", "select", "split", "alias", "detach"}
_COPIES = {"cat", "stack", "clone", "copy", "copy_"}
_AFFIXES = re.compile(r"^_?native_|^_scaled_dot_product_flash_|_for_cpu|_legit.*|_with_indices")
_PRODUCT = re.compile(r"mm$|mv$|convolution|attention|_attend")


@dataclass(frozen=True)
class TensorType:
    dtype: str
    sizes: tuple[str, ...]
    """Numbers, or formulas of dynamic sizes."""
    device: torch.device

    @staticmethod
    def parse(text: str) -> TensorType:
        """Reads the IR's spelling, such as `f32[s0, 768]{1, s0}@cuda:0`."""
        dtype, _, sizes = text.partition("]")[0].partition("[")
        gpu = re.search(r"cuda:\d+", text)
        return TensorType(
            dtype, tuple(filter(None, sizes.split(", "))), torch.device(gpu[0] if gpu else "cpu")
        )

    @property
    def known_elements(self) -> int:
        return math.prod(int(size) for size in self.sizes if size.isdigit())

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(self.sizes)}]"


@dataclass(frozen=True, eq=False)
class Step:
    name: str
    ops: list[str]
    types: list[str]
    """The dtypes and shapes of its results."""
    operands: list[TensorType]
    weights: list[TensorType]
    """Those of its operands that are parameters or buffers."""
    lines: list[str]
    """The user's source lines that it came from."""
    modules: list[str]
    seconds: float
    """Of all its runs in one call."""
    runs: float
    bytes_moved: int
    flops: int
    """The multiplications and additions of its matmuls and convolutions, in one run."""

    @property
    def summary(self) -> str:
        names = [_AFFIXES.sub("", op) for op in map(short_name, self.ops) if op not in _VIEWS]
        counts = Counter(sorted(names, key=lambda name: not _PRODUCT.search(name)))
        return ", ".join(op if n == 1 else f"{n} {op}" for op, n in counts.items()) or "copy"

    @property
    def only_copies(self) -> bool:
        return set(map(short_name, self.ops)) <= _VIEWS | _COPIES

    @property
    def device(self) -> torch.device:
        devices = [x.device for x in (*self.operands, *map(TensorType.parse, self.types))]
        return next((device for device in devices if device.type != "cpu"), torch.device("cpu"))


@dataclass(frozen=True, eq=False)
class Kernel(Step):
    """Ops that run as one fused kernel."""

    schedule: str
    source: str = field(repr=False)
    """CUDA C++, or on the CPU the vector program."""
    apart: dict[Kernel, str] = field(repr=False)
    """The kernels whose results it reads, and why each is not part of it."""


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
    def of(compiled: CompiledGraph, notes: list[str], times: Times) -> Graph:
        """Keeps the steps that do work on the device. Edges pass through the others."""
        graph = Graph(compiled.phase, [], [], notes)
        steps = compiled.steps()
        producers: list[set[int]] = []
        kernels: dict[int, Kernel] = {}
        for number, step in enumerate(steps):
            sources: set[int] = set().union(*(producers[index] for index in step.inputs))
            if step.kind not in ("kernel", "fallback"):
                producers.append(sources)
                continue
            weights = [
                TensorType.parse(steps[i].types[0])
                for i in step.inputs
                if i in compiled.source.weights
            ]
            common: Any = _costs(step, times) | {"weights": weights}
            if step.kind == "kernel":
                apart = {kernels[i]: why for i, why in step.apart.items() if i in kernels}
                details: Any = {"schedule": step.schedule, "source": step.source, "apart": apart}
                kernels[number] = Kernel(**common, **details)
                graph.steps.append(kernels[number])
            else:
                graph.steps.append(Fallback(**common, op=step.name, reason=step.reason))
            position = len(graph.steps) - 1
            graph.readers.append([])
            for source in sources:
                graph.readers[source].append(position)
            producers.append({position})
        return graph

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)


@dataclass(frozen=True)
class Group:
    """Steps that do the same work, as in the layers of a model."""

    steps: list[Kernel | Fallback]

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    @property
    def bytes_moved(self) -> float:
        return sum(step.bytes_moved * step.runs for step in self.steps)

    @property
    def shapes(self) -> str:
        """The two largest operands, and the first result."""
        step = self.steps[0]
        largest = sorted(step.operands, key=lambda x: x.known_elements)[-2:]
        operands = ", ".join(dict.fromkeys(str(x) for x in step.operands if x in largest))
        return " -> ".join(
            filter(None, [operands, *(str(TensorType.parse(x)) for x in step.types[:1])])
        )

    @property
    def modules(self) -> str:
        """As in `layers.*.mlp.up_proj+act_fn`."""
        paths = [module for step in self.steps for module in step.modules]
        if len(self.steps) > 1:
            paths = [re.sub(r"\b\d+\b", "*", path) for path in paths]
        inner = [a for a in dict.fromkeys(paths) if not any(b.startswith(f"{a}.") for b in paths)]
        parents = defaultdict(list)
        for path in inner:
            parent, _, name = path.rpartition(".")
            parents[parent].append(name)
        return "; ".join(".".join(filter(None, [p, "+".join(n)])) for p, n in parents.items())

    @property
    def nearest_limit(self) -> str:
        """How much it uses of whichever it uses more: the device's arithmetic or its memory."""
        if not self.seconds:
            return ""
        try:
            most = limits(self.steps[0].device)
        except (MemoryError, torch.OutOfMemoryError):
            return ""
        flops = sum(step.flops * step.runs for step in self.steps)
        share, limit = max(
            (flops / most.flops_per_second / self.seconds, "arithmetic"),
            (self.bytes_moved / most.bytes_per_second / self.seconds, "memory"),
        )
        # Caches beat the one limit, and narrow arithmetic the other.
        return f"{share:.0%} {limit}" if share <= 1 else f">100% {limit}"


def grouped(steps: Iterable[Kernel | Fallback]) -> list[Group]:
    """The slowest come first."""
    groups = defaultdict(list)
    for step in steps:
        groups[type(step), step.summary, *step.types, frozenset(step.operands)].append(step)
    return sorted(map(Group, groups.values()), key=lambda group: -group.seconds)


def notes_on(compiled: CompiledGraph) -> list[str]:
    notes = [f"Rewritten by {name}." for name in compiled.source.passes]
    if calls := compiled.program.unfused_runs:
        notes.append(f"{counted(calls, 'call')} ran unfused: {compiled.program.unfused_reason}")
    return notes


def short_name(op: str) -> str:
    """`aten.add.Tensor` is `add`, and `mylib.op.default` is `mylib.op`."""
    return ".".join(op.split(".")[:2]).removeprefix("aten.")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _costs(step: Any, times: Times) -> dict[str, Any]:
    timing = step.timing
    copied = "name", "ops", "types", "lines", "modules", "bytes_moved"
    return {name: getattr(step, name) for name in copied} | {
        "operands": list(map(TensorType.parse, step.operands)),
        "seconds": times.typical(timing.seconds),
        "runs": timing.runs / len(times.gk) if times.gk else 1,
        "flops": step.flops or _library_flops(short_name(step.name), timing.shapes),
    }


def _library_flops(op: str, shapes: list[list[int]]) -> int:
    """`shapes` are those of the tensors that the call took, and then of those that it returned."""
    if len(shapes) < 3 or not all(shapes[:2]):
        return 0
    if op in ("mm", "addmm", "bmm", "baddbmm", "_int_mm"):
        return 2 * math.prod(shapes[-1]) * shapes[-3][-1]
    if op == "convolution":
        image, filters, result = shapes[0], shapes[1], shapes[-1]
        # A transposed one has its filters by the image's channels.
        small = result if result[1] == filters[0] else image
        return 2 * math.prod(small) * math.prod(filters[1:])
    if op == "convolution_backward":
        gradients = sum(len(shape) == len(shapes[0]) for shape in shapes[3:])
        small = shapes[0] if shapes[0][1] == shapes[2][0] else shapes[1]
        return 2 * gradients * math.prod(small) * math.prod(shapes[2][1:])
    if op.startswith("_scaled_dot_product"):
        query, key = shapes[1:3] if op.endswith("backward") else shapes[:2]
        return (10 if op.endswith("backward") else 4) * math.prod(query) * key[-2]
    return 0
