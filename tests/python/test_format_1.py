"""What users have saved must run for good. So data/format_1.pt is never made again."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from region_support import watch
from support import outcome
from torch import Tensor, nn
from torchscript_support import QUIET, load

import torch_gk

pytestmark = QUIET
SAVED = Path(__file__).resolve().parent / "data" / "format_1.pt"


class Format1(nn.Module):
    """The source of the file. It has every kind of input and literal that the format has."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.linspace(-1, 1, 24).view(6, 4).sin())

    def forward(self, x: Tensor, bias: Tensor | None, scale: float, rows: int) -> Tensor:
        y = F.linear(x, self.weight, bias)
        for _ in range(rows):
            value, gate = y.chunk(2, -1)
            y = F.gelu(torch.cat([value, gate.sigmoid() * scale], 1), approximate="tanh") + y
        y = torch.dropout(torch.layer_norm(y, [y.size(1)]), 0.1, False).clamp(float("-inf"), 1.0)
        return y.reshape(rows, -1).to("cpu", torch.float64).sum([1], keepdim=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_it_runs_fused_and_gives_gradients(dtype):
    torch.ops.load_library(torch_gk.library_path())
    module, model = load(SAVED).to(dtype), Format1().to(dtype)
    assert "gk transcription 1" in module.code
    x, bias = torch.randn(6, 4, dtype=dtype), torch.randn(6, dtype=dtype)
    for args in [(x[:4], None, 0.5, 2), (x, bias, 2.0, 3)]:
        with watch() as activity:
            module(*args)
        activity.assert_fused("linear", "gelu", "layer_norm", "cat", "sum")
        got, want = outcome(module, args), outcome(model, args)
        torch.testing.assert_close(got, want, atol=1e-4, rtol=1e-4)


def test_the_library_alone_is_enough():
    code = """if True:
        import sys, torch
        torch.ops.load_library(sys.argv[1])
        module = torch.jit._serialization.load(sys.argv[2])
        assert module(torch.randn(4, 4), None, 0.5, 2).shape == (2, 1)
        assert "torch_gk" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code, torch_gk.library_path(), SAVED], check=True)
