"""What torch_gk.save keeps, and how a loaded program is called."""

import collections
import dataclasses
import io
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from saving_support import Function, assert_fused, export, load, records_of, round_trip, saved
from support import run_python
from torch import nn
from torch._higher_order_ops import scan
from torch.export import Dim
from torch.testing import assert_close

import torch_gk

pytestmark = pytest.mark.usefixtures("inference")

R = torch.randn
ROWS = {0: Dim("rows", max=100)}
Pair = collections.namedtuple("Pair", ["low", "high"])


@dataclasses.dataclass
class Batch:
    values: torch.Tensor
    weights: torch.Tensor


torch.export.register_dataclass(Batch, serialized_type_name="test_saving.Batch")


def mlp():
    return nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 4), nn.LayerNorm(4))


def test_a_new_process_runs_it_without_dynamo_on_another_instruction_set(tmp_path):
    model, x = mlp(), R(7, 16)
    torch_gk.save(export(model, x, shapes=(ROWS,)), tmp_path / "model.gk")
    torch.save((x[:3], model(x[:3])), tmp_path / "case.pt")
    source = f"""
        import sys, torch, torch_gk
        x, want = torch.load("{tmp_path}/case.pt")
        program = torch_gk.load("{tmp_path}/model.gk")
        assert torch.allclose(program(x), want, atol=1e-5)
        assert any(step.kind == "kernel" for step in program.forward._steps())
        assert torch_gk._extension.extension().cpu_target()[0] != "avx2"
        assert not {{"torch._dynamo", "sympy"}} & set(sys.modules)
        assert "{tmp_path}/model.gk" in open("/proc/self/maps").read()
    """
    run_python(source, ATEN_CPU_CAPABILITY="default", TORCH_GK_FLAGS="--strict")


@pytest.mark.parametrize("freezes", [True, False])
def test_dynamic_sizes_go_down_to_one(freezes):
    model = mlp()
    content = saved(export(model, R(7, 16), shapes=(ROWS,)), freeze_weights=freezes)
    assert (b"frozen" in records_of(content)["graphs/0"]) == freezes
    program = load(content)
    for x in R(1, 16), R(100, 16), R(16, 5).t():
        assert_close(program(x), model(x))
    assert_fused(program.forward)


def test_options_win_over_the_loaders_flags_even_where_they_are_the_defaults(monkeypatch):
    def cancels(x):
        return (x + 256) - 256

    x = R(64, dtype=torch.bfloat16)
    exported = export(cancels, x)
    chosen, unchosen = saved(exported, precision="eager", disable_pass=[]), saved(exported)
    monkeypatch.setenv("TORCH_GK_FLAGS", "--precision=fast --disable_pass=cse")
    assert torch.equal(load(chosen)(x), cancels(x))
    assert not torch.equal(load(unchosen)(x), cancels(x))


def test_sizes_that_tracing_ruled_out_get_eagers_answer_from_aten():
    def fn(x):
        return x[:2].exp() + 1

    program = load(saved(export(fn, R(5, 3), shapes=({0: Dim.AUTO},)), strict=False))
    for x, unfused_runs in (R(4, 3), 0), (R(1, 3), 1), (R(0, 3), 2):
        assert_close(program(x), fn(x))
        assert program.forward._unfused_runs() == unfused_runs


def test_derived_sizes_and_integers():
    def fn(x, y, n):
        return (x.view(-1, 4).sum(1) + y[1:]) * n

    count = Dim("count", max=50)
    shapes = {0: 4 * count}, {0: count + 1}, Dim.DYNAMIC
    program = round_trip(fn, R(12), R(4), 3, shapes=shapes)
    args = R(20), R(6), 7
    assert_close(program(*args), fn(*args))
    assert_fused(program.forward)
    with pytest.raises(ValueError, match=r"x.shape\[0\] is 21, and must be a multiple of 4"):
        program(R(21), R(6), 7)
    with pytest.raises(ValueError, match=r"y.shape\[0\] is 5, and must be 6 to go with x.shape"):
        program(R(20), R(5), 7)


