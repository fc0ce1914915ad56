"""torch_gk.jit: the rewrite and the executor's pass."""

import copy
import gc

import pytest
import torch
import torch.nn.functional as F
from region_support import SmallBert, assert_same, live_programs, tokens, watch
from support import outcome
from torch import Tensor, nn
from torchscript_support import QUIET, Lstm, freeze, reloaded, script, trace

import torch_gk

pytestmark = QUIET
LSTM_OPS = ("sigmoid", "tanh", "mul", "chunk")


@pytest.fixture(autouse=True)
def strict(fresh_state, monkeypatch):
    monkeypatch.setenv("TORCH_GK_FLAGS", "--strict")


def regions(scripted):
    return str(scripted.graph).count("gk::run")


def check(function, *calls, fused):
    """Compares with eager, often enough for the executor to optimize, and after saving."""
    optimized = torch_gk.jit.optimize(script(function))
    for candidate in (optimized, reloaded(optimized)):
        for args in calls * 3:
            assert_same(candidate, function, *args)
        with torch.no_grad(), watch() as activity:
            outcome(candidate, calls[0])
        activity.assert_fused(*fused)
    return optimized


@pytest.mark.parametrize("prepare", [script, lambda model: freeze(script(model.eval()))])
def test_an_lstm_is_fused_inside_its_loop(prepare):
    model = Lstm()
    optimized = reloaded(torch_gk.jit.optimize(prepare(model)))
    for shape in [(3, 4, 6), (2, 5, 6), (4, 1, 6)]:
        xs = torch.randn(shape)
        torch.testing.assert_close(optimized(xs), model(xs))
    with watch() as activity:
        optimized(torch.randn(3, 9, 6))
    activity.assert_fused(*LSTM_OPS)
    assert activity.compiled == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])
def test_a_loaded_module_moves_and_gives_gradients(dtype, device):
    model = Lstm()
    optimized = reloaded(torch_gk.jit.optimize(script(model))).to(device, dtype)
    xs = torch.randn(3, 4, 6, dtype=dtype, device=device, requires_grad=True)
    for _ in range(4):
        assert_same(optimized, model.to(device, dtype), xs)


@pytest.mark.parametrize("frozen", [False, True])
def test_traced_bert_runs_at_other_sizes(frozen):
    model = SmallBert()
    traced = trace(model, tokens(2, 6), check_trace=False)
    optimized = reloaded(torch_gk.jit.optimize(freeze(traced) if frozen else traced))
    for inputs in (tokens(2, 6), tokens(3, 9), tokens(1, 5)):
        torch.testing.assert_close(optimized(*inputs), model(*inputs), atol=1e-4, rtol=1e-4)
    with torch.no_grad(), watch() as activity:
        optimized(*tokens(5, 7))
    activity.assert_fused("gelu", "layer_norm", "embedding")
    assert activity.compiled == 0
    if not frozen:
        assert_same(optimized, model, *tokens(2, 5), atol=1e-4, rtol=1e-4)


def test_a_convolutional_network_absorbs_its_in_place_ops():
    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3)

        def forward(self, x):
            y = self.norm(self.conv(x))
            y += x
            return F.relu(y, inplace=True)

    model, x = Residual().eval(), torch.randn(2, 3, 5, 5)
    optimized = torch_gk.jit.optimize(trace(model, x))
    assert regions(optimized) == 1
    for x in (
        torch.randn(3, 3, 4, 4),
        torch.randn(2, 3, 6, 6).to(memory_format=torch.channels_last),
    ):
        with watch() as activity:
            got = optimized(x)
        activity.assert_fused("batch_norm", "add_", "relu_")
        torch.testing.assert_close(got, model(x), check_stride=True)


def test_the_original_is_left_alone():
    original = script(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.GELU()))
    code, state = str(original.inlined_graph), copy.deepcopy(original.state_dict())
    optimized = torch_gk.jit.optimize(original)
    x = torch.randn(5, 4)
    got = optimized(x)
    got.sum().backward()
    assert regions(optimized) and str(original.inlined_graph) == code
    assert all(p.grad is None for p in original.parameters())
    assert all(p.is_leaf and p.grad is not None for p in optimized.parameters())
    torch.testing.assert_close(original.state_dict(), state)
    torch.testing.assert_close(got, original(x))
    torch.testing.assert_close(optimized.state_dict(), original.state_dict())


def test_tied_parameters_stay_tied():
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
    model[2].weight = model[0].weight
    optimized = torch_gk.jit.optimize(script(model))
    assert regions(optimized) and len(list(optimized.parameters())) == 3
    assert_same(optimized, model, torch.randn(2, 4))


