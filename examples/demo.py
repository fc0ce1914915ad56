"""Generates text under gk beside eager, and saves a report of what was fused."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

import torch_gk

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "A compiler makes a neural network faster by"
NEW_TOKENS, ROUNDS = 32, 3


def generate(model: Any, forward: Callable[..., Any], prompt: Any) -> tuple[list[int], float]:
    """The new tokens, and the seconds that they took."""
    model.forward = forward
    start = time.perf_counter()
    tokens = model.generate(**prompt, max_new_tokens=NEW_TOKENS, do_sample=False)[0].tolist()
    return tokens[prompt["input_ids"].shape[1] :], time.perf_counter() - start


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=MODEL, help="a language model's name or folder")
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--report", default="gk_report.html")
    arguments = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    transformers.logging.set_verbosity_error()
    model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    model.to(device)
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    prompt = tokenizer(arguments.prompt, return_tensors="pt").to(device)

    eager = model.forward
    compiled = torch.compile(eager, backend="gk")
    print("Tracing and compiling...", flush=True)
    _, first_call = generate(model, compiled, prompt)
    rounds = [[generate(model, f, prompt) for f in (compiled, eager)] for _ in range(ROUNDS)]
    gk_speed, eager_speed = (
        statistics.median(len(tokens) / seconds for tokens, seconds in turns)
        for turns in zip(*rounds, strict=True)
    )
    (got, _), (want, _) = rounds[-1]

    print(f"\n{arguments.prompt}{tokenizer.decode(got)}\n")
    print(f"{arguments.model} in float32 on {device}")
    print(f"  eager {eager_speed:5.0f} tokens a second")
    print(f"  gk    {gk_speed:5.0f} tokens a second, {gk_speed / eager_speed:.1f}x")
    print(f"  gk's first call took {first_call:.0f} s, with PyTorch's tracing")
    if got != want:
        sys.exit(f"The texts differ. Eager wrote:\n{tokenizer.decode(want)}")
    print("  Both wrote the same text.\n\nWriting the report...", flush=True)

    torch_gk.explain(model, **prompt, use_cache=False).save_html(arguments.report)
    print(f"Open {arguments.report} to see the graph and each kernel.")


if __name__ == "__main__":
    main()
