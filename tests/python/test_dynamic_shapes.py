import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from support import Compiled, check, program, resident_megabytes
from torch._dynamo.testing import CompileCounterWithBackend

SHAPES = [(4, 16), (3, 1021), (257, 6), (2, 70001), (33, 128)]


def shape_juggling(x):
    rows, columns = x.shape
    padded = F.pad(x, (0, columns // 2 + 1))
    ramp = torch.arange(padded.shape[1]) / columns
    return (padded + ramp).softmax(-1).reshape(-1) * rows


@pytest.mark.parametrize("dynamic", [True, None])
def test_compiles_as_many_graphs_as_aot_eager(dynamic):
    counter = CompileCounterWithBackend("aot_eager")
    peer = torch.compile(shape_juggling, backend=counter, dynamic=dynamic)
    for shape in SHAPES:
        peer(torch.randn(shape))
    torch._dynamo.reset()
    compiled = Compiled(shape_juggling, dynamic=dynamic)
    for shape in SHAPES:
        compiled.assert_matches_eager(torch.randn(shape))
    compiled.assert_fused()
    assert len(compiled.graphs) == counter.frame_count == (1 if dynamic else 2)


def norm_block(x, weight):
    return F.gelu(F.layer_norm(x + x.mean(0), x.shape[-1:], weight)).softmax(-1) * x


def test_what_fuses_with_static_sizes_fuses_with_symbolic_ones():
    def args(rows, columns):
        return torch.randn(rows, columns, requires_grad=True), torch.randn(columns).requires_grad_()

    static = check(norm_block, *args(6, 40), dynamic=False)
    torch._dynamo.reset()
    dynamic = check(norm_block, *args(6, 40), dynamic=True, kernels=len(static.kernels))
    dynamic.assert_matches_eager(*args(19, 7))
    assert [graph.phase for graph in dynamic.graphs] == ["forward", "backward"]


def test_dynamic_shape_fusion_can_be_left_to_aten():
    options = {"enable_dynamic_shape_fusion": False}
    run = check(torch.sin, torch.randn(9), dynamic=True, options=options, fallbacks=["sin"])
    assert not run.kernels
    torch._dynamo.reset()
    check(torch.sin, torch.randn(9), dynamic=False, options=options, kernels=1)


def test_backward_takes_sizes_that_are_expressions():
    def fn(x):
        return torch.cat([x, x * 2]).reshape(-1)[::3].tanh()[: x.shape[1] // 2].exp()

    run = check(fn, torch.randn(5, 8, requires_grad=True), dynamic=True)
    run.assert_matches_eager(torch.randn(7, 11, requires_grad=True))
    run.assert_fused()


def test_sizes_computed_in_floats_still_fuse_what_follows():
    def fn(x):
        return (x[: int(x.shape[0] * 0.7)] * 2).cos() / x.shape[0] ** 0.5

    run = check(fn, torch.randn(10), dynamic=True, fallbacks=["call", "slice", "scalar_tensor"])
    run.assert_matches_eager(torch.randn(23))
    assert any("aten.cos.default" in kernel.ops for kernel in run.kernels)


def test_one_program_takes_sizes_zero_and_one():
    run = program("""graph(%x: f32[s0, s1]) {
        %e = aten.exp.default(%x)
        %y = aten.sum.dim_IntList(%e, [1], false, none)
        return %y, %e }""")
    for shape in [(3, 5), (0, 5), (3, 0), (1, 1), (1, 9), (9, 1), (0, 0)]:
        x = torch.randn(shape)
        torch.testing.assert_close(run([x]), [x.exp().sum(1), x.exp()])
    assert {step.kind for step in run.steps()} == {"input", "kernel", "output"}
    assert run.unfused_runs == 0


def test_tensors_past_two_to_the_31_elements():
    x = torch.zeros(2**31 + 4099, dtype=torch.uint8)
    x[-2] = 7
    run = Compiled(lambda x: (x.amax(), x[-4:] + 1), dynamic=True)
    torch.testing.assert_close(run(x), (x[-2], x[-4:] + 1))
    run.assert_fused()


def test_sizes_that_do_not_fit_name_the_op_and_both_shapes():
    run = program("""graph(%a: f32[s0, 4], %b: f32[s1, 4]) {
        %y = aten.mul.Tensor(%a, %b)
        return %y }""")
    with pytest.raises(
        RuntimeError, match=re.escape("aten.mul.Tensor: the shapes [3, 4] and [5, 4]")
    ):
        run([torch.ones(3, 4), torch.ones(5, 4)])
    assert run([torch.ones(3, 4), torch.ones(3, 4)])[0].sum() == 12


def test_memory_stays_flat_over_many_shapes():
    run = program("""graph(%x: f32[s0], %z: f32[s1]) {
        %y = aten._softmax.default(%x, 0, false)
        %total = aten.sum.default(%z, none)
        return %y, %total }""")
    x = torch.randn(400)
    readings = []
    for rows in range(1, 401):
        for columns in range(1, 251):
            run([x[:rows], x[:columns]])
        readings.append(resident_megabytes())
    assert run.unfused_runs == 0
    assert readings[-1] - readings[40] < 8


@pytest.mark.usefixtures("data_dependent_sizes")
class TestDataDependentSizes:
    def test_masks_stay_in_one_graph(self):
        def fn(x, keep):
            rows = x[keep].exp() * 2
            return rows.sum(0) + rows.shape[0], keep.nonzero() * 3

        x, index = torch.randn(13, 5), torch.arange(13)
        run = check(fn, x, index % 3 == 0, fallbacks=["index", "nonzero"])
        for keep in (index == 12, index < 0, index >= 0):
            run.assert_matches_eager(x, keep)
        assert len(run.graphs) == 1
        assert run.kernels

    @pytest.mark.parametrize(
        "fn", [lambda x, keep: x[keep] + x, lambda x, keep: (x[keep] + 1).squeeze(0) * 2]
    )
    def test_a_size_of_one_that_tracing_ruled_out_runs_unfused(self, fn):
        x, index = torch.randn(6, 4), torch.arange(6)
        run = check(fn, x, index >= 0, options={"strict": False}, fallbacks=["index", "squeeze"])
        run.assert_matches_eager(x, index < 1)
        assert run.graphs[0].program.unfused_runs == 1

    def test_item_gives_a_size_and_its_asserts_stay(self):
        def fn(x, count):
            n = count.sum().item()
            torch._check(n >= 0)
            torch._check(n <= x.shape[0])
            return x.narrow(0, 0, n).sin() + torch.arange(n)

        x = torch.randn(10)
        run = check(fn, x, torch.tensor([4]), fallbacks=["_local_scalar_dense", "slice"])
        for bad in (-1, 11):
            with pytest.raises(RuntimeError, match="Runtime assertion failed"):
                run(x, torch.tensor([bad]))
        run.assert_matches_eager(x, torch.tensor([10]))

    def test_an_assert_of_equal_sizes_stays(self):
        def fn(x, y):
            kept = x[x > 0]
            torch._check(kept.shape[0] == y.shape[0])
            return kept * y

        run = check(fn, torch.tensor([1.0, -1, 2, 3]), torch.randn(3), fallbacks=["index"])
        with pytest.raises(RuntimeError):
            run(torch.tensor([1.0, -1, -2, 3]), torch.randn(3))


def top_half(x):
    return x.sin().topk(x.shape[1] // 2 + 1).values.cos()


@pytest.mark.parametrize(
    ("options", "folded"),
    [
        ({}, True),
        ({"enable_kernel_packet": False}, False),
        ({"disable_packet_ops": "topk"}, False),
        ({"enable_packet_ops_only": "mm"}, False),
        ({"enable_packet_ops_only": "topk,sin,cos"}, True),
    ],
)
def test_packets_fold_shape_arithmetic(options, folded):
    fallbacks = ["topk"]
    run = check(top_half, torch.randn(3, 20), dynamic=True, options=options, fallbacks=fallbacks)
    assert bool(run.steps("host")) != folded
    run.assert_matches_eager(torch.randn(5, 33))


def dumped_plan(fn, *args):
    Compiled(fn, dynamic=True, options={"dump_as_text": True})(*args)
    (path,) = Path("graph_kernel_dump").glob("*/*plan*")
    text = path.read_text()
    links = re.findall(r"link (\S+) -> (\S+) (\S+)", text)
    assert len({link[:2] for link in links}) == len(links)
    return text, {kind for *_, kind in links}


def test_dump_shows_packets_and_waits_for_no_launch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, kinds = dumped_plan(top_half, torch.randn(3, 20))
    assert all(word in text for word in ("packet {", ".infer", ".init", ".launch"))
    assert kinds == {"internal", "input", "graph-input"}
    assert "segment 1" not in text


def test_dump_shows_waits_for_data(tmp_path, monkeypatch, data_dependent_sizes):
    def fn(x, count):
        return x[x > 0].exp(), torch.arange(count.sum().item()) * 2

    monkeypatch.chdir(tmp_path)
    _, kinds = dumped_plan(fn, torch.randn(20), torch.tensor([5]))
    assert {"shape", "depend-sync"} <= kinds
