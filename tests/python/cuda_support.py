"""What the tests that need a GPU, or its stand-in, share."""

import contextlib
import os

import pytest
import stand_in
import torch
import torch.nn.functional as F

from torch_gk._extension import extension

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU: use build/stand-in")
needs_stand_in = pytest.mark.skipif(not stand_in.IS_ACTIVE, reason="it steers the stand-in")
on_small_and_large_gpus = pytest.mark.usefixtures("multiprocessors")


@contextlib.contextmanager
def assuming_multiprocessors(count):
    """With one, small tensors take the schedules of large ones. With many, long rows are split."""
    before = extension().cuda.assume_multiprocessors(0, count)
    try:
        yield count
    finally:
        extension().cuda.assume_multiprocessors(0, before)


def wait_for_compiles():
    extension().cuda.wait_for_compiles()


def randn(*shape, device="cuda", **options):
    return torch.randn(shape, device=device, **options)


def layers(x, weight):
    """Enough launches to be worth a CUDA graph."""
    for _ in range(6):
        x = F.layer_norm(torch.tanh(x @ weight) + x, x.shape[-1:])
    return x


def assert_close(got, want):
    torch.testing.assert_close(got, want, rtol=1e-3, atol=1e-3)


def count_replays(fn):
    if stand_in.IS_ACTIVE:
        with stand_in.counting("replays") as growth:
            fn()
        return growth["replays"]
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities) as profile:
        fn()
    return sum("GraphLaunch" in event.name for event in profile.events())


def hold_up_stream():
    """Keeps a real GPU's current stream busy for a moment. The stand-in's always are."""
    if not stand_in.IS_ACTIVE:
        torch.cuda._sleep(200_000_000)


def uncached_number():
    """A constant that makes a kernel new to the cache."""
    return 1 + int.from_bytes(os.urandom(3)) / 2**24
