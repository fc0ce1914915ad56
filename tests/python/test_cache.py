"""The disk cache serves a graph only intact, and under the conditions that it was traced in."""

import contextlib
import inspect
import os
import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from support import Compiled, check, run_python
from torch._dynamo.utils import counters
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

import torch_gk


def is_served(fn, *args, **settings):
    """Checks `fn` as a new process would, and says whether its graph came from the cache."""
    torch._dynamo.reset()
    counters.clear()
    check(fn, *args, **settings)
    return bool(counters["aot_autograd"]["autograd_cache_hit"])


def entries():
    return list(Path(os.environ["TORCHINDUCTOR_CACHE_DIR"]).glob("aotautograd/*/*"))


def affine(x):
    return x * 3.25 + 1


def test_a_second_process_starts_from_the_cache():
    source = """
        import torch, torch_gk
        from torch._dynamo.utils import counters

        def fn(x):
            return (x * torch.tensor([1.0, 2.0])).sin().sum(0)

        compiled = torch.compile(fn, backend="gk", dynamic=True, options={"strict": True})
        for rows in (3, 8):
            x = torch.randn(rows, 2, requires_grad=True)
            with torch.profiler.profile() as profile:
                got = torch.autograd.grad(compiled(x).sum(), x)
            torch.testing.assert_close(got, torch.autograd.grad(fn(x).sum(), x))
        assert any(event.name.startswith("gk::") for event in profile.events())
        print(counters["aot_autograd"]["autograd_cache_hit"])
    """
    hits = [run_python(source).strip() for _ in range(2)]
    assert hits == ["0", "1"]


def test_a_served_graph_is_observed_and_may_be_differentiated_twice():
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU(), torch.nn.LayerNorm(8))
    x = torch.randn(4, 8, requires_grad=True)
    assert [is_served(model, x) for _ in range(2)] == [False, True]
    torch._dynamo.reset()
    compiled = Compiled(model)
    loss = compiled(x)[0, 0]
    assert [graph.phase for graph in compiled.graphs] == ["forward", "backward"]
    first, second = (torch.autograd.grad(loss, x, retain_graph=True) for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_options_and_builds_are_told_apart(tmp_path, monkeypatch):
    def served(**options):
        return is_served(affine, torch.ones(3), options=options)

    monkeypatch.chdir(tmp_path)
    assert [served(), served(), served(opt_level=1), served(opt_level=1)] == [0, 1, 0, 1]
    assert not any(served(**{flag: True}) for flag in ["verify", "dump_as_text"] * 2)
    monkeypatch.setattr("torch_gk._cache_key._build_stamp", lambda: "another build")
    assert not served()


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data.replace(b", 3.25)", b", 3.75)"),
        lambda data: data.replace(b"\x89", b"\x88"),
        lambda data: data[: len(data) // 2],
        lambda data: b"",
    ],
    ids=["transcription", "metadata", "truncated", "empty"],
)
def test_a_damaged_entry_is_replaced(damage):
    x = torch.randn(4, 8)
    is_served(affine, x)
    [entry] = entries()
    intact = entry.read_bytes()
    assert damage(intact) != intact
    entry.write_bytes(damage(intact))
    assert [is_served(affine, x), is_served(affine, x)] == [False, True]
    assert len(entries()) == 1


def test_inputs_that_share_memory_neither_leave_nor_take_an_entry():
    def fn(a, b):
        a.mul_(3)
        return b + 1

    def served(args):
        return is_served(fn, *args, fallbacks=["as_strided", "as_strided_scatter"])

    both = torch.ones(4)
    shared, separate = (both[:], both[:]), (torch.ones(4), torch.ones(4))
    assert list(map(served, [shared, separate] * 2)) == [0, 0, 0, 1]


def test_storage_offsets_are_told_apart():
    base = torch.arange(8.0)
    assert not any(is_served(affine, x) for x in (base[:4], base[4:]))


def test_autocast_dtypes_are_told_apart():
    def served(dtype):
        with torch.autocast("cpu", dtype):
            return is_served(lambda x: x @ x, torch.ones(4, 4), fallbacks=["mm"])

    assert list(map(served, [torch.bfloat16, torch.float16] * 2)) == [0, 0, 1, 1]


@contextlib.contextmanager
def half_precision_attention():
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)
    try:
        yield
    finally:
        torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(False)


@pytest.mark.parametrize(
    "setting",
    [
        half_precision_attention,
        lambda: torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
        lambda: torch.fx.experimental._config.patch(backed_size_oblivious=True),
        torch.inference_mode,
    ],
)
def test_global_switches_are_told_apart(setting):
    x = torch.ones(3)
    is_served(affine, x)
    with setting():
        assert not is_served(affine, x)
    assert is_served(affine, x)