def test_hooks_and_properties_are_kept():
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner, self.base = nn.Sequential(nn.Softsign()), 2.0

        @property
        def factor(self) -> float:
            return self.base + 1

        def forward(self, x):
            return self.inner(x).exp() * self.factor

    def before(module, inputs: tuple[Tensor]) -> tuple[Tensor]:
        return (inputs[0] - 1,)

    def after(module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        return output.sin()

    model, x = Scaled(), torch.randn(5)
    for module in (model, model.inner[0]):
        module.register_forward_pre_hook(before)
        module.register_forward_hook(after)
    optimized = torch_gk.jit.optimize(script(model))
    assert optimized._c.factor == 3
    for candidate in (optimized, reloaded(optimized)):
        with watch() as activity:
            got = candidate(x)
        activity.assert_fused("exp", "sin")
        torch.testing.assert_close(got, model(x))


def test_an_optimized_module_can_be_part_of_another():
    original, xs = script(Lstm()), torch.randn(2, 3, 6)

    class Both(nn.Module):
        def __init__(self):
            super().__init__()
            self.plain, self.fused = original, torch_gk.jit.optimize(original)

        def forward(self, xs):
            return self.plain(xs), self.fused(xs)

    both = reloaded(script(Both()))
    assert str(both.inlined_graph).count("gk::run") == regions(both.fused) > 0
    torch.testing.assert_close(*both(xs))


def test_exported_methods_are_fused_and_optimizing_twice_is_harmless():
    class Pair(nn.Module):
        def forward(self, x):
            return self.other(x).cos()

        @torch.jit.export
        def other(self, x):
            return x.sin() * 2

    once = torch_gk.jit.optimize(script(Pair()))
    twice, x = torch_gk.jit.optimize(once), torch.randn(3)
    assert (regions(twice), regions(twice.other)) == (1, 1)
    torch.testing.assert_close((twice(x), twice.other(x)), (Pair()(x), Pair().other(x)))


def test_branches_and_nested_loops():
    def function(x: Tensor, steps: int, flag: bool = True) -> Tensor:
        y = x.exp() + 1
        for i in range(steps):
            if flag and i % 2 == 0:
                for _ in range(2):
                    y = (y * x).tanh()
            else:
                y = y.sin() - i
        return y

    x = torch.randn(3, 4, requires_grad=True)
    optimized = check(
        function, (x, 5, True), (x, 2, False), (x, 0, True), fused=("exp", "tanh", "sin")
    )
    assert regions(optimized) == 3
    assert_same(optimized, function, x, 1)


def test_numbers_lists_and_optional_tensors_as_arguments():
    def function(
        x: Tensor, bias: Tensor | None, scale: float, rows: int, dims: list[int]
    ) -> Tensor:
        y = F.layer_norm(x * scale, [4], None, bias).reshape(rows, -1)
        return (y + rows).relu().sum(dims).abs()

    x = torch.randn(6, 4)
    calls = [(x, None, 0.5, 2, [0]), (x, x[0], 0.5, 3, [1]), (x, None, -2.0, 4, [0, 1])]
    check(function, *calls, fused=("layer_norm", "relu", "abs"))


def test_a_dtype_that_is_read_from_a_tensor():
    def function(x: Tensor, weight: Tensor) -> Tensor:
        h = x.to(torch.float32)
        h = h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)
        return (weight * h.to(x.dtype)).to(torch.float32)

    kinds = [(3, torch.float64), (4, torch.float32), (5, torch.bfloat16), (6, torch.bfloat16)]
    calls = [(torch.randn(rows, 8, dtype=dtype), torch.randn(8)) for rows, dtype in kinds]
    assert regions(check(function, *calls, fused=("_to_copy", "rsqrt"))) == 1


