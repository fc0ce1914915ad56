"""Reading transcriptions, and running saved modules from C++."""

import subprocess
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from cpp_examples import build_without_python
from region_support import SmallBert, tokens
from torchscript_support import QUIET, Lstm, save, script, trace

import torch_gk
from torch_gk import _library

pytestmark = QUIET
HERE = Path(__file__).resolve().parent


@pytest.fixture(autouse=True)
def library():
    torch.ops.load_library(torch_gk.library_path())


def run(body, *tensors):
    text = f"gk transcription 1\ngraph(%x) {{\n{body}\n}}"
    return torch.ops.gk.run(text, list(tensors), [], [], True)


def test_arguments_that_pytorch_added_later_take_their_defaults():
    x = torch.randn(3)
    torch.testing.assert_close(run("%y = aten.gelu.default(%x) return %y", x), [F.gelu(x)])


def test_ops_that_this_release_does_not_expand_run_through_aten():
    body = """%counts = aten.bincount.default(%x)
        %first = aten.select.int(%x, 0, 0)
        %n = aten.item.default(%first)
        %y = aten.mul.Scalar(%counts, %n) return %y"""
    for x in torch.tensor([[2, 0, 2], [5, 1, 1], [3, 3, 7]]):
        torch.testing.assert_close(run(body, x), [x.bincount() * x[0]])


def test_a_result_never_aliases_an_input():
    x = torch.randn(3)
    results = run("%y = aten.alias.default(%x) return %y, %x", x)
    assert len({tensor.data_ptr() for tensor in (x, *results)}) == 3
    x = x.to("meta")
    assert run("%y = aten.contiguous.default(%x) return %y", x)[0] is not x


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%y = aten.neg.default(%x", "line 4, column 1: expected ','"),
        ("%y = python.call(%x) return %y", "may not call python.call"),
        ("%y = aten.add.out(%x, %x, 1, %x) return %y", "may not call aten.add.out"),
        ("%y = aten.rand_like.default(%x) return %y", "may not call aten.rand_like"),
        ("%y = aten.dropout.default(%x, 0.5, true) return %y", "may not call aten.dropout"),
        ('%y = aten._print.default("x") return %x', "may not call aten._print"),
        ("%y = aten.add.unheard_of(%x) return %y", "no operator aten.add.unheard_of"),
        ("%y = aten.neg.default(%x, 1) return %y", "takes 1 arguments, not 2"),
        ('%y = aten.softmax.int(%x, "last", none) return %y', "argument dim of aten.softmax.int"),
        ("%y = aten.softmax.int(%x, 0, 999) return %y", "argument dtype of aten.softmax.int"),
        ("%y = aten.cat.default([[%x]], 0) return %y", "argument tensors of aten.cat"),
        ("%y = aten.sum.dim_IntList(%x, [%x]) return %y", "argument dim of aten.sum.dim_IntList"),
        ("%n = aten.size.int(%x, 0) %y = aten.gelu.default(%x, %n) return %y", "is no str"),
        ("%y = aten.size.int(%x, 0) return %y", "must return tensors"),
        ("%y = aten.neg.default(%x) %z = item(%y) dims=[0] return %z", "not return several"),
        ("%y = aten.chunk.default(%x, 2, 0) %z = item(%y) dims=[5] return %z", "expected 6 v"),
        ("%y = aten.neg.default(" + "[" * 100_000, "nested more than 64 deep"),
        (" " * 2**22, "past the limit"),
    ],
    ids=lambda text: text[:40],
)
def test_damage_gets_a_clear_error(body, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        run(body, torch.randn(4))


def test_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(ValueError, match="format 2.*Upgrade torch_gk"):
        torch.ops.gk.run("gk transcription 2\n", [torch.randn(1)], [], [], True)


def test_jit_says_why_where_it_was_not_built(monkeypatch, tmp_path):
    monkeypatch.setattr(_library, "_LIBRARY", tmp_path / "missing.so")
    for call in (torch_gk.jit.enable, torch_gk.library_path):
        with pytest.raises(RuntimeError, match="built without its TorchScript extension"):
            call()


def test_the_cpp_example_runs_saved_modules(tmp_path):
    program = tmp_path / "run_module"
    build_without_python(HERE.parents[1] / "examples" / "cpp", program)

    def run_saved(module, model, calls, *flags):
        save(module, tmp_path / "module.pt")
        with torch.no_grad():
            torch.save([(args, model(*args)) for args in calls], tmp_path / "cases.pt")
        output = subprocess.check_output([program, "module.pt", "cases.pt", *flags], cwd=tmp_path)
        assert output.count(b"matches") == len(calls)
        return output.decode()

    bert, calls = SmallBert(), [tokens(2, 6), tokens(1, 17), tokens(4, 9), tokens(3, 30)]
    traced = trace(bert, calls[0], check_trace=False)
    assert "gelu" in run_saved(torch_gk.jit.optimize(traced), bert, calls)

    lstm, calls = Lstm(), [(torch.randn(steps, steps + 1, 6),) for steps in (1, 4, 9)]
    assert "sigmoid" in run_saved(torch_gk.jit.optimize(script(lstm)), lstm, calls)
    assert "sigmoid" in run_saved(script(lstm), lstm, calls, "--optimize")
    assert "gk::" not in run_saved(script(lstm), lstm, calls)
