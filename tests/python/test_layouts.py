"""Results have eager's strides, whatever layouts gk chose or tracing predicted."""

import pytest
import torch
import torch.nn.functional as F
from support import Compiled

AFTER_A_CONVOLUTION = {
    "rfft": lambda y: torch.fft.rfft(y).flatten(1),
    "complex": lambda y: y.to(torch.complex64),
    "complex_as_strided": lambda y: y.to(torch.complex64).as_strided((8,), (1,)),
    "polar": lambda y: torch.polar(y, y),
    "as_strided": lambda y: y.relu().as_strided((8, 3), (5, 1)),
    "sort": lambda y: y.sort(1).values,
    "cummax": lambda y: y.cummax(2).values,
    "lower_rank": lambda y: y.amax(0),
    "higher_rank": lambda y: y * torch.ones(3, 1, 1, 1, 1),
    "transposed": lambda y: torch.ones(8, 8, 8, 2).permute(3, 2, 1, 0) + y,
    "pooled": lambda y: F.avg_pool2d(y, 8),
}


@pytest.mark.parametrize("unfused", [[], ["amax", "mul", "add"]], ids=str)
def test_a_convolutions_layout_reaches_no_result(unfused):
    def fn(x, w):
        y = F.conv2d(x, w, padding=1)
        return {name: op(y) for name, op in AFTER_A_CONVOLUTION.items()}

    x, w = torch.randn(2, 4, 8, 8), torch.randn(8, 4, 3, 3)
    run = Compiled(fn, options={"disable_cluster_ops": ["convolution", *unfused]})
    torch.testing.assert_close(run(x, w), fn(x, w), check_stride=True, rtol=1e-4, atol=1e-4)
    (convolution,) = [step for step in run.fallbacks if "convolution" in step.name]
    assert "{512, 1, 64, 8}" in convolution.types[0]


@torch.library.custom_op("gk_test::traced_with_strides", mutates_args=())
def traced_with_strides(x: torch.Tensor, strides: list[int]) -> torch.Tensor:
    return x.clone()


traced_with_strides.register_fake(lambda x, strides: x.new_empty_strided(x.shape, strides))


@pytest.mark.parametrize("strides", [[0, 1], [1, 1]], ids=str)
def test_a_result_traced_with_overlapping_strides_loses_no_value(strides):
    run = Compiled(lambda x: traced_with_strides(x, strides) + 1)
    fitting = torch.tensor([1, torch.nan, 3, 4, 5, 6]).as_strided((3, 4), strides).contiguous()
    torch.testing.assert_close(run(fitting), fitting + 1, equal_nan=True)
    run.assert_fused(["traced_with_strides"], kernels=1)
    with pytest.raises(RuntimeError, match="traced_with_strides.* strides overlap"):
        run(torch.randn(3, 4))


@pytest.mark.parametrize("dynamic", [False, True])
def test_pointwise_results_have_eagers_strides_where_tracing_errs(dynamic):
    ops = [torch.logical_xor, torch.logical_and, torch.copysign, torch.logaddexp, torch.xlogy]

    def fn(x, y):
        results = [op(y, x) for op in ops] + [x.clamp(y), torch.floor_divide(y, x)]
        return results, torch.logical_or(y, x).double() * 2, torch.logical_or(y, -x).reshape(-1)

    x = (torch.rand(400) + 1).as_strided((7, 5, 2), (23, 2, 11))
    run, y = Compiled(fn, dynamic=dynamic), torch.ones(1)
    torch.testing.assert_close(run(x, y), fn(x, y), check_stride=True)
    run.assert_fused()
