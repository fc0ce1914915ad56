"""Streams, threads, devices and faults."""

import contextlib
import os
import subprocess
import sys
import tarfile
import threading
import warnings
from pathlib import Path

import pytest
import stand_in
import torch
import torch.nn.functional as F
from cuda_support import (
    assert_close,
    assuming_multiprocessors,
    hold_up_stream,
    layers,
    needs_gpu,
    needs_stand_in,
    on_small_and_large_gpus,
    randn,
    uncached_number,
    wait_for_compiles,
)
from support import Compiled, check, program, run_python

import torch_gk
from torch_gk._extension import extension

pytestmark = needs_gpu
ROOT = Path(__file__).resolve().parents[2]


@needs_stand_in
@pytest.mark.parametrize("write", [torch.neg_, Compiled(lambda x: x.neg_())], ids=["aten", "gk"])
def test_the_stand_in_shows_a_missing_wait(write):
    x, side = torch.ones(8, device="cuda"), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        write(x)
    assert x.sum() == 8
    torch.cuda.current_stream().wait_stream(side)
    assert x.sum() == -8


@on_small_and_large_gpus
def test_kernels_queue_behind_the_current_stream():
    x, side = randn(1 << 14), torch.cuda.Stream()
    compiled = check(lambda x: x * 2 + 1, x)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        hold_up_stream()
        result = compiled(x.fill_(3))
    side.synchronize()
    assert (result == 7).all()


