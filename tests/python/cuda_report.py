"""Shows what the benchmarks' workloads become on an H100, at their full sizes, with no GPU.

    PYTHONPATH=. build/stand-in python tests/python/cuda_report.py FOLDER WORKLOAD...

FOLDER gets each kernel's source, its binaries for sm_80 and sm_90, and what ptxas said of them.
"""

import collections
import dataclasses
import functools
import importlib.util
import logging
import math
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import torch
from support import Compiled
from torch._subclasses.fake_tensor import FakeTensorMode

from benchmarks import suites
from benchmarks.workload import Target

PROGRAM = Path(os.environ.get("GK_BUILD_DIR", "build"), "cuda_report")
ARCHITECTURES = ("80", "90")
INSTRUCTION = re.compile(r"^\s+/\*([0-9a-f]{4,})\*/\s+(?:@!?\w+ )?([\w.]+) ?(.*?);", re.MULTILINE)
ACCESS_BYTES = {"128": 16, "64": 8, "U16": 2, "S16": 2, "U8": 1, "S8": 1}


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

    def hot_opcodes(self, folder):
        """For sm_90: those of the loops that move vectors or, with no such loop, all."""
        triton = Path(importlib.util.find_spec("triton").origin).parent
        tools = triton / "backends/nvidia/bin"
        command = [tools / "cuobjdump", "-sass", folder / f"{self.stem}.sm_90.cubin"]
        listing = subprocess.check_output(command, text=True, env={"PATH": tools})
        code = [(int(at, 16), op, operands) for at, op, operands in INSTRUCTION.findall(listing)]
        # What follows the last exit is padding, and the slow paths of divisions.
        end = max(at for at, op, _ in code if op == "EXIT")
        jumps = [(int(to.split()[-1], 16), at) for at, op, to in code if op == "BRA" and at < end]
        loops = [[op for at, op, _ in code if first <= at <= last] for first, last in jumps]
        hot = [op for loop in loops if any(".128" in op for op in loop) for op in loop]
        return hot or [op for at, op, _ in code if at <= end]

    def costs(self, folder):
        """Instructions for each element, and the share of global bytes that move 16 at a time."""
        opcodes = self.hot_opcodes(folder)
        tiles = re.search(r"(\d+) tiles of (\d+)x(\d+)", self.schedule).groups()
        sizes = [
            next((ACCESS_BYTES[part] for part in op.split(".") if part in ACCESS_BYTES), 4)
            for op in opcodes
            if op.startswith(("LDG", "STG"))
        ]
        return len(opcodes) / math.prod(map(int, tiles)), 16 * sizes.count(16) / sum(sizes)


def transcriptions(builder):
    torch._dynamo.reset()
    # Module.to() would swap fake parameters, which their weak references forbid.
    assign = mock.patch("torch.utils.swap_tensors", lambda old, new: setattr(old, "data", new))
    with FakeTensorMode(allow_non_fake_inputs=True), assign:
        with torch.device("cuda"):
            workload = builder(Target("cuda"))
        # Fake tensors fit no plan, and only the text is wanted.
        compiled = Compiled(workload.function, dynamic=workload.dynamic, options={"strict": False})
        result = compiled(*workload.calls[0])
        if workload.leaves:
            torch.autograd.grad(result, workload.leaves, torch.ones_like(result))
    return [graph.text for graph in compiled.graphs]


def report(builder, folder):
    """The workload's launches, and the names of its library calls."""
    launches, calls = [], []
    for text in transcriptions(builder):
        command = [PROGRAM, folder, *ARCHITECTURES]
        # It needs the real NVRTC, and none of the stand-in.
        environment = os.environ | {"LD_PRELOAD": ""}
        printed = subprocess.check_output(command, input=text, text=True, env=environment)
        for kind, *fields in (line.split("\t") for line in printed.splitlines()):
            launches.append(Launch(*fields)) if kind == "launch" else calls.append(fields[0])
    return launches, calls


def main():
    folder = Path(sys.argv[1])
    logging.getLogger("torch_gk").setLevel(logging.ERROR)
    folder.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:]:
        launches, calls = report(functools.partial(suites.build, name), folder)
        print(f"{name}: {len(launches)} launches, calls {dict(collections.Counter(calls))}")
        for launch, count in collections.Counter(launches).items():
            registers = launch.ptxas_figure(folder, "registers")
            spilled = launch.ptxas_figure(folder, "bytes spill stores")
            instructions, wide = launch.costs(folder)
            print(
                f"  {count} x {launch.name} ({launch.stem}.cu): {launch.schedule}; "
                f"{launch.blocks} blocks, {registers} registers, {spilled} bytes spilled, "
                f"{instructions:.0f} instructions an element, {wide:.0%} in 16-byte accesses"
            )


if __name__ == "__main__":
    main()
