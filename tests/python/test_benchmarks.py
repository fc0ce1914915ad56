"""The harness, never the speed."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from benchmarks import headline, results
from benchmarks.markdown import digits
from benchmarks.publish import compile_time, math_errors, publish
from benchmarks.results import Figures, Row, Table
from benchmarks.trial import relative_distance, tolerances

ROOT = Path(__file__).resolve().parents[2]

OWN_MODELS = """
import os
import torch

def raises(device):
    raise ValueError("no | such model")

def dies(device):
    os._exit(3)

def differs(device):
    return lambda x: x + int(torch.compiler.is_compiling()), torch.ones(4)

def works(device):
    return torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU()), (torch.randn(4, 8),)
"""


def benchmark(*arguments):
    command = [sys.executable, "-m", "benchmarks", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_failures_are_reported_and_the_rest_go_on(tmp_path):
    file = tmp_path / "my models.py"
    file.write_text(OWN_MODELS)
    own = [f"{file}:{name}" for name in ("raises", "dies", "differs", "works")]
    options = "--backends=gk", "--scale=0.01", "--rounds=1", "--option=precision=fast"

    done = benchmark(*own, "adam_update", *options, "--out", tmp_path)

    assert done.returncode == 1, done.stderr
    custom, kernels = results.load(tmp_path / "results.json")
    raises, dies, differs, works = (row.figures["gk"] for row in custom.rows)
    assert raises.failure == "ValueError: no | such model"
    assert "terminated abruptly" in dies.failure
    assert differs.failure.startswith("wrong answer")
    assert not works.failure and works.step_us > 0 and works.first_s > 0 and works.error < 1e-6
    assert len(custom.speedups("eager")) == 1
    assert kernels.title == "kernels, 0.01 times the size, precision=fast, gk"
    assert kernels.command.endswith(" ".join(["adam_update", *options]))
    assert kernels.rows[0].copy_us > 0 and not kernels.failures()
    assert (tmp_path / "results.md").read_text() in done.stdout
    assert "adam_update" in (tmp_path / "results.svg").read_text()


def test_a_misspelt_name_gets_the_nearest():
    assert "did you mean kernels?" in benchmark("kernel").stderr


def test_distance_sees_every_kind_of_difference():
    def distance(got, want):
        return relative_distance([torch.tensor(got)], [torch.tensor(want)], noise=1e-3)

    nan, inf = float("nan"), float("inf")
    assert distance([nan, -inf, 1.0], [nan, -inf, 1.0]) == 0
    assert distance([-inf, 3.0], [-inf, 2.0]) == 0.5
    assert distance([nan, 1.0], [0.0, 1.0]) > 1
    assert distance([1.0], [[1.0]]) > 1
    assert distance([1], [1.0]) > 1


def test_the_limit_follows_the_dtype_and_refuses_a_few_zeroed_elements():
    def passes(dtype, zeroed, is_deep):
        want = torch.ones(10_000, dtype=dtype)
        noise, limit = tolerances({dtype, torch.int64}, is_deep)
        got = want * (1 + torch.finfo(dtype).eps) * (torch.arange(10_000) >= zeroed)
        return relative_distance([got], [want], noise) <= limit

    for dtype, in_a_kernel, in_a_model in [
        (torch.float32, 1, 1),
        (torch.float16, 1, 1),
        (torch.bfloat16, 3, 50),
    ]:
        assert passes(dtype, 0, False)
        assert not passes(dtype, in_a_kernel, False) and not passes(dtype, in_a_model, True)


def test_publishing_replaces_only_what_was_measured(tmp_path):
    def table(title, gk_us):
        steps = {"eager": 120, "inductor": 60, "gk": gk_us}
        row = Row("work", {name: Figures(us, 1.0, 2.0, 0.0) for name, us in steps.items()})
        return Table(title, "command", "machine", list(steps), [row])

    (tmp_path / "docs").mkdir()
    pages = tmp_path / "README.md", tmp_path / "docs/benchmarks.md"
    for page in pages:
        page.write_text("before\n<!-- results -->\nstale\n<!-- /results -->\nafter\n")

    publish([table("models", 40), table("kernels", 8)], tmp_path)
    publish([table("kernels", 30)], tmp_path)

    for text in map(Path.read_text, pages):
        assert text.startswith("before\n") and text.endswith("after\n") and "stale" not in text
        assert text.index("2.0x") < text.index("1.5x") and "7.5x" not in text
    assert len(json.loads((tmp_path / "docs/benchmarks.json").read_text())) == 2
    assert (tmp_path / "docs/benchmarks.svg").exists()


@pytest.mark.parametrize(
    ("value", "text"),
    [(15711, "16,000"), (8.25001, "8.3"), (9.96, "10"), (2, "2.0"), (0.0612, "0.061"), (None, "-")],
)
def test_figures_have_two_digits(value, text):
    assert digits(value) == text


def test_compile_times_are_rounded_and_counts_are_not():
    text = compile_time("| 20001 | 47.70 | 1263.30 |\nIt takes 86.40 µs, the median of 401.\n")
    assert text.startswith("| 20001 | 48 | 1,300 |\nIt takes 86 µs, the median of 401.\n")


def test_each_math_function_shows_its_worst_sweep():
    sweep = "[ RUN      ] Math\n" + "".join(
        f"{dtype} {function} 0.50 ulp\n"
        for dtype in ("f64", "f32")
        for function in ("tan", "exp", "log")
    )
    assert math_errors(f"{sweep}f64 exp 2.81 ulp\n{sweep}").splitlines()[2:] == [
        "| `exp` | 0.50 | 2.8 | `tan` | 0.50 | 0.50 |",
        "| `log` | 0.50 | 0.50 |  |  |  |",
    ]


def test_the_headline_shows_wins_losses_failures_and_missing_rivals():
    def line(label, rival, gk):
        figures = {"eager": Figures(30_000), "openvino": rival, "gk-frozen": gk}
        return headline.Line(label, figures, least_us=6_000)

    wrong = Figures(1_000, 1.0, failure="wrong answer")
    lines = [
        line("wins", Figures(12_340), Figures(8_000, 4.56)),
        line("loses", Figures(9_000), Figures(10_000, 12.3)),
        line("fails", Figures(9_000), wrong),
    ]

    text = headline.table("ms", lines, lambda us: us / 1e3, missing=["onnxruntime"])

    assert text.startswith("| ms | Eager | OpenVINO | gk, frozen |")
    assert "| wins | 30 | 12 | **8.0** | 1.5x | 75% | 4.6 s |" in text
    assert "| loses | 30 | **9.0** | 10 | 0.90x | 60% | 12 s |" in text
    assert "| fails | 30 | **9.0** | failed | - | - | - |" in text
    assert "- fails, gk, frozen: `wrong answer`" in text and "ONNX Runtime is left out" in text
    assert torch.backends.cpu.get_cpu_capability() in text
    assert headline.has_failures(lines) and not headline.has_failures(lines[:2])


def test_random_products_are_checked_and_ranked():
    command = [sys.executable, "-m", "benchmarks.products", "--count=2", "--seed=3"]
    printed = subprocess.check_output(command, cwd=ROOT, text=True)
    assert "Geometric mean" in printed and printed.count(" @ ") == 2


def test_ops_are_timed_in_each_layout_unless_they_do_not_fuse():
    command = [sys.executable, "-m", "benchmarks.ops", "sum", "sort", "--dtypes=int64"]
    printed = subprocess.check_output(command, cwd=ROOT, text=True)
    assert "| int64 | 3 |" in printed and "`sort`" not in printed
    assert all(f"| `sum` | int64 | {x} |" in printed for x in ("square", "thin", "transposed"))
