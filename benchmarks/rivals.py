"""Times full-size models in gk beside eager, ONNX Runtime and OpenVINO, and checks every answer."""

import argparse
import sys

import torch
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count
from tqdm import tqdm

from torch_gk._limits import limits

from . import headline, onnx_engines
from .caches import empty_caches
from .measure import measure
from .publish import ROOT, fill
from .suites import full
from .trial import Settings
from .workload import Target, Workload

MODELS = {builder.__name__: builder for builder in full.WORKLOADS}
CPU = Target("cpu")


@torch.no_grad()
def flops(workload: Workload) -> int:
    """Of the matmuls, convolutions and attention. PyTorch counts the last only on CUDA."""
    attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    rules = {attention: lambda q, k, v, *_, **__: sdpa_flop_count(q, k, v)}
    with FlopCounterMode(display=False, custom_mapping=rules) as counter:
        workload.function(*workload.calls[0])
    return counter.get_total_flops()


def compare(names: list[str], engines: list[str], rounds: int) -> list[headline.Line]:
    peak, lines = limits(torch.device("cpu")).flops_per_second, []
    with empty_caches(), tqdm(names, unit="model", leave=False, disable=None) as bar:
        for name in bar:
            build, settings = MODELS[name], Settings(CPU, dynamic=False, gk_options={})
            figures, _ = measure(name, engines, settings, rounds, False, bar.set_postfix_str)
            lines.append(headline.Line(str(build.__doc__), figures, 1e6 * flops(build(CPU)) / peak))
    return lines


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rivals", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--rounds", type=int, default=7, help="turns of each engine")
    parser.add_argument("--publish", action="store_true", help="writes the table into the README")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be positive")
    rivals = list(filter(onnx_engines.is_installed, onnx_engines.ENGINES))
    missing = [engine for engine in onnx_engines.ENGINES if engine not in rivals]
    lines = compare(arguments.models, ["eager", *rivals, "gk", headline.SUBJECT], arguments.rounds)
    print(text := headline.table("Milliseconds a call", lines, lambda us: us / 1e3, missing))
    if arguments.publish:
        fill(ROOT / "README.md", "rivals", text)
    return headline.has_failures(lines)


if __name__ == "__main__":
    sys.exit(main())
