"""Narrow weights are decoded inside the matmul, and int8 products are exact."""

import copy

import pytest
import torch
import torch.ao.quantization.fx._decomposed
import torch.nn.functional as F
import torchao.quantization as ao
from support import Compiled, check

FROZEN = {"freeze_weights": True}
# Where the processor multiplies halves, the library would otherwise get them.
OWN = {"enable_cluster_ops": "MatMul"}
quantized = torch.ops.quantized_decomposed


def whole(*shape, low=-8, high=8, dtype=torch.float32):
    return torch.randint(low, high, shape).to(dtype)


def is_decoded(kernel):
    return "// a factor" not in kernel.source


def by_group(weight, scales, zeros):
    groups = weight.view(*scales.shape, -1).float()
    return ((groups - zeros[..., None].float()) * scales[..., None]).view(weight.shape)


class Grouped(torch.nn.Module):
    def __init__(self, group, is_symmetric):
        super().__init__()
        shape = 50, 256 // group
        self.register_buffer("weight", whole(50, 256, dtype=torch.int8))
        self.register_buffer("scales", 2 ** whole(*shape, low=-2, high=2))
        self.register_buffer("zeros", whole(*shape, dtype=torch.int8) * (not is_symmetric))

    def forward(self, x):
        return F.linear(x, by_group(self.weight, self.scales, self.zeros))


@pytest.mark.parametrize(
    "dtype",
    [
        torch.bfloat16,
        torch.float16,
        torch.float8_e4m3fn,
        torch.float8_e5m2,
        torch.int8,
        torch.uint8,
    ],
)
def test_a_widened_weight_is_never_stored(dtype):
    weight = whole(37, 203, low=0 if dtype is torch.uint8 else -8, dtype=dtype)
    compiled = Compiled(lambda x: F.linear(x, weight.float()), dynamic=True)
    for rows in (2, 3, 4, 5, 11, 700, 1):
        assert torch.equal(compiled(x := whole(rows, 203)), compiled.fn(x))
    compiled.assert_fused(kernels=2)
    assert all(map(is_decoded, compiled.kernels))


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_every_float8_has_eagers_value(dtype):
    values = torch.arange(256).to(torch.uint8).view(dtype)
    weight = F.pad(values.view(torch.uint8)[:, None], (0, 63)).view(dtype)
    compiled = Compiled(lambda x: (F.linear(x, weight.float())[0], values.float()))
    for got in compiled(torch.ones(1, 64)):
        torch.testing.assert_close(got, values.float(), rtol=0, atol=0, equal_nan=True)
    compiled.assert_fused()


@pytest.mark.parametrize(
    ("group", "is_symmetric"), [(32, True), (64, False), (256, True), (8, False)]
)
@pytest.mark.parametrize("options", [{}, FROZEN])
def test_groups_of_scales(group, is_symmetric, options):
    compiled = Compiled(Grouped(group, is_symmetric), options=options, dynamic=False)
    for rows in (1, 6, 40):
        compiled.assert_matches_eager(whole(rows, 256), exact=True)
    compiled.assert_fused(kernels=3)
    assert all(map(is_decoded, compiled.kernels)) == (group >= 32)


def test_frozen_int4_is_read_as_nibbles_until_it_outgrows_them():
    layer, x = Grouped(32, True), whole(1, 256)
    compiled = check(layer, x, options=FROZEN, exact=True)
    packed = compiled.kernels[0].bytes_moved
    layer.zeros[3, 1] = 2
    layer.weight[7, 100] = 99
    assert torch.equal(compiled(x), layer(x))
    compiled.assert_fused()
    assert compiled.kernels[0].bytes_moved >= packed + layer.weight.numel() // 2


@pytest.mark.parametrize("shape", [(2, 1024, 64), (1024, 64)])
@torch.inference_mode()
def test_an_empty_cache_of_bytes_is_no_constant(shape):
    cache, query = torch.nn.Buffer(torch.zeros(shape, dtype=torch.int8)), torch.ones(1, 64)
    holder = torch.nn.Module()
    holder.cache = cache
    compiled = Compiled(lambda q: q @ holder.cache.float().mT, options=FROZEN)
    assert not compiled(query).any()
    holder.cache[..., 5, :] = 100
    assert torch.equal(compiled(query), query @ holder.cache.float().mT)
    compiled.assert_fused()


def test_any_other_formula_is_computed_as_it_is_packed():
    weight, book = whole(64, 128, low=0, high=16, dtype=torch.uint8), whole(16)
    for decode in (lambda: book[weight.int()], lambda: (weight.float() - 3).relu()):
        check(lambda x, f=decode: F.linear(x, f()), whole(2, 128), kernels=1, exact=True)


