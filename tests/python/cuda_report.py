"""Shows what the benchmarks' workloads become on an H100, at their full sizes, with no GPU.

    PYTHONPATH=. python tests/python/cuda_report.py FOLDER WORKLOAD...

FOLDER gets each kernel's source, its binaries for sm_80 and sm_90, and what ptxas said of them.
"""

import collections
import dataclasses
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import torch
from emulation import BUILD
from support import Compiled
from torch._subclasses.fake_tensor import FakeTensorMode

from benchmarks import suites
from benchmarks.workload import Target

PROGRAM = BUILD / "cuda_report"
ARCHITECTURES = ("80", "90")


class CudaSizes(Target):
    def pick(self, *, cuda, cpu):
        return cuda


@dataclasses.dataclass(frozen=True)
class Launch:
    name: str
    schedule: str
    blocks: str
    stem: str

    def ptxas_figure(self, folder, unit):
        """The largest of any architecture."""
        logs = "".join((folder / f"{self.stem}.sm_{a}.log").read_text() for a in ARCHITECTURES)
        return max(map(int, re.findall(rf"(\d+) {unit}", logs)))


def transcriptions(name):
    """Autograd needs a driver even for fake CUDA tensors, so it traces on the CPU and retypes."""
    torch._dynamo.reset()
    # Module.to() would swap fake parameters, which their weak references forbid.
    assign = mock.patch("torch.utils.swap_tensors", lambda old, new: setattr(old, "data", new))
    with FakeTensorMode(allow_non_fake_inputs=True), assign:
        workload = suites.build(name, CudaSizes("cpu"))
        # Fake tensors fit no plan, and only the text is wanted.
        compiled = Compiled(workload.function, dynamic=workload.dynamic, options={"strict": False})
        result = compiled(*workload.calls[0])
        if workload.leaves:
            torch.autograd.grad(result, workload.leaves, torch.ones_like(result))
    return [
        re.sub(r"\]\{[^}]*\}", r"\g<0>@cuda:0", graph.text).replace('"cpu"', '"cuda:0"')
        for graph in compiled.graphs
    ]


def report(name, folder):
    """The workload's launches, and the names of its library calls."""
    launches, calls = [], []
    for text in transcriptions(name):
        command = [PROGRAM, folder, *ARCHITECTURES]
        printed = subprocess.check_output(command, input=text, text=True)
        for kind, *fields in (line.split("\t") for line in printed.splitlines()):
            launches.append(Launch(*fields)) if kind == "launch" else calls.append(fields[0])
    return launches, calls


def main():
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:]:
        launches, calls = report(name, folder)
        print(f"{name}: {len(launches)} launches, calls {dict(collections.Counter(calls))}")
        for launch, count in collections.Counter(launches).items():
            registers = launch.ptxas_figure(folder, "registers")
            spilled = launch.ptxas_figure(folder, "bytes spill stores")
            print(
                f"  {count} x {launch.name} ({launch.stem}.cu): {launch.schedule}; "
                f"{launch.blocks} blocks, {registers} registers, {spilled} bytes spilled"
            )


if __name__ == "__main__":
    main()
