"""CUDA kernels against eager: in emulation everywhere, and on the GPU where there is one."""

import dataclasses
import re

import cuda_report
import emulation
import pytest
import torch
import torch.nn.functional as F
from region_support import SmallBert, tokens, watch
from reruns import Float64Run
from support import Compiled, check, outcome, program

from benchmarks.suites import SUITES
from benchmarks.workload import Target
from torch_gk._extension import extension

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
needs_emulator = pytest.mark.skipif(not emulation.is_available(), reason="it was not built")


@pytest.fixture(
    params=[pytest.param("emulated", marks=needs_emulator), pytest.param("gpu", marks=needs_gpu)]
)
def device(request):
    if request.param == "gpu":
        yield "cuda"
        return
    with emulation.emulated_cuda():
        yield "cpu"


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
    dtype: torch.dtype = torch.float32

    def pick(self, *, cuda, cpu):
        return cpu

    def randn(self, *shape, grad=False):
        # Attention's heads do not scale.
        sizes = [2 if len(shape) == 4 and size in (12, 32) else size for size in shape]
        return super().randn(*sizes, grad=grad)


@pytest.mark.parametrize(
    ("dtype", "tolerance", "dynamic"),
    [(torch.float32, 1e-4, True), (torch.float16, 4e-3, False), (torch.bfloat16, 3e-2, False)],
    ids=["float32-dynamic", "float16", "bfloat16"],
)
@pytest.mark.parametrize("builder", SUITES["kernels"], ids=lambda builder: builder.__name__)
def test_the_kernels_suite_is_fused_and_right(device, builder, dtype, tolerance, dynamic):
    workload = builder(Small(device, dtype=dtype))
    compiled = Compiled(workload.function, dynamic=dynamic)
    # Eager on the CPU sums a norm's half gradients in halves, and itself misses the tolerance.
    with Float64Run():
        want = outcome(workload.function, workload.calls[0])
    assert_close_at_scale(outcome(compiled, workload.calls[0]), want, tolerance)
    compiled.assert_fused()
    assert_ran_on_cuda(compiled)


@pytest.mark.parametrize("dynamic", [False, True])
def test_bert_trains(device, dynamic):
    model, inputs = SmallBert().to(device), [x.to(device) for x in tokens(2, 6)]
    compiled = Compiled(model, dynamic=dynamic)
    compiled.assert_matches_eager(*inputs, rtol=1e-4, atol=1e-4)
    assert not any(graph.program.unfused_runs for graph in compiled.graphs)
    assert_ran_on_cuda(compiled)


def test_the_operators_executor_trains(device):
    compiled = Compiled(lambda x: F.gelu(x).softmax(-1) * x, options={"executor": "operators"})
    x = torch.randn(6, 200, device=device, requires_grad=True)
    compiled.assert_matches_eager(x)
    with watch() as activity:
        compiled(x).backward(x.detach())
    activity.assert_fused("gelu", "_softmax", "gelu_backward")


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize(
    "norm", [torch.nn.BatchNorm2d, lambda c: torch.nn.GroupNorm(2, c)], ids=["batch", "group"]
)
def test_norms_train_in_both_memory_formats(device, norm, memory_format):
    x = torch.randn(3, 12, 10, 10, device=device).contiguous(memory_format=memory_format)
    module = norm(12).to(device)
    assert_ran_on_cuda(check(lambda x: F.silu(module(x)), x.requires_grad_(), rtol=1e-4, atol=1e-4))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_arithmetic_has_eagers_bits(device, dtype):
    a, b, c = torch.randn(3, 40, 129, device=device, dtype=dtype).clone().unbind()
    assert_ran_on_cuda(check(lambda a, b, c: (a * b + c) / (a - c) * b, a, b, c, exact=True))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_coarse_math_is_at_most_one_step_off_for_every_half(device, dtype):
    def functions(x):
        return x.exp(), x.sigmoid(), x.tanh()

    x = torch.arange(-(2**15), 2**15, device=device).short().view(dtype)
    compiled, steps = Compiled(functions), torch.finfo(dtype)
    for got, exact in zip(compiled(x), functions(x.double()), strict=True):
        want = exact.to(dtype)
        torch.testing.assert_close(got, want, rtol=steps.eps, atol=steps.tiny, equal_nan=True)
        assert (got != want)[~x.isnan()].float().mean() < 1e-3
    assert compiled.kernels[0].source.count("coarse::") >= 3


def test_misaligned_inputs_need_no_new_graph(device):
    compiled = Compiled(lambda x: x.softmax(-1) * 2)
    storage = torch.randn(8 * 64 + 3, device=device)
    for offset in range(4):
        compiled.assert_matches_eager(storage[offset : offset + 8 * 64].view(8, 64))
    compiled.assert_fused(kernels=1)


