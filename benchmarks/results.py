"""What was measured, and its JSON form."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass
class Figures:
    """One backend on one workload. A wrong answer is a failure."""

    step_us: float | None = None
    first_s: float | None = None
    peak_mib: float | None = None
    error: float | None = None
    failure: str = ""


@dataclass
class Row:
    workload: str
    figures: dict[str, Figures]
    copy_us: float | None = None

    def speedup(self, backend: str, over: str) -> float | None:
        ours, theirs = self.figures[backend], self.figures[over]
        if ours.failure or theirs.failure or not (ours.step_us and theirs.step_us):
            return None
        return theirs.step_us / ours.step_us


@dataclass
class Table:
    """One run of one suite. Eager is the first backend and the one under test the last."""

    title: str
    command: str
    machine: str
    backends: list[str]
    rows: list[Row] = field(default_factory=list)

    @property
    def subject(self) -> str:
        return self.backends[-1]

    @property
    def compilers(self) -> list[str]:
        return [backend for backend in self.backends if backend != "eager"]

    def speedups(self, over: str) -> list[float]:
        return [speedup for row in self.rows if (speedup := row.speedup(self.subject, over))]

    def mean_speedup(self, over: str) -> float | None:
        speedups = self.speedups(over)
        return statistics.geometric_mean(speedups) if speedups else None

    def failures(self) -> list[tuple[str, str, str]]:
        return [
            (row.workload, backend, figures.failure)
            for row in self.rows
            for backend, figures in row.figures.items()
            if figures.failure
        ]


def save(tables: list[Table], path: Path) -> None:
    path.write_text(json.dumps([asdict(table) for table in tables], indent=1) + "\n")


def load(path: Path) -> list[Table]:
    tables = json.loads(path.read_text())
    for table in tables:
        for row in table["rows"]:
            row["figures"] = {name: Figures(**values) for name, values in row["figures"].items()}
        table["rows"] = [Row(**row) for row in table["rows"]]
    return [Table(**table) for table in tables]
