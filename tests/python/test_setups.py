"""The PyTorch features that real training and serving code wraps around a compiled function."""

import copy

import pytest
import torch
import torch.nn.functional as F
from support import Compiled, check
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

# A processor that multiplies halves does so in its library.
HALF_MATMULS = "mm", "addmm"


def network():
    return nn.Sequential(nn.Linear(16, 32), nn.LayerNorm(32), nn.GELU(), nn.Linear(32, 4))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_with_a_grad_scaler(dtype):
    initial, x, target = network(), torch.randn(8, 16), torch.randint(4, (8,))

    def loss_of(model):
        with torch.autocast("cpu", dtype):
            return F.cross_entropy(model(x), target)

    def train(loss_of):
        model = copy.deepcopy(initial)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        # In float16 the first steps overflow, and the scaler must see that to skip them.
        scaler = torch.amp.GradScaler("cpu", init_scale=2.0**22)
        for _ in range(12):
            optimizer.zero_grad()
            loss = loss_of(model)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            yield loss.item(), scaler.get_scale()

    compiled = Compiled(loss_of)
    want_losses, want_scales = zip(*train(loss_of), strict=True)
    losses, scales = zip(*train(compiled), strict=True)
    assert scales == want_scales
    assert (scales[-1] < 2**22) == (dtype is torch.float16)
    assert losses[-1] < losses[0] / 2
    assert losses == pytest.approx(want_losses, abs=2 * torch.finfo(dtype).eps)
    compiled.assert_fused(HALF_MATMULS)


def test_autocast_around_the_call_and_then_without_it():
    model, x = network(), torch.randn(8, 16)
    compiled = Compiled(model)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(compiled(x), model(x))
    compiled.assert_matches_eager(x)
    compiled.assert_fused(HALF_MATMULS)


def checkpointed(x):
    return checkpoint(lambda x: F.dropout(x.exp(), 0.5) * 2, x, use_reentrant=False)


def test_checkpointing_drops_the_same_elements_again():
    compiled = Compiled(checkpointed)
    x = torch.randn(64, 64, requires_grad=True)
    first, second = compiled(x), compiled(x)
    assert not torch.equal(first, second)
    for y in (second, first):
        assert (y == 0).float().mean().item() == pytest.approx(0.5, abs=0.05)
        torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], y)
    compiled.assert_fused(["call", "randint"])


def test_checkpointing_can_keep_eagers_random_stream():
    x = torch.randn(64, 64, requires_grad=True)
    check(checkpointed, x, options={"fallback_random": True}, fallbacks=["call"])


def test_checkpointing_around_a_compiled_function():
    compiled = Compiled(lambda x: F.dropout(x.exp(), 0.5))
    x = torch.randn(64, 64, requires_grad=True)
    y = checkpoint(compiled, x, use_reentrant=False)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], y)
    compiled.assert_fused(["randint"])


def test_inference_mode():
    model = network()

    def step(x, total):
        y = model(x)
        total.add_(y.sum(0))
        return y.softmax(-1), x[1:]

    with torch.inference_mode():
        args = torch.randn(2, 8, 16), torch.zeros(8, 4)
        compiled = check(step, *args)
        assert all(y.is_inference() for y in compiled(*args))
    with torch.no_grad():
        compiled.assert_matches_eager(torch.randn(2, 8, 16), torch.zeros(8, 4))
    compiled.assert_fused()


@torch.library.custom_op("gk_setups::cube", mutates_args=())
def cube(x: torch.Tensor, scale: float) -> torch.Tensor:
    return torch.from_numpy(x.numpy(force=True) ** 3 * scale)


cube.register_fake(lambda x, scale: torch.empty_like(x))
cube.register_autograd(
    lambda ctx, grad: (grad * 3 * ctx.scale * ctx.saved_tensors[0] ** 2, None),
    setup_context=lambda ctx, inputs, output: (
        ctx.save_for_backward(inputs[0]),
        setattr(ctx, "scale", inputs[1]),
    ),
)


@torch.library.custom_op("gk_setups::accumulate", mutates_args=["total"])
def accumulate(total: torch.Tensor, x: torch.Tensor) -> None:
    total.numpy()[...] += x.numpy()


