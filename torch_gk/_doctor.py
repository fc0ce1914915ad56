"""What was built, what was found, and how to mend what is missing."""

import importlib.metadata
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch

from ._extension import extension
from ._options import resolve

_REINSTALL = "install gk again with `pip install --no-build-isolation .`"


class Finding(NamedTuple):
    topic: str
    text: str
    remedy: str = ""
    is_fatal: bool = False


def _installation() -> Iterator[Finding]:
    folder = Path(__file__).parent
    try:
        yield Finding("torch_gk", f"{importlib.metadata.version('torch-gk')} in {folder}")
    except importlib.metadata.PackageNotFoundError:
        remedy = '`import torch_gk` before using backend="gk", or install it with pip'
        yield Finding("torch_gk", f"not installed, imported from {folder}", remedy)
    yield Finding("Python", f"{platform.python_version()} at {sys.executable}")
    yield Finding("torch", torch.__version__)


def _options() -> Finding:
    try:
        resolve(None)
    except ValueError as error:
        return Finding("flags", str(error), "correct or unset TORCH_GK_FLAGS", is_fatal=True)
    return Finding("flags", os.environ.get("TORCH_GK_FLAGS") or "defaults")


def _cpu() -> Iterator[Finding]:
    instructions, has_jit = extension().cpu_target()
    yield Finding("CPU", f"{instructions}, {torch.get_num_threads()} threads")
    if has_jit:
        yield Finding("JIT", "on")
    elif instructions.startswith("AVX"):
        remedy = f"install Xbyak (libxbyak-dev, or conda-forge's xbyak), then {_REINSTALL}"
        yield Finding("JIT", "not built, so kernels run on the slower VM", remedy)
    else:
        remedy = "unset ATEN_CPU_CAPABILITY" if "ATEN_CPU_CAPABILITY" in os.environ else ""
        yield Finding("JIT", "needs AVX2, so kernels run on the slower VM", remedy)


def _cuda() -> Iterator[Finding]:
    if torch.cuda.is_available():
        yield Finding("GPU", torch.cuda.get_device_name())
    elif torch.version.cuda:
        yield Finding("GPU", "none found", "if there is one, check the driver with nvidia-smi")
    else:
        yield Finding("GPU", "none: this torch is for the CPU", "for a GPU, install a CUDA torch")
    if hasattr(extension(), "cuda_status"):
        yield from (Finding(*pair) for pair in extension().cuda_status())
    else:
        remedy = f"set CUDA_HOME to a toolkit with cuda.h and nvrtc.h, then {_REINSTALL}"
        yield Finding("CUDA", "launcher not built, so CUDA graphs run through ATen", remedy)


def _trial(device: str) -> Finding:
    from ._explanation import explain

    def row_norms(x: torch.Tensor) -> None:
        results.append((x * x).sum(1).sqrt())

    topic, results = f"test on {device}", list[torch.Tensor]()
    try:
        x = torch.randn(8, 100, device=device)
        report = explain(row_norms, x, options={"strict": True})
        torch.testing.assert_close(results[0], x.norm(dim=1))
    except Exception as error:
        return Finding(topic, f"failed: {error}", is_fatal=True)
    return Finding(topic, f"matches eager; {report.headline}")


def findings() -> Iterator[Finding]:
    yield from _installation()
    try:
        extension()
    except ImportError as error:
        yield Finding("extension", str(error), is_fatal=True)
        return
    yield from _cpu()
    yield from _cuda()
    yield (options := _options())
    if not options.is_fatal:
        yield from map(_trial, ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])


def doctor() -> int:
    """Prints the findings, and returns 1 if gk cannot work."""
    is_broken = False
    for finding in findings():
        print(f"{finding.topic:13}{'PROBLEM: ' * finding.is_fatal}{finding.text}", flush=True)
        if finding.remedy:
            print(f"{'':13}-> {finding.remedy}")
        is_broken |= finding.is_fatal
    return int(is_broken)
