"""Times a language model's reading and writing in gk beside eager and llama.cpp."""

import argparse
import math
import multiprocessing
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import transformers
from tqdm import tqdm

from torch_gk._limits import limits

from . import headline, llama_cpp
from .caches import empty_caches
from .headline import SUBJECT, Line
from .measure import Contestant
from .publish import ROOT, fill
from .results import Figures
from .trial import relative_distance, tolerances

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT, WRITTEN = 128, 32
# Eager takes many seconds over that many tokens in the narrow formats, so it stops early.
WRITING_SECONDS = 1.5
GROUP = 32
# Each group of int4s has a float32 scale.
WEIGHT_BYTES = {"float32": 4, "bfloat16": 2, "int8": 1, "int4": 1 / 2 + 4 / GROUP}


def load(name: str, weights: str) -> Any:
    dtype = torch.bfloat16 if weights == "bfloat16" else torch.float32
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    if weights.startswith("int"):
        from torchao import quantization as q

        four_bits = torch.int4  # type: ignore[attr-defined]
        int4 = q.IntxWeightOnlyConfig(weight_dtype=four_bits, granularity=q.PerGroup(GROUP))
        q.quantize_(model, int4 if weights == "int4" else q.Int8WeightOnlyConfig())
    return model.requires_grad_(False)


class Transformers:
    """`generate`, which is eager until `compile` is called."""

    def __init__(self, name: str, weights: str) -> None:
        transformers.logging.disable_progress_bar()
        torch.manual_seed(0)
        self.model = load(name, weights)
        self.eager = self.model.forward
        # `min_new_tokens` would also keep it writing, but searches the vocabulary for each token.
        self.model.generation_config.eos_token_id = None
        self.prompt = torch.randint(self.model.config.vocab_size, (1, PROMPT))

    def compile(self) -> float:
        """The first call's seconds. By the third token, a graph serves a cache of any length."""
        start = time.perf_counter()
        options: dict[str, Any] = {"strict": True, "freeze_weights": True}
        self.model.forward = torch.compile(self.eager, backend="gk", options=options)
        self._generate(self.prompt, 3)
        return time.perf_counter() - start

    def token_seconds(self) -> tuple[float, float]:
        """What a token takes to read, and to write."""
        ends: list[float] = []

        def is_enough(*_: object, **__: object) -> bool:
            ends.append(time.perf_counter())
            return ends[-1] - ends[0] > WRITING_SECONDS

        with torch.compiler.set_stance("fail_on_recompile"):
            start = time.perf_counter()
            self._generate(self.prompt, 1 + WRITTEN, stopping_criteria=[is_enough])
        return (ends[0] - start) / PROMPT, (ends[-1] - ends[0]) / (len(ends) - 1)

    def check(self) -> None:
        """Compares each step's logits with eager's, on another prompt and with equal tokens fed."""

        def logits() -> list[torch.Tensor]:
            forced = {"prefix_allowed_tokens_fn": lambda _, tokens: [100 + len(tokens)]}
            outputs = {"output_logits": True, "return_dict_in_generate": True}
            return list(self._generate(self.prompt.flip(1), 4, **forced, **outputs).logits)

        got = logits()
        self.model.forward = self.eager
        error = relative_distance(got, logits(), noise=0)
        _, limit = tolerances({self.model.dtype}, is_deep=True)
        if not error <= limit:
            raise ArithmeticError(f"wrong answer: relative error {error:.2g}")

    def _generate(self, prompt: torch.Tensor, count: int, **more: Any) -> Any:
        greedy = {"max_new_tokens": count, "do_sample": False}
        return self.model.generate(prompt, attention_mask=torch.ones_like(prompt), **greedy, **more)


class LlamaCpp:
    def __init__(self, name: str, weights: str, folder: str) -> None:
        self.path = Path(folder) / "model.gguf"
        llama_cpp.write_model(transformers.AutoConfig.from_pretrained(name), weights, self.path)

    def token_seconds(self) -> tuple[float, float]:
        return llama_cpp.token_seconds(self.path, PROMPT, WRITTEN)


_engine: Transformers | LlamaCpp


def _start(engine: str, name: str, weights: str, folder: str) -> None:
    global _engine
    is_llama_cpp = engine == "llama.cpp"
    _engine = LlamaCpp(name, weights, folder) if is_llama_cpp else Transformers(name, weights)


def _call(method: str) -> Any:
    return getattr(_engine, method)()


def measure(name: str, weights: str, engines: list[str], rounds: int) -> list[dict[str, Figures]]:
    """Each engine's figures for a token read, and then for a token written."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "transformers.modeling_utils"])
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        contestants = {
            engine: Contestant(stack.enter_context(ProcessPoolExecutor(1, context)))
            for engine in engines
        }
        for engine, contestant in contestants.items():
            contestant.run(_start, engine, name, weights, folder)
        first_call = contestants[SUBJECT].run(_call, "compile")
        turns = [
            {engine: c.run(_call, "token_seconds") for engine, c in contestants.items()}
            for _ in range(rounds)
        ]
        contestants[SUBJECT].run(_call, "check")

    def figures(engine: str, phase: int) -> Figures:
        if failure := contestants[engine].failure:
            return Figures(failure=failure)
        seconds = statistics.median(turn[engine][phase] for turn in turns)
        return Figures(1e6 * seconds, first_s=first_call if engine == SUBJECT and phase else None)

    return [{engine: figures(engine, phase) for engine in engines} for phase in range(2)]


def compare(name: str, formats: list[str], engines: list[str], rounds: int) -> list[Line]:
    shapes = llama_cpp.weight_shapes(transformers.AutoConfig.from_pretrained(name))
    in_layers = sum(math.prod(shape) for part, shape in shapes.items() if part.startswith("blk"))
    in_all = sum(map(math.prod, shapes.values()))
    machine, writing, reading = limits(torch.device("cpu")), [], []
    with empty_caches():
        for weights in tqdm(formats, unit="format", leave=False, disable=None):
            read, written = measure(name, weights, engines, rounds)
            fetching = in_all * WEIGHT_BYTES[weights] / machine.bytes_per_second
            writing.append(Line(f"Writing, {weights}", written, 1e6 * fetching))
            # Only the last token of a prompt meets the output's weight.
            multiplying = 2 * in_layers / machine.flops_per_second
            reading.append(Line(f"Reading, {weights}", read, 1e6 * multiplying))
    return writing + reading


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.generation", description=__doc__)
    parser.add_argument(
        "--model", default=MODEL, help="a Llama with tied embeddings, or its folder"
    )
    parser.add_argument("--weights", nargs="+", choices=WEIGHT_BYTES, default=list(WEIGHT_BYTES))
    parser.add_argument("--rounds", type=int, default=3, help="turns of each engine")
    parser.add_argument("--publish", action="store_true", help="writes the table into the README")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be positive")
    rivals, missing = (["llama.cpp"], []) if llama_cpp.is_installed() else ([], ["llama.cpp"])
    lines = compare(
        arguments.model, arguments.weights, ["eager", *rivals, SUBJECT], arguments.rounds
    )
    title = f"{Path(arguments.model).name}, tokens a second"
    print(text := headline.table(title, lines, lambda us: 1e6 / us, missing))
    if arguments.publish:
        fill(ROOT / "README.md", "generation", text)
    return headline.has_failures(lines)


if __name__ == "__main__":
    sys.exit(main())
