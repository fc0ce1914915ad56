"""Times gk beside eager, Inductor and stock TorchScript, and checks every answer."""

import argparse
import contextlib
import difflib
import shlex
import sys
from pathlib import Path

import torch
from tqdm import tqdm

from . import backends, markdown, results, suites
from .caches import empty_caches
from .chart import save_chart
from .machine import describe_machine
from .measure import measure
from .publish import publish
from .results import Row, Table
from .trial import Settings
from .workload import Target


def workload_names(text: str) -> list[str]:
    if text in suites.SUITES:
        return [builder.__name__ for builder in suites.SUITES[text]]
    if text in suites.BUILDERS or Path(text.rpartition(":")[0]).is_file():
        return [text]
    nearest = difflib.get_close_matches(text, [*suites.SUITES, *suites.BUILDERS], n=1)
    hint = f"; did you mean {nearest[0]}?" if nearest else ""
    raise argparse.ArgumentTypeError(f"{text} is no suite, workload or FILE.py:FUNCTION{hint}")


def backend_names(text: str) -> list[str]:
    names = [name for name in dict.fromkeys(text.replace(",", " ").split()) if name != "eager"]
    if not names or not set(names) <= set(backends.BACKENDS):
        raise argparse.ArgumentTypeError(f"choose among {', '.join(backends.BACKENDS[1:])}")
    return names


def gk_option(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    return name, value if has_value else "true"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add(
        "workloads",
        nargs="+",
        type=workload_names,
        help=f"a suite ({', '.join(suites.SUITES)}), one of its workloads, or FILE.py:FUNCTION, "
        "where FUNCTION(device) returns (model, arguments)",
    )
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add(
        "--backends",
        type=backend_names,
        help=f"what runs beside eager, the one under test last: {', '.join(backends.BACKENDS[1:])}",
    )
    add("--scale", type=float, default=1, help="multiplies the sizes of the kernels suite")
    add("--small", action="store_true", help="takes the CPU's sizes on CUDA too")
    add("--dynamic", action="store_true", help="compiles everything with dynamic=True")
    add("--option", type=gk_option, action="append", default=[], help="a gk option, NAME=VALUE")
    add("--rounds", type=int, default=7, help="turns of each backend; the median counts")
    add("--warm", action="store_true", help="keeps the compilers' caches instead of empty ones")
    add("--out", type=Path, default=Path("benchmark-results"), help="the folder for results")
    add("--publish", action="store_true", help="writes the results into the README and docs/")
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda: PyTorch finds no GPU")
    if arguments.rounds < 1 or arguments.scale <= 0:
        parser.error("--rounds and --scale must be positive")
    return arguments


def new_table(suite: str, arguments: argparse.Namespace) -> Table:
    """Its title tells it from other runs of the suite."""
    unusual = {"torchscript": backends.SCRIPTED, "vision": ["channels-last", "inductor", "gk"]}
    usual = unusual.get(suite, ["inductor", "gk"])
    chosen = arguments.backends or usual
    variants = [
        (arguments.device == "cuda", "CUDA"),
        (arguments.scale != 1, f"{arguments.scale:g} times the size"),
        (arguments.small, "the CPU's sizes"),
        (arguments.dynamic, "dynamic=True"),
        *((True, "=".join(option)) for option in arguments.option),
        (chosen != usual, " beside ".join(filter(None, [chosen[-1], " and ".join(chosen[:-1])]))),
        (arguments.warm, "warm caches"),
    ]
    title = ", ".join([suite, *(label for applies, label in variants if applies)])
    return Table(title, command_line(), describe_machine(arguments.device), ["eager", *chosen])


def command_line() -> str:
    """As a reader would repeat it, so without the folder that this run writes to."""
    private = argparse.ArgumentParser(add_help=False)
    private.add_argument("--out")
    return shlex.join(["python", "-m", "benchmarks", *private.parse_known_args()[1]])


def plan(arguments: argparse.Namespace) -> list[tuple[str, str]]:
    """The suite and name of each workload that can run here."""
    names = dict.fromkeys(name for group in arguments.workloads for name in group)
    work = [(suites.suite_of(name), name) for name in names]
    if not backends.HAS_TORCHSCRIPT and "torchscript" in dict(work):
        print(f"torchscript: unavailable, since torch {torch.__version__} has no TorchScript")
        return [(suite, name) for suite, name in work if suite != "torchscript"]
    return work


def run(arguments: argparse.Namespace) -> list[Table]:
    target = Target(arguments.device, arguments.scale, arguments.small)
    settings = Settings(target, arguments.dynamic, dict(arguments.option))
    work = plan(arguments)
    tables = {suite: new_table(suite, arguments) for suite, _ in work}
    with tqdm(work, unit="workload", leave=False, disable=None) as bar:
        for suite, name in bar:
            bar.set_description(name)
            table = tables[suite]
            figures, copy_us = measure(
                name,
                table.backends,
                settings,
                arguments.rounds,
                against_copy=suite == "kernels",
                progress=bar.set_postfix_str,
            )
            table.rows.append(Row(name, figures, copy_us))
            outcomes = (f"{by} {f.failure or f'{f.step_us:,.0f} µs'}" for by, f in figures.items())
            bar.write(f"{name}: {', '.join(outcomes)}", file=sys.stderr)
            results.save([*tables.values()], arguments.out / "results.json")
    return [*tables.values()]


def main() -> int:
    arguments = parse_arguments()
    arguments.out.mkdir(parents=True, exist_ok=True)
    with contextlib.nullcontext() if arguments.warm else empty_caches():
        tables = run(arguments)
    if not tables:
        return 0
    document = markdown.document(tables)
    (arguments.out / "results.md").write_text(document)
    save_chart(tables, arguments.out / "results.svg")
    print(f"\n{document}\nWrote results.json, results.md and results.svg to {arguments.out}")
    if arguments.publish:
        publish(tables)
    return any(table.failures() for table in tables)


if __name__ == "__main__":
    sys.exit(main())
