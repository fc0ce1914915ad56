"""What a compiled backward may read and write, and how often it may run."""

import pytest
import torch
import torch.nn.functional as F
from support import Compiled, check
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint


def network():
    return nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 8), nn.Tanh())


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_graph_may_be_retained_after_one_was_not(dynamic):
    model, x = network(), torch.randn(4, 8, requires_grad=True)
    compiled = check(model, x, dynamic=dynamic)
    want = torch.autograd.grad(model(x).sum(), x)
    loss = compiled(x).sum()
    for retain_graph in True, True, False:
        torch.testing.assert_close(torch.autograd.grad(loss, x, retain_graph=retain_graph), want)


def test_jacobian():
    model, x = network(), torch.randn(2, 8)
    compiled, jacobian = Compiled(model), torch.autograd.functional.jacobian
    torch.testing.assert_close(jacobian(compiled, x), jacobian(model, x))
    compiled.assert_fused()


def test_a_graph_with_a_subclass_may_be_retained():
    def fn(x):
        return x.cumsum(0).softmax(0).cumsum(0).sin()

    x, compiled = TwoTensor(torch.randn(6), torch.randn(6)).requires_grad_(), Compiled(fn)
    (want,) = torch.autograd.grad(fn(x), x, x)
    y = compiled(x)
    for _ in range(2):
        (got,) = torch.autograd.grad(y, x, x, retain_graph=True)
        torch.testing.assert_close((got.a, got.b), (want.a, want.b))
    compiled.assert_fused()


class ScalesByACopy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.save_for_backward(scale.clone())
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0], None


READERS = {
    "cross_entropy": lambda x, center: F.cross_entropy(x - center, torch.arange(16) % 8),
    "log_softmax": lambda x, center: (x + center[None].flip(1)).log_softmax(1),
    "pointwise": lambda x, center: (x - center).sin().cos(),
    "view": lambda x, center: (x[:, :4] - center[::2]).sin().cos(),
    "clone": lambda x, center: x * center.clone(),
    "saved clone": ScalesByACopy.apply,
    "checkpoint": lambda x, center: checkpoint(torch.sin, x - center, use_reentrant=False),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("reader", READERS)
def test_the_backward_never_reads_what_the_forward_overwrote(reader, dynamic):
    def fn(x, center):
        result = READERS[reader](x, center)
        with torch.no_grad():
            center.mul_(0.5).add_(x.mean(0))
        return result

    check(fn, torch.randn(16, 8, requires_grad=True), torch.randn(8), dynamic=dynamic)


def test_a_buffer_may_be_updated_by_two_calls_before_their_backward():
    class Centered(nn.Module):
        def __init__(self):
            super().__init__()
            self.center = nn.Buffer(torch.linspace(-1, 1, 8))

        def forward(self, x):
            result = (x - self.center).log_softmax(1)
            self.center.lerp_(x.detach().mean(0), 0.5)
            return result

    def gradient(model):
        return torch.autograd.grad(model(x)[0, 0] + model(x)[1, 1], x)

    x, compiled = torch.randn(16, 8, requires_grad=True), Compiled(Centered())
    torch.testing.assert_close(gradient(compiled), gradient(Centered()))
    compiled.assert_fused()


def test_a_loss_is_not_recomputed_from_a_buffer_that_changes_after_the_call():
    def gradient(wrap):
        norm, leaf = torch.nn.BatchNorm1d(8, momentum=0.5), x.clone().requires_grad_()
        loss = wrap(lambda x: F.cross_entropy(x - norm.running_mean, torch.arange(8)))(leaf)
        norm(x * 3 + 1)
        return torch.autograd.grad(loss, leaf)

    x, compiled = torch.randn(8, 8), []
    got = gradient(lambda fn: compiled.append(Compiled(fn)) or compiled[0])
    torch.testing.assert_close(got, gradient(lambda fn: fn))
    compiled[0].assert_fused()


def test_an_overwritten_input_may_need_a_gradient():
    def fn(hidden):
        result = hidden.t().log_softmax(0)
        hidden.mul_(2)
        return result

    def gradient(fn):
        hidden = x + 1
        return torch.autograd.grad(fn(hidden)[0, 0] + hidden.sum(), x)

    x, compiled = torch.randn(16, 8, requires_grad=True), Compiled(fn)
    torch.testing.assert_close(gradient(compiled), gradient(fn))
    compiled.assert_fused()


class CountsItsBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, count):
        ctx.save_for_backward(count)
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        ctx.saved_tensors[0].add_(1)
        return gradient * 2, None


def test_a_buffer_may_be_written_by_forward_and_backward():
    def fn(x, count):
        y = (x - count).sin().cos()
        count.add_(10)
        return CountsItsBackward.apply(y, count)

    check(fn, torch.randn(16, 8, requires_grad=True), torch.randn(8))


@pytest.mark.parametrize("options", [{}, {"verify": True}, {"opt_level": 0}], ids=str)
def test_autograd_notices_a_write_by_the_backward(options):
    for _ in "traced", "served from the cache":
        torch._dynamo.reset()
        x, count = torch.ones(3, requires_grad=True), torch.zeros(3)
        compiled = Compiled(lambda x, count: CountsItsBackward.apply(x, count), options=options)
        reads_count = (x * count).sum()
        compiled(x, count).sum().backward()
        assert count.tolist() == [1, 1, 1]
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            reads_count.backward()
        assert bool(compiled.kernels) == ("opt_level" not in options)


@pytest.mark.parametrize("padding", [0, 2])
def test_gradients_that_view_each_other_accumulate_apart(padding):
    def fn(whole, other):
        return (whole + torch.cat([torch.zeros(padding), other.flatten()])).sin().sum()

    def gradients(fn):
        leaves = [torch.ones(shape, requires_grad=True) for shape in (6 + padding, (2, 3))]
        for _ in range(2):
            fn(*leaves).backward()
        return [leaf.grad for leaf in leaves]

    compiled = Compiled(fn)
    torch.testing.assert_close(gradients(compiled), gradients(fn))
    compiled.assert_fused()
