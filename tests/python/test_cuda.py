"""CUDA kernels against eager."""

import dataclasses
import math
import re

import pytest
import torch
import torch.nn.functional as F
from cuda_support import needs_gpu, on_small_and_large_gpus, randn, wait_for_compiles
from region_support import SmallBert, tokens, watch
from reruns import Float64Run
from support import Compiled, check, outcome

from benchmarks.suites import SUITES
from benchmarks.workload import Target

pytestmark = [needs_gpu, on_small_and_large_gpus]

# What these take at full size, and so must take here on one multiprocessor.
LARGE_SCHEDULES = {
    "bias_gelu": "pointwise: .* 4 tiles",
    "swiglu": "pointwise: .* 2 tiles",
    "cross_entropy_train": "looped rows, peeled, online",
    "column_moments": "interleaved looped rows",
    "transpose_add": "transpose: .* 8x8",
    "group_norm_silu": "rows in shared memory",
}


def assert_ran_on_cuda(compiled):
    assert compiled.kernels
    assert all("GK_KERNEL" in kernel.source for kernel in compiled.kernels)


def assert_close_at_scale(got, want, tolerance):
    """A sum's error follows the size of its terms, so small elements get a typical one's slack."""
    for kind in ("outputs", "inputs", "gradients"):
        for mine, eager in zip(got[kind], want[kind], strict=True):
            typical = eager.double().abs().mean().item()
            torch.testing.assert_close(mine, eager, rtol=tolerance, atol=tolerance * typical)


@dataclasses.dataclass(frozen=True)
class Small(Target):
    """A fraction of the CPU's sizes, in any dtype."""

    scale: float = 1 / 64
    small: bool = True
    dtype: torch.dtype = torch.float32

    def randn(self, *shape, grad=False):
        # Attention's heads and queries do not scale, and column sums need enough rows to loop.
        sizes = {
            (1, 12, 512, 512): (1, 2, 16, 512),
            (1, 768, 32, 128): (1, 64, 2, 128),
            (768, 128): (64, 128),
            (64, 1024): (128, 1024),
        }
        return super().randn(*sizes.get(shape, shape), grad=grad)


@pytest.mark.parametrize(
    ("dtype", "tolerance", "dynamic"),
    [(torch.float32, 1e-4, True), (torch.float16, 4e-3, False), (torch.bfloat16, 3e-2, False)],
    ids=["float32-dynamic", "float16", "bfloat16"],
)
@pytest.mark.parametrize("builder", SUITES["kernels"], ids=lambda builder: builder.__name__)
def test_the_kernels_suite_is_fused_and_right(multiprocessors, builder, dtype, tolerance, dynamic):
    workload = builder(Small("cuda", dtype=dtype))
    compiled = Compiled(workload.function, dynamic=dynamic)
    with Float64Run():
        want = outcome(workload.function, workload.calls[0])
    # A dynamic kernel starts with its generic code.
    for _ in range(1 + dynamic):
        assert_close_at_scale(outcome(compiled, workload.calls[0]), want, tolerance)
        wait_for_compiles()
    compiled.assert_fused()
    assert_ran_on_cuda(compiled)
    if multiprocessors == 1 and dtype is torch.bfloat16:
        assert re.match(LARGE_SCHEDULES.get(builder.__name__, ""), compiled.kernels[0].schedule)


def test_bert_trains(multiprocessors):
    model, inputs = SmallBert().cuda(), [x.cuda() for x in tokens(2, 6)]
    compiled = Compiled(model, dynamic=multiprocessors > 1)
    compiled.assert_matches_eager(*inputs, rtol=1e-4, atol=1e-4)
    assert not any(graph.program.unfused_runs for graph in compiled.graphs)
    assert_ran_on_cuda(compiled)


