"""Writes, scatters, pooling, control flow and whole steps on CUDA."""

import pytest
import torch
import torch.nn.functional as F
from cuda_support import needs_gpu, on_small_and_large_gpus, randn
from saving_support import assert_fused, export, load, saved
from support import Compiled, check
from test_writes import TABLE, WRITES, bytes_moved

pytestmark = [needs_gpu, on_small_and_large_gpus]


def whole_numbers(*shape, dtype=torch.float32):
    """Their sums are the same in any order."""
    return torch.randint(-3, 4, shape, device="cuda").to(dtype)


@pytest.mark.parametrize("write", WRITES)
def test_a_write_costs_its_own_size(write):
    x, at = randn(*TABLE), torch.tensor([5, 2000, 7, 1]).cuda()
    sorts = write.__name__ == "by_accumulating_index"
    compiled = check(write, x, randn(4, 16), at, fallbacks=["index_put"] * sorts)
    assert bytes_moved(compiled) < x.nbytes / 20


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float64, torch.bfloat16, torch.int64], ids=str
)
def test_scatters_combine_the_values_that_meet(dtype):
    def fn(x, index, values):
        spread = index[:, None].expand_as(values)
        return (
            x.index_add(0, index, values * 2),
            x.scatter_reduce(0, spread, values, "amax"),
            x.scatter_reduce(0, spread, values, "amin", include_self=False),
            x.scatter_reduce(0, spread, values.sign(), "prod"),
            x[:, 0].scatter_add(0, index, values[:, 0]),
        )

    x, values = whole_numbers(9, 24, dtype=dtype), whole_numbers(40, 24, dtype=dtype)
    check(fn, x, torch.randint(8, (40,), device="cuda"), values, exact=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_graph_network_never_stores_its_messages(dynamic):
    def fn(x, source, target, weight):
        return torch.zeros_like(x).index_add(0, target, x[source] * weight[:, None])

    source, target = torch.randint(50, (2, 700), device="cuda")
    args = whole_numbers(50, 32), source.clone(), target.clone(), whole_numbers(700)
    compiled = check(fn, *args, dynamic=dynamic, exact=True, kernels=2)
    assert compiled.kernels[1].schedule.startswith("pointwise, scattered")


def test_a_cache_is_written_in_vectors():
    def fn(cache, position, new):
        cache.index_copy_(1, position, new * 2)

    cache, new = randn(8, 32, 512, dtype=torch.bfloat16), randn(8, 9, 512, dtype=torch.bfloat16)
    compiled = check(fn, cache, torch.arange(9, device="cuda") * 3, new, exact=True, kernels=1)
    assert "storePack" in compiled.kernels[0].source


def test_max_autotune_scatters_once():
    def fn(x, index, values):
        x.index_add_(0, index, values * 2)

    args = whole_numbers(500, 64), torch.randint(500, (300,), device="cuda"), whole_numbers(300, 64)
    check(fn, *args, options={"mode": "max-autotune"}, exact=True, kernels=1)


def test_deterministic_algorithms_leave_scatters_to_aten():
    compiled = Compiled(lambda x, index: x.index_add(0, index, x * 2))
    args = whole_numbers(9, 4), torch.randint(9, (9,), device="cuda")
    torch.use_deterministic_algorithms(True)
    try:
        compiled.assert_matches_eager(*args, exact=True)
    finally:
        torch.use_deterministic_algorithms(False)
    assert ["index_add" in step.name for step in compiled.fallbacks] == [True]


@pytest.mark.parametrize(
    "pool",
    [
        lambda x: F.max_pool2d(x, 3, 2, 1),
        lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        lambda x: F.adaptive_avg_pool2d(x, (3, 4)),
    ],
    ids=["max", "average", "adaptive"],
)
def test_pooling_trains_fused(pool, multiprocessors):
    memory_format = torch.channels_last if multiprocessors == 1 else torch.contiguous_format
    x = randn(2, 8, 13, 10).contiguous(memory_format=memory_format).requires_grad_()
    compiled = check(lambda x: pool(x * 2) + 1, x)
    assert not any("scattered" in kernel.schedule for kernel in compiled.kernels)


def test_convolutions_and_matmuls_stay_with_the_libraries():
    def fn(x, filters, weight):
        return (F.conv2d(x, filters).relu() @ weight).tanh()

    args = randn(2, 3, 6, 6), randn(4, 3, 1, 1), randn(6, 5)
    compiled = check(fn, *args, fallbacks=["convolution", "mm"])
    assert len(compiled.fallbacks) == 2


def test_branches_and_loops_run_fused():
    def fn(x, count):
        y = torch.cond(x.sum() > 0, lambda x: x.sin() + 1, lambda x: x.cos() - 1, (x,))
        start = torch.zeros_like(count), y
        return torch.while_loop(lambda i, y: i < count, lambda i, y: (i + 1, y * 2 + 1), start)[1]

    compiled, x = Compiled(fn), randn(100).abs()
    for sign, count in [(1, 3), (-1, 1)]:
        y = x.sin() + 1 if sign > 0 else x.cos() - 1
        got = compiled(sign * x, torch.tensor(count).cuda())
        torch.testing.assert_close(got, (y + 1) * 2**count - 1)
    compiled.assert_fused()


def test_an_optimizers_step_is_eagers():
    ours = [randn(33, 7, requires_grad=True) for _ in range(2)]
    eagers = [x.detach().clone().requires_grad_() for x in ours]
    optimizers = [torch.optim.AdamW(each, capturable=True) for each in (ours, eagers)]
    step = Compiled(optimizers[0].step, fullgraph=False)
    for _ in range(3):
        for x, twin in zip(ours, eagers, strict=True):
            x.grad = twin.grad = torch.randn_like(x)
        step()
        optimizers[1].step()
    torch.testing.assert_close(ours, eagers)
    step.assert_fused()


def test_autocast_trains():
    nn = torch.nn
    model = nn.Sequential(nn.Linear(32, 64), nn.GELU("tanh"), nn.LayerNorm(64), nn.Linear(64, 10))

    def fn(x, labels):
        with torch.autocast("cuda", torch.bfloat16):
            return F.cross_entropy(model(x), labels)

    model.cuda()
    args = randn(16, 32, requires_grad=True), torch.randint(10, (16,), device="cuda")
    check(fn, *args, fallbacks=["mm", "addmm", "_addmm_activation"], rtol=3e-2, atol=1e-3)


def test_a_program_saved_on_the_cpu_loads_for_the_gpu():
    model = torch.nn.Sequential(torch.nn.LayerNorm(24), torch.nn.GELU()).eval()
    x = torch.randn(5, 24)
    loaded = load(saved(export(model, x)), device="cuda")
    torch.testing.assert_close(loaded(x.cuda()), model(x).cuda())
    assert_fused(loaded.forward)
