"""Each kind of advice appears where it helps, and nowhere else."""

import torch
import torchao.quantization as ao
from torch import nn

import torch_gk


def advises(word, f, *args, **kwargs):
    report = torch_gk.explain(f, *args, **kwargs)
    assert all(advice in str(report) for advice in report.advice)
    return any(word in advice for advice in report.advice)


def test_no_grad():
    model, x = nn.Linear(8, 8), torch.randn(4, 8)
    assert not advises("no_grad", model, x)
    assert advises("no_grad", model.eval(), x)
    assert not advises("no_grad", lambda: model(x).sum().backward())
    with torch.no_grad():
        assert not advises("no_grad", model, x)


def test_freeze_weights():
    model, x = nn.Linear(128, 128), torch.randn(256, 128)
    assert not advises("freeze_weights", model, x)
    with torch.no_grad():
        assert advises("freeze_weights", model, x)
        assert not advises("freeze_weights", model, x, options={"freeze_weights": True})
        assert not advises("freeze_weights", model, x[:1])
        assert not advises("freeze_weights", torch.mm, x, x.T.clone())


def test_dynamic():
    def layer(x):
        return x.sin() + 1

    @torch.compiler.disable(recursive=False)
    def loop(inputs):
        return [layer(x) for x in inputs]

    growing = [torch.randn(size) for size in (3, 4, 5)]
    assert advises("dynamic=True", loop, growing)
    assert not advises("dynamic=True", loop, growing, dynamic=True)
    assert not advises("dynamic=True", loop, growing[:1] * 3)


@torch.no_grad()
def test_allow_rnn():
    model, x = nn.LSTM(8, 8), torch.randn(3, 2, 8)
    assert advises("allow_rnn", model, x)
    assert not advises("allow_rnn", nn.Linear(8, 8), x)
    with torch._dynamo.config.patch(allow_rnn=True):
        assert not advises("allow_rnn", model, x)


@torch.no_grad()
def test_a_saved_program():
    def deep(x, has_break=False):
        for _ in range(110):
            x = x.sin() + 1
        if has_break:
            torch._dynamo.graph_break()
        return x

    x = torch.randn(4)
    assert advises("saved program", deep, x)
    assert not advises("saved program", deep, x, has_break=True)
    assert not advises("saved program", torch.sin, x)


@torch.no_grad()
def test_narrower_weights():
    large, x = nn.Linear(2048, 2560), torch.randn(64, 2048)
    assert advises("narrower", large, x[:1])
    assert not advises("narrower", large, x)
    assert not advises("narrower", nn.Linear(2048, 8), x[:1])
    quantized = nn.Linear(2048, 10240)
    ao.quantize_(quantized, ao.Int8WeightOnlyConfig())
    assert not advises("narrower", quantized, x[:1])
