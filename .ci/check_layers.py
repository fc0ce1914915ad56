"""Checks that each folder of C++ includes only the folders before it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# Lowest first. The folders of one row may not include each other.
LAYERS = [
    ["support"],
    ["symbolic"],
    ["vector"],
    ["options"],
    ["aten"],
    ["ir"],
    ["passes"],
    ["regions", "manifest"],
    ["loops"],
    ["fusion"],
    ["kernels/cpu", "kernels/cuda"],
    ["codegen/device_kernel.h"],
    ["codegen/cpu", "codegen/cuda"],
    ["plan", "driver"],
    ["ATen", "c10", "torch"],
    ["runtime"],
    ["operators"],
    ["archive", "torchscript"],
    ["pybind11", "Python.h"],
    ["python"],
]
RANKS = {folder: rank for rank, row in enumerate(LAYERS) for folder in row}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)')


def layer_of(path: str) -> str | None:
    path = path.removeprefix("csrc/") + "/"
    return next((folder for folder in RANKS if path.startswith(folder + "/")), None)


def violations(root: Path) -> Iterator[str]:
    for source in sorted([*root.glob("csrc/**/*.*"), *root.glob("kernels/**/*.*")]):
        path = source.relative_to(root).as_posix()
        layer = layer_of(path)
        if layer is None:
            yield f"{path}: its folder is not in the list of layers"
            continue
        for number, line in enumerate(source.read_text().splitlines(), 1):
            include = INCLUDE.match(line)
            # The standard library's headers have no extension, and <vector> is not our folder.
            used = layer_of(include[1]) if include and "." in include[1] else None
            if used and used != layer and RANKS[used] >= RANKS[layer]:
                yield f"{path}:{number}: {layer} may not include {used}"


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(sys.argv[1]) if sys.argv[1:] else ROOT)) or None)
