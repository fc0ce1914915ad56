"""Effects, objects and unusual tensors in the graphs that PyTorch hands over."""

import pytest
import torch
from support import Compiled, check

import torch_gk
from torch_gk._extension import check_build

SEEN = []


@pytest.fixture(autouse=True)
def nothing_seen():
    SEEN.clear()


TWINS = {
    "detach": lambda x: (y := x.sin(), y.detach()),
    "view": lambda x: (y := x.sin(), y.view(3, 4)),
    "there and back": lambda x: (y := x.sin(), y.t().t()),
    "equal views": lambda x: ((y := x.sin())[1:], y[1:]),
    "input": lambda x: (x, x.detach(), x.sin()),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", TWINS)
def test_results_that_are_alike_are_tensors_of_their_own(name, dynamic):
    x = torch.randn(3, 4)
    first, second, *_ = check(TWINS[name], x, dynamic=dynamic)(x)
    assert first.data_ptr() == second.data_ptr()
    version = first._version
    second.unsqueeze_(0).requires_grad_()
    assert first.dim() == 2 and not first.requires_grad
    assert first._version > version


def test_only_the_detached_twin_has_no_gradient():
    x = torch.randn(3, 4, requires_grad=True)
    y, detached = check(TWINS["detach"], x)(x)
    assert y.requires_grad and not detached.requires_grad


def jagged(*lengths, requires_grad=False):
    rows = [torch.randn(length, 4) for length in lengths]
    return torch.nested.nested_tensor(rows, layout=torch.jagged, requires_grad=requires_grad)


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x.sin() * 2,
        lambda x: x.unflatten(-1, (2, 2)).exp().transpose(1, 2),
        lambda x: torch.nn.functional.silu(x).softmax(-1),
    ],
    ids=["pointwise", "views", "reduction"],
)
def test_jagged_tensors(fn, requires_grad):
    def outcome(fn, x):
        values = fn(x).values()
        gradients = torch.autograd.grad(values.sum(), x) if requires_grad else ()
        return values, [gradient.values() for gradient in gradients]

    compiled = Compiled(fn)
    for lengths in (2, 3), (5, 1, 4):
        x = jagged(*lengths, requires_grad=requires_grad)
        torch.testing.assert_close(outcome(compiled, x), outcome(fn, x))
    compiled.assert_fused(["call"])
    assert compiled.kernels


def test_a_graph_on_the_meta_device():
    x = torch.empty(3, 4, device="meta", requires_grad=True)
    compiled = Compiled(lambda x: (x * 2).log_softmax(1).sum(0))
    compiled(x).sum().backward()
    assert x.grad.is_meta and x.grad.shape == (3, 4)
    assert not compiled.kernels


def reader(tag):
    """An op that reads its operands as a kernel that takes their pointers does."""

    @torch.library.custom_op(f"gk_front::{tag.name}", mutates_args=(), tags=[tag])
    def read(x: torch.Tensor, more: list[torch.Tensor]) -> torch.Tensor:
        SEEN.extend(operand.stride() for operand in [x, *more])
        return x.as_strided(x.shape, (x.shape[1], 1)).clone()

    read.register_fake(lambda x, more: x.new_empty(x.shape))
    return read


@pytest.mark.parametrize(
    "tag, strides",
    [
        (torch.Tag.needs_contiguous_strides, [(2, 1), (2, 1), (3, 1)]),
        (torch.Tag.needs_exact_strides, [(1, 3), (3, 2), (0, 1)]),
        (torch.Tag.needs_fixed_stride_order, [(1, 3), (3, 2), (0, 1)]),
    ],
    ids=["contiguous", "exact", "order"],
)
def test_a_custom_op_gets_the_strides_that_its_tag_asks_for(tag, strides):
    def fn(x):
        return read((x + 1).t(), [x.sin()[:, ::2], x[0].cos().expand(2, 3)]) * 2

    read, x = reader(tag), torch.arange(6.0).view(2, 3)
    want = (x + 1).t() if tag == torch.Tag.needs_contiguous_strides else (x + 1).view(3, 2)
    for dynamic in False, True:
        SEEN.clear()
        compiled = Compiled(fn, dynamic=dynamic)
        assert torch.equal(compiled(x), want * 2)
        assert strides == SEEN
        compiled.assert_fused([tag.name])


