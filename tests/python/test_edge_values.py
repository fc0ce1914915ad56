"""Eager's answers at the edges: lone elements, equal ones, none at all, and extreme arguments."""

import math
import sys

import pytest
import torch
import torch.nn.functional as F
from support import Compiled, check

HALVES = [torch.float16, torch.bfloat16]


@pytest.mark.parametrize("dtype", HALVES)
def test_one_element_of_any_rank_scales_a_half_unrounded(dtype):
    def scale(x, one, many):
        quotients = x / one, x // one, torch.div(x, one[None], rounding_mode="trunc")
        return x * one, one * x, x + one, x * many, *quotients, *torch._foreach_mul([x], [one])

    x = torch.cat([torch.linspace(1, 2, 64), torch.linspace(2000, 60000, 448)]).to(dtype)
    check(scale, x, torch.tensor([2051]), torch.full((512,), 2051), exact=True)


@pytest.mark.parametrize("dtype", HALVES)
def test_floor_division_of_halves_rounds_each_step(dtype):
    x, y = torch.randn(2, 4096)
    check(lambda x, y: (x // y, 2049 // x), (x * 200).to(dtype), y.to(dtype), exact=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_equal_elements_have_a_norm_and_a_variance_of_zero(dtype):
    def spreads(x):
        norms = F.layer_norm(x, (6, 111)), F.group_norm(x, 2), F.instance_norm(x)
        variance, mean = torch.var_mean(x, 2)
        batch = F.batch_norm(x, None, None, training=True)
        return *norms, batch, x.var(), x.std(0), variance, mean - x[..., 0]

    compiled = Compiled(spreads)
    for value in 12345.678, 0.1, -1e10 / 3, torch.finfo(dtype).max / 7e5:
        results = compiled(torch.full((3, 6, 111), value, dtype=dtype))
        assert not any(result.any() for result in results), value
    compiled.assert_fused()


def test_extreme_diagonals():
    def triangles(x, k):
        return x.tril(k), x.triu(k), x.tril(-k - 1), x.triu(-k - 1)

    x = torch.randn(5, 5)
    check(triangles, x, sys.maxsize, exact=True)
    check(lambda x, k: (x.tril(k), x.triu(k)), x, sys.maxsize - 1, dynamic=True, exact=True)


def test_extreme_numbers():
    def extremes(x, y):
        lowest = -sys.maxsize - 1
        narrow = F.smooth_l1_loss(x, y, reduction="none", beta=1e-300)
        # Any longer step overflows in eager itself.
        first = x[:, :: sys.maxsize - 5] + 1
        return x.var(1, correction=lowest), x.roll(sys.maxsize, 1), first, narrow

    check(extremes, *torch.randn(2, 4, 5), fallbacks=("var", "smooth_l1_loss"))


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x.char().add(1, alpha=300),
        lambda x: x.addcmul(x, x, value=1e300),
        lambda x: F.leaky_relu(x, 1e300),
    ],
)
def test_a_number_that_overflows_raises(fn):
    for each in fn, Compiled(fn):
        with pytest.raises(RuntimeError, match="overflow"):
            each(torch.ones(4))


@pytest.mark.parametrize("limit", [2, 200])
@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_nothing_divided_by_zero_raises_nothing(shape, limit):
    def divide(t, d):
        zero = d.sum()
        return t // zero, t % zero, t.fmod(d[:1]), t // 0, (t // zero).sum(1)

    operands = torch.ones(shape, dtype=torch.long), torch.zeros(3, dtype=torch.long)
    check(divide, *operands, options={"composite_op_limit_size": limit}, exact=True)


def test_a_bad_index_into_empty_rows_raises_nothing():
    check(lambda x, i: (x[i], x[i].sum(1)), torch.ones(3, 0), torch.tensor([5]), exact=True)


def test_extreme_chances():
    def counts(x, tiny):
        rare = torch.empty_like(x).bernoulli_(1e-12).sum() + tiny.expand_as(x).bernoulli().sum()
        lost = (torch.empty_like(x).bernoulli_(1 - 1e-12) == 0).sum()
        dropped = (F.dropout(x, 1e-12) == 0).sum()
        return rare + lost + dropped, torch.empty_like(x).bernoulli_(1e-4).sum()

    compiled, calls = Compiled(counts), 6
    x = torch.ones(()).expand(1 << 24)
    never, seldom = map(
        sum, zip(*(compiled(x, torch.tensor(1e-12)) for _ in range(calls)), strict=True)
    )
    expected = 1e-4 * x.numel() * calls
    assert never == 0
    assert abs(seldom - expected) < 5 * math.sqrt(expected)
    compiled.assert_fused(fallbacks=("randint",))


@pytest.mark.parametrize("op", [torch._softmax_backward_data, torch._log_softmax_backward_data])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_a_softmax_gradient_keeps_its_dtype(op, dtype):
    def gradient(grad, out):
        result = op(grad, out, 1, torch.float32)
        return result, result * 2

    check(gradient, *torch.rand(2, 3, 4, dtype=dtype))


def test_a_float64_column_sum_does_not_drift():
    x = torch.full((1 << 17, 64), 0.1, dtype=torch.float64)
    compiled = Compiled(lambda x: x.sum(0))
    assert (compiled(x) / (0.1 * len(x)) - 1).abs().max() <= torch.finfo(x.dtype).eps
    compiled.assert_fused(kernels=1)


def test_deterministic_algorithms_fill_empty_tensors():
    def partly_written(x):
        dtypes = torch.float32, torch.bfloat16, torch.int64, torch.int16, torch.uint8, torch.bool
        tensors = [torch.empty_like(x, dtype=dtype) for dtype in dtypes]
        for tensor in tensors:
            tensor[:2] = x[:2]
        return tensors

    torch.use_deterministic_algorithms(True)
    try:
        check(partly_written, torch.ones(3), exact=True)
    finally:
        torch.use_deterministic_algorithms(False)