def test_what_export_assumed_is_checked():
    def fn(x, y):
        return x.sin() if x.shape[0] % 3 == y["z"].shape[0] % 2 else x.cos()

    program = round_trip(fn, R(4), {"z": R(5)}, shapes=({0: Dim.AUTO}, {"z": {0: Dim.AUTO}}))
    x = R(6)
    assert_close(program(x, {"z": R(8)}), x.sin())
    with pytest.raises(RuntimeError, match=r"export assumed .*x.size\(\)\[0\] % 3"):
        program(x, {"z": R(7)})


def test_sizes_may_depend_on_data():
    def fn(x):
        positive = x[x > 0].sqrt()
        return positive, positive.shape[0]

    program, x = round_trip(fn, R(9)), R(9)
    assert_close(program(x), fn(x))
    assert_fused(program.forward, ["index"])


def nested(x, extras, *, batch, mode, scale):
    y = x * scale + extras["bias"][0] - extras["bias"][1] + batch.values * batch.weights
    return {"y": y, 3: [Pair(y.amin(), y.amax()), None], "batch": (Batch(y + 1, x), mode)}


def test_keyword_and_nested_arguments_and_results():
    x, extras = R(3), {"bias": [R(3), R(3)], "unused": None}
    keywords = {"batch": Batch(R(3), R(3)), "mode": "fast", "scale": 2.5}
    program = round_trip(nested, x, extras, **keywords)
    want = nested(x, extras, **keywords)
    backwards = dict(reversed({"x": x, "extras": extras, **keywords}.items()))
    for got in program(x, extras, **keywords), program(**backwards):
        assert list(got) == list(want) and got[3][1] is None and got["batch"][1] == "fast"
        assert_close((got["y"], got[3][0].high), (want["y"], want[3][0].high))
        assert_close(got["batch"][0].values, want["batch"][0].values)
    assert_fused(program.forward)


def test_an_argument_that_does_not_fit_is_named():
    def fn(x, more, *, flag):
        return x + more["y"]

    program = round_trip(fn, R(3, 4), {"y": R(3, 4)}, flag=1, shapes=(ROWS, {"y": ROWS}, None))
    x = R(5, 4)
    for args, error, message in [
        ((x.double(), {"y": x}), TypeError, "x has the dtype Double, and must have Float"),
        ((x, {"y": x[0]}), ValueError, r'more\["y"\] has 1 dimensions, and must have 2'),
        ((x, {"y": R(6, 4)}), ValueError, r'"y"\].shape\[0\] is 6, and must be 5 to go with x'),
        ((R(5, 3), {"y": x}), ValueError, r"x.shape\[1\] is 3, and must be 4 as at export"),
        ((R(101, 4), {"y": x}), ValueError, r"x.shape\[0\] is 101, and must be at most 100"),
        ((x.to("meta"), {"y": x}), ValueError, "x is on meta, and must be on cpu"),
        ((x.numpy(), {"y": x}), TypeError, "x must be a tensor"),
        ((x, [x]), TypeError, "more must be a dict"),
        ((x, {"z": x}), ValueError, r'more\["y"\] is missing'),
        ((x,), TypeError, "lacks the argument more"),
        ((x, {"y": x}, 1), TypeError, "takes 2 positional arguments, not 3"),
    ]:
        with pytest.raises(error, match=message):
            program(*args, flag=1)
    with pytest.raises(ValueError, match="flag must be 1, as at export"):
        program(x, {"y": x}, flag=2)
    with pytest.raises(TypeError, match="unexpected or repeated argument 'x'"):
        program(x, {"y": x}, flag=1, x=x)


