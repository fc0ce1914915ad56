"""Convolutions and attention: which library kernel runs them, and on what operands."""

import gc

import pytest
import torch
import torch.nn.functional as F
from support import Compiled, check
from torch import nn

LIBRARY = {"disable_cluster_ops": "convolution"}
FROZEN = {"freeze_weights": True, **LIBRARY}
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def reasons(compiled):
    return [step.reason for step in compiled.fallbacks]


def normalized_convolution(channels, filters, size, stride=1):
    norm = nn.BatchNorm2d(filters)
    for statistic in (norm.running_mean, norm.running_var, norm.weight.data, norm.bias.data):
        statistic.uniform_(0.5, 1.5)
    return nn.Sequential(nn.Conv2d(channels, filters, size, stride, size // 2), norm).eval()


def large_convolution():
    model = nn.Sequential(nn.Conv2d(32, 32, 3)).to(memory_format=torch.channels_last)
    return model, torch.randn(2, 32, 16, 16).contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("padding", [None, 3])
def test_embedding_gradients_have_eagers_bits(dtype, padding):
    def fn(table, ids):
        return F.embedding(ids, table, padding_idx=padding)

    table, ids = torch.randn(900, 70, requires_grad=True), torch.randint(900, (50, 41), dtype=dtype)
    check(fn, table, ids.T, exact=True)


@pytest.mark.parametrize("activation", [nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Tanh()], ids=repr)
def test_activation_becomes_an_epilogue(activation, inference):
    model, image = large_convolution()
    image[0, 0, 0, 0] = torch.nan
    compiled = check(
        model.append(activation), image, options=LIBRARY, fallbacks=("convolution",), kernels=0
    )
    assert "together with" in reasons(compiled)[0]


def test_relu_keeps_nan(inference):
    model, image = large_convolution()
    image[0, 0, 0, 0] = torch.nan
    check(model.append(nn.ReLU()), image, options=FROZEN, fallbacks=("convolution",), kernels=1)


def test_a_result_that_others_read_takes_no_epilogue(inference):
    model, image = large_convolution()

    def fn(x):
        y = model(x)
        return y, F.gelu(y)

    check(fn, image, options=FROZEN, fallbacks=("convolution",), kernels=1)


def test_channels_last_does_not_show_in_results(inference):
    first, second = normalized_convolution(3, 8, 3), normalized_convolution(8, 8, 3)

    def fn(x):
        y = F.max_pool2d(first(x).relu(), 2)
        return y, (second(y) + y).flatten(1)

    image = torch.randn(2, 3, 12, 10)
    compiled = check(fn, image, options=LIBRARY, fallbacks=("convolution",), **CLOSE)
    assert all(result.is_contiguous() for result in compiled(image))
    assert "{960, 1, 80, 8}" in compiled.fallbacks[0].types[0]


def test_frozen_batch_norm_folds_and_follows_updates(inference):
    model = normalized_convolution(32, 32, 3).append(nn.SiLU())
    model.to(memory_format=torch.channels_last)
    image = torch.randn(2, 32, 16, 16).contiguous(memory_format=torch.channels_last)
    compiled = check(model, image, options=FROZEN, fallbacks=("convolution",), kernels=0, **CLOSE)
    model[1].running_mean.add_(1)
    compiled.assert_matches_eager(image, **CLOSE)


def test_modules_that_share_a_graph_keep_their_own_frozen_weights(inference):
    compiled = Compiled(lambda layer, x: layer(x), options=FROZEN)
    for _ in range(3):
        layer, x = large_convolution()
        torch.testing.assert_close(compiled(layer, x), layer(x), **CLOSE)
        del layer
        gc.collect()
    assert len(compiled.graphs) == 1
    assert "oneDNN" in reasons(compiled)[0]


def mutated(positions):
    mask = positions[:, None] >= positions
    mask[0] = True
    return mask


@pytest.mark.parametrize(
    "make_mask, kernels",
    [
        (lambda i: i[:, None] >= i, 0),
        (lambda i: (i >= 0)[:, None].expand(2, 1, 8, 8), 0),
        (lambda i: i[:, None] + 1 >= i, 1),
        (mutated, 1),
    ],
    ids=["causal", "all", "shifted", "mutated"],
)
def test_attention_drops_only_masks_that_it_can_do_without(make_mask, kernels):
    def fn(q):
        return F.scaled_dot_product_attention(q, q, q, attn_mask=make_mask(torch.arange(8)))

    attention = ("_scaled_dot_product_flash_attention_for_cpu",)
    options = {"disable_cluster_ops": "bmm"}
    check(fn, torch.randn(2, 3, 8, 16), options=options, fallbacks=attention, kernels=kernels)
