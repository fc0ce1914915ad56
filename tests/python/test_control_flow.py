"""Branches, loops and calls run in C++, on fused bodies."""

import signal

import pytest
import torch
from support import Compiled, check, program
from torch._higher_order_ops import associative_scan, scan, while_loop
from torch._higher_order_ops import map as map_over

import torch_gk


def fused_ops(compiled):
    return [op.split(".")[1] for kernel in compiled.kernels for op in kernel.ops]


def recurrence(h, xs, w):
    def cell(h, x):
        h = torch.tanh(h @ w + x)
        return h, h * 2

    return scan(cell, h, xs)


def test_cond_takes_either_branch_forward_and_backward():
    def fn(x):
        return torch.cond(x.sum() > 0, lambda x: x.sin() * 2, lambda x: x.cos() + 1, (x,))

    compiled = check(fn, torch.rand(9, requires_grad=True))
    compiled.assert_matches_eager(-torch.rand(9, requires_grad=True))
    assert {"sin", "cos"} <= set(fused_ops(compiled))


def test_while_loop_carries_tensors_and_integers():
    def fn(x, limit):
        return while_loop(
            lambda i, x: x.sum() < limit, lambda i, x: (i + 1, x.exp().sqrt() + i), (0, x)
        )

    x = torch.rand(5)
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        compiled = Compiled(fn)
        for limit in torch.tensor([40.0, 0.0]):
            torch.testing.assert_close(compiled(x, limit), fn(x, limit))
    assert compiled(x, limit)[1].data_ptr() != x.data_ptr()
    compiled.assert_fused()
    assert fused_ops(compiled).count("exp") == 1


def test_while_loop_has_gradients():
    def unrolled(x):
        while x.abs().sum() < 50:
            x = x * 2 + x.sin()
        return x

    def fn(x):
        return while_loop(lambda x: x.abs().sum() < 50, lambda x: (x * 2 + x.sin(),), (x,))[0]

    x, compiled = torch.randn(4, requires_grad=True), Compiled(fn)
    got, want = (torch.autograd.grad(each(x).sum(), x) for each in (compiled, unrolled))
    torch.testing.assert_close(got, want)
    compiled.assert_fused(["select", "_local_scalar_dense"])


def test_verify_takes_a_graph_with_bodies():
    def fn(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)) * 2

    check(fn, torch.randn(9), options={"verify": True})


def test_scan_compiles_its_body_once_for_all_lengths():
    w = torch.randn(6, 6)
    compiled = Compiled(recurrence, dynamic=True)
    for steps, rows in [(5, 3), (9, 2)]:
        args = torch.randn(rows, 6), torch.randn(steps, rows, 6), w
        torch.testing.assert_close(compiled(*args), recurrence(*args))
    compiled.assert_fused()
    assert fused_ops(compiled).count("tanh") == 1


def test_scan_has_gradients():
    def unrolled(h, xs, w):
        states = [h := torch.tanh(h @ w + x) for x in xs]
        return h, torch.stack(states) * 2

    args = [torch.randn(shape, requires_grad=True) for shape in [(2, 4), (5, 2, 4), (4, 4)]]
    compiled = Compiled(recurrence)
    got, want = (torch.autograd.grad(fn(*args)[1].sum(), args) for fn in (compiled, unrolled))
    torch.testing.assert_close(got, want)
    compiled.assert_fused()


def test_map_holds_a_branch_with_a_constant():
    def row(x, shift):
        scaled = lambda x: x * torch.tensor([1.0, 2.0, 3.0])  # noqa: E731
        return torch.cond(x.sum() > 0, scaled, lambda x: x.exp() + shift, (x,))

    xs, shift = torch.randn(3, 8).t(), torch.randn(3)
    compiled = Compiled(lambda xs, shift: map_over(row, xs, shift))
    torch.testing.assert_close(compiled(xs, shift), torch.stack([row(x, shift) for x in xs]))
    compiled.assert_fused()
    assert "exp" in fused_ops(compiled)