@pytest.mark.parametrize("options", [{}, {"executor": "operators"}], ids=str)
def test_work_stays_on_the_stream_that_the_function_names(options):
    def fn(x):
        with torch.cuda.stream(side):
            return x * 2 + 1

    x, side = randn(64), torch.cuda.Stream()
    compiled = Compiled(fn, options=options)
    compiled(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        hold_up_stream()
        x.fill_(3)
    result = compiled(x)
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    side.synchronize()
    assert (result == 7).all()
    if not options:
        compiled.assert_fused(["call"], kernels=1)


@on_small_and_large_gpus
@pytest.mark.parametrize("trains", [False, True])
def test_streams_fork_and_join_inside_a_function(trains, monkeypatch):
    if stand_in.IS_ACTIVE:
        # AOTAutograd places a backward's frees by the memory's speed, and this GPU states none.
        monkeypatch.setattr("triton.testing.get_dram_gbps", lambda *_: 3350)

    def fn(x):
        shared = x.sin() * 2
        forked.record()
        with torch.cuda.stream(side):
            forked.wait()
            aside = shared.cos() + 1
            joined.record()
        # This could take over the memory that the other stream has yet to read.
        ahead = (shared * 3).cumsum(0)
        joined.wait()
        return ahead + aside

    # Under any backend, torch 2.11 refuses a torch.cuda.Event here, and 2.16 takes one.
    event = torch.cuda.Event if torch.__version__ >= "2.16" else torch.Event
    side, forked, joined = torch.cuda.Stream(), event(), event()
    compiled = Compiled(fn)
    for _ in range(2):
        compiled.assert_matches_eager(randn(300, requires_grad=trains), rtol=1e-4, atol=1e-3)
    compiled.assert_fused(["call", "record_event", "wait_event", "sync_dealloc"])


def sine_on(stream):
    def fn(x):
        with torch.cuda.stream(stream):
            return x.sin()

    return Compiled(fn)


def test_a_backward_on_another_stream_is_in_order_with_its_caller():
    x, gradient, side = randn(64, requires_grad=True), randn(64), torch.cuda.Stream()
    compiled = sine_on(side)
    for scale in 2, 3, 4:
        torch.cuda.synchronize()
        y = compiled(x)
        torch.cuda.synchronize()
        hold_up_stream()
        (got,) = torch.autograd.grad(y, x, gradient.fill_(scale))
        if scale % 2:
            side.synchronize()
        assert_close(got.clone(), x.cos() * scale)
    compiled.assert_fused(["call"])


def test_a_backward_finds_its_streams_after_another_function_has_run():
    x, compiled = randn(64, requires_grad=True), sine_on(torch.cuda.Stream())
    torch.cuda.synchronize()
    y = compiled(x)
    torch.cuda.synchronize()
    check(lambda x: x + 1, x.detach())
    assert_close(torch.autograd.grad(y.sum(), x)[0], x.cos())
    compiled.assert_fused(["call"])


def test_a_backward_waits_for_its_own_forward_of_several():
    def fn(x, stream):
        with torch.cuda.stream(stream):
            return x.cumsum(0).tanh()

    x, gradient, compiled = randn(64, requires_grad=True), randn(64), Compiled(fn)
    first, second = torch.cuda.Stream(), torch.cuda.Stream()
    for _ in range(2):
        (want,) = torch.autograd.grad(x.cumsum(0).tanh(), x, gradient.neg_())
        torch.cuda.synchronize()
        with torch.cuda.stream(first):
            hold_up_stream()
        y, _ = compiled(x, first), compiled(x, second)
        assert_close(torch.autograd.grad(y, x, gradient)[0], want)
    compiled.assert_fused(["call"])


def test_a_backward_runs_under_the_cpus_stream():
    def fn(x):
        with stream:
            return x.sin()

    stream, compiled = torch.Stream(device="cpu"), Compiled(fn)
    compiled.assert_matches_eager(torch.randn(64, requires_grad=True))
    compiled.assert_fused(["call"])


def test_each_stream_draws_its_own_seeds():
    def fn(x):
        with torch.cuda.stream(side):
            aside = torch.dropout(x, 0.5, True)
        return aside, torch.dropout(x, 0.5, True)

    side, compiled, x = torch.cuda.Stream(), Compiled(fn), randn(64)
    torch.cuda.synchronize()
    compiled(x)
    torch.cuda.synchronize()
    compiled.assert_fused(["call", "randint"])
    assert sum("seeds" in step.reason for step in compiled.graphs[0].steps()) == 2


def test_an_error_on_another_stream_leaves_the_callers_current():
    def fn(x):
        with torch.cuda.stream(side):
            return x[:, None] + x

    side, compiled = torch.cuda.Stream(), Compiled(fn)
    with pytest.raises(torch.OutOfMemoryError):
        compiled(randn(1 << 20))
    assert torch.cuda.current_stream() == torch.cuda.default_stream()


def test_a_thread_that_never_used_cuda_can_launch():
    x, results = randn(1000), []
    compiled = check(lambda x: x.sin() + 1, x)
    thread = threading.Thread(target=lambda: results.append(compiled(x)))
    thread.start()
    thread.join()
    torch.testing.assert_close(results[0], x.sin() + 1)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there is one GPU")
def test_kernels_run_on_their_tensors_device():
    check(lambda x: x.softmax(0), randn(1 << 17, device="cuda:1"), rtol=1e-4, atol=0)
    assert torch.cuda.current_device() == 0


def test_tensors_move_between_the_host_and_the_device():
    def fn(host, x):
        return (host.cuda() + 1).sin() * x, (x * 2).cpu() + 1, x + host.sum(), x * host.shape[0]

    check(fn, torch.randn(5), randn(5), dynamic=True, fallbacks=["_to_copy"])


@on_small_and_large_gpus
def test_a_warm_call_never_waits_for_the_device():
    x, weight = randn(4, 64), randn(64, 64) / 8
    compiled = check(layers, x, weight, fallbacks=["mm"], rtol=1e-3, atol=1e-3)
    if stand_in.IS_ACTIVE:
        with stand_in.counting("waits") as growth:
            compiled(x, weight)
        assert growth == {"waits": 0}
    else:
        hold_up_stream()
        compiled(x, weight)
        assert not torch.cuda.current_stream().query()


@on_small_and_large_gpus
def test_max_autotune_updates_its_input_once_a_call(multiprocessors):
    compiled = Compiled(lambda x: x.add_(1).sum(0), options={"mode": "max-autotune"})
    rows = 256 if stand_in.IS_ACTIVE else 256 * multiprocessors
    x = torch.zeros(rows, 128, device="cuda")
    for calls in range(1, 4):
        assert (compiled(x) == rows * calls).all()
    compiled.assert_fused()


@needs_stand_in
def test_max_autotune_does_without_memory_for_its_trials():
    compiled, x = Compiled(lambda x: x.add_(1), options={"mode": "max-autotune"}), randn(1 << 19)
    want = x + 1
    torch.cuda.empty_cache()
    # PyTorch's blocks are used up too.
    with assuming_multiprocessors(1), stand_in.controlled("free_bytes", 0):
        ballast = []
        with contextlib.suppress(torch.OutOfMemoryError):
            while True:
                ballast.append(torch.empty_like(x))
        with stand_in.counting("launches") as growth:
            compiled(x)
    assert growth == {"launches": 1} and torch.equal(x, want)


def test_a_host_scalar_is_read_at_each_call():
    compiled = Compiled(lambda x, scale: x * scale + 1)
    for scale in (2.0, 3.0):
        compiled.assert_matches_eager(randn(1000), torch.tensor(scale))
    compiled.assert_fused()


def test_a_seed_traced_on_cuda_may_arrive_on_the_host():
    """That is how the backward of memory-efficient attention gets it."""
    compiled = program("""graph(%x: f32[4]{1}@cuda:0, %seed: i64[]{}@cuda:0) {
        %y = aten.neg.default(%x)
        return %y, %seed }""")
    assert compiled([randn(4), torch.tensor(7)])[1] == 7
    assert compiled.unfused_runs == 0


def test_tensors_past_two_to_the_31_elements():
    if torch.cuda.mem_get_info()[0] < 12 << 30:
        pytest.skip("the GPU is too small")
    x = torch.zeros(2**16 + 1, 2**15, dtype=torch.uint8, device="cuda")
    x[-1, -1] = 5
    shifted, peaks = Compiled(lambda x: (x + 1, x.amax(1)))(x)
    assert shifted[-1, -2:].tolist() == [1, 6]
    assert peaks[-2:].tolist() == [0, 5]


def test_running_out_of_memory_raises_pytorchs_error_and_the_next_call_works():
    compiled = Compiled(lambda x: x[:, None] + x, dynamic=True)
    with pytest.raises(torch.OutOfMemoryError):
        compiled(randn(1 << 20))
    compiled.assert_matches_eager(randn(100))


@pytest.mark.skipif(stand_in.IS_ACTIVE, reason="the next test shows more, in this process")
def test_a_bad_index_is_a_device_side_assert():
    script = """
import torch, torch_gk
lookup = torch.compile(lambda table, ids: table[ids] + 1, backend="gk", options={"strict": True})
lookup(torch.ones(4, 8, device="cuda"), torch.tensor([1, 4], device="cuda"))
torch.cuda.synchronize()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode != 0
    assert "device-side assert triggered" in done.stderr
    assert "index out of bounds" in done.stdout + done.stderr


@needs_stand_in
@pytest.mark.parametrize(
    "use",
    [
        lambda table, ids: F.embedding(ids, table) + 1,
        lambda table, ids: table.gather(0, ids[:, None]) + 1,
        lambda table, ids: F.cross_entropy(table.t()[:2], ids),
        lambda table, ids: table.index_add(0, ids, table[:2] * 2),
    ],
    ids=["embedding", "gather", "cross_entropy", "index_add"],
)
def test_every_kind_of_bad_index_trips_an_assert(use, capfd):
    table = randn(4, 8)
    compiled = check(use, table, torch.tensor([1, 3]).cuda())
    for bad in (4, -1, 2**40):
        with stand_in.controlled("fault", 0):
            compiled(table, torch.tensor([1, bad]).cuda())
            with pytest.raises(RuntimeError, match="CUDA error: device-side assert triggered"):
                torch.cuda.synchronize()
        assert "out of bounds" in capfd.readouterr().err


@needs_stand_in
def test_generic_code_gives_the_bits_of_the_code_that_replaces_it():
    scale, x = uncached_number(), randn(9, 1001)
    compiled = program(f"""symbol n min=2 hint=9
        symbol m min=2 hint=8
        graph(%x: f32[n, m]{{m, 1}}@cuda:0) {{
        %s = aten.mul.Tensor(%x, {scale})
        %y = aten._log_softmax.default(%s, -1, false)
        return %y }}""")
    wait_for_compiles()
    with stand_in.controlled("hold_compiles", 1):
        [early] = compiled([x])
        assert "generic" in compiled.steps()[1].schedule
    wait_for_compiles()
    assert torch.equal(compiled([x])[0], early)
    assert "generic" not in compiled.steps()[1].schedule
    assert_close(early, (x * scale).log_softmax(-1))


@needs_stand_in
def test_a_failed_compile_warns_and_runs_through_aten():
    x, shift = randn(100), uncached_number()
    with stand_in.controlled("fail_compiles", 1), pytest.warns(UserWarning, match="NVRTC failed"):
        result = torch.compile(lambda x: x.sin() + shift, backend="gk")(x)
    assert torch.equal(result, x.sin() + shift)


@needs_stand_in
def test_a_failed_compile_in_the_background_warns_once():
    compiled = Compiled(eval(f"lambda x: x.softmax(-1) * {uncached_number()}"), dynamic=True)
    compiled(randn(3, 8))
    wait_for_compiles()
    x = randn(5, 3000)
    with stand_in.controlled("fail_compiles", 1), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(3):
            assert_close(compiled(x), compiled.fn(x))
            wait_for_compiles()
    assert sum("keeps the slower, generic code" in str(each.message) for each in caught) == 1
    compiled.assert_fused()


@needs_stand_in
def test_a_first_capture_on_a_full_device_never_begins():
    """Torch 2.11 would abort the process, which has to be new for that."""
    run_python("""
        import pytest, stand_in, support, torch
        graph = "graph(%x0: f32[8, 8]{8, 1}@cuda:0) {"
        for i in range(8):
            graph += f"\\n %x{i + 1}: f32[8, 8]{{8, 1}}@cuda:0 = aten.mm.default(%x{i}, %x0)"
        program = support.program(graph + "\\n return %x8 }", "--strict --mode=reduce-overhead")
        x = torch.eye(8, device="cuda")
        program([x])
        with stand_in.controlled("free_bytes", 0), pytest.warns(match="capturing them failed"):
            assert torch.equal(program([x])[0], x)
        assert stand_in.control("captures").value == 0
    """)


def test_explain_times_the_steps_of_a_graph_that_would_be_replayed():
    options = {"mode": "reduce-overhead"}
    with warnings.catch_warnings(action="error", category=UserWarning):
        report = torch_gk.explain(layers, randn(8, 64), randn(64, 64) / 8, options=options)
    assert report.kernels and all(kernel.seconds > 0 for kernel in report.kernels)


def test_the_doctor_finds_the_driver():
    assert dict(extension().cuda_status())["driver"].replace(".", "").isdigit()


@needs_stand_in
def test_the_gpu_script_measures_a_workload_and_leaves_one_archive(tmp_path):
    flags = "--small --scale=0.004 --rounds=1 --backends=gk"
    environment = os.environ | {
        "OUT": str(tmp_path),
        "PYTHON": sys.executable,
        "BENCH_FLAGS": flags,
    }
    subprocess.run([ROOT / ".ci/gpu", "kernels", "swiglu"], env=environment, check=True)
    [archive] = tmp_path.iterdir()
    with tarfile.open(archive) as files:
        [table] = (name for name in files.getnames() if name.endswith("results.md"))
        assert b"swiglu" in files.extractfile(table).read()
        assert "./build.log" in files.getnames()
