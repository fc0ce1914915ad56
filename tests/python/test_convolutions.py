"""Convolutions and pooling share kernels with their neighbours. test_random_windows.py has more."""

import pytest
import torch
import torch.nn.functional as F
from support import Compiled, check, whole
from torch import nn
from torch.utils.checkpoint import checkpoint

FROZEN = {"freeze_weights": True}
CLOSE = {"rtol": 1e-4, "atol": 1e-4}
FORMATS = torch.contiguous_format, torch.channels_last


def normalized(inputs, outputs, taps, **options):
    norm = nn.BatchNorm2d(outputs)
    for statistic in (norm.running_mean, norm.running_var, norm.weight.data, norm.bias.data):
        statistic.uniform_(0.5, 1.5)
    return nn.Sequential(nn.Conv2d(inputs, outputs, taps, padding=taps // 2, **options), norm)


class InvertedResidual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.widen = normalized(3, 24, 3, stride=2), normalized(24, 64, 1)
        self.depthwise, self.narrow = normalized(64, 64, 5, groups=64), normalized(64, 24, 1)
        self.excite = nn.Conv2d(64, 64, 1)

    def forward(self, x):
        x = self.stem(x).relu()
        h = F.hardswish(self.depthwise(F.silu(self.widen(x))))
        return x + self.narrow(h * self.excite(h.mean((2, 3), keepdim=True)).sigmoid())


@pytest.mark.parametrize(("options", "dynamic"), [({}, False), (FROZEN, False), (FROZEN, True)])
@torch.no_grad()
def test_norms_activations_scales_and_residuals_cost_no_kernel(options, dynamic):
    model = InvertedResidual().eval()
    compiled = check(model, torch.randn(2, 3, 30, 34), options=options, dynamic=dynamic, **CLOSE)
    without = [step.name for step in compiled.kernels if "convolution" not in step.name]
    assert set(without) <= {"mean"}
    model.depthwise[1].running_mean.add_(1)
    compiled.assert_matches_eager(
        torch.randn(*(4, 3, 23, 41) if dynamic else (2, 3, 30, 34)), **CLOSE
    )
    compiled.assert_fused()
    assert len(compiled.graphs) == 1


def test_a_lone_convolution_keeps_its_layout():
    [kernel] = check(F.conv2d, whole(2, 16, 20, 20), whole(32, 16, 3, 3), exact=True).kernels
    assert "product" in kernel.schedule


@pytest.mark.parametrize("memory_format", FORMATS, ids=str)
def test_a_convolution_writes_into_the_margins_of_the_next(memory_format):
    def fn(x, first, second):
        return F.conv2d(F.conv2d(x, first).relu(), second, padding=1)

    operands = whole(2, 16, 20, 20), whole(32, 16, 1, 1), whole(16, 32, 3, 3)
    operands = [x.to(memory_format=memory_format) for x in operands]
    check(fn, *operands, options={"disable_pass": "channels_last"}, kernels=2, exact=True)


@pytest.mark.parametrize("memory_format", FORMATS, ids=str)
def test_dynamic_sizes_and_their_gradients(memory_format):
    def fn(x, down, up):
        y = F.max_pool2d(F.conv2d(x, down, stride=2, padding=1), 3, 1, 1)
        return F.avg_pool2d(F.conv_transpose2d(y, up, stride=2, output_padding=1), 2)

    compiled = Compiled(fn)
    filters = whole(20, 8, 3, 3).requires_grad_(), whole(20, 4, 3, 2).requires_grad_()
    for shape in ((2, 8, 12, 15), (3, 8, 21, 10)):
        x = whole(*shape).to(memory_format=memory_format).requires_grad_()
        torch._dynamo.maybe_mark_dynamic(x, [0, 2, 3])
        compiled.assert_matches_eager(x, *filters, exact=True)
    compiled.assert_fused()


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("memory_format", FORMATS, ids=str)
def test_max_pools_keep_nans_infinities_and_signs_of_zero(memory_format, dynamic):
    def pools(x):
        windows = [(2,), (3, 2, 1), (2, 1, 1, 3), ([3], [2], [1], [1], True), (7, 3, 3)]
        found = [F.max_pool2d_with_indices(x, *window) for window in windows]
        return found, F.max_pool2d(x[0], 3), F.adaptive_max_pool2d(x, (3, 4), True)

    x = torch.randn(2, 5, 11, 14).sub(3).contiguous(memory_format=memory_format)
    x[0, 0, 3, 3:5], x[1, 2, :8, :8] = torch.nan, -torch.inf
    x[1, 3] = torch.zeros(11, 14).copysign(torch.randn(11, 14))
    check(pools, x, dynamic=dynamic, exact=True)


def test_pooling_fuses_with_what_follows():
    check(lambda x: F.avg_pool2d(x, 3, 2).relu() + 1, whole(2, 8, 19, 19), kernels=1, exact=True)


def test_dynamic_pooling_copies_no_image():
    check(lambda x: F.max_pool2d(x.relu(), 2), whole(2, 8, 19, 21), dynamic=True, kernels=1)


@pytest.mark.parametrize("pool", [nn.AvgPool2d(3, 1, 1), nn.AdaptiveAvgPool2d((4, 5))], ids=str)
def test_gradients_of_averages_in_half_precision(pool):
    check(pool, torch.randn(2, 3, 9, 9).bfloat16().requires_grad_())


@pytest.mark.parametrize(
    "shape", [(2, 3, 1, 3), (1, 5, 9, 7), (2, 19, 7, 4), (1, 9, 13, 45), (1, 70, 5, 9)], ids=str
)
def test_stencils_on_rows_of_any_length(shape):
    def fn(x, filters):
        y = F.conv2d(x, filters, padding=1, groups=shape[1]).relu()
        return y, y.sum((2, 3))

    for memory_format in FORMATS:
        x = whole(*shape).to(memory_format=memory_format)
        compiled = check(fn, x, whole(shape[1], 1, 3, 3), exact=True)
        assert any("stencil" in kernel.source for kernel in compiled.kernels)


def test_a_stencil_whose_partial_sum_outlives_a_reduction():
    def fn(x, filters):
        short = F.conv1d(x[..., :-2], filters[..., :5], groups=8)
        return short - F.conv1d(x, filters, groups=8).sum(-1, keepdim=True)

    check(fn, whole(2, 8, 200), whole(8, 1, 7), exact=True)


@pytest.mark.parametrize("trains", [False, True])
def test_a_pool_along_a_transposed_sequence_has_eagers_strides(trains):
    def pool(x):
        return F.max_pool1d(x.mT, 3, 2) + 1

    x = whole(2, 7, 20).requires_grad_(trains)
    check(lambda x: (pool(x), checkpoint(pool, x, use_reentrant=False)), x)


def test_a_depthwise_filter_of_changing_size():
    def blur(x, radius):
        return F.conv1d(x, torch.arange(-radius, radius + 1).float().expand(4, 1, -1), groups=4)

    compiled = Compiled(blur)
    for radius in (2, 3, 4):
        compiled.assert_matches_eager(whole(2, 4, 20), radius, exact=True)
    assert "dynamic taps" in compiled.fallbacks[0].reason


def test_a_lone_convolution_goes_to_the_library_where_that_is_faster():
    def fn(x, filters):
        return F.conv2d(x, filters, padding=1)

    x, few, many = whole(1, 16, 64, 64), whole(16, 16, 3, 3), whole(32, 16, 3, 3)
    assert "margins" in check(fn, x, few, fallbacks=["convolution"]).fallbacks[0].reason
    check(fn, x, many, exact=True)
    check(lambda *operands: fn(*operands).relu(), x, few, exact=True)


def test_three_dimensions_stay_with_the_library():
    compiled = check(
        F.conv3d, whole(1, 4, 6, 6, 6), whole(8, 4, 3, 3, 3), fallbacks=["convolution"]
    )
    assert "three dimensions" in compiled.fallbacks[0].reason