class Tally(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.score = nn.Embedding(8, 64), nn.Linear(64, 8)
        self.score.weight = self.embed.weight
        self.register_buffer("total", torch.zeros(1, 64), persistent=False)
        self.register_buffer("calls", torch.tensor(0))

    def add(self, ids):
        self.total += self.embed(ids).sum(0)
        self.calls += 1

    def scores(self):
        return self.score(self.total), self.calls.clone()

    def grow(self):
        self.score.bias.add_(2)


def methods_of(model, **examples):
    return {
        name: export(Function(getattr(model, name), model=model), *args)
        for name, args in examples.items()
    }


def test_methods_share_tied_weights_and_state():
    model, ids = Tally(), torch.tensor([1, 5])
    content = saved(methods_of(model, add=[ids], scores=[], grow=[]))
    assert sum(name.startswith("storages/") for name in records_of(content)) == 4
    program, untouched = load(content), load(content)
    for each in model, program:
        assert each.add(ids) is None
        each.scores(), each.grow(), each.add(ids + 1)
    assert_close(program.scores(), model.scores())
    assert untouched.scores()[1] == 0
    assert_fused(program.add)
    with pytest.raises(AttributeError, match="no method forward, but add, scores, grow"):
        program(ids)


def test_threads_take_turns_at_state(tmp_path):
    model, ids, path = Tally(), torch.tensor([3, 3]), tmp_path / "tally.gk"
    torch_gk.save(methods_of(model, add=[ids], scores=[]), path)
    before, program = path.read_bytes(), torch_gk.load(path)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: (program.add(ids), program.scores()), range(2000)))
    assert program.scores()[1] == 2000
    assert path.read_bytes() == before


def test_threads_share_a_program_without_state():
    model, inputs = mlp(), [R(rows % 9 + 1, 16) for rows in range(200)]
    program = round_trip(model, R(7, 16), shapes=(ROWS,))
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(program, inputs)), list(map(model, inputs)))


def test_arguments_may_be_written_and_swapped():
    def fn(a, b):
        old = a.clone()
        a.copy_(b)
        b.copy_(old)
        return a + 1

    a, b = R(5), R(5)
    old_a, old_b = a.clone(), b.clone()
    program = round_trip(fn, R(5), R(5))
    assert_close((program(a, b), a, b), (old_b + 1, old_b, old_a))
    assert a._version > 0


@torch.library.custom_op("gk_saving::accumulate", mutates_args=("total",))
def accumulate(total: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return total.add_(x).sum()


accumulate.register_fake(lambda total, x: x.new_empty(()))


def test_custom_ops_are_called_by_name():
    def fn(total, x):
        before = total * 2
        return accumulate(total, x.exp()) + accumulate(total, total.clone()), before + total

    content = saved(export(fn, R(4), R(4)))
    program, total, x = load(content), R(4), R(4)
    twin = total.clone()
    assert_close((program(total, x), total), (fn(twin, x), twin))
    assert_fused(program.forward, ["accumulate"])


def test_control_flow_and_constants():
    cell = nn.Linear(4, 4)

    def fn(xs):
        def step(h, x):
            h = torch.cond(x.sum() > 0, lambda: cell(h + x).tanh(), lambda: h * 0.5)
            return h, h.sum()

        return scan(step, torch.tensor([1.0, 2.0, 3.0, 4.0]), xs)

    program = round_trip(Function(fn, cell=cell), R(5, 4), shapes=({0: Dim.DYNAMIC},))
    xs = R(11, 4)
    assert_close(program(xs), fn(xs))
    assert_fused(program.forward)


def test_quantized_weights_stay_narrow():
    quantization = pytest.importorskip("torchao.quantization")
    model, x = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 64)), R(3, 64)
    quantization.quantize_(model, quantization.Int8WeightOnlyConfig())
    content = saved(export(model, x))
    assert len(content) < 1.5 * 2 * 64 * 256
    program = load(content)
    assert_close(program(x), model(x))
    assert_fused(program.forward)


def test_a_fused_module_is_saved_as_its_ops():
    model, x = mlp(), R(3, 16)
    content = saved(export(torch_gk.fuse(model, (x,)), x))
    assert b"gk." not in records_of(content)["graphs/0"]
    assert_close(load(content)(x), model(x))


