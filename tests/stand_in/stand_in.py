"""The Python side of the CUDA stand-in: its start, and the controls of its emulator."""

import contextlib
import ctypes
import os
from collections.abc import Iterator

IS_ACTIVE = "GK_STAND_IN" in os.environ


def start() -> None:
    """PyTorch calls this at the end of its import, as it does for any out-of-tree backend."""
    import torch

    ctypes.CDLL(os.environ["GK_STAND_IN"]).gkReplaceCudaKernels()
    if not torch.cuda.is_available():
        raise RuntimeError("PyTorch does not see the stand-in's devices")
    # This imaginary GPU has neither library.
    torch.backends.cudnn.enabled = False
    torch.backends.cuda.enable_cudnn_sdp(False)
    torch.backends.cuda.enable_flash_sdp(False)


def control(name: str) -> ctypes.c_int64:
    """One of the numbers in tests/emulator/controls.h."""
    find = ctypes.CDLL("libcuda.so.1").gkEmulatorControl
    find.restype = ctypes.POINTER(ctypes.c_int64)
    return find(name.encode()).contents


@contextlib.contextmanager
def controlled(name: str, value: int) -> Iterator[None]:
    number = control(name)
    before, number.value = number.value, value
    try:
        yield
    finally:
        number.value = before


@contextlib.contextmanager
def counting(*names: str) -> Iterator[dict[str, int]]:
    """The dict gets how much each number has grown inside."""
    before, growth = {name: control(name).value for name in names}, {}
    yield growth
    growth.update({name: control(name).value - value for name, value in before.items()})
