"""torch_gk.fuse and executor="operators"."""

import concurrent.futures
import gc

import pytest
import torch
import torch.nn.functional as F
from region_support import SmallBert, assert_same, live_programs, tokens, watch
from support import run_python
from torch import fx, nn
from torch.export import Dim

import torch_gk

BERT_OPS = ("add", "gelu", "layer_norm", "native_layer_norm", "embedding")
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


def fuse(model, *inputs, options=None, **settings):
    return torch_gk.fuse(model, inputs, options={"strict": True, **(options or {})}, **settings)


def gk_calls(module):
    return [node for node in module.graph.nodes if getattr(node.target, "namespace", "") == "gk"]


def operator_of(function, *inputs):
    """The one operator that `function` becomes, taking its tensors in their order of first use."""
    (call,) = gk_calls(fuse(function, *inputs))
    return lambda *tensors: call.target(list(tensors), [])[0]


def gated(x, y):
    return (x.sigmoid() * y + 1).softmax(-1)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.linear = nn.LayerNorm(8), nn.Linear(8, 8)

    def forward(self, x):
        return x + F.gelu(self.linear(self.norm(x)))


FORMS = {
    "module": lambda model, x: model,
    "function": lambda model, x: lambda x: model(x),
    "graph module": lambda model, x: fx.symbolic_trace(model),
    "graph": lambda model, x: fx.symbolic_trace(model).graph,
    "exported program": lambda model, x: torch.export.export(model, (x,)),
}


@pytest.mark.parametrize("form", FORMS)
def test_fuse_takes_every_form_of_a_model(form):
    model, x = Block(), torch.randn(4, 8)
    fused = fuse(FORMS[form](model, x), x)
    assert isinstance(fused, fx.GraphModule)
    assert [node.name for node in gk_calls(fused)] == ["fused_layer_norm", "fused_gelu_add"]
    with watch() as activity:
        got = fused(x)
    activity.assert_fused("layer_norm", "gelu", "add")
    assert {node.target.name() for node in gk_calls(fused)} <= activity.gk
    torch.testing.assert_close(got, model(x))


def test_example_inputs_may_be_one_tensor_or_keywords():
    x = torch.randn(4, 8)
    assert gk_calls(torch_gk.fuse(Block(), x))
    torch.testing.assert_close(torch_gk.fuse(gated, {"x": x, "y": x + 1})(x=x, y=x), gated(x, x))


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="not int"):
        torch_gk.fuse(3, ())
    with pytest.raises(TypeError, match="needs example_inputs"):
        torch_gk.fuse(Block())
    with pytest.raises(ValueError, match="opt_level"):
        fuse(Block(), torch.randn(4, 8), options={"opt_levl": 1})


def test_options_and_annotations_keep_ops_out():
    x = torch.randn(4, 8)
    fused = fuse(Block(), x, options={"disable_cluster_ops": "gelu"})
    assert [node.name for node in gk_calls(fused)] == ["fused_layer_norm", "fused_add"]
    assert not gk_calls(fuse(Block(), x, options={"opt_level": 0}))


@pytest.mark.parametrize("device", DEVICES)
def test_every_operator_of_bert_passes_opcheck(device):
    model, inputs = SmallBert().to(device), [x.to(device) for x in tokens(2, 6)]
    fused = fuse(model, *inputs)
    calls = {}

    class Recorder(fx.Interpreter):
        def call_function(self, target, args, kwargs):
            if getattr(target, "namespace", "") == "gk":
                tensors = [x.detach().requires_grad_(x.requires_grad) for x in args[0]]
                calls[target] = tensors, list(args[1])
            return super().call_function(target, args, kwargs)

    Recorder(fused).run(*inputs)
    assert len(calls) >= 3
    for op, args in calls.items():
        torch.library.opcheck(op, args)


def test_fused_bert_takes_any_size_and_gives_eager_gradients():
    model = SmallBert()
    shape = {0: Dim.AUTO, 1: Dim.AUTO}
    fused = fuse(model, *tokens(2, 6), dynamic_shapes=(shape, shape))
    for inputs in (tokens(2, 6), tokens(3, 9)):
        assert_same(fused, model, *inputs, atol=1e-4, rtol=1e-4)
    with watch() as activity:
        fused(*tokens(5, 4))
    activity.assert_fused(*BERT_OPS)
    assert activity.compiled == 0


