"""Brings the figures in the README and the manual up to date."""

import dataclasses
import itertools
import re
import subprocess
from collections import defaultdict
from pathlib import Path

from . import results
from .chart import save_chart
from .machine import describe_processor
from .markdown import code, digits, grid, section, times
from .results import Table

ROOT = Path(__file__).resolve().parent.parent
HEADLINE = ["kernels", "models", "dynamic", "fields"]


def fill(page: Path, name: str, text: str) -> None:
    """Replaces what stands between `<!-- name -->` and `<!-- /name -->`."""
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    region = re.compile(f"{start}.*{end}", re.DOTALL)
    page.write_text(region.sub(lambda _: f"{start}\n{text.strip()}\n{end}", page.read_text()))


def summary(tables: list[Table]) -> str:
    def line(table: Table) -> list[str]:
        first_calls = [
            sum(row.figures[backend].first_s or 0 for row in table.rows) / len(table.rows)
            for backend in ("gk", "inductor")
        ]
        return [
            f"{table.title} ({len(table.speedups('inductor'))} of {len(table.rows)} compared)",
            times(table.mean_speedup("eager")),
            f"**{times(table.mean_speedup('inductor'))}**",
            times(min(table.speedups("inductor"), default=None)),
            " / ".join(digits(seconds, " s") for seconds in first_calls),
        ]

    header = ["Suite", "Over eager", "Over Inductor", "At worst", "Mean first call, gk / Inductor"]
    machines = "; ".join(dict.fromkeys(table.machine for table in tables))
    return f"{grid(header, map(line, tables))}\n\nMeasured on {machines}."


def details(table: Table) -> str:
    """Omits what stands elsewhere: the README's means, and eager where gk meets only itself."""
    if len(table.compilers) > 1 and all(by.startswith("gk") for by in table.compilers):
        table = dataclasses.replace(table, backends=table.compilers)
    return section(table, with_mean=table.title not in HEADLINE)


def publish(measured: list[Table], root: Path = ROOT) -> None:
    """Each table replaces the published one of its title; the others stay."""
    store = root / "docs/benchmarks.json"
    published = results.load(store) if store.exists() else []
    by_title = {table.title: table for table in [*published, *measured]}
    headline = [by_title[title] for title in HEADLINE if title in by_title]
    tables = headline + [table for table in by_title.values() if table.title not in HEADLINE]
    results.save(tables, store)
    fill(root / "docs/benchmarks.md", "results", "\n\n".join(map(details, tables)))
    if headline:
        save_chart(headline, root / "docs/benchmarks.svg")
        fill(root / "README.md", "results", summary(headline))


def compile_time(printed: str) -> str:
    """Takes the output of compile_time.cpp."""
    rounded = re.sub(r"\d+\.\d+", lambda figure: digits(float(figure[0])), printed)
    return f"{rounded}\nMeasured on one thread of {describe_processor()}."


def math_errors(printed: str) -> str:
    """Takes the output of tests/cpp/cpu/math_test.cpp, and keeps each function's worst sweep."""
    ulps = defaultdict(list)
    for dtype, function, error in re.findall(r"^(f\d+) (\w+) ([\d.]+) ulp$", printed, re.MULTILINE):
        ulps[function, dtype].append(float(error))
    rows = [
        [code(function), *(digits(max(ulps[function, dtype])) for dtype in ("f32", "f64"))]
        for function in sorted({function for function, _ in ulps})
    ]
    half = (len(rows) + 1) // 2
    pairs = itertools.zip_longest(rows[:half], rows[half:], fillvalue=[""] * 3)
    return grid(["Function", "float32", "float64"] * 2, (left + right for left, right in pairs))


def output_of(program: str, *flags: str) -> str:
    """Runs one of the programs that `make build-tests` builds."""
    return subprocess.check_output([ROOT / "build" / program, *flags], text=True)


def main() -> None:
    sweeps = "--gtest_filter=Math.*", "--gtest_shuffle", "--gtest_repeat=4", "--gtest_random_seed=1"
    fill(ROOT / "docs/cpu.md", "math errors", math_errors(output_of("cpu_test", *sweeps)))
    print(text := compile_time(output_of("compile_time")))
    fill(ROOT / "docs/benchmarks.md", "compile time", text)


if __name__ == "__main__":
    main()