def test_it_moves_to_another_device():
    layer = nn.Linear(8, 8)

    def fn(x):
        keys = layer(x)[:, :1] + torch.arange(8)
        return F.scaled_dot_product_attention(x, keys, keys, is_causal=True, enable_gqa=True)

    x = R(2, 2, 5, 8)
    content = saved(export(Function(fn, layer=layer), x))
    assert_close(load(content, device="cpu")(x), fn(x))
    device = "cuda" if torch.cuda.is_available() else "meta"
    program = load(content, device=device)
    assert_close(program(x.to(device)), fn(x).to(device), rtol=1e-3, atol=1e-3)
    assert not [step for step in program.forward._steps() if "for_cpu" in step.name]


def test_what_cannot_be_saved_is_refused_with_the_op_and_the_line(tmp_path):
    class Rotate(nn.Module):
        def forward(self, x):
            return x * 1j

    path = tmp_path / "model.gk"
    path.write_bytes(b"the old file")
    with pytest.raises(ValueError, match=r"mul.*Python, at test_saving.py:\d+: return x \* 1j"):
        torch_gk.save(export(Rotate(), R(3)), path)
    assert [(path, b"the old file")] == [(file, file.read_bytes()) for file in tmp_path.iterdir()]


def test_wrong_arguments_of_save_and_load(tmp_path):
    exported, file = export(torch.nn.ReLU(), R(3)), io.BytesIO()
    with pytest.raises(TypeError, match="torch.export.export returns, not Sequential"):
        torch_gk.save(mlp(), file)
    with pytest.raises(ValueError, match="'a b' cannot be the name"):
        torch_gk.save({"a b": exported}, file)
    with pytest.raises(ValueError, match="opt_level"):
        torch_gk.save(exported, file, options={"opt_levle": 1})
    with pytest.raises(ValueError, match="not a regular file"):
        torch_gk.save(exported, tmp_path)
    with pytest.raises(FileNotFoundError):
        torch_gk.load(tmp_path / "missing.gk")
    with pytest.raises(TypeError, match="path or a binary file object, not bytes"):
        torch_gk.load(b"PK")


def test_saving_again_leaves_a_running_program_alone(tmp_path):
    first, second, x, path = mlp(), mlp(), R(2, 16), tmp_path / "model.gk"
    torch_gk.save(export(first, x), path, options={"freeze_weights": False})
    running = torch_gk.load(path)
    torch_gk.save(export(second, x), str(path))
    assert_close((running(x), torch_gk.load(path)(x)), (first(x), second(x)))


def test_an_argument_may_have_the_name_of_a_buffer():
    class Masked(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.mask = torch.nn.Buffer(torch.tensor([1.0, 2.0]))

        def forward(self, x, mask):
            return x * self.mask + mask

    model, operands = Masked(), (R(2), R(2))
    loaded = round_trip(model, *operands)
    assert torch.equal(loaded(*operands), model(*operands))
    assert_fused(loaded.forward)


def test_a_result_is_no_view_of_state():
    total = torch.nn.Buffer(torch.zeros(4))

    class Method(torch.nn.Module):
        def __init__(self, adds):
            super().__init__()
            self.total, self.adds = total, adds

        def forward(self, x):
            return self.total.add_(x).sum() if self.adds else self.total[:2]

    x = torch.ones(4)
    methods = {"add": export(Method(True), x), "read": export(Method(False), x)}
    loaded = load(saved(methods))
    before = loaded.read(x)
    loaded.add(x)
    assert before.tolist() == [0, 0] and loaded.read(x).tolist() == [1, 1]


def test_a_derived_dimension_may_be_its_smallest():
    def fn(x):
        return x * 2 + 1

    loaded = round_trip(fn, R(12), shapes=({0: 4 * Dim("n", max=9)},))
    assert_close(loaded(x := R(4)), fn(x))
    assert_fused(loaded.forward)