def test_a_custom_op_with_a_gradient():
    x = torch.randn(5, 7, requires_grad=True)
    check(lambda x: cube(x.sin() + 1, 0.5).tanh(), x, fallbacks=["cube"], kernels=3)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_mutating_custom_op(dynamic):
    def fn(total, x):
        before = total * 2
        accumulate(total[1:], x[1:].sin())
        fresh = x.cos()
        twin = x.cos()
        accumulate(fresh, total)
        return before, total * 2, fresh + twin

    check(fn, torch.randn(5, 7), torch.randn(5, 7), dynamic=dynamic, fallbacks=["accumulate"])


def test_an_autograd_function_and_a_hook():
    class StraightThrough(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.round()

        @staticmethod
        def backward(ctx, grad):
            return grad * (ctx.saved_tensors[0].abs() < 1)

    x = torch.randn(5, 7, requires_grad=True)
    compiled = check(lambda x: StraightThrough.apply(x * 2).sin(), x)
    x.register_hook(torch.neg)
    compiled(x).sum().backward()
    torch.testing.assert_close(x.grad, -2 * (x * 2).round().cos() * (x.abs() < 0.5))


def test_cond_with_parameters_and_dynamic_sizes():
    model = nn.Linear(16, 4)

    def fn(x):
        return torch.cond(x.mean() > 0, lambda x: model(x).tanh(), lambda x: x[:, :4].exp(), (x,))

    compiled = Compiled(fn, dynamic=True)
    for rows, sign in [(3, 1), (9, -1), (9, 1)]:
        compiled.assert_matches_eager((sign * torch.rand(rows, 16)).requires_grad_())
    compiled.assert_fused()
    assert "aten.tanh.default" in {op for kernel in compiled.kernels for op in kernel.ops}


def test_a_wrapper_subclass():
    def fn(x, weight):
        return (x * weight).softmax(-1).sin()

    x = TwoTensor(torch.randn(4, 6), torch.randn(4, 6)).requires_grad_()
    weight, compiled = torch.randn(6), Compiled(fn)

    def parts(fn):
        y = fn(x, weight)
        (grad,) = torch.autograd.grad(y, x, y)
        return y.a, y.b, grad.a, grad.b

    torch.testing.assert_close(parts(compiled), parts(fn))
    compiled.assert_fused()


class SineForCosine(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        func = torch.sin if func is torch.cos else func
        return super().__torch_function__(func, types, args, kwargs or {})


def test_a_subclass_that_overrides_functions():
    x = torch.randn(4, 6)
    compiled = Compiled(lambda x: torch.cos(x * 2) + 1)
    y = compiled(x.as_subclass(SineForCosine))
    assert type(y) is SineForCosine
    torch.testing.assert_close(y.as_subclass(torch.Tensor), torch.sin(x * 2) + 1)
    compiled.assert_fused(kernels=1)


def test_graph_breaks():
    def fn(x, state):
        y = x.sin() * 2
        row = state[0]
        if y.sum() > 0:
            y = y.softmax(-1)
        row.add_(y.detach()[1])
        torch._dynamo.graph_break()
        return (y * state).tanh()

    compiled = Compiled(fn, fullgraph=False)
    for sign in (1, -1):
        compiled.assert_matches_eager((sign * torch.rand(4, 6)).requires_grad_(), torch.randn(4, 6))
    compiled.assert_fused()
    assert [graph.phase for graph in compiled.graphs].count("forward") >= 3


def test_per_sample_gradients():
    def loss(weight, x):
        return (x * weight).tanh().logsumexp(0)

    def fn(weight, batch):
        return torch.func.vmap(torch.func.grad(loss), (None, 0))(weight, batch)

    check(fn, torch.randn(6), torch.randn(5, 6))


def test_backward_twice_through_one_graph():
    model, x = network(), torch.randn(8, 16, requires_grad=True)
    compiled = Compiled(model)
    (want,) = torch.autograd.grad(model(x).sum(), x)
    loss = compiled(x).sum()
    for _ in range(2):
        torch.testing.assert_close(torch.autograd.grad(loss, x, retain_graph=True)[0], want)
    compiled.assert_fused()
