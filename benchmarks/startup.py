"""Times a new process from `import torch` to a saved model's first answer, beside ONNX Runtime."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.export import Dim

import torch_gk

from . import onnx_engines
from .machine import describe_machine
from .markdown import digits, grid
from .publish import ROOT, fill

TOKENS, ROUNDS = 16, 5
MODELS = {
    "MiniLM": ("sentence-transformers/all-MiniLM-L6-v2", transformers.AutoModel),
    "SmolLM2-135M": ("HuggingFaceTB/SmolLM2-135M-Instruct", transformers.AutoModelForCausalLM),
}

# Prints the seconds, and the growth of the memory that no other process can share.
PROCESS = """
import sys, time, torch
def private_mib():
    (line,) = (line for line in open("/proc/self/status") if line.startswith("RssAnon"))
    return int(line.split()[1]) / 1024
path, (ids, want) = sys.argv[1], torch.load(sys.argv[2])
start, before = time.perf_counter(), private_mib()
{engine}
print(time.perf_counter() - start, private_mib() - before)
assert (got - want).norm() < 1e-4 * want.norm()
"""
GK = "import torch_gk; program = torch_gk.load(path); got = program(ids)"
ONNX_RUNTIME = """
import onnxruntime
session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
got = torch.from_numpy(session.run(None, {"ids": ids.numpy()})[0])
"""


class Answer(torch.nn.Module):
    """An encoder's last hidden state, or a decoder's scores for the next token."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.settings = {"use_cache": False, "logits_to_keep": 1} if model.can_generate() else {}

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.model(ids, **self.settings)[0]


def start_up(engine: str, path: Path, case: Path) -> str:
    command = [sys.executable, "-c", PROCESS.format(engine=engine), str(path), str(case)]
    runs = [subprocess.check_output(command, text=True).split() for _ in range(ROUNDS)]
    seconds, mib = (statistics.median(map(float, column)) for column in zip(*runs, strict=True))
    return f"{digits(seconds)} s, {digits(mib)} MiB"


def measure(name: str, folder: Path) -> list[str]:
    checkpoint, kind = MODELS[name]
    model = Answer(kind.from_pretrained(checkpoint, dtype=torch.float32)).eval()
    ids, case, path = torch.randint(1000, 9000, (1, TOKENS)), folder / "case.pt", folder / "a.gk"
    torch.save((ids, model(ids)), case)
    exported = torch.export.export(model, (ids,), dynamic_shapes=({1: Dim("tokens", max=512)},))
    row = [name, digits(sum(weight.nbytes for weight in model.parameters()) / 2**20, " MiB")]
    for freezes in True, False:
        torch_gk.save(exported, path, options={"strict": True, "freeze_weights": freezes})
        row.append(start_up(GK, path, case))
    if not onnx_engines.is_installed("onnxruntime"):
        return [*row, "not installed"]
    torch.onnx.export(exported, (ids,), folder / "a.onnx", verbose=False)
    return [*row, start_up(ONNX_RUNTIME, folder / "a.onnx", case)]


def call_microseconds(folder: Path) -> float:
    x = torch.randn(8)
    torch_gk.save(torch.export.export(torch.nn.LayerNorm(8), (x,)), folder / "tiny.gk")
    program, calls = torch_gk.load(folder / "tiny.gk"), 20_000
    return statistics.median(timeit.repeat(lambda: program(x), number=calls)) / calls * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup", description=__doc__)
    parser.add_argument("--publish", action="store_true", help="writes the result into docs/")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        rows = [measure(name, Path(folder)) for name in MODELS]
        call = call_microseconds(Path(folder))
    table = grid(["Model", "Weights", "gk", "gk, `freeze_weights=False`", "ONNX Runtime"], rows)
    text = (
        f"{table}\n\nA call of a loaded `LayerNorm(8)` takes {digits(call)} µs from Python. "
        f"Measured on {describe_machine('cpu')}."
    )
    print(text)
    if arguments.publish:
        fill(ROOT / "docs/saving.md", "startup", text)


if __name__ == "__main__":
    main()