def test_operators_go_through_export():
    model, x = Block(), torch.randn(4, 8)
    shapes = ({0: Dim("batch", min=2)},)
    exported = torch.export.export(
        fuse(model, x, dynamic_shapes=shapes), (x,), dynamic_shapes=shapes
    )
    for program in (exported, exported.run_decompositions()):
        assert len(gk_calls(program.module())) == 2
        y = torch.randn(7, 8)
        torch.testing.assert_close(program.module()(y), model(y))


def test_an_exported_module_loads_in_a_new_process(tmp_path):
    model, x = Block(), torch.randn(4, 8)
    torch.export.save(torch.export.export(fuse(model, x), (x,)), tmp_path / "fused.pt2")
    torch.save((x, model(x)), tmp_path / "case.pt")
    run_python(f"""
        import torch, torch_gk
        x, want = torch.load("{tmp_path}/case.pt")
        module = torch.export.load("{tmp_path}/fused.pt2").module()
        torch.testing.assert_close(module(x), want)
        statistics = torch_gk._extension.extension().RegionStatistics()
        assert (statistics.compiled_programs, statistics.unfused_runs) == (2, 0)
    """)


def test_an_operator_that_nothing_defines_says_so():
    with pytest.raises(RuntimeError, match="not defined in this process"):
        torch.ops.gk.fused_exp_0123456789abcdef([torch.randn(2)], [])


def test_an_operator_takes_any_size_stride_and_dtype():
    op = operator_of(gated, torch.randn(4, 8), torch.randn(4, 8))
    wide = torch.randn(6, 20)
    cases = [
        (torch.randn(2, 3, 5), torch.randn(5)),
        (torch.randn(1, 7), torch.randn(3, 1)),
        (wide[:, 1:8], wide[:, 2:16:2]),
        (wide.t(), wide[0].expand(6, 20).t()),
        (torch.randn(3, 4).double(), torch.randn(3, 4)),
        (torch.randn(3, 4).bfloat16(), torch.tensor(2.0)),
        (torch.arange(6), torch.arange(6) > 2),
    ]
    with watch() as activity:
        results = [op(*case) for case in cases]
    activity.assert_fused("sigmoid", "mul", "add", "softmax")
    for case, result in zip(cases, results, strict=True):
        torch.testing.assert_close(result, gated(*case), check_stride=True)


def test_what_kernels_cannot_take_goes_through_aten():
    def function(x):
        return x * 2 + torch.ones(3, device=x.device)

    op = operator_of(function, torch.randn(3))
    for x in (torch.randn(0, 3), torch.randn(3, dtype=torch.complex64).conj()):
        torch.testing.assert_close(op(x), function(x))
    result = op(torch.empty(5, 3, device="meta", dtype=torch.float64))
    assert (result.device.type, result.shape, result.dtype) == ("meta", (5, 3), torch.float64)


def test_the_default_dtype_is_obeyed():
    x = torch.arange(4)
    op = operator_of(lambda x: x / 3, x)
    op(x)
    torch.set_default_dtype(torch.float64)
    try:
        torch.testing.assert_close(op(x), x / 3)
    finally:
        torch.set_default_dtype(torch.float32)


def test_errors_are_eagers_own():
    op = operator_of(lambda w, i: F.embedding(i, w) + 1, torch.randn(4, 2), torch.arange(3))
    weight = torch.randn(4, 2)
    op(weight, torch.arange(3))
    with pytest.raises(IndexError, match="index out of range"):
        op(weight, torch.arange(3) + 2)
    with pytest.raises(RuntimeError, match="'weight' must be 2-D"):
        op(weight[0], torch.arange(3))
    with pytest.raises(ValueError, match="takes 2 inputs, not 1"):
        op(weight)


