"""Every public call, argument, flag and pass name of commit 74f87ee still works.

The names are spelled out, and nothing private is used, so that a rename breaks this file.
"""

import importlib
import logging
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_gk

OPS = {"tanh", "gelu", "sum", "argmax"}

# Each flag with each value that has a name, and the ops that it leaves to ATen.
FLAGS = [
    ({"opt_level": 0}, OPS),
    *(({"opt_level": level}, set()) for level in (1, 2, 3)),
    ({"fusion_ops_level": 0}, {"sum", "argmax"}),
    ({"fusion_ops_level": 1}, {"argmax"}),
    ({"fusion_ops_level": 2}, set()),
    ({"fusion_ops_level": 0, "enable_cluster_ops": ["ReduceSum"]}, {"argmax"}),
    ({"enable_cluster_ops_only": "aten::tanh,torch.ops.aten.sum"}, {"gelu", "argmax"}),
    ({"disable_cluster_ops": [torch.ops.aten.tanh, "Cast", "Select"]}, {"tanh"}),
    ({"fusion_ops_level": 1, "enable_expand_ops": "argmax"}, set()),
    ({"enable_expand_ops_only": ["softmax", "layer_norm"]}, {"gelu"}),
    ({"disable_expand_ops": ["aten.gelu", "gelu_backward"]}, {"gelu"}),
    ({"enable_kernel_packet": False}, set()),
    ({"enable_packet_ops_only": "view"}, set()),
    ({"disable_packet_ops": "mylib::op"}, set()),
    ({"enable_stitch_fusion": False}, set()),
    ({"enable_recompute_fusion": "false"}, set()),
    ({"enable_parallel_fusion": "False"}, set()),
    ({"enable_horizontal_fusion": "off"}, set()),
    ({"enable_dynamic_shape_fusion": 0}, set()),
    ({"enable_auto_tensor_inplace": False}, set()),
    ({"enable_atomic_add": "on"}, set()),
    ({"composite_op_limit_size": 50}, set()),
    ({"precision": "eager"}, set()),
    ({"precision": "fast"}, set()),
    *(({"kernel_generator": name}, set()) for name in ("auto", "vm", "AKG", "AKG_V2", "DVM")),
    ({"executor": "program"}, set()),
    ({"executor": "operators"}, set()),
    ({"fallback_random": 1}, set()),
    ({"freeze_weights": "true"}, set()),
    ({"strict": "True"}, set()),
]
MODES = ["default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"]
PASSES = [
    "library.fold_batch_norm",
    "library.channels_last",
    "library.route",
    "expand.drop_copies",
    "simplify.relax_precision",
    "simplify.simplify",
    "simplify.cse",
    "fusion.merge",
    "fusion.stitch",
    "fusion.recompute",
    "fusion.horizontal",
    "fusion.parallel",
]


@pytest.fixture(autouse=True)
def strict(fresh_state, monkeypatch):
    monkeypatch.setenv("TORCH_GK_FLAGS", "--strict")


def mixed(x):
    y = F.gelu(x.tanh())
    return y.sum(1), y.argmax(1)


def profiled(candidate, x):
    with torch.profiler.profile() as profile:
        result = candidate(x)
    return result, {event.name for event in profile.events()}


def assert_runs(candidate, reference=mixed, x=None, left=frozenset()):
    """It gives eager's answer, from gk's kernels but for the ops in `left`."""
    x = torch.randn(4, 8) if x is None else x
    candidate(x)
    got, names = profiled(candidate, x)
    torch.testing.assert_close(got, reference(x))
    assert {op for op in OPS if f"aten::{op}" in names} == left
    assert any(name.startswith("gk::") for name in names) == (left != OPS)


@pytest.mark.parametrize(("flags", "left"), FLAGS, ids=[str(flags) for flags, _ in FLAGS])
def test_flags(flags, left):
    assert_runs(torch.compile(mixed, backend="gk", options=torch_gk.Options(**flags)), left=left)


@pytest.mark.parametrize("mode", MODES)
def test_modes(mode):
    assert_runs(torch.compile(mixed, backend="gk", mode=mode))
    assert_runs(torch.compile(mixed, backend="gk", options={"mode": mode}))


@pytest.mark.parametrize("name", PASSES)
def test_passes(name):
    assert_runs(torch.compile(mixed, backend="gk", options={"disable_pass": name}))
    alone = {"opt_level": 1, "enable_pass": [name.partition(".")[2]]}
    assert_runs(torch.compile(mixed, backend="gk", options=alone))


def test_flags_from_the_environment_merge_with_options(monkeypatch):
    monkeypatch.setenv("TORCH_GK_FLAGS", "--disable_cluster_ops=tanh,sum --opt_level=0 --strict")
    compiled = torch.compile(mixed, backend="gk", options={"opt_level": 2})
    assert_runs(compiled, left={"tanh", "sum"})


def test_an_unknown_flag_is_a_value_error():
    with pytest.raises(ValueError, match="opt_level"):
        torch_gk.Options(opt_levl=1)


