import logging
import re
import runpy

import pytest
import torch
import torch.nn.functional as F
from support import Compiled, check

from torch_gk import _transcribe


def layers(x, w, steps):
    steps.add_(1)
    hidden = F.dropout(F.gelu(x @ w), 0.25)
    return (F.layer_norm(hidden @ w, (8,)) + x).atan()


def layer_inputs():
    return torch.randn(5, 8), torch.randn(8, 8, requires_grad=True), torch.zeros(())


@pytest.mark.parametrize("dynamic", [False, True])
def test_verify_passes_correct_kernels(dynamic):
    options, fallbacks = {"verify": True}, ["native_dropout"]
    check(
        layers,
        *layer_inputs(),
        options=options,
        dynamic=dynamic,
        fallbacks=fallbacks,
        atol=1e-4,
        rtol=1e-4,
    )


def test_verify_names_the_wrong_kernel_and_writes_a_script(monkeypatch, tmp_path):
    spell = _transcribe._native_call
    monkeypatch.setenv("TORCH_GK_FLAGS", "")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with monkeypatch.context() as broken:
        broken.setattr(
            _transcribe, "_native_call", lambda n: spell(n).replace("aten.atan", "aten.tanh")
        )
        with pytest.raises(RuntimeError, match=r"kernel \w*tanh\w* differs .* aten.atan") as error:
            Compiled(layers, options={"verify": True})(*layer_inputs())
        script = re.search(r"python (\S+)", str(error.value))[1]
        with pytest.raises(AssertionError, match="not close"):
            runpy.run_path(script)
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache of the mended gk"))
    runpy.run_path(script)


def test_logging_reports_graphs_and_fallbacks(caplog):
    with caplog.at_level(logging.DEBUG, logger="torch_gk"):
        Compiled(lambda x: x.sort().values.sin())(torch.randn(5))
    assert re.search(r"inference graph in .* 1 kernels, 1 library calls", caplog.text)
    assert "aten.sort.default is not fused: " in caplog.text