@torch.library.custom_op(
    "gk_front::add_flat", mutates_args=["total"], tags=[torch.Tag.needs_contiguous_strides]
)
def add_flat(total: torch.Tensor, x: torch.Tensor) -> None:
    total.view(-1).add_(x.view(-1))


def test_a_mutating_op_gets_contiguous_operands_and_its_writes_arrive():
    total, x = torch.randn(4, 3), torch.randn(2, 3)
    want = torch.cat([total[:2], total[2:] + x.sin()])
    compiled = Compiled(lambda total, x: add_flat(total[2:].t(), x.sin().t()))
    compiled(total, x)
    torch.testing.assert_close(total, want)
    compiled.assert_fused(["call"])


@pytest.mark.skipif(
    not hasattr(torch._dynamo.config, "capture_profiler_record_function"), reason="an older torch"
)
@pytest.mark.parametrize("requires_grad", [False, True])
def test_an_op_may_return_a_script_object(requires_grad):
    def fn(x):
        with torch.profiler.record_function("block"):
            return x.sin()

    x = torch.ones(4, requires_grad=requires_grad)
    with torch._dynamo.config.patch(capture_profiler_record_function=True):
        compiled = check(fn, x, fallbacks=["call"])
        with torch.profiler.profile() as profile:
            compiled(x)
    [kernel] = (event for event in profile.events() if event.name.startswith("gk::"))
    assert kernel.cpu_parent.name == "block"


@torch.library.custom_op("gk_front::note", mutates_args=())
def note(x: torch.Tensor) -> torch.Tensor:
    SEEN.append(x.tolist())
    return x.clone()


note.register_fake(torch.empty_like)
torch.fx.node.has_side_effect(torch.ops.gk_front.note.default)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_ops_with_side_effects_run_once_each_and_in_order(requires_grad):
    def fn(x):
        plain = x.detach()
        note(plain * 3)
        used = note(plain)
        note(plain)
        return (x * used).sin() * x

    x, compiled = torch.ones(1, requires_grad=requires_grad), Compiled(fn)
    y = compiled(x)
    if requires_grad:
        y.backward()
    assert SEEN == [[3], [1], [1]]
    compiled.assert_fused(["note"])


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_graph_with_an_effect_token_is_fused(requires_grad):
    compiled = Compiled(lambda a: torch.linalg.cholesky(a * 2) + 1)
    compiled.assert_matches_eager(torch.eye(3, requires_grad=requires_grad))
    assert compiled.kernels and not any(graph.program.unfused_runs for graph in compiled.graphs)
    if "with_effects" not in compiled.graphs[0].text:
        pytest.skip("this PyTorch drops the check while it traces")
    with pytest.raises(torch.linalg.LinAlgError):
        compiled((-torch.eye(3)).requires_grad_(requires_grad))


@pytest.mark.parametrize(
    "built_for, installed, fits",
    [
        ("2.16.0+cpu", "2.16.0+cu132", True),
        ("2.16.0", "2.16.0+rocm7.1", True),
        ("2.16.0a0+git1111111", "2.16.0a0+git1111111", True),
        ("2.16.0a0+git1111111", "2.16.0a0+git2222222", False),
        ("2.16.0a0+1111111.nv26.10", "2.16.0a0+2222222.nv26.11", False),
        ("2.16.0+git1111111", "2.16.0+cpu", False),
        ("2.17.0.dev20261201+cpu", "2.17.0.dev20261202+cpu", False),
    ],
)
def test_a_build_fits_one_commit_of_torch(built_for, installed, fits, monkeypatch):
    monkeypatch.setattr("torch_gk._built_for.TORCH_VERSION", built_for)
    monkeypatch.setattr(torch, "__version__", installed)
    if fits:
        check_build()
    else:
        with pytest.raises(ImportError, match="was built for torch"):
            check_build()


@pytest.mark.parametrize("flag, twin", [("freezing", "freeze_weights"), ("max_autotune", "mode")])
def test_inductors_options_suggest_their_twins(flag, twin):
    with pytest.raises(ValueError, match=f"did you mean '{twin}"):
        torch_gk.Options(**{flag: True})