def test_one_graph_takes_a_schedule_for_each_width(device):
    compiled = Compiled(lambda x: (x * 0.5).softmax(-1), dynamic=True)
    schedules = set()
    for rows, width in [(5, 24), (7, 197), (3, 4096), (2, 50257)]:
        compiled.assert_matches_eager(torch.randn(rows, width, device=device))
        schedules.add(compiled.kernels[0].schedule.split(" (")[0])
    assert len(compiled.graphs) == 1
    assert len(schedules) == 4


def test_dropout_follows_the_seed_and_keeps_its_share(device):
    compiled = Compiled(lambda x: F.dropout(x, 0.25))
    x = torch.ones(20000, device=device)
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
def test_options_keep_the_answer(device, options):
    x = torch.rand(1 << 17, device=device)
    assert_ran_on_cuda(check(lambda x: (x * x + 1).sum(), x, options=options, rtol=1e-5, atol=0))


def test_dropouts_gradient_uses_the_same_mask(device):
    x = torch.ones(33, 257, device=device, dtype=torch.bfloat16, requires_grad=True)
    compiled = Compiled(lambda x: F.dropout(x, 0.5))
    result = compiled(x)
    result.backward(torch.ones_like(result))
    assert_ran_on_cuda(compiled)
    assert torch.equal(x.grad, result)
    assert result.unique().tolist() == [0, 2]


@needs_emulator
@pytest.mark.parametrize(
    "lookup",
    [
        lambda table, ids: F.embedding(ids, table) + 1,
        lambda table, ids: table.gather(0, ids[:, None]) + 1,
        lambda table, ids: F.cross_entropy(table.t()[:2], ids),
    ],
    ids=["embedding", "gather", "cross_entropy"],
)
def test_a_bad_index_trips_a_device_side_assert(lookup):
    table = torch.randn(4, 8)
    with emulation.emulated_cuda():
        compiled = check(lookup, table, torch.tensor([1, 3]))
    for bad in (4, -1, 2**40):
        with pytest.raises(RuntimeError, match="CUDA error: device-side assert triggered"):
            compiled(table, torch.tensor([1, bad]))


def test_a_seed_traced_on_cuda_may_arrive_on_the_host():
    """That is how the backward of memory-efficient attention gets it."""
    compiled = program("""graph(%x: f32[4]{1}, %seed: i64[]{}@cuda:0) {
        %y = aten.neg.default(%x)
        return %y, %seed }""")
    assert compiled([torch.ones(4), torch.tensor(7)])[1] == 7
    assert compiled.unfused_runs == 0


@pytest.mark.skipif(not cuda_report.PROGRAM.exists(), reason="it was not built")
@pytest.mark.parametrize("name", [*(b.__name__ for b in SUITES["kernels"]), "llama_train"])
def test_full_sizes_compile_for_real_gpus_without_spills(name, tmp_path):
    launches, calls = cuda_report.report(name, tmp_path)
    assert launches
    assert [
        call for call in calls if not re.search(r"\.mm\.|attention|embedding_dense", call)
    ] == []
    assert {launch.ptxas_figure(tmp_path, "bytes spill stores") for launch in launches} == {0}


@needs_emulator
def test_generic_code_gives_the_bits_of_the_code_that_replaces_it(tmp_path):
    x = torch.randn(9, 1001)
    with emulation.emulated_cuda(starts_generic=True, cache=tmp_path):
        compiled = Compiled(lambda x: x.log_softmax(-1), dynamic=True)
        early = compiled(x)
    extension().cuda.wait_for_compiles()
    assert torch.equal(compiled(x), early)
    assert "generic" not in compiled.kernels[0].schedule
    torch.testing.assert_close(early, x.log_softmax(-1))


@needs_emulator
def test_a_failed_compile_warns_and_runs_through_aten(tmp_path, monkeypatch):
    x = torch.randn(100)
    # The emulator's compiler then finds no assembler.
    monkeypatch.setenv("PATH", str(tmp_path))
    with emulation.emulated_cuda(cache=tmp_path), pytest.warns(UserWarning, match="NVRTC failed"):
        result = torch.compile(lambda x: x.sin() + 1, backend="gk")(x)
    assert torch.equal(result, x.sin() + 1)


@pytest.mark.skipif(torch.version.cuda is None, reason="this torch ships no NVRTC")
def test_the_nvrtc_that_torch_ships_is_found(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCH_GK_CACHE_DIR", str(tmp_path))
    status = dict(extension().cuda_status())
    assert status["nvrtc"] == torch.version.cuda
    assert status["cache"].rstrip("/") == str(tmp_path)
