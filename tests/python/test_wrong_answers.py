"""The smallest case of each silent wrong answer that gk has given."""

import pytest
import torch
import torch.nn.functional as F
from support import Compiled, check

# For calls that the kernels must leave to ATen.
LENIENT = {"options": {"strict": False}, "dynamic": True}


def test_a_sum_of_negative_zeros_is_positive():
    def signs(*matrices):
        return [1 / y for x in matrices for y in (x.sum(1), x.mean(1), x.cumsum(1))]

    check(signs, *(torch.full((2, length), -0.0) for length in (1, 3, 40)), exact=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_doubles_next_to_a_tie_round_to_eagers_half(dtype):
    halves = torch.arange(1 << 9, 0x7BFF, dtype=torch.int16).view(dtype).double()
    overflow = torch.tensor([65520, 1e300, torch.inf, torch.nan], dtype=torch.float64)
    ties = torch.cat([(halves[1:] + halves[:-1]) / 2, overflow])
    x = ties * torch.tensor([[1 - 2**-30], [1], [1 + 2**-30], [-1 - 2**-50]], dtype=torch.float64)
    number = 1 + torch.finfo(dtype).eps / 2 + 2**-30

    def fn(x, zero):
        return x.to(dtype), zero + number, torch.full_like(zero, number)

    check(fn, x, torch.zeros(3, dtype=dtype), exact=True)


@pytest.mark.parametrize(("default", "value"), [(torch.float64, 2**24 + 1), (torch.bfloat16, 257)])
def test_integers_compare_with_a_float_in_the_default_dtype(default, value):
    torch.set_default_dtype(default)
    try:
        check(lambda x: x > value - 0.5, torch.tensor([value - 1, value]))
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32])
def test_a_dynamic_number_does_not_wrap_into_a_narrow_dtype(dtype):
    x, too_large = torch.arange(9, dtype=dtype), torch.iinfo(dtype).max + 2
    fill = Compiled(lambda x, n: x.masked_fill(x > 3, n), dynamic=True)
    clamp = Compiled(lambda x, n: x.clamp(max=n) + 1, dynamic=True)
    for compiled in (fill, clamp):
        compiled.assert_matches_eager(x, 5)
        compiled.assert_fused(["masked_fill", "clamp"] if dtype is torch.int8 else [])
    with pytest.raises(RuntimeError):
        fill(x, too_large)
    try:
        clamp.fn(x, too_large)
    except RuntimeError:
        pytest.skip("this torch refuses such a bound")
    assert torch.equal(clamp(x, too_large), x + 1)


def test_a_write_through_a_broadcast_view_is_kept():
    def fn(x):
        return x.sigmoid().unsqueeze(-1).expand(*x.shape, 5).select(-1, 1).fill_(3)

    check(fn, torch.randn(3, 1, 2), dynamic=True)


def through_data(mask, keep):
    mask.data.logical_and_(keep)


def through_a_list(mask, keep):
    torch._foreach_mul_([mask], [keep])


@pytest.mark.parametrize("write", [through_data, through_a_list])
def test_a_mask_that_is_written_is_not_constant(write):
    def attend(q, keep):
        mask = torch.ones(4, 4, dtype=torch.bool)
        write(mask, keep)
        return F.scaled_dot_product_attention(q, q, q, mask)

    check(attend, torch.randn(1, 2, 4, 8), torch.eye(4) > 0)


def test_a_mask_is_computed_under_its_autocast():
    def attend(q):
        with torch.autocast("cpu", torch.bfloat16):
            column = torch.full((4, 1), 1.001)
            mask = ((column @ column.t()).float() > 1) | (torch.eye(4) > 0)
        return F.scaled_dot_product_attention(q, q, q, mask)

    check(attend, torch.randn(1, 2, 4, 8), fallbacks=["mm"])


@pytest.mark.parametrize("length", [3, 77, 5000])
def test_equal_elements_have_no_spread(length):
    x = (torch.randn(50, 1) * 100).repeat(1, length)
    check(lambda x: (x.var(1), x.std(1)), x, exact=True)


def test_an_index_that_pytorch_does_not_guard_is_checked():
    x = torch.randn(9, 4)
    compiled = check(lambda x, row: x.select_scatter(x[0] * 2, 0, row), x, 3, **LENIENT)
    with pytest.raises((IndexError, RuntimeError), match="out of range"):
        compiled(x, 12)


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
def test_a_dynamic_margin_may_turn_negative(mode):
    x = torch.randn(3, 9, requires_grad=True)
    compiled = check(lambda x, width: F.pad(x, (width, 2), mode) * 2, x, 4, **LENIENT)
    compiled.assert_matches_eager(x, -2)


@torch.library.custom_op("gk_wrong_answers::noise", mutates_args=())
def noise(x: torch.Tensor) -> torch.Tensor:
    return torch.rand_like(x)


noise.register_fake(torch.empty_like)


def test_two_calls_of_a_custom_op_stay_two():
    check(lambda x: noise(x) - noise(x), torch.zeros(5), fallbacks=["noise"])


def test_a_nan_pixel_spoils_only_the_windows_that_hold_it():
    image, weight = torch.ones(1, 3, 5, 7).bfloat16(), torch.ones(8, 3, 3, 3).bfloat16()
    image[0, 0, 2, 3] = torch.nan
    check(lambda x, w: F.conv2d(x, w, padding=1).relu(), image, weight, fallbacks=["convolution"])


def test_the_angle_of_negative_zero_is_that_of_the_installed_release():
    check(lambda x: (-x).angle() + 1, torch.zeros(64), fallbacks=["angle"], exact=True)


def test_the_slope_of_hardsigmoid_is_a_float32():
    check(F.hardsigmoid, torch.zeros(3, dtype=torch.float64, requires_grad=True), exact=True)