@pytest.mark.skipif(torch.__version__ < "2.16", reason="PyTorch may refuse it on the CPU")
def test_associative_scan_combines_many_elements_at_once():
    def combine(first, second):
        return first[0] * second[0], first[1] * second[0] + second[1]

    compiled = Compiled(lambda a, b: associative_scan(combine, (a, b), 1), dynamic=True)
    for length in (2, 3, 7, 8, 100):
        a, b = torch.rand(4, length), torch.randn(4, length)
        want = associative_scan(combine, (a, b), 1, combine_mode="generic")
        torch.testing.assert_close(compiled(a, b), want, rtol=0, atol=0)
    compiled.assert_fused()
    with torch.profiler.profile() as profile:
        compiled(a, b)
    assert 0 < sum(event.name.startswith("gk::") for event in profile.events()) < 30


@pytest.mark.parametrize("freezes", [False, True])
def test_a_nested_region_is_compiled_once(freezes):
    @torch.compiler.nested_compile_region
    def block(layer, x):
        return layer(x).sigmoid()

    layers = torch.nn.ModuleList(torch.nn.Linear(16, 16) for _ in range(3))

    def model(x):
        for layer in layers:
            x = block(layer, x)
        return x

    with torch.no_grad():
        compiled = check(model, torch.randn(4, 16), options={"freeze_weights": freezes})
    assert fused_ops(compiled).count("sigmoid") == 1


def test_explain_shows_a_body_between_its_neighbours():
    def fn(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)).exp()

    report = torch_gk.explain(fn, torch.randn(8))
    assert [kernel.summary for kernel in report.kernels] == ["sum, gt", "sin", "cos", "exp"]
    assert not report.fallbacks


NEGATE = "subgraph f { graph(%x: f32[2]) { %y: f32[2] = aten.neg.default(%x) return %y } }"


def run_call(call, *inputs, flags="--strict"):
    text = f"""{NEGATE}
        subgraph same {{ graph(%x) {{ return %x }} }}
        graph(%a, %b) {{ %r = higher_order.{call} ordered return %r }}"""
    compiled = program(text, flags)
    return compiled(list(inputs))[0], compiled


def test_an_empty_sequence_gives_an_empty_stack():
    (result,), _ = run_call("map_impl([@f], [%a], [])", torch.zeros(0, 2), None)
    assert result.shape == (0, 2)


def test_switch_picks_by_number():
    x, call = torch.randn(2), "switch(%b, [[@same], [@f]], [%a])"
    assert torch.equal(run_call(call, x, torch.tensor(1))[0][0], -x)
    with pytest.raises(IndexError, match="switch index 2 out of range"):
        run_call(call, x, 2)


def test_a_body_that_runs_unfused_is_counted():
    (result,), compiled = run_call("invoke_subgraph([@f], [%a])", torch.ones(3), None, flags="")
    assert result.tolist() == [-1] * 3
    assert compiled.unfused_runs == 1 and "in a subgraph" in compiled.unfused_reason


def test_a_combiner_that_two_scans_share_is_compiled_once():
    compiled = program("""
        subgraph add { graph(%a: f32[2], %b: f32[2]) {
            %sum: f32[2] = aten.add.Tensor(%a, %b, 1) return %sum } }
        graph(%x, %y) {
            %first = higher_order.associative_scan([@add], [%x], []) ordered
            %second = higher_order.associative_scan([@add], [%y], []) ordered
            return %first, %second }""")
    x, y = torch.randn(5, 2), torch.randn(3, 2)
    torch.testing.assert_close(compiled([x, y]), [(x.cumsum(0),), (y.cumsum(0),)])
    assert sum(step.kind == "kernel" for step in compiled.steps()) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("cond(%b, [@f], [%a])", "a body without a subgraph"),
        ("cond(%b, [@f], [@g], [%a])", "@g is not defined"),
        ("invoke_subgraph([@f], [@f])", "a subgraph is no value"),
        ("invoke_subgraph([@f], [%a], 1)", "too many arguments"),
        ("invoke_subgraph([@f], [%a, %a])", "takes 1 inputs, not 2"),
        ("map_impl([@f], [], [%a])", "needs a sequence"),
        ("associative_scan([@f], [%a], [])", "a combiner lacks inputs"),
        ("goto([@f])", "no control flow named goto"),
    ],
)
def test_malformed_control_flow_is_an_error(call, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        run_call(call, torch.ones(2), True)


def test_an_endless_loop_can_be_interrupted():
    def interrupt(*_):
        raise KeyboardInterrupt

    previous = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            run_call("while_loop([@same], [@same], [%b], [])", None, True)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
