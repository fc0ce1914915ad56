"""What each flag does to a function that goes through torch.compile."""

import pytest
import torch
import torch.nn.functional as F
from support import check, op_name

import torch_gk

ALL = {"tanh", "gelu", "sum", "argmax"}


def mixed(x):
    y = F.gelu(x.tanh())
    return y.sum(1), y.argmax(1)


def left_to_aten(options, dynamic=None):
    compiled = check(mixed, torch.randn(4, 8), options=options, dynamic=dynamic, fallbacks=ALL)
    assert all(step.reason for step in compiled.fallbacks)
    return {op_name(step) for step in compiled.fallbacks}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, set()),
        ({"opt_level": 0}, ALL),
        ({"fusion_ops_level": 0}, {"sum", "argmax"}),
        ({"fusion_ops_level": 1}, {"argmax"}),
        ({"fusion_ops_level": 0, "enable_cluster_ops": ["ReduceSum"]}, {"argmax"}),
        ({"fusion_ops_level": 0, "enable_expand_ops": "argmax"}, {"sum"}),
        ({"disable_cluster_ops": "aten::tanh,torch.ops.aten.sum"}, {"tanh", "sum"}),
        ({"enable_cluster_ops": "tanh", "disable_cluster_ops": [torch.ops.aten.tanh]}, {"tanh"}),
        ({"enable_cluster_ops_only": "tanh", "disable_cluster_ops": "tanh"}, ALL - {"tanh"}),
        ({"disable_expand_ops": ["aten.gelu"]}, {"gelu"}),
        ({"enable_expand_ops_only": ["softmax"]}, {"gelu"}),
    ],
    ids=lambda value: str(sorted(value) if isinstance(value, set) else value),
)
def test_op_flags(options, expected):
    assert left_to_aten(options) == expected


@pytest.mark.parametrize(
    ("fn", "options"),
    [
        (lambda x: x - x.sum(1, keepdim=True), {"enable_stitch_fusion": False}),
        (lambda x: x - x.sum(1, keepdim=True), {"opt_level": 1}),
        (lambda x: (-x, x.abs()), {"enable_horizontal_fusion": False, "disable_pass": "parallel"}),
        (lambda x: (-x[0], x[1, :5].abs()), {"enable_parallel_fusion": False}),
        (lambda x: x.exp().sin(), {"composite_op_limit_size": 2}),
    ],
    ids=["stitch", "opt_level", "horizontal", "parallel", "limit"],
)
def test_switches_keep_kernels_apart(fn, options):
    x = torch.randn(64, 64)
    check(fn, x, options={"disable_pass": options.get("disable_pass", "")}, kernels=1)
    torch._dynamo.reset()
    check(fn, x, options=options, kernels=2)


def test_a_pass_can_be_enabled_by_name():
    options = {"opt_level": 1, "enable_pass": "fusion.stitch"}
    check(lambda x: x - x.sum(1, keepdim=True), torch.randn(64, 64), options=options, kernels=1)


@pytest.mark.parametrize(("recomputes", "negations"), [(True, 2), (False, 1)])
def test_recomputing_can_be_turned_off(recomputes, negations):
    def fn(x):
        y = -x
        return y + y.abs().histc(1)

    options = {"enable_recompute_fusion": recomputes}
    compiled = check(fn, torch.randn(1 << 20), options=options, fallbacks=["histc"], kernels=2)
    assert sum("neg" in kernel.name for kernel in compiled.kernels) == negations


def test_the_vm_can_be_chosen():
    report = torch_gk.explain(mixed, torch.randn(4, 8), options={"kernel_generator": "vm"})
    assert {kernel.schedule[-3:] for kernel in report.kernels} == {"VM)"}


def test_dynamic_shape_fusion_can_be_turned_off():
    options = torch_gk.Options(enable_dynamic_shape_fusion=False)
    assert left_to_aten(options, dynamic=False) == set()
    torch._dynamo.reset()
    assert left_to_aten(options, dynamic=True) == ALL


def test_options_win_over_the_environment_key_by_key(monkeypatch):
    monkeypatch.setenv("TORCH_GK_FLAGS", "--fusion_ops_level=1 --disable_cluster_ops=tanh")
    assert left_to_aten({"disable_cluster_ops": "gelu"}) == {"gelu", "argmax"}


def test_annotated_code_stays_out_of_kernels_backward_too():
    def fn(x):
        with torch.fx.traceback.annotate({"gk_keep": True}):
            y = x.tanh()
        return y * 2

    kept = {"tanh", "tanh_backward"}
    compiled = check(fn, torch.randn(8, requires_grad=True), fallbacks={*kept, "detach"})
    assert kept <= {op_name(step) for step in compiled.fallbacks}


def test_fallback_random_gives_eagers_stream():
    def fn(x):
        return F.dropout(x, 0.5) + torch.rand_like(x)

    random_ops = ("native_dropout", "rand_like")
    check(fn, torch.randn(64), options={"fallback_random": True}, fallbacks=random_ops, exact=True)


def test_a_pass_can_be_disabled_by_name():
    def products(options):
        torch._dynamo.reset()
        x = torch.randint(9, (4, 4))
        return len(check(lambda x: x @ x + x @ x, x, options=options, fallbacks=("mm",)).fallbacks)

    assert (products({}), products({"disable_pass": "simplify.cse"})) == (1, 2)


def test_dump_as_text_shows_each_stage(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    left_to_aten({"dump_as_text": True})
    given, expanded, *_ = sorted((tmp_path / "graph_kernel_dump" / "graph_0").iterdir())
    assert "aten.gelu" in given.read_text()
    assert "erf(" in expanded.read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fusion_op_level": 0}, "fusion_ops_level"),
        ({"disable_cluster_ops": ["sofmax"]}, "softmax"),
        ({"precision": "quick"}, "eager, fast"),
    ],
)
def test_a_mistake_names_the_nearest_spelling(options, message):
    with pytest.raises(ValueError, match=message):
        torch_gk.Options(**options)
