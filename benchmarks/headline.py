"""The README's tables of gk beside other engines."""

from collections.abc import Callable
from dataclasses import dataclass

from .machine import describe_machine
from .markdown import code, digits, grid, times
from .results import Figures

SUBJECT = "gk-frozen"
NAMES = {
    "eager": "Eager",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "llama.cpp": "llama.cpp",
    "gk": "gk",
    SUBJECT: "gk, frozen",
}


@dataclass
class Line:
    label: str
    figures: dict[str, Figures]
    least_us: float
    """What a step would take at the machine's limit."""

    def steps(self) -> dict[str, float]:
        """The microseconds of each engine that did not fail."""
        return {by: f.step_us for by, f in self.figures.items() if f.step_us and not f.failure}


def _cells(line: Line, shown: Callable[[float], float]) -> list[str]:
    steps = line.steps()
    texts = {by: digits(shown(step)) for by, step in steps.items()}
    if steps:
        fastest = min(steps, key=steps.__getitem__)
        texts[fastest] = f"**{texts[fastest]}**"
    cells = [line.label, *(texts.get(by, "failed") for by in line.figures)]
    if SUBJECT not in steps:
        return [*cells, "-", "-", "-"]
    rival = min((step for by, step in steps.items() if not by.startswith("gk")), default=None)
    return [
        *cells,
        times(rival and rival / steps[SUBJECT]),
        digits(100 * line.least_us / steps[SUBJECT], "%"),
        digits(line.figures[SUBJECT].first_s, " s"),
    ]


def table(
    title: str, lines: list[Line], shown: Callable[[float], float], missing: list[str]
) -> str:
    """`shown` turns a step's microseconds into the unit that `title` names."""
    header = [title, *(NAMES[by] for by in lines[0].figures)]
    header += ["Over the best other", "Of the limit", "First call"]
    notes = [f"Measured on {describe_machine('cpu')}."]
    notes += [f"{NAMES[by]} is left out, since it is not installed." for by in missing]
    failures = [
        f"- {line.label}, {NAMES[by]}: {code(figures.failure)}"
        for line in lines
        for by, figures in line.figures.items()
        if figures.failure
    ]
    parts = grid(header, (_cells(line, shown) for line in lines)), " ".join(notes)
    return "\n\n".join(filter(None, [*parts, "\n".join(failures)]))


def has_failures(lines: list[Line]) -> bool:
    return any(figures.failure for line in lines for figures in line.figures.values())
