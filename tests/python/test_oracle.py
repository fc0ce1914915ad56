"""The oracle accepts gk's answer, and rejects that answer with an error planted in it."""

import oracle
import pytest
import torch
import torch.nn.functional as F
from recording import Recording
from support import assert_matches, outcome

PLANTED = {}


def normal(*shape):
    return lambda: torch.randn(shape)


def dyadic(*shape):
    return lambda: torch.randint(-8, 9, shape) / 4


def equal(*shape):
    return lambda: torch.full(shape, 12345.678)


def tied_rows():
    row = torch.randn(33)
    return torch.stack([row, row - 1, row.flip(0)])


def plant(name, right, wrong, *makers):
    """`wrong` stands for a faulty compilation of `right`."""
    PLANTED[name] = right, wrong, makers or [normal(8, 33)]


def spoil(name, right, change, *makers):
    plant(name, right, lambda *args: change(right(*args)), *makers)


def everywhere(value):
    return lambda y: torch.full_like(y, value)


def at_one_element(change):
    def apply(y):
        y = y.clone()
        y[(-1,) * y.dim()] = change(y[(-1,) * y.dim()])
        return y

    return apply


def masked_softmax(x):
    return x.masked_fill(x < 0, torch.finfo(x.dtype).min).softmax(1)


def writes_beyond_its_input(x):
    x.as_strided((1,), (1,), 1).add_(1)
    return x * 2


def writes_its_input(x):
    y = x * 2
    x[0, 0] = 0
    return y


def truncated_to_bfloat16(y):
    return (y.view(torch.int32) & -(1 << 16)).view(torch.float32).bfloat16()


def with_doubled_slope(y):
    return y.detach() + 2 * (y - y.detach())


def one_pass_variance(x):
    return x.square().mean(1) - x.mean(1).square()


def chained_sum(x):
    return sum(x.unbind(), torch.zeros_like(x[0]))


one_ulp_up = at_one_element(lambda y: y.nextafter(y + 1))
twenty_ulp_up = at_one_element(lambda y: y * (1 + 20 * torch.finfo(y.dtype).eps))

