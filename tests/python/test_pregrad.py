"""The passes that run before AOTAutograd differentiates."""

import pytest
import torch
import torch.nn.functional as F
from support import Compiled, check, run_python

import torch_gk

ATTENTION = ["_scaled_dot_product_flash_attention_for_cpu"]


def attend_causally(q, scale=None):
    mask = torch.ones(6, 6, dtype=torch.bool, device=q.device).tril()
    return F.scaled_dot_product_attention(q, q, q, mask, scale=scale)


def loss(logits):
    return F.cross_entropy(logits, torch.arange(4))


def passes_of(compiled):
    return compiled.graphs[0].source.passes


@pytest.mark.parametrize("scale", [None, 0.5, 2, -0.5, 0.0, 1e-50])
def test_a_mask_becomes_is_causal_only_under_a_positive_scale(scale):
    q = torch.randn(1, 2, 6, 8)
    compiled = check(lambda q: attend_causally(q, scale), q)
    assert bool(passes_of(compiled)) == (scale in (None, 0.5, 2))


def test_a_mask_on_the_meta_device_has_no_values():
    compiled = Compiled(attend_causally)
    result = compiled(torch.empty(1, 2, 6, 4, device="meta"))
    assert result.is_meta and result.shape == (1, 2, 6, 4)
    assert not passes_of(compiled)


def test_a_mask_that_raises_does_so_as_in_eager():
    def attend(q):
        mask = torch.ones(6, 6, dtype=torch.bool).tril()[torch.arange(6) + 1]
        return F.scaled_dot_product_attention(q, q, q, mask)

    with pytest.raises(IndexError):
        Compiled(attend)(torch.randn(1, 2, 6, 8))


@pytest.mark.parametrize("n", [6, 1100], ids=["run by ATen", "fused"])
@pytest.mark.parametrize(
    "make_mask, is_dropped",
    [
        (lambda n: torch.ones(n, n).tril() > torch.tensor([0.5]), True),
        (lambda n: torch.ones(n, n).tril(1) > 0, False),
        (lambda n: torch.arange(n * n).view(n, n) < n * n - 1, False),
        (lambda n: torch.rand(n, n) < 2, False),
    ],
    ids=["causal", "shifted", "all but the last", "random"],
)
def test_only_a_mask_that_is_known_to_be_idle_is_dropped(make_mask, is_dropped, n):
    def attend(q):
        return F.scaled_dot_product_attention(q, q, q, make_mask(n))

    compiled = check(attend, torch.randn(1, 1, n, 2), fallbacks=[*ATTENTION, "randint"])
    assert bool(passes_of(compiled)) == is_dropped


def test_a_large_mask_is_never_stored():
    growth = run_python("""
        import resource, torch, torch_gk
        import torch.nn.functional as F
        from torch_gk._backend import observe

        def attend(q):
            n = q.shape[-2]
            ones, positions = torch.ones(n, n, dtype=torch.bool), torch.arange(n)
            masks = ones, ones.tril(), positions[:, None] - positions >= 0
            return [F.scaled_dot_product_attention(q, q, q, mask) for mask in masks]

        peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        compiled = torch.compile(attend, backend="gk", dynamic=False, options={"strict": True})
        compiled(torch.randn(1, 1, 16, 2))
        before = peak()
        with observe() as graphs:
            compiled(torch.randn(1, 1, 8192, 2))
        assert not any("8192, 8192" in kind for step in graphs[0].steps() for kind in step.types)
        print(peak() - before)
    """)
    # One mask has 64 MiB.
    assert float(growth) < 32


@pytest.mark.parametrize(
    "name, fn, shape, off_by_default",
    [
        ("simplify_masks", attend_causally, (1, 2, 6, 8), {"opt_level": 1}),
        ("split_log_softmax", loss, (4, 8), {"disable_cluster_ops": "tanh"}),
    ],
)
def test_a_pass_can_be_switched_dumped_and_explained(
    name, fn, shape, off_by_default, tmp_path, monkeypatch
):
    def is_explained(**options):
        return f"pregrad.{name}" in str(torch_gk.explain(fn, x, options=options))

    x = torch.randn(shape, requires_grad=True)
    assert is_explained() and is_explained(), "whether traced or served from the cache"
    assert not is_explained(disable_pass=name)
    assert not is_explained(**off_by_default)
    assert is_explained(**off_by_default, enable_pass=f"pregrad.{name}")

    monkeypatch.chdir(tmp_path)
    attention = [*ATTENTION, f"{ATTENTION[0]}_backward"]
    check(fn, x, options={"dump_as_text": True}, fallbacks=attention)
    [dump] = tmp_path.glob(f"graph_kernel_dump/graph_*/*_pregrad.{name}.txt")
    assert ("is_causal = True" if fn is attend_causally else "aten.amax") in dump.read_text()


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("how", [{"size": (31, 50)}, {"size": 40}, {"scale_factor": 1.7}], ids=str)
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_resizing_bytes_gives_eagers_pixels(mode, how, dynamic):
    def fn(image):
        return F.interpolate(255 - image, mode=mode, **how)

    image = torch.randint(256, (2, 3, 20, 27), dtype=torch.uint8)
    for layout in torch.contiguous_format, torch.channels_last:
        laid_out = image.contiguous(memory_format=layout)
        check(fn, laid_out, dynamic=dynamic, fallbacks=["resize_bytes"], exact=True)
