"""Matmuls and attention as gk's own kernels."""

import itertools
import mmap

import pytest
import torch
import torch.nn.functional as F
from support import Compiled, check, run_python, whole
from torch import nn


def schedules(compiled):
    return [kernel.schedule for kernel in compiled.kernels]


def products(a, b, c, v):
    return (
        torch.mm(a[0], b[0]),
        torch.addmm(c[0, 0], a[1], b[1], beta=2, alpha=0.5),
        torch.bmm(a, b),
        torch.baddbmm(c, b.mT, a.mT.flip(0))[:, :3],
        F.linear(a, b[2].T, c[1, 0]),
        a @ v,
        v @ b[0],
        torch.einsum("bik,bkj->ij", a, b),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_every_spelling_and_its_gradients(dtype):
    shapes = (3, 21, 40), (3, 40, 21), (3, 21, 21), (40,)
    check(products, *(whole(*shape, dtype=dtype, grad=True) for shape in shapes), exact=True)


@pytest.mark.parametrize("rows, dynamic", [(1, False), (200, False), (16, True)])
def test_linear_layers_and_their_gradients(rows, dynamic):
    model = nn.Sequential(nn.Linear(96, 300), nn.GELU(), nn.Linear(300, 96, bias=False))
    compiled = check(model, torch.randn(rows, 96), dynamic=dynamic)
    for other in (2, 37, 601) * dynamic:
        compiled.assert_matches_eager(torch.randn(other, 96))
    assert len(compiled.graphs) == 2


def test_any_strides_and_sizes():
    def layouts(rows, columns):
        x = whole(rows, 2 * columns)[:, ::2]
        return x, x.contiguous(), x.mT.contiguous().mT, x[:1].contiguous().expand_as(x)

    for left, right in (0, 1), (1, 2), (2, 3), (3, 0), (2, 1):
        torch._dynamo.reset()
        compiled = Compiled(torch.mm, dynamic=True)
        for m, k, n in itertools.product([130, 2, 7], [19, 1030], [200, 3, 17]):
            a, b = layouts(m, k)[left], layouts(k, n)[right]
            assert torch.equal(compiled(a, b), a @ b), (left, right, m, k, n)
        compiled.assert_fused()


def test_rows_that_span_gigabytes():
    """Only the pages that hold the rows are touched."""
    memory = torch.frombuffer(mmap.mmap(-1, 40 << 27), dtype=torch.float32)
    near = whole(40, 40)
    far = memory.view(40, -1)[:, :40].copy_(near)
    compiled = Compiled(lambda a, b: (a @ b, b @ a, a[:1] @ b.T))
    assert all(map(torch.equal, compiled(far, near), compiled.fn(near, near)))
    compiled.assert_fused()


def test_a_beta_of_zero_hides_nan():
    nans = torch.full((20, 20), torch.nan)
    check(lambda c, a: torch.addmm(c, a, a, beta=0), nans, whole(20, 20), exact=True)


@pytest.mark.parametrize(
    "m, n, k", [(32, 80, 3072), (1, 600, 4096), (3, 600, 4096), (8, 8, 70000), (4, 1100, 8192)]
)
def test_long_sums_are_as_accurate_as_eagers(m, n, k):
    """One chain of additions would be several times as far off."""
    a, b = torch.randn(m, k) + 0.3, torch.randn(k, n) + 0.3
    exact = a.double() @ b.double()
    compiled = Compiled(lambda a, b, c: (a @ b, a @ c))
    args = a, b, b.mT.contiguous().mT
    for got, eagers in zip(compiled(*args), compiled.fn(*args), strict=True):
        assert (got - exact).norm() <= max(1.5 * (eagers - exact).norm(), 2e-7 * exact.norm())
    compiled.assert_fused()


def test_no_bit_depends_on_the_thread_count():
    layer = nn.TransformerEncoderLayer(96, 3, 200, dropout=0, batch_first=True)
    compiled, x, before = Compiled(layer), torch.randn(3, 50, 96), torch.get_num_threads()
    results = []
    try:
        for threads in 1, 2, 7:
            torch.set_num_threads(threads)
            with torch.no_grad():
                results.append(compiled(x))
    finally:
        torch.set_num_threads(before)
    assert all(torch.equal(result, results[0]) for result in results)
    compiled.assert_fused()


@pytest.mark.parametrize(
    "epilogue",
    [
        lambda y, r: y.relu(),
        lambda y, r: F.gelu(y) * 0.5 + r,
        lambda y, r: (y, r * y.sigmoid()),
        lambda y, r: F.layer_norm(y + r, (72,)),
        lambda y, r: y.log_softmax(-1),
        lambda y, r: y.view(2, 33, 6, 12).transpose(1, 2).contiguous(),
    ],
    ids=["relu", "residual", "gate", "norm", "softmax", "heads"],
)
def test_an_epilogue_shares_the_kernel(epilogue):
    x, weight, bias, r = (
        torch.randn(2, 33, 48),
        torch.randn(72, 48),
        torch.randn(72),
        torch.randn(2, 33, 72),
    )
    x[0, 0, 0] = torch.nan
    check(lambda x, w, b, r: epilogue(F.linear(x, w, b), r), x, weight, bias, r, kernels=1)


def test_a_result_does_not_overwrite_a_factor_that_it_also_adds():
    def fn(x, w):
        for _ in range(2):
            x = x.sign() @ w
            x = x + x @ w
        return x.add_(1)

    check(fn, whole(150, 300), whole(300, 300).sign(), exact=True)
    check(lambda x, w: x.add_(x @ w), whole(150, 300), whole(300, 300), exact=True)


def test_a_producer_writes_into_the_panels():
    def fn(x, q, scale):
        return F.linear(x.relu(), q.to(x.dtype).abs() * scale)

    compiled = check(fn, whole(40, 96), whole(64, 96, dtype=torch.int8), whole(64, 1), kernels=1)
    assert compiled.kernels[0].source.count("// a factor") == 2


def test_a_bad_index_in_a_factor_raises():
    compiled = check(
        lambda t, i, w: t[i] @ w, whole(9, 32), torch.arange(9), whole(32, 32), kernels=1
    )
    with pytest.raises(IndexError):
        compiled(whole(9, 32), torch.arange(9) + 1, whole(32, 32))


def test_siblings_run_as_one_job():
    def fn(x, *weights):
        return [F.linear(x, weight) for weight in weights]

    check(fn, whole(30, 64), whole(64, 64), whole(16, 64), whole(16, 64), kernels=1, exact=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("rows", [1, 37])
def test_halves_are_summed_in_float32_and_rounded_once(dtype, rows):
    x, w, b = (whole(*shape, dtype=dtype) for shape in [(rows, 700), (50, 700), (50,)])
    compiled = Compiled(F.linear, options={"enable_cluster_ops": "mm"})
    assert torch.equal(compiled(x, w, b), F.linear(x.float(), w.float(), b.float()).to(dtype))
    compiled.assert_fused(kernels=1)


@pytest.mark.parametrize(
    "options, left_to_aten",
    [
        ({"disable_cluster_ops": "MatMul"}, ["mm", "addmm"]),
        ({"disable_cluster_ops": "addmm"}, ["addmm"]),
        ({"disable_cluster_ops": "BatchMatMul"}, ["bmm"]),
        ({"enable_cluster_ops_only": "mm"}, ["bmm"]),
        ({"fusion_ops_level": 0}, ["mm", "addmm", "bmm"]),
        ({"fusion_ops_level": 0, "enable_cluster_ops": "bmm"}, ["mm", "addmm"]),
    ],
    ids=str,
)
def test_the_op_lists_admit_and_refuse_matmuls(options, left_to_aten):
    def fn(a, b):
        return torch.mm(a, a), torch.addmm(a, a, a), torch.bmm(b, b)

    args = whole(20, 20), whole(2, 20, 20)
    compiled = check(fn, *args, options=options, fallbacks=left_to_aten, exact=True)
    assert len(compiled.fallbacks) == len(left_to_aten)


@pytest.mark.parametrize("columns", [128, 100], ids=["whole panels", "ragged"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@torch.no_grad()
def test_frozen_weights_are_packed_once(columns, dtype):
    layer = nn.Linear(80, columns, dtype=dtype)
    layer.weight.copy_(whole(columns, 80)), layer.bias.copy_(whole(columns))
    compiled = Compiled(lambda x: layer(x).relu(), options={"freeze_weights": True})
    for rows in 30, 1, 200:
        compiled.assert_matches_eager(whole(rows, 80, dtype=dtype), exact=True)
        layer.weight[3].neg_()
    compiled.assert_fused(kernels=3)
    if columns == 128:
        assert not any("right packed" in schedule for schedule in schedules(compiled))


@torch.no_grad()
def test_slices_of_one_frozen_weight_are_packed_apart():
    attention = nn.MultiheadAttention(64, 4).eval()
    check(attention, *torch.randn(3, 10, 2, 64), options={"freeze_weights": True})


def test_a_size_that_becomes_zero():
    def fn(a, b, c):
        a, b = a[2:], b[2:]
        scores = a @ c @ b.T
        weights = (c[:, : len(a)] @ a @ b.T).exp()
        return scores.relu().sum(0), scores.sum(1) + 1, (weights / weights.sum(1, True)) @ b

    def arguments(m, n):
        return whole(m, 20) / 8, whole(n, 20) / 8, whole(20, 20) / 8

    compiled = check(fn, *arguments(17, 31), dynamic=True)
    for sizes in (2, 31), (17, 2), (2, 2):
        compiled.assert_matches_eager(*arguments(*sizes))
    compiled.assert_fused()


def test_fewer_bits_are_used_only_where_pytorch_allows_them():
    source = """
        import torch
        from support import Compiled
        x = torch.randn(256, 256)
        compiled = Compiled(lambda x: x @ x)
        error = lambda y: ((y - x.double() @ x.double()).norm() / y.norm()).item()
        for precision in "highest", "medium", "highest":
            torch.set_float32_matmul_precision(precision)
            is_narrow = [error(f(x)) > 1e-5 for f in (compiled, compiled.fn)]
            assert is_narrow[0] == is_narrow[1], (precision, is_narrow)
        print(len(compiled.kernels))
    """
    assert int(run_python(source)) >= 1


def test_integers_stay_with_aten():
    x = whole(20, 20, dtype=torch.int64)
    compiled = check(lambda x: x @ x + 1, x, fallbacks=["mm"], exact=True)
    assert compiled.fallbacks[0].reason == "it is a library op"


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability()[:3] != "AVX", reason="needs x86-64")
def test_a_processor_without_fused_multiply_adds_uses_the_library_unless_asked():
    source = """
        import torch
        from support import check
        x = torch.randint(-3, 4, (40, 40)).float()
        print(check(torch.mm, x, x, fallbacks=["mm"], kernels=0).fallbacks[0].reason)
        print(check(torch.mm, x, x, options={"enable_cluster_ops": "mm"}).kernels[0].schedule)
    """
    reason, schedule = run_python(source, ATEN_CPU_CAPABILITY="default").splitlines()
    assert "no kernel on this processor" in reason
    assert "product of 40x40" in schedule and "baseline" in schedule


@pytest.mark.parametrize(
    "queries, keys, shared_by, masking",
    [(40, 40, 1, "causal"), (1, 90, 2, None), (33, 70, 4, "bool"), (70, 5, 1, "float")],
)
def test_attention_is_one_kernel(queries, keys, shared_by, masking):
    q = torch.randn(2, queries, 4, 24).transpose(1, 2)
    k, v = torch.randn(2, 2, 4 // shared_by, keys, 24)
    mask = torch.randn(2, 1, queries, keys)
    mask[0, 0, 0] = -torch.inf
    mask = {"bool": mask > 0, "float": mask}.get(masking)

    def fn(q, k, v, mask):
        causal = masking == "causal"
        return F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, enable_gqa=True)

    compiled = check(fn, q, k, v, mask, kernels=1)
    assert "then over each row" in schedules(compiled)[0]


def test_attention_by_hand_is_one_kernel_at_any_length():
    def fn(q, k, v, bias):
        return ((q @ k.mT) * 0.25 + bias).softmax(-1) @ v

    def arguments(length):
        return *torch.randn(3, 2, 3, length, 16), torch.randn(3, length, length)

    compiled = check(fn, *arguments(20), dynamic=True, kernels=1)
    compiled.assert_matches_eager(*arguments(301))
    compiled.assert_fused(kernels=1)