def test_a_gather_moves_ahead_of_dequantising():
    layer = Grouped(32, False)

    def embed(tokens):
        return F.embedding(tokens, by_group(layer.weight, layer.scales, layer.zeros))

    check(embed, torch.tensor([3, 49, 0]), kernels=1, exact=True)


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8])
def test_products_of_bytes_are_exact(dtype):
    limits = torch.iinfo(dtype)
    compiled = Compiled(lambda a, b: torch._int_mm(a, b.T) + 1, dynamic=True)
    if dtype is torch.uint8 and torch.__version__ < "2.12":
        pytest.skip("this release multiplies signed bytes alone")
    for m, n, k in [
        (2, 9, 70),
        (4, 33, 1301),
        (47, 50, 3),
        (130, 75, 2049),
        (9, 2, 64),
        (1, 40, 129),
    ]:
        a = whole(m, k, low=limits.min, high=limits.max + 1, dtype=dtype)
        b = whole(n, k, low=-128, high=128, dtype=torch.int8)
        a[0], b[0] = limits.min or limits.max, -128
        assert torch.equal(compiled(a, b), (a.long() @ b.long().T + 1).int())
    compiled.assert_fused()


@pytest.mark.skipif(torch.__version__ < "2.12", reason="this release multiplies signed bytes alone")
def test_the_detour_through_unsigned_bytes_costs_nothing():
    def multiply(a, b):
        product = torch._int_mm((a.to(torch.int32) + 128).to(torch.uint8), b)
        return product - b.sum(dim=0, keepdim=True, dtype=torch.int32) * 128

    operands = whole(5, 96, dtype=torch.int8), whole(64, 96, dtype=torch.int8).T
    assert not any("sum" in step.name for step in check(multiply, *operands, exact=True).kernels)


@pytest.mark.parametrize(
    "recipe",
    [
        ao.Int8WeightOnlyConfig(),
        ao.Int8DynamicActivationInt8WeightConfig(),
        ao.IntxWeightOnlyConfig(weight_dtype=torch.int4, granularity=ao.PerGroup(32)),
        ao.IntxWeightOnlyConfig(weight_dtype=torch.int8),
    ],
)
@pytest.mark.parametrize("options", [{}, FROZEN])
@torch.no_grad()
def test_torchao_recipes(recipe, options):
    layer = torch.nn.Linear(128, 96)
    ao.quantize_(layer, copy.deepcopy(recipe))
    compiled = Compiled(layer, options=options)
    for rows in (1, 20):
        torch.testing.assert_close(compiled(x := torch.randn(rows, 128)), layer(x))
    compiled.assert_fused()
    products = [kernel for kernel in compiled.kernels if "product" in kernel.schedule]
    assert len(products) == 2
    assert all(map(is_decoded, products))


@pytest.mark.parametrize("scale_dtype", [torch.float32, torch.float64])
def test_the_ops_of_pt2e(scale_dtype):
    unsigned, signed = (0, 255, torch.uint8), (-127, 127, torch.int8)

    def run(x, scales, zeros):
        chosen = quantized.choose_qparams.tensor(x, 0, 255, 1e-7, torch.uint8)
        dynamic = quantized.quantize_per_tensor.tensor(x, *chosen, *unsigned)
        static = quantized.quantize_per_tensor(x, 0.03, 100, *unsigned)
        weight = quantized.quantize_per_channel(x, scales, zeros, 1, *signed)
        return (
            quantized.dequantize_per_tensor.tensor(dynamic, *chosen, *unsigned),
            quantized.dequantize_per_tensor(static, 0.03, 100, *unsigned),
            quantized.dequantize_per_channel(weight, scales, zeros, 1, *signed),
            quantized.dequantize_per_channel(weight, scales, None, 1, *signed),
        )

    scales, zeros = torch.rand(50, dtype=scale_dtype) / 20, whole(50, dtype=torch.int64)
    check(run, 3 * torch.randn(40, 50), scales, zeros, exact=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_token_in_half_precision_is_fused_on_every_processor(dtype):
    x, weight = (whole(*shape, dtype=dtype) for shape in ((1, 1, 96), (80, 96)))
    check(F.linear, x, weight, kernels=1, exact=True)


def test_half_precision_training_widens_as_it_packs():
    x, weight = (whole(*shape, dtype=torch.bfloat16) for shape in ((70, 96), (80, 96)))
    check(F.linear, x.requires_grad_(), weight.requires_grad_(), options=OWN, kernels=2)