spoil("garbage for a masked softmax", masked_softmax, everywhere(123.0))
spoil("garbage for the root of 0", lambda x: (x.exp() - x.exp()).sqrt(), everywhere(123.0))
spoil("garbage at a pole", lambda x: 1 / (x.exp() - x.exp()), everywhere(123.0))
spoil("a norm of equals", lambda x: F.layer_norm(x, [33]), everywhere(0.3), equal(8, 33))
spoil("a spread of equals", lambda x: x.std(1), everywhere(1e-3), equal(8, 33))
spoil("a loser between two that tie", lambda x: x.exp().sum(1).argmax(), everywhere(1), tied_rows)
spoil("a leak through a mask", masked_softmax, lambda y: y.clamp(min=1e-30))
spoil("garbage at a step", lambda x: (x.exp().log() - x).floor(), at_one_element(everywhere(9)))
spoil("an ulp in exact arithmetic", lambda x: x * 3 + 1, one_ulp_up)
spoil("an ulp in an exact sum", lambda x: x.sum(1), one_ulp_up, dyadic(8, 1000))
spoil("an ulp in an exact matmul", torch.mm, one_ulp_up, dyadic(9, 300), dyadic(300, 17))
spoil("an ulp in an exact conv", F.conv2d, one_ulp_up, dyadic(1, 4, 7, 7), dyadic(8, 4, 3, 3))
spoil("a coarse exp", torch.exp, twenty_ulp_up)
spoil("a NaN", lambda x: x.tanh().sum(1), at_one_element(everywhere(torch.nan)))
spoil("a lost NaN", torch.log, torch.nan_to_num)
spoil("a finite infinity", lambda x: (x * 100).exp(), lambda y: y.clamp(max=3e38))
spoil("a flushed denormal", lambda x: (x - 95).exp(), everywhere(0.0))
spoil("a lost sign of zero", lambda x: (x * 0).sin(), lambda y: y + 0.0)
spoil("a wrong index", lambda x: x.sin().argmax(1), at_one_element(lambda i: (i + 1) % 33))
spoil("a bit of a large integer", lambda x: x.exp().long() + 2**60, at_one_element(lambda i: i ^ 1))
spoil("a wrong dtype", torch.neg, lambda y: y.double())
spoil("a wrong shape", lambda x: x.sum(1), lambda y: y[:, None])
spoil("wrong strides", lambda x: x.t().sin(), lambda y: y.contiguous())
spoil("a copy for a view", lambda x: x[1:], torch.clone)
spoil("a wrong gradient", torch.sin, with_doubled_slope, lambda: torch.randn(9).requires_grad_())
plant("a view for a copy", torch.clone, lambda x: x)
plant("outputs that share memory", lambda x: (x.sin(), x.sin()), lambda x: (x.sin(),) * 2)
plant("a write to an input", lambda x: x * 2, writes_its_input)
plant("a write into a gap", lambda x: x * 2, writes_beyond_its_input, lambda: torch.ones(9)[::2])
plant("a lost write", lambda x: x.mul_(2) + 1, lambda x: x * 2 + 1)
plant("a fused multiply-add", lambda x: x * x - 1, lambda x: (x.double() ** 2 - 1).float())
plant("a reciprocal for a division", lambda x: x / 3, lambda x: x * (1 / 3))
plant("a skipped half rounding", lambda x: x.exp().half() * 3, lambda x: (x.exp() * 3).half())
plant("truncation", lambda x: x.tanh().bfloat16(), lambda x: truncated_to_bfloat16(x.tanh()))
plant("float32 for float64", lambda x: x.double().erf(), lambda x: x.erf().double())
plant("a dropped term", lambda x: x.sum(1), lambda x: x[:, :-1].sum(1), normal(2, 100_000))
plant("a sum in one chain", lambda x: x.sum(0), chained_sum, lambda: torch.rand(5000, 16))
plant("a matmul of halves", torch.mm, lambda a, b: a.half().float() @ b, *[normal(64, 64)] * 2)
plant("the other GELU", F.gelu, lambda x: F.gelu(x, approximate="tanh"))
plant("a wrong epsilon", lambda x: F.layer_norm(x, [33]), lambda x: F.layer_norm(x, [33], eps=0))
plant(
    "a variance that cancels",
    lambda x: x.var(1, correction=0),
    one_pass_variance,
    lambda: torch.randn(8, 33) + 100,
)
plant(
    "the last of a tie", lambda x: x.round().argmax(1), lambda x: 32 - x.round().flip(1).argmax(1)
)
plant("a tie rounded up", torch.round, lambda x: (x + 0.5).floor().copysign(x), dyadic(99))


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_error_is_rejected(name):
    right, wrong, makers = PLANTED[name]
    args = [make() for make in makers]
    recording = Recording(right, *args)
    recording.assert_eagers(recording.run()[1])
    with pytest.raises(AssertionError):
        oracle.assert_matches(
            outcome(wrong, args), outcome(right, args), lambda: outcome(right, args)
        )


def test_a_wrong_buffer_and_a_lost_history_are_rejected():
    def norm(momentum):
        return torch.nn.BatchNorm1d(33, momentum=momentum)

    x = torch.randn(8, 33)
    for right, wrong in (norm(0.1), norm(0.2)), (norm(0.1), lambda x: norm(0.1)(x).detach()):
        with pytest.raises(AssertionError):
            assert_matches(wrong, right, [x])


def test_only_the_elements_at_a_step_are_excused():
    def fn(x):
        return x.exp().floor()

    def judge(change):
        oracle.assert_matches(outcome(change, [x]), outcome(fn, [x]), lambda: outcome(fn, [x]))

    x = torch.tensor([2.5, 3.0, 7.5]).log()
    judge(lambda x: torch.tensor([2, 5 - fn(x)[1], 7]))
    # Three inputs, two outputs, and whether those need gradients.
    assert oracle.tally["identical"] == 6
    assert oracle.tally["bounded"] + oracle.tally["excused"] == 1
    with pytest.raises(AssertionError, match="wrong in 1 of 3"):
        judge(lambda x: torch.tensor([3, fn(x)[1], 7]))