def test_hints_and_bounds_are_told_apart():
    def served(rows, **facts):
        torch._dynamo.reset()
        counters.clear()
        x = torch.randn(rows, 8)
        torch._dynamo.mark_dynamic(x, 0, **facts)
        compiled = Compiled(lambda x: x.softmax(1))
        torch.testing.assert_close(compiled(x), x.softmax(1))
        compiled.assert_fused()
        return counters["aot_autograd"]["autograd_cache_hit"]

    assert not served(6)
    assert not served(6, hint_override=4096)
    assert not served(6, min=4, max=64)
    assert not served(4096)
    assert served(6)


def test_a_float_may_vary_unless_tracing_looked_at_it():
    def scaled(x, factor):
        return x * factor

    def branching(x, factor):
        return x * factor if factor > 1 else x

    x = torch.ones(3)
    assert [is_served(scaled, x, factor, dynamic=True) for factor in (2.5, 3.5)] == [False, True]
    assert not any(is_served(branching, x, factor, dynamic=True) for factor in (2.5, 3.5))


SCALE = [2.0]


@torch._dynamo.allow_in_graph
def opaque(x):
    return x * SCALE[0]


@torch.library.custom_op("gk_cache::identity", mutates_args=())
def identity(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


identity.register_fake(torch.empty_like)
identity.register_autograd(lambda ctx, gradient: gradient * SCALE[0])


class CallsOpaque(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x + 1

    @staticmethod
    def backward(ctx, gradient):
        return opaque(gradient)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: opaque(x) + 1,
        lambda x: checkpoint(lambda y: opaque(y), x, use_reentrant=False) + 1,
        lambda x: CallsOpaque.apply(x) + 1,
        lambda x: identity(x) + 1,
    ],
    ids=["allowed", "checkpointed", "backward", "gradient of a custom op"],
)
def test_code_that_the_key_cannot_see_may_change(fn):
    x = torch.ones(4, requires_grad=True)
    for SCALE[0] in 2.0, 5.0:
        assert not is_served(fn, x, fallbacks=["identity"])


def test_a_subclass_leaves_no_entry():
    compiled = Compiled(affine)
    assert compiled(TwoTensor(torch.ones(3), torch.zeros(3))).b.tolist() == [1, 1, 1]
    compiled.assert_fused()
    assert not entries()


def test_a_checkpoint_of_pytorchs_own_ops_is_served():
    def fn(x):
        return checkpoint(lambda y: F.gelu(y).sin(), x, use_reentrant=False)

    x = torch.randn(4, requires_grad=True)
    assert [is_served(fn, x), is_served(fn, x)] == [False, True]


def test_equal_graphs_keep_their_own_source_lines():
    def twin(x):
        return 1 * 0 or x * 3.25 + 1

    for fn, line in (affine, "return x * 3.25"), (twin, "return 1 * 0 or x"):
        assert line in torch_gk.explain(fn, torch.ones(3)).kernels[0].lines[0]


def test_compiled_functions_and_cache_artifacts_serve_another_installation(tmp_path):
    shutil.copytree(
        Path(torch_gk.__file__).parent, tmp_path / "torch_gk", copy_function=shutil.copy
    )
    (tmp_path / "model.py").write_text(inspect.getsource(affine))
    start = f"""
        import pathlib, torch, torch_gk, model
        from torch._dynamo.utils import counters
        folder = pathlib.Path("{tmp_path}")
        artifacts, function = folder / "artifacts", folder / "function"
        compiled, x = torch.compile(model.affine, backend="gk", fullgraph=True), torch.rand(5)
        has_aot_compile = torch.__version__ >= "2.16"
    """
    run_python(f"""
        import sys; sys.path.append("{tmp_path}")
        {start}
        compiled(x)
        artifacts.write_bytes(torch.compiler.save_cache_artifacts()[0])
        if has_aot_compile:
            compiled.aot_compile(((x,), {{}})).save_compiled_function(str(function))
    """)
    run_python(
        f"""
        import sys; sys.path.insert(0, "{tmp_path}")
        {start}
        assert torch_gk.__file__.startswith("{tmp_path}")
        torch.compiler.load_cache_artifacts(artifacts.read_bytes())
        torch.testing.assert_close(compiled(x), model.affine(x))
        assert counters["aot_autograd"]["autograd_cache_hit"] == 1
        if has_aot_compile:
            with function.open("rb") as file, torch.profiler.profile() as profile:
                got = torch.compiler.load_compiled_function(file)(x)
            torch.testing.assert_close(got, model.affine(x))
            assert any(event.name.startswith("gk::") for event in profile.events())
    """,
        TORCHINDUCTOR_CACHE_DIR=str(tmp_path / "empty"),
    )
