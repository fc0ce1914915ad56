"""Fuzzes torch_gk.load with files that lie, but whose checksums are right, and runs what loads.

A forgery may raise any error or give any answer. It may not end the process.
"""

import argparse
import collections
import contextlib
import ctypes
import itertools
import logging
import math
import mmap
import os
import random
import re
import resource
import signal
import sys
import time
import warnings
from pathlib import Path

import torch
from saving_support import load, records_of, sealed

from torch_gk._types import _DTYPES

SEED_FILE = Path(__file__).parent / "data" / "format_1.gk"
DTYPES = {name: dtype for dtype, name in _DTYPES.items()}
NUMBER = r"(?<![\w.])-?\d+(?![\w.])"
# A token may be replaced with another of its kind.
KINDS = [
    *(NUMBER, r"%\w+", r"\w+\.\w+\.\w+", r"\b[sue]\d+\b", r"\b(?:[fi]\d\d|bool)\b"),
    *(r"\[[^][]*\]", r"\{[^{}\n]*\}", r"@\w+", r" (?:frozen|aliases|barrier|ordered|state)"),
    r"\b(?:none|true|false)\b",
]
ODDITIES = ["", "0", "none", "[]", "[0]", "{0}", "1.5", '"x"', "other", " frozen"]
EXTREMES = [0, 1, -1, 2, 3, 64, 1000, 10**6, -(10**6), 2**31, 2**40, 2**62, 2**63 - 1, -(2**63)]
SECONDS_EACH, SPARE_BYTES = 1, 2**30


def mutate(text, rng):
    kind = rng.choice([NUMBER] * 8 + KINDS)
    found = list(re.finditer(kind, text))
    if not found:
        return text
    chosen = rng.choice(found)
    new = rng.choice(ODDITIES) if rng.random() < 0.1 else rng.choice(found)[0]
    if kind == NUMBER:
        new = str(rng.choice([rng.choice(EXTREMES), int(chosen[0]) + rng.randint(-3, 9)]))
    # A lie that is repeated gets further than one that the next line contradicts.
    start, end = chosen.start(), chosen.end() + rng.choice([0, 0, 40, 300, len(text)])
    part = re.sub(kind, lambda token: new if token[0] == chosen[0] else token[0], text[start:end])
    return text[:start] + part + text[end:]


def split(records):
    """The records of a file for each method, since compiling the others would take the time."""
    head, *methods = re.split(b"(?m)^(?=method )", records["manifest"])
    storages = {name: record for name, record in records.items() if name.startswith("storages/")}
    return [
        {"manifest": head + method, "graphs/0": records[f"graphs/{i}"], **storages}
        for i, method in enumerate(methods)
    ]


def forge(records, rng):
    name = "manifest" if rng.random() < 0.1 else "graphs/0"
    text = records[name].decode()
    for _ in range(rng.randint(1, 3)):
        text = mutate(text, rng)
    return sealed(records | {name: text.encode()})


def fenced(tensor, rng):
    """A copy that begins or ends at a page that cannot be read."""
    pages = -(-tensor.nbytes // mmap.PAGESIZE)
    memory = mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for fence in (0, pages + 1):
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(start + fence * mmap.PAGESIZE), mmap.PAGESIZE, 0)
    offset = rng.choice([mmap.PAGESIZE, (pages + 1) * mmap.PAGESIZE - tensor.nbytes])
    flat = torch.frombuffer(memory, dtype=tensor.dtype, count=tensor.numel(), offset=offset)
    return flat.view(tensor.shape).copy_(tensor)


def arguments_for(method, rng):
    """Tensors of the types that its signature claims."""
    sizes = collections.defaultdict(lambda: rng.choice([1, 2, 3, 5, 9]))
    arguments = []
    for dtype, dims in re.findall(r": (\w+)\[(.*?)\]", repr(method)):
        shape = [int(dim) if dim.isdigit() else sizes[dim] for dim in dims.split(", ") if dim]
        if math.prod(shape) > 10**6:
            raise MemoryError
        arguments.append(fenced((torch.rand(shape) * 4).to(DTYPES[dtype]), rng))
    return arguments


def attempt(originals, number):
    """Returns how far the forgery with this number got."""
    rng, stage = random.Random(number), b"refused"
    content = forge(rng.choice(originals), rng)
    with contextlib.suppress(Exception):
        (method,) = vars(load(content)).values()
        stage = b"raised"
        for _ in range(2):
            method(*arguments_for(method, rng))
            stage = b"answered"
    return stage


def serve(originals, numbers, pipe):
    used = int(Path("/proc/self/statm").read_text().split()[5]) * mmap.PAGESIZE
    resource.setrlimit(resource.RLIMIT_DATA, (used + SPARE_BYTES,) * 2)
    warnings.simplefilter("ignore")
    logging.disable()
    for number in numbers:
        signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS_EACH)
        os.write(pipe, attempt(originals, number) + b"\n")
    os._exit(0)


def fuzz(content, numbers):
    """Returns each forgery's outcome. A child tries them, and another goes on if it dies."""
    originals, outcomes = split(records_of(content)), {}
    while rest := [number for number in numbers if number not in outcomes]:
        reading, writing = os.pipe()
        if (child := os.fork()) == 0:
            serve(originals, rest, writing)
        os.close(writing)
        with open(reading) as pipe:
            stages = pipe.read().split()
        if code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            # A valid program may take any time, too.
            stages.append("slow" if code == -signal.SIGVTALRM else "CRASHED")
        outcomes.update(zip(rest, stages, strict=False))
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=SEED_FILE)
    parser.add_argument("--first", type=int, default=0, help="the number of the first forgery")
    parser.add_argument("--seconds", type=float, default=0, help="how long to start more batches")
    parser.add_argument("--batch", type=int, default=250)
    options = parser.parse_args()
    torch.set_num_threads(1)
    outcomes, end = {}, time.monotonic() + options.seconds
    for first in itertools.count(options.first, options.batch):
        outcomes |= fuzz(options.file.read_bytes(), range(first, first + options.batch))
        if time.monotonic() > end:
            break
    print(dict(collections.Counter(outcomes.values())))
    if slow := [number for number, outcome in outcomes.items() if outcome == "slow"]:
        print("slow:", slow)
    if crashed := [number for number, outcome in outcomes.items() if outcome == "CRASHED"]:
        sys.exit(f"crashed: {crashed}")


if __name__ == "__main__":
    main()
