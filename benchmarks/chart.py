"""Results as a bar chart: a panel a suite, a bar a backend, in multiples of eager's speed."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .markdown import digits
from .results import Table

OURS = ["#0b6fa4", "#58b0dd", "#1b9e77", "#7570b3"]
THEIRS = ["#b5b9bf", "#e6ab62", "#7d838c"]
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "gk",
    "font.size": 9,
    "text.parse_math": False,
}


def draw_panel(axes: Axes, table: Table) -> None:
    backends = table.compilers
    height = 0.84 / len(backends)
    for index, backend in enumerate(backends):
        speedups = [row.speedup(backend, over="eager") for row in table.rows]
        is_ours = backend.startswith("gk")
        kin = [other for other in reversed(backends) if other.startswith("gk") == is_ours]
        palette = OURS if is_ours else THEIRS
        bars = axes.barh(
            [line - 0.42 + (index + 0.5) * height for line in range(len(speedups))],
            [speedup or 0 for speedup in speedups],
            height,
            label=backend,
            color=palette[kin.index(backend) % len(palette)],
        )
        labels = [digits(speedup) if speedup else "failed" for speedup in speedups]
        axes.bar_label(bars, labels, padding=2, fontsize=7)
    axes.axvline(1, color="#333333", linewidth=0.7, linestyle=":", zorder=0)
    axes.set_yticks(range(len(table.rows)), [row.workload for row in table.rows])
    axes.set_ylim(len(table.rows) - 0.5, -0.5)
    axes.margins(x=0.1)
    axes.set_xlabel("times eager's speed")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, frameon=False, borderpad=0)
    axes.set_title(table.title, loc="left", fontweight="bold")


def save_chart(tables: list[Table], path: Path) -> None:
    """Panels go into the shorter of two columns."""
    columns: list[list[Table]] = [[] for _ in tables[:2]]
    heights = {id(table): 0.16 * len(table.rows) * len(table.compilers) for table in tables}

    def height_of(column: list[Table]) -> float:
        return sum(heights[id(table)] + 0.9 for table in column)

    for table in tables:
        min(columns, key=height_of).append(table)
    with matplotlib.rc_context(STYLE):
        size = 5.5 * len(columns), max(map(height_of, columns))
        figure = Figure(size, layout="constrained")
        parts = figure.subfigures(1, len(columns), squeeze=False)[0]
        for part, column in zip(parts, columns, strict=True):
            ratios = [heights[id(table)] for table in column]
            panels = part.subplots(len(column), squeeze=False, height_ratios=ratios)[:, 0]
            for axes, table in zip(panels, column, strict=True):
                draw_panel(axes, table)
        figure.savefig(path, metadata={"Date": None})
