"""Watches what the operators of torch_gk.fuse and torch_gk.jit really run."""

import contextlib
import dataclasses

import pytest
import torch
import transformers
from support import outcome

import torch_gk
from torch_gk._extension import extension


@dataclasses.dataclass
class Activity:
    names: set[str] = dataclasses.field(default_factory=set)
    compiled: int = 0
    unfused: int = 0

    @property
    def aten(self):
        return {name.removeprefix("aten::") for name in self.names if name.startswith("aten::")}

    @property
    def gk(self):
        return {name for name in self.names if name.startswith("gk::")}

    def assert_fused(self, *ops):
        """Regions ran fused, and ATen ran none of `ops`."""
        assert self.gk and not self.unfused, self
        assert not self.aten & set(ops), self


@contextlib.contextmanager
def watch():
    """Yields an Activity that is filled in on the way out."""
    activity, before = Activity(), extension().RegionStatistics()
    with torch.autograd.profiler.profile() as profile:
        yield activity
    after = extension().RegionStatistics()
    activity.names = {event.name for event in profile.function_events}
    activity.compiled = after.compiled_programs - before.compiled_programs
    activity.unfused = after.unfused_runs - before.unfused_runs


def fused_by(entry, function, *inputs):
    """`function` through torch_gk.fuse, or traced and through torch_gk.jit."""
    if entry == "fuse":
        return torch_gk.fuse(function, inputs, options={"strict": True})
    trace = pytest.importorskip("torchscript_support").trace
    return torch_gk.jit.optimize(trace(function, inputs, check_trace=False))


def assert_same(got, want, *args, **tolerances):
    torch.testing.assert_close(outcome(got, args), outcome(want, args), **tolerances)


def live_programs():
    return extension().RegionStatistics().live_programs


class SmallBert(torch.nn.Module):
    def __init__(self):
        super().__init__()
        config = transformers.BertConfig(
            vocab_size=100,
            hidden_size=32,
            intermediate_size=64,
            num_attention_heads=4,
            num_hidden_layers=2,
        )
        self.bert = transformers.BertModel(config, add_pooling_layer=False)
        self.eval()

    def forward(self, ids, mask):
        return self.bert(ids, mask)[0]


def tokens(batch, length):
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[0, -1] = 0
    return torch.randint(100, (batch, length)), mask