def test_the_operators_executor_trains():
    compiled = Compiled(lambda x: F.gelu(x).softmax(-1) * x, options={"executor": "operators"})
    x = torch.randn(6, 200, device="cuda", requires_grad=True)
    compiled.assert_matches_eager(x)
    with watch() as activity:
        compiled(x).backward(x.detach())
    activity.assert_fused("gelu", "_softmax", "gelu_backward")


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize(
    "norm", [torch.nn.BatchNorm2d, lambda c: torch.nn.GroupNorm(2, c)], ids=["batch", "group"]
)
def test_norms_train_in_both_memory_formats(norm, memory_format):
    x = torch.randn(3, 12, 10, 10, device="cuda").contiguous(memory_format=memory_format)
    module = norm(12).cuda()
    assert_ran_on_cuda(check(lambda x: F.silu(module(x)), x.requires_grad_(), rtol=1e-4, atol=1e-4))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_arithmetic_has_eagers_bits(dtype):
    a, b, c = torch.randn(3, 40, 129, device="cuda", dtype=dtype).clone().unbind()
    assert_ran_on_cuda(
        check(lambda a, b, c: (a * b + c) / (a - c) * b * 0.5 + 1, a, b, c, exact=True)
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_coarse_math_is_at_most_one_step_off_for_every_half(dtype):
    def functions(x):
        return x.exp(), x.sigmoid(), x.tanh(), x.erf()

    x = torch.arange(-(2**15), 2**15, device="cuda").short().view(dtype)
    compiled, steps = Compiled(functions), torch.finfo(dtype)
    for got, exact in zip(compiled(x), functions(x.double()), strict=True):
        want = exact.to(dtype)
        torch.testing.assert_close(got, want, rtol=steps.eps, atol=steps.tiny, equal_nan=True)
        assert (got != want)[~x.isnan()].float().mean() < 1e-3
    assert compiled.kernels[0].source.count("coarse::") >= 4


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_gelu_of_every_half_is_as_good_as_float32_makes_it(dtype):
    x = torch.arange(-(2**15), 2**15, device="cuda").short().view(dtype).nan_to_num(0, 0, 0)
    compiled, steps = Compiled(lambda x: F.gelu(x)), torch.finfo(dtype)
    exact = F.gelu(x.double()).clamp(max=steps.max)
    # In float32, 1 + erf is a multiple of 2 ** -24.
    allowed = exact.abs() * steps.eps * 0.51 + x.double().abs().clamp(max=6) * 2**-24 + steps.tiny
    assert ((compiled(x).double() - exact).abs() <= allowed).all()
    assert "coarse::erf" in compiled.kernels[0].source


def test_misaligned_inputs_need_no_new_graph():
    compiled = Compiled(lambda x: x.softmax(-1) * 2)
    storage = torch.randn(8 * 64 + 3, device="cuda")
    for offset in range(4):
        compiled.assert_matches_eager(storage[offset : offset + 8 * 64].view(8, 64))
    compiled.assert_fused(kernels=1)


def test_one_graph_takes_a_schedule_for_each_width():
    compiled = Compiled(lambda x: (x * 0.5).softmax(-1), dynamic=True)
    schedules = set()
    for rows, width in [(5, 24), (7, 197), (3, 4096), (2, 50257)]:
        compiled.assert_matches_eager(torch.randn(rows, width, device="cuda"))
        schedules.add(compiled.kernels[0].schedule.split(" (")[0])
    assert len(compiled.graphs) == 1
    assert len(schedules) == 4


def test_dropout_follows_the_seed_and_keeps_its_share():
    compiled = Compiled(lambda x: F.dropout(x, 0.25))
    x = torch.ones(20000, device="cuda")
    draws = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        draws.append(compiled(x))
    assert_ran_on_cuda(compiled)
    assert torch.equal(draws[0], draws[1])
    assert not torch.equal(draws[0], draws[2])
    assert (draws[0] == 0).float().mean().item() == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize(
    "options",
    [{"enable_atomic_add": True}, {"mode": "max-autotune-no-cudagraphs"}, {"precision": "fast"}],
    ids=str,
)
def test_options_keep_the_answer(options):
    x = torch.rand(1 << 17, device="cuda")
    assert_ran_on_cuda(check(lambda x: (x * x + 1).sum(), x, options=options, rtol=1e-5, atol=0))


def test_dropouts_gradient_uses_the_same_mask():
    x = torch.ones(33, 257, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    compiled = Compiled(lambda x: F.dropout(x, 0.5))
    result = compiled(x)
    result.backward(torch.ones_like(result))
    assert_ran_on_cuda(compiled)
    assert torch.equal(x.grad, result)
    assert result.unique().tolist() == [0, 2]


def test_neighbouring_draws_are_uniform_and_independent():
    compiled = Compiled(torch.rand_like, dynamic=True)
    x, draws = torch.empty(64, 1024, device="cuda"), []
    for _ in range(2):
        torch.manual_seed(1)
        draws.append(compiled(x))
        wait_for_compiles()
    assert_ran_on_cuda(compiled)
    assert torch.equal(*draws)
    even, odd = (draws[0].cpu().view(-1, 2) * 8).long().unbind(1)
    expected = len(even) / 64
    # With 63 degrees of freedom, chance exceeds this once in 100,000 times.
    assert ((torch.bincount(even * 8 + odd) - expected) ** 2 / expected).sum() < 124


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_an_online_softmax_has_eagers_special_values(dtype):
    x = randn(7, 40_000, dtype=dtype)
    x[0, :39_000] = x[1] = -math.inf
    x[2, 5:7] = x[2, 5 + 4096] = math.inf
    x[3, 20_000] = math.nan
    x[4] = torch.linspace(-30, 30, 40_000)
    x[5, ::2] = torch.finfo(dtype).min
    compiled = Compiled(lambda x: (x.softmax(1), x.logsumexp(1)))
    steps = max(
        torch.finfo(dtype).eps, 64 * torch.finfo(torch.promote_types(dtype, torch.float32)).eps
    )
    for got, want in zip(compiled(x), compiled.fn(x.double()), strict=True):
        torch.testing.assert_close(got, want.to(dtype), rtol=steps, atol=0, equal_nan=True)
    compiled.assert_fused()
    assert all(re.search("online|pointwise", kernel.schedule) for kernel in compiled.kernels)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_dividing_by_a_scalar_on_the_host_multiplies_by_its_reciprocal(dtype):
    x, divisor = randn(4096), torch.tensor(3, dtype=dtype)
    compiled = Compiled(lambda x, divisor: x / divisor)
    assert torch.equal(compiled(x, divisor).cpu(), x.cpu() * (1 / 3))
    assert torch.equal(compiled(x, divisor), x / divisor)
    compiled.assert_fused(kernels=1)