def test_sizes_that_change_become_symbols():
    op = operator_of(lambda x, y: gated(x, y) * 3, torch.randn(4, 8), torch.randn(8))
    with watch() as activity:
        for rows in range(2, 30):
            x, y = torch.randn(rows, 8), torch.randn(8)
            torch.testing.assert_close(op(x, y), gated(x, y) * 3)
    assert (activity.compiled, activity.unfused) == (2, 0)


def test_a_size_that_was_taken_to_match_may_still_broadcast():
    def function(x, y):
        return x[2:].exp() + y

    op = operator_of(function, torch.randn(7), torch.randn(5))
    for sizes in [(7, 5), (8, 6), (9, 7), (3, 7)]:
        x, y = map(torch.randn, sizes)
        torch.testing.assert_close(op(x, y), function(x, y))


def test_sizes_that_depend_on_data_are_not_remembered():
    def function(x):
        return (x[x > 0] * 2).cumsum(0) + 1

    fused = fuse(function, torch.randn(16))
    for _ in range(4):
        assert_same(fused, function, torch.randn(16))


def test_programs_are_bounded_and_freed_with_the_module():
    gc.collect()
    before = live_programs()
    fused = fuse(lambda x: x.sum(0) * 0.37, torch.randn(3))
    (op,) = {node.target for node in gk_calls(fused)}
    for code in range(100):
        x = torch.randn([1 + (code >> dim & 1) for dim in range(7)])
        torch.testing.assert_close(op([x], [])[0], x.sum(0) * 0.37)
    assert live_programs() - before == 64
    assert gk_calls(fuse(lambda x: x.sum(0) * 0.37, torch.randn(5)))[0].target is op
    del fused
    gc.collect()
    assert live_programs() == before
    torch.testing.assert_close(op([x], [])[0], x.sum(0) * 0.37)


def test_aliasing_and_mutation_are_kept():
    def function(x, state):
        y = (x * state).relu_()
        row = y[0]
        state.add_(1)
        y.mul_(2)
        return y + state, row, x.view(-1)

    x = torch.randn(3, 4)
    fused = fuse(function, x, torch.randn(4))
    assert_same(fused, function, x, torch.randn(4))
    assert fused(x, torch.randn(4))[2].data_ptr() == x.data_ptr()


def test_branches_and_no_grad_blocks_are_fused_inside():
    def function(x):
        with torch.no_grad():
            scale = x.abs() + 1
        return torch.cond(x.sum() > 0, lambda x: x.sin() * 2, lambda x: x.cos() - 1, (x * scale,))

    x = torch.rand(4)
    fused = fuse(function, x)
    blocks = [block for block in fused.children() if isinstance(block, fx.GraphModule)]
    assert [len(gk_calls(block)) for block in blocks] == [1, 1, 1]
    for sign in (1, -1):
        assert_same(fused, function, (x * sign).requires_grad_())


def test_some_pieces_of_a_split_may_go_unused():
    def function(x):
        return x.split(2)[1].exp()

    exported = torch.export.export(fx.symbolic_trace(function), (torch.randn(8),))
    exported.graph.eliminate_dead_code()
    assert_same(fuse(exported), function, torch.randn(8))


def test_equal_outputs_do_not_share_memory():
    x = torch.randn(4)
    first, second, third = fuse(lambda x: (y := x * 1, y + 0, y + 0), x)(x)
    assert len({tensor.data_ptr() for tensor in (x, first, second, third)}) == 4


def test_an_input_that_is_written_later_still_gives_gradients():
    def function(x):
        y = x @ x
        z = y + 1
        y.mul_(2)
        return z * 3, y

    x = torch.randn(3, 3, requires_grad=True)
    assert_same(fuse(function, x), function, x)


