"""Two gloo ranks over loopback. As a program, this file is one of them."""

import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from support import Compiled, op_name

from torch_gk._backend import observe

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples/train_distributed.py"


@pytest.mark.skipif(not dist.is_available(), reason="this torch lacks torch.distributed")
def test_two_ranks():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = os.environ | {
        "PYTHONPATH": str(ROOT),
        "TORCH_GK_FLAGS": "--strict",
        "GLOO_SOCKET_IFNAME": "lo",
        "CUDA_VISIBLE_DEVICES": "",
    }
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command = [*torchrun, "--master-addr=127.0.0.1", f"--master-port={port}", __file__]
    printed = subprocess.check_output(command, env=environment, text=True, timeout=600)
    assert [line.split(":")[0] for line in printed.splitlines()] == ["ddp", "fsdp"]


def check_training(strategy):
    compare = runpy.run_path(str(EXAMPLE))["compare"]
    with observe() as graphs:
        assert compare(strategy, 20, torch.device("cpu"))
    assert {graph.phase for graph in graphs} == {"forward", "backward"}
    steps = [step for graph in graphs for step in graph.steps()]
    left = {op_name(step) for step in steps if step.kind == "fallback"}
    assert not left
    assert any("aten.gelu_backward.default" in step.ops for step in steps)
    assert not any(graph.program.unfused_runs for graph in graphs)


def check_order_of_collectives():
    """Each rank fuses differently and needs the results in another order than it asks for them."""
    is_first = dist.get_rank() == 0

    def fn(x, y):
        a = (x @ x).softmax(-1) if is_first else x * 2
        b = y + 1 if is_first else (y @ y).sin()
        dist.all_reduce(a)
        dist.all_reduce(b, dist.ReduceOp.MAX)
        # The same call twice, of which one rank ignores a result.
        c, d = x.clone(), x.clone()
        dist.all_reduce(c)
        dist.all_reduce(d)
        return (b.tanh() @ y + a, c, d * 2) if is_first else (a.cos() @ x + b, c)

    compiled = Compiled(fn)
    compiled.assert_matches_eager(torch.randn(8, 8), torch.randn(8, 8))
    compiled.assert_fused(["all_reduce", "wait_tensor"])
    assert [op_name(step) for step in compiled.fallbacks].count("all_reduce") == 4


if __name__ == "__main__":
    dist.init_process_group("gloo")
    check_training("ddp")
    check_training("fsdp")
    check_order_of_collectives()
    dist.destroy_process_group()
