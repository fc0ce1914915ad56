"""Runs a workload's trials in turn, so that they meet the same noise and share no state."""

import multiprocessing
import statistics
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from multiprocessing.context import BaseContext
from typing import Any

from .results import Figures
from .trial import Settings, Trial

ROUND_SECONDS = 0.1

_PRELOAD = [__name__, "torch._dynamo", "transformers.modeling_utils"]

_trial: Trial


def _context_for(device: str, backends: list[str]) -> BaseContext:
    """Importing torch takes seconds, so on the CPU it is done once, and trials are forked.

    Inductor and transformers may start CUDA's driver as they load, and no fork can then use it.
    """
    if device == "cuda":
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    needs_inductor = any(backend.startswith("inductor") for backend in backends)
    context.set_forkserver_preload(_PRELOAD + ["benchmarks.warm_inductor"] * needs_inductor)
    return context


def _start(name: str, backend: str, settings: Settings) -> None:
    global _trial
    _trial = Trial(name, backend, settings)


def _apply(method: Callable[..., Any], *arguments: Any) -> Any:
    return method(_trial, *arguments)


class Contestant:
    """A trial's process. After a failure, a crash included, it sits the rest out."""

    def __init__(self, process: ProcessPoolExecutor) -> None:
        self.process = process
        self.failure = ""

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self.failure:
            return None
        try:
            return self.process.submit(function, *arguments).result()
        except Exception as error:
            first_paragraph = str(error).strip().partition("\n\n")[0]
            self.failure = " ".join([f"{type(error).__name__}:", *first_paragraph.split()])
            return None

    def ask(self, method: Callable[..., Any], *arguments: Any) -> Any:
        return self.run(_apply, method, *arguments)

    def figures(self, first_step: float, steps: list[float]) -> Figures:
        check = self.ask(Trial.error)
        peak = self.ask(Trial.peak_bytes)
        if self.failure:
            return Figures(failure=self.failure)
        error, is_wrong = check
        return Figures(
            step_us=round(1e6 * statistics.median(steps), 1),
            first_s=round(first_step, 3),
            peak_mib=round(peak / 2**20, 1),
            error=float(f"{error:.2g}"),
            failure=f"wrong answer: relative error {error:.2g}" if is_wrong else "",
        )


def measure(
    name: str,
    backends: list[str],
    settings: Settings,
    rounds: int,
    against_copy: bool,
    progress: Callable[[str], object],
) -> tuple[dict[str, Figures], float | None]:
    """Each backend's figures and, if asked, the microseconds of a copy of as many bytes."""
    context = _context_for(settings.target.device, backends)
    with ExitStack() as stack:
        progress("starting")
        contestants = {
            backend: Contestant(stack.enter_context(ProcessPoolExecutor(1, context)))
            for backend in backends
        }
        # Nothing is timed yet, so they start side by side.
        with ThreadPoolExecutor(len(backends)) as threads:
            for backend, contestant in contestants.items():
                threads.submit(contestant.run, _start, name, backend, settings)
        first_steps = {}
        for backend, contestant in contestants.items():
            progress(f"compiling with {backend}")
            first_steps[backend] = contestant.ask(Trial.first_step)
            contestant.ask(Trial.step_seconds, ROUND_SECONDS)
        progress("timing")
        steps: dict[str, list[float]] = {backend: [] for backend in backends}
        for _ in range(rounds):
            for backend, contestant in contestants.items():
                steps[backend].append(contestant.ask(Trial.step_seconds, ROUND_SECONDS))
        copy = against_copy and contestants["eager"].ask(Trial.copy_seconds, ROUND_SECONDS)
        progress("checking answers")
        figures = {b: contestants[b].figures(first_steps[b], steps[b]) for b in backends}
    return figures, round(1e6 * copy, 1) if copy else None
