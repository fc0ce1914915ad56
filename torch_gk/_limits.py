"""The most that a device can compute and read in a second."""

import functools
from dataclasses import dataclass

import torch

from ._extension import extension


@dataclass(frozen=True)
class Limits:
    flops_per_second: float
    bytes_per_second: float


def limits(device: torch.device) -> Limits:
    """Measured once for each number of threads."""
    return _measure(device, torch.get_num_threads())


@functools.cache
def _measure(device: torch.device, _threads: int) -> Limits:
    if device.type == "cpu":
        return Limits(*extension().cpu_limits())
    from torch.utils import benchmark

    # A GPU's peak is that of its library's matmul in half precision.
    side = 8192
    x = torch.zeros(side, side, dtype=torch.float16, device=device)
    wide = torch.zeros(side, 2 * side, device=device)
    product, total = (
        benchmark.Timer(statement, globals={"x": x, "wide": wide}).timeit(5).median
        for statement in ("x @ x", "wide.sum()")
    )
    return Limits(2 * side**3 / product, wide.nbytes / total)