def test_writes_to_inputs_and_through_views():
    def function(x: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        before = (x * state).sin()
        row = before[0]
        state.add_(1)
        row.mul_(3)
        same = x.contiguous().float()
        doubled = same * 2
        same.zero_()
        return (before + state + x).cos(), row, doubled

    x = torch.randn(3, 4)
    check(function, (x, torch.randn(4)), (x, x[1]), fused=("sin", "cos"))


def test_returned_views_still_alias():
    def function(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        y = x.t().exp() + 1
        return x.t(), y, y[0]

    x = torch.randn(3, 4)
    view, y, row = check(function, (x,), fused=("exp",))(x)
    assert (view.data_ptr(), row.data_ptr()) == (x.data_ptr(), y.data_ptr())


def test_a_list_that_changes_is_read_when_it_is_used():
    def function(x: Tensor) -> Tensor:
        parts = [x.sin()]
        first = torch.cat(parts).exp()
        parts.append(x.cos())
        return torch.cat([first, torch.cat(parts)]).neg()

    check(function, (torch.randn(3),), fused=("sin", "cos", "exp", "neg"))


def test_a_list_is_unpacked_as_it_is_then():
    def function(x: Tensor) -> Tensor:
        lists = [[x, x]]
        pair = lists[0]
        lists[0][1] = x.cos()
        first, second = pair
        return first - second

    check(function, (torch.randn(3),), fused=("cos", "sub"))


def test_unpacking_another_number_of_pieces_is_an_error():
    def function(x: Tensor) -> Tensor:
        first, second, _ = x.split(4)
        return first.exp() * second

    optimized = check(function, *[(torch.randn(size),) for size in (12, 11, 10)], fused=("exp",))
    for size, count in [(8, 2), (16, 4)]:
        with pytest.raises(RuntimeError, match=f"expected 3 values .* but got {count}"):
            optimized(torch.randn(size))


def test_an_in_place_op_keeps_its_dtype():
    def function(x: Tensor, y: Tensor) -> Tensor:
        z = x.exp()
        z += y
        return z

    check(function, (torch.randn(3), torch.randn(3).double()), fused=("exp", "add_"))


def test_gradients_survive_a_later_write_to_an_input():
    def function(x: Tensor, state: Tensor) -> Tensor:
        y = (x + state).tanh()
        state.add_(1)
        return y

    check(function, (torch.randn(3, requires_grad=True), torch.randn(3)), fused=("tanh",))


def test_gradients_survive_an_update_of_running_statistics():
    def function(x: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        y = x * (mean + 1)
        return torch.batch_norm(y, None, None, mean, variance, True, 0.5, 1e-5, False) + y

    x = torch.randn(4, 3, requires_grad=True)
    check(function, (x, torch.zeros(3), torch.ones(3)), fused=("mul",))


def test_random_numbers_and_no_grad_blocks_are_eagers():
    def function(x: Tensor) -> Tensor:
        with torch.no_grad():
            scale = x.abs() + 1
        return (x.exp() * torch.rand_like(x) + torch.randn_like(x)) * scale

    check(function, (torch.randn(64, requires_grad=True),), fused=("exp", "abs"))


def test_a_mask_may_select_another_count_each_time():
    def function(x: Tensor) -> Tensor:
        picked = x[x.sin() > 0]
        return picked * picked.size(0)

    check(function, *[(torch.randn(32),) for _ in range(3)], fused=("sin",))


def test_autocast_is_left_to_torchscript():
    def function(x: Tensor) -> Tensor:
        with torch.autocast("cpu", dtype=torch.bfloat16):
            return torch.mm(x, x).relu()

    assert regions(torch_gk.jit.optimize(script(function))) == 0
    model, xs = Lstm(), torch.randn(2, 3, 6)
    optimized = torch_gk.jit.optimize(script(model))
    with torch.autocast("cpu"):
        torch.testing.assert_close(optimized(xs), model(xs))


def test_programs_are_let_go_after_their_module():
    def run_and_discard(constant):
        x = torch.randn(3)
        torch_gk.jit.optimize(trace(nn.Softplus(constant), x))(x)
        gc.collect()

    run_and_discard(1)
    before = live_programs()
    for constant in range(2, 5):
        run_and_discard(constant)
    assert live_programs() <= before


def test_enable_fuses_in_the_executor_until_disable():
    def warmed_up():
        model, xs = Lstm(), torch.randn(3, 4, 6)
        scripted = reloaded(script(model))
        with torch.no_grad():
            want = model(xs)
            for _ in range(3):
                with watch() as activity:
                    got = scripted(xs)
                torch.testing.assert_close(got, want)
        for _ in range(4):
            assert_same(scripted, model, xs)
        return activity

    torch_gk.jit.enable()
    torch_gk.jit.enable()
    try:
        warmed_up().assert_fused(*LSTM_OPS)
    finally:
        torch_gk.jit.disable()
    assert not warmed_up().gk


def test_enable_keeps_gradients():
    model, xs = Lstm(), torch.randn(3, 4, 6, requires_grad=True)
    scripted = reloaded(script(model))
    torch_gk.jit.enable()
    try:
        for _ in range(6):
            with watch() as activity:
                got = outcome(scripted, (xs,))
            torch.testing.assert_close(got, outcome(model, (xs,)))
    finally:
        torch_gk.jit.disable()
    assert activity.gk


def test_wrong_arguments_and_flags_are_named(monkeypatch):
    with pytest.raises(TypeError, match="takes TorchScript, not Lstm"):
        torch_gk.jit.optimize(Lstm())
    with pytest.raises(TypeError, match=r"torch_gk\.jit\.optimize"):
        torch_gk.fuse(script(Lstm()), (torch.randn(1, 1, 6),))
    monkeypatch.setenv("TORCH_GK_FLAGS", "--opt_levl=1")
    with pytest.raises(ValueError, match=r"TORCH_GK_FLAGS.*opt_level"):
        torch_gk.jit.optimize(script(Lstm()))


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_compiled_autograd_follows_numbers_and_missing_tensors(backend):
    def function(x: Tensor, bias: Tensor | None, scale: float, rows: int) -> Tensor:
        return (F.layer_norm(x * scale, [4], None, bias).reshape(rows, -1) + rows).sin()

    optimized, x = torch_gk.jit.optimize(script(function)), torch.randn(6, 4, requires_grad=True)
    for args in [(None, 0.5, 2), (None, 0.5, 3), (None, -2.0, 3), (torch.randn(4), -2.0, 4)]:
        loss = optimized(x, *args).sum()
        with torch._dynamo.compiled_autograd._enable(torch.compile(backend=backend)):
            got = torch.autograd.grad(loss, x)
        want = torch.autograd.grad(function(x, *args).sum(), x)
        torch.testing.assert_close(got, want, atol=1e-4, rtol=1e-4)