def test_verify_runs_kernels_beside_aten():
    compiled, x = torch.compile(mixed, backend="gk", options={"verify": True}), torch.randn(4, 8)
    compiled(x)
    got, names = profiled(compiled, x)
    torch.testing.assert_close(got, mixed(x))
    assert "aten::gelu" in names and any(name.startswith("gk::") for name in names)


def test_dump_as_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_runs(torch.compile(mixed, backend="gk", options={"dump_as_text": True}))
    dumps = tmp_path.glob("graph_kernel_dump/graph_*/*")
    assert any("aten.gelu" in dump.read_text() for dump in dumps)


def test_gk_keep():
    def kept(x):
        with torch.fx.traceback.annotate({"gk_keep": True}):
            y = x.tanh()
        return F.gelu(y)

    assert_runs(torch.compile(kept, backend="gk"), kept, left={"tanh"})


def test_the_logger(caplog):
    compiled = torch.compile(mixed, backend="gk", options={"disable_cluster_ops": "tanh"})
    with caplog.at_level(logging.DEBUG, logger="torch_gk"):
        assert_runs(compiled, left={"tanh"})
    said = {r.levelname: r.getMessage() for r in caplog.records if r.name == "torch_gk"}
    assert "kernel" in said["INFO"] and "tanh" in said["DEBUG"]


def test_explain(tmp_path):
    def scaled(x, *, scale):
        return F.gelu((x * scale).tanh())

    options = {"disable_cluster_ops": "tanh"}
    report = torch_gk.explain(scaled, torch.randn(4, 8), scale=2, options=options, dynamic=True)

    assert isinstance(report, torch_gk.Report) and "gelu" in str(report)
    (kernel,) = (kernel for kernel in report.kernels if kernel.ops == ["aten.gelu.default"])
    assert kernel.bytes_moved == 2 * 4 * 8 * 4
    assert kernel.schedule and kernel.source and Path(__file__).name in kernel.lines[0]
    (fallback,) = report.fallbacks
    assert fallback.op == "aten.tanh.default" and "disable_cluster_ops" in fallback.reason
    assert Path(__file__).name in fallback.lines[0]
    report.save_html(path=tmp_path / "report.html")
    assert "gelu" in (tmp_path / "report.html").read_text()


class Mixed(nn.Module):
    def forward(self, x):
        return mixed(x)


@pytest.mark.parametrize(
    "arguments",
    [
        lambda x: {"module": Mixed(), "example_inputs": (x,)},
        lambda x: {"module": Mixed(), "example_inputs": {"x": x}},
        lambda x: {"module": mixed, "example_inputs": x},
        lambda x: {"module": torch.fx.symbolic_trace(Mixed()), "example_inputs": [x]},
        lambda x: {"module": torch.fx.symbolic_trace(Mixed()).graph, "example_inputs": (x,)},
        lambda x: {"module": torch.export.export(Mixed(), (x,))},
    ],
    ids=["module", "keywords", "function", "graph module", "graph", "exported"],
)
def test_fuse(arguments):
    given = arguments(torch.randn(4, 8))
    fused = torch_gk.fuse(**given)
    assert isinstance(fused, torch.fx.GraphModule) and "torch.ops.gk." in fused.code
    by_keyword = isinstance(given.get("example_inputs"), dict)
    assert_runs((lambda x: fused(x=x)) if by_keyword else fused)


def test_fuse_takes_dynamic_shapes_and_options():
    shapes, options = ({0: torch.export.Dim.AUTO},), {"disable_cluster_ops": "tanh"}
    fused = torch_gk.fuse(Mixed(), (torch.randn(4, 8),), dynamic_shapes=shapes, options=options)
    assert_runs(fused, x=torch.randn(7, 8), left={"tanh"})


@pytest.fixture
def torchscript():
    return importlib.import_module("torchscript_support")


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_jit_optimize(torchscript):
    torch.ops.load_library(torch_gk.library_path())
    for program in Mixed(), mixed:
        optimized = torch_gk.jit.optimize(script_module=torchscript.script(program))
        assert_runs(torchscript.reloaded(optimized))


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_jit_enable_and_disable(torchscript):
    def warm():
        scripted = torchscript.trace(lambda x: mixed(x), torch.randn(4, 8), check_trace=False)
        for _ in range(4):
            scripted(torch.randn(4, 8))
        return scripted

    torch_gk.jit.enable()
    try:
        assert_runs(warm())
    finally:
        torch_gk.jit.disable()
    assert "gk::run" not in profiled(warm(), torch.randn(4, 8))[1]


def test_cmake_prefix_path(torchscript):
    assert list(Path(torch_gk.cmake_prefix_path).rglob("TorchGKConfig.cmake"))
    assert list(Path(torch_gk.cmake_prefix_path).rglob("torch_gk/jit.h"))


def test_doctor():
    command, root = [sys.executable, "-m", "torch_gk", "doctor"], Path(torch_gk.__file__).parents[1]
    printed = subprocess.check_output(command, cwd=root, text=True)
    assert "matches eager" in printed and "PROBLEM" not in printed