def test_batch_norm_updates_its_statistics_in_training():
    def build():
        torch.manual_seed(1)
        return nn.Sequential(nn.Conv2d(2, 3, 1), nn.BatchNorm2d(3), nn.ReLU(inplace=True))

    x, model = torch.randn(4, 2, 3, 3), build()
    fused = fuse(build(), x)
    assert_same(fused, model, x, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(fused.state_dict(), model.state_dict())
    assert [node.name for node in gk_calls(fuse(model.eval(), x))] == ["fused_batch_norm_relu"]


def test_the_mode_can_be_confirmed_but_not_changed():
    fused = fuse(Block().eval(), torch.randn(4, 8))
    assert fused.eval() is fused and not nn.Sequential(fused).eval()[0].training
    with pytest.raises(RuntimeError, match="fuse it again"):
        fused.train()


def test_gradients_of_every_order_and_mode():
    x, y = (torch.randn(3, 4, dtype=torch.float64, requires_grad=True) for _ in range(2))
    op = operator_of(gated, x, y)
    assert torch.autograd.gradcheck(op, (x, y), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(op, (x, y))
    assert torch.autograd.gradgradcheck(lambda x: op(x, x * 2) + op(x, x), (x,))
    torch.testing.assert_close(torch.func.jacrev(op)(x, y), torch.func.jacrev(gated)(x, y))
    torch.testing.assert_close(torch.vmap(op)(x, y), gated(x, y))


def test_only_outputs_with_gradients_require_them():
    def function(x):
        mask = x > 0
        return x * mask, mask * 2.0, (x * 4).long() / 4

    x = torch.randn(4, requires_grad=True)
    assert [output.requires_grad for output in fuse(function, x)(x)] == [True, False, False]


def test_autocast_and_inference_mode():
    x, target = torch.randn(4, 8).bfloat16(), torch.randn(4, 8).bfloat16()
    op = operator_of(F.mse_loss, x, target)
    with torch.autocast("cpu"):
        torch.testing.assert_close(op(x, target), F.mse_loss(x, target))
    with torch.inference_mode():
        want, op = gated(x, x), operator_of(lambda x: gated(x, x) * 0.5, x)
        with watch() as activity:
            torch.testing.assert_close(op(x), want * 0.5)
    activity.assert_fused("softmax")
    op(x.clone().requires_grad_()).sum().backward()


def test_threads_share_an_operator():
    op = operator_of(lambda x: gated(x, x) - 7, torch.randn(2, 2))
    inputs = [torch.randn(1 + i % 7, 1 + i % 5) for i in range(200)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        results = list(pool.map(op, inputs))
    torch.testing.assert_close(results, [gated(x, x) - 7 for x in inputs])


@pytest.mark.parametrize(("device", "dynamic"), [*((x, False) for x in DEVICES), ("cpu", True)])
def test_operators_executor_trains_bert(device, dynamic):
    model, inputs = SmallBert().to(device), [x.to(device) for x in tokens(2, 6)]
    options = {"executor": "operators", "strict": True}
    compiled = torch.compile(model, backend="gk", options=options, dynamic=dynamic, fullgraph=True)
    assert_same(compiled, model, *inputs, atol=1e-4, rtol=1e-4)
    with watch() as forward:
        output = compiled(*inputs)
    with watch() as backward:
        output.backward(output)
    forward.assert_fused("gelu", "native_layer_norm", "embedding")
    backward.assert_fused("gelu_backward", "native_layer_norm_backward")
    assert any(name.startswith("gk::fused_gelu_backward") for name in backward.gk)


def test_operators_executor_starts_from_the_cache(tmp_path):
    source = """
        import torch, torch_gk
        from torch._dynamo.utils import counters

        def fn(x):
            return (x * torch.tensor([1.0, 2.0]) + torch.rand(2)).sin().sum(0)

        options = {"executor": "operators", "strict": True}
        compiled = torch.compile(fn, backend="gk", dynamic=True, options=options)
        for rows in (3, 8):
            x = torch.randn(rows, 2, requires_grad=True)
            with torch.random.fork_rng(), torch.autograd.profiler.profile() as profile:
                got = torch.autograd.grad(compiled(x).sum(), x)
            torch.testing.assert_close(got, torch.autograd.grad(fn(x).sum(), x))
        assert any(event.name.startswith("gk::fused_") for event in profile.function_events)
        print(counters["aot_autograd"]["autograd_cache_hit"])
    """
    hits = [run_python(source, TORCHINDUCTOR_CACHE_DIR=str(tmp_path)).strip() for _ in range(2)]
    assert hits == ["0", "1"]
