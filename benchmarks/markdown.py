"""Results as Markdown."""

import re
from collections.abc import Iterable

from .results import Row, Table


def grid(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def number(value: float | None, form: str) -> str:
    return "-" if value is None else form.format(value)


def digits(value: float | None, unit: str = "") -> str:
    """Two significant digits, which is all that another run repeats."""
    if value is None:
        return "-"
    rounded = f"{value:.1e}"
    decimals = max(0, 1 - int(rounded.partition("e")[2]))
    return f"{float(rounded):,.{decimals}f}{unit}"


def times(ratio: float | None) -> str:
    return digits(ratio, "x")


def code(text: str) -> str:
    """A user's name or an error message, such that it stays text."""
    return "`" + re.sub("[`|\n]", " ", text) + "`"


def cells(table: Table, row: Row) -> list[str]:
    figures = [row.figures[backend] for backend in table.backends]
    line = [code(row.workload)]
    line += ["failed" if f.failure else digits(f.step_us) for f in figures]
    line += [times(row.speedup(table.subject, peer)) for peer in table.backends[:-1]]
    line.append(" / ".join(digits(row.figures[by].first_s) for by in table.compilers))
    line.append(" / ".join(number(f.peak_mib, "{:.0f}") for f in figures))
    line.append(number(figures[-1].error, "{:.0e}"))
    if any(other.copy_us for other in table.rows):
        step_us = figures[-1].step_us
        line.append(digits(row.copy_us and step_us and 100 * row.copy_us / step_us, "%"))
    return line


def section(table: Table, with_mean: bool = True) -> str:
    peers = table.backends[:-1]
    header = ["Workload", *(f"{backend} µs" for backend in table.backends)]
    header += [f"Over {peer}" for peer in peers]
    header += [f"First call s ({' / '.join(table.compilers)})", "Peak MiB", "Error"]
    if any(row.copy_us for row in table.rows):
        header.append("Of copy speed")
    mean = ["Geometric mean", *[""] * len(table.backends)]
    mean += [f"**{times(table.mean_speedup(peer))}**" for peer in peers]
    mean += [""] * (len(header) - len(mean))
    parts = [
        f"### {table.title}",
        f"{code(table.command)} on {table.machine}.",
        grid(header, [*(cells(table, row) for row in table.rows), *[mean] * with_mean]),
        "\n".join(f"- {code(name)}, {by}: {code(why)}" for name, by, why in table.failures()),
    ]
    return "\n\n".join(filter(None, parts))


def document(tables: list[Table]) -> str:
    return "\n\n".join(map(section, tables)) + "\n"
