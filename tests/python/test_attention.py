"""Attention skips hidden keys, fuses its backward, and compiles flex_attention."""

import math

import pytest
import torch
import torch.nn.functional as F
from support import Compiled, check
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")


def heads(queries, keys, shared_by=1, width=16, **options):
    shapes = (2 * shared_by, queries), (2, keys), (2, keys)
    return [torch.randn(2, *shape, width, **options) for shape in shapes]


def skips(compiled):
    return any("skipping hidden keys" in kernel.schedule for kernel in compiled.kernels)


def masked(query, key, value, mask):
    return F.scaled_dot_product_attention(query, key, value, mask, enable_gqa=True)


@pytest.mark.parametrize("queries", [1, 150])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_hidden_keys_are_skipped(queries, dtype):
    operands = heads(queries, 700, shared_by=3, dtype=dtype)
    compiled = Compiled(masked, options={"enable_cluster_ops": "BatchMatMul"})
    keys = torch.arange(700)
    for first, end in ((0, 90), (300, 301), (640, 700), (0, 0), (0, 700)):
        shift = torch.arange(2 * queries).view(2, 1, queries, 1) % 5 * 3
        compiled.assert_matches_eager(*operands, (keys >= first + shift) & (keys < end))
    compiled.assert_fused(kernels=2)
    assert skips(compiled)


def test_the_unused_slots_of_a_cache_are_not_read():
    query, key, value = heads(1, 1024)
    mask = torch.arange(1024).view(1, -1) < 100
    want = masked(query, key, value, mask)
    key[:, :, 256:] = value[:, :, 256:] = math.nan
    torch.testing.assert_close(Compiled(masked)(query, key, value, mask), want)


def test_an_additive_mask_hides_keys_too():
    mask = torch.randn(200, 200).masked_fill(torch.ones(200, 200).triu(1) > 0, -math.inf)
    assert skips(check(masked, *heads(200, 200), mask, dynamic=True))


def test_skipping_changes_no_bit_with_the_thread_count():
    compiled = Compiled(lambda *x: F.scaled_dot_product_attention(*x, is_causal=True))
    operands, threads, results = heads(900, 900), torch.get_num_threads(), []
    try:
        for count in (1, 7):
            torch.set_num_threads(count)
            results.append(compiled(*operands))
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(*results)
    torch.testing.assert_close(results[0], compiled.fn(*operands))
    compiled.assert_fused()
    assert skips(compiled)


@pytest.mark.parametrize("shared_by", [1, 2])
def test_the_backward_fuses(shared_by):
    mask = torch.rand(2, 1, 40, 70) < 0.7
    mask[0, 0, 3] = False
    check(masked, *heads(40, 70, shared_by, requires_grad=True), mask)


def test_a_dynamic_length_may_outgrow_stored_weights():
    library = ["_scaled_dot_product_flash_attention_for_cpu_backward"]
    operands = heads(40, 70, requires_grad=True)
    check(F.scaled_dot_product_attention, *operands, dynamic=True, fallbacks=library)


@pytest.mark.parametrize(("keys", "saves_weights"), [(64, True), (520, False)])
def test_long_attention_by_hand_saves_no_weights(keys, saves_weights):
    def attend(query, key, value, hidden):
        scores = (query @ key.transpose(-2, -1) / 4).masked_fill(hidden, -math.inf)
        return F.dropout(scores.softmax(dim=-1), 0.0) @ value

    operands = *heads(24, keys, requires_grad=True), torch.rand(24, keys) < 0.3
    compiled = check(
        attend, *operands, fallbacks=["_scaled_dot_product_flash_attention_for_cpu_backward"]
    )
    shapes = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: shapes.append(x.numel()) or x, lambda x: x
    ):
        compiled(*operands)
    assert (2 * 2 * 24 * keys in shapes) == saves_weights
    operands[3][:, 7] = True
    operands[1].detach()[:, :, 7] = math.nan
    assert compiled(*operands).isfinite().all()
    operands[3][5] = True
    assert torch.equal(compiled(*operands).isnan(), attend(*operands).isnan())


DOCUMENTS, SLOPES = torch.arange(300) // 70, torch.tensor([0.5, 0.25, 0.125, 0.0625])
FLEX = {
    "plain": (None, None),
    "causal": (None, lambda b, h, q, k: q >= k),
    "sliding window": (None, lambda b, h, q, k: (q >= k) & (q - k < 50 + 20 * h)),
    "alibi": (lambda s, b, h, q, k: s + SLOPES[h] * (k - q), None),
    "soft cap": (lambda s, b, h, q, k: 2 * torch.tanh(s / 2), lambda b, h, q, k: q > k),
    "wide integers": (None, lambda b, h, q, k: (q * 1103515245 + k * 12345) % 7 < 3),
    "documents": (None, lambda b, h, q, k: DOCUMENTS[q] == DOCUMENTS[k]),
}


@pytest.mark.parametrize(
    ("name", "dynamic"), [*((name, False) for name in FLEX), ("soft cap", True)]
)
def test_flex_attention_is_one_kernel(name, dynamic):
    score_mod, mask_mod = FLEX[name]
    mask = mask_mod and create_block_mask(mask_mod, None, 4, 300, 300, "cpu")
    query, key, value = heads(300, 300, shared_by=2)
    query = query.transpose(1, 2).contiguous().transpose(1, 2)

    def attend(*operands):
        return flex_attention(*operands, score_mod, mask, enable_gqa=True)

    want, compiled = attend(query, key, value), Compiled(attend, dynamic=dynamic)
    torch.testing.assert_close(compiled(query, key, value), want, check_stride=True)
    compiled.assert_fused()
    [product] = (kernel for kernel in compiled.kernels if "product" in kernel.schedule)
    assert "over each row" in product.schedule
    assert skips(compiled) == (mask is not None)
