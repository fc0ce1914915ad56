"""What explain measures, and that repeating a call to do so leaves no trace."""

import copy
import itertools
import logging

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_gk


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Sequential(nn.Linear(32, 32), nn.GELU()) for _ in range(3))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x.sort().values


@torch.no_grad()
def test_each_step_has_a_time_a_module_and_its_work():
    report = torch_gk.explain(Layers(), torch.randn(2048, 32))

    steps = [*report.kernels, *report.fallbacks]
    assert all(step.seconds > 0 and step.runs == 1 for step in steps)
    assert report.seconds > 0 and report.eager_seconds > 0 and report.first_call_seconds > 0
    assert sum(kernel.flops for kernel in report.kernels) == 3 * 2 * 2048 * 32 * 32
    assert {"layers.0.0", "layers.0.1"} <= set(report.kernels[0].modules)
    assert report.fallbacks[0].bytes_moved == 2048 * 32 * (4 + 4 + 8)
    text = str(report)
    assert "layers.*.*" in text and "f32[2048,32]" in text and "(outside gk)" in text


def test_rows_are_sorted_by_time_and_equal_kernels_count_together():
    def fn(x, weight):
        for _ in range(3):
            x = torch.addbmm(weight[0], x[None], weight[None]).sin()
        return x

    report = torch_gk.explain(fn, torch.randn(8, 16), torch.randn(16, 16))
    totals = {
        "3 sin": sum(kernel.seconds for kernel in report.kernels),
        "3 ATen: addbmm": sum(fallback.seconds for fallback in report.fallbacks),
    }
    text = " ".join(str(report).split())
    assert sorted(totals, key=text.index) == sorted(totals, key=totals.get, reverse=True)


@pytest.mark.parametrize(
    ("fn", "shapes", "flops"),
    [
        (torch.mm, [(5, 7), (7, 3)], 2 * 5 * 7 * 3),
        (F.conv3d, [(1, 2, 4, 4, 4), (3, 2, 2, 2, 2)], 2 * 3 * 27 * 16),
    ],
)
def test_a_library_call_has_its_arithmetic(fn, shapes, flops):
    operands = map(torch.randn, shapes)
    [call] = torch_gk.explain(fn, *operands, options={"disable_cluster_ops": "mm"}).fallbacks
    assert call.flops == flops


def test_a_kernel_that_only_copies_says_so():
    report = torch_gk.explain(lambda a, b: torch.cat([a, b.t()]), *torch.randn(2, 8, 8))
    assert "only copies: cat" in str(report)


def test_a_training_step_happens_once():
    def train(model):
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)

        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

        def step(x):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()
            scheduler.step()

        return step

    model, x = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8)), torch.randn(16, 8)
    twin = copy.deepcopy(model)
    steps = train(model), train(twin)
    report = torch_gk.explain(steps[0], x)
    steps[1](x)

    assert report.seconds and report.kernels
    for _ in range(2):
        torch.testing.assert_close(model.state_dict(), twin.state_dict())
        torch.testing.assert_close(model[0].weight.grad, twin[0].weight.grad)
        for step in steps:
            step(x)


def test_arguments_and_the_generator_change_once():
    def remember(x, cache):
        cache["keys"] = torch.cat([cache["keys"], x.add_(1) * 2])
        return torch.rand_like(x)

    def generator_after(run):
        torch.manual_seed(0)
        run(remember, x, cache)
        return torch.get_rng_state()

    x, cache = torch.zeros(4), {"keys": torch.zeros(3)}
    state = generator_after(torch_gk.explain)
    assert x.tolist() == [1] * 4 and cache["keys"].shape == (7,)
    once = generator_after(lambda f, *args: torch.compile(f, backend="gk")(*args))
    assert torch.equal(state, once)


def test_state_that_is_rebound_changes_once():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.count, self.seen = nn.Buffer(torch.zeros(2)), []
            self.cache = torch.inference_mode()(torch.zeros)(2)

        @torch.inference_mode()
        def forward(self, x):
            self.count = self.count + 1
            self.seen.append(x.sin())
            return self.cache.add_(1) * x

    counter = Counter()
    assert torch_gk.explain(lambda: counter(torch.ones(2))).seconds
    assert counter.count.tolist() == counter.cache.tolist() == [1, 1] and len(counter.seen) == 1


SEEN = []
STEPS = 0


def test_globals_and_defaults_change_once(monkeypatch):
    monkeypatch.setitem(globals(), "SEEN", [])
    monkeypatch.setitem(globals(), "STEPS", 0)

    def fn(x, history=[]):  # noqa: B006
        def note(y):
            global STEPS
            STEPS += 1
            SEEN.append(y)

        note(x.sin())
        history.append(x.cos())

    # In torch 2.11, Dynamo itself loses what is appended to a default.
    torch.compile(fn, backend="eager")(torch.ones(4))
    appended = len(fn.__defaults__[0])
    assert torch_gk.explain(fn, torch.ones(4)).seconds
    assert (STEPS, len(SEEN), len(fn.__defaults__[0])) == (2, 2, 2 * appended)


def test_a_history_is_written_once():
    x = torch.ones(3, requires_grad=True)
    history = x + 1
    assert "has a history" in str(torch_gk.explain(lambda h: h.mul_(2) + 1, history))
    history.sum().backward()
    assert x.grad.tolist() == [2] * 3


def test_a_call_that_cannot_be_repeated_is_still_explained():
    batches = iter([torch.ones(4)])
    take = torch.compiler.disable(lambda: next(batches))

    report = torch_gk.explain(lambda x: take().sin() + x, torch.ones(4))
    assert len(report.kernels) == 1
    assert "Nothing was timed, because a second call raised StopIteration" in str(report)


def test_an_error_in_a_compiled_repetition_is_reported_and_not_retried():
    calls = itertools.count(1)

    @torch.compiler.disable
    def read():
        # The second call is eager's.
        if next(calls) == 3:
            raise RuntimeError("the sensor is offline")

    def fn(x):
        read()
        return x.sin()

    report = torch_gk.explain(fn, torch.ones(4))
    assert "raised RuntimeError('the sensor is offline')" in str(report)
    assert next(calls) == 4


def test_each_break_has_its_line_and_reason(caplog):
    def broken(x):
        x = x.sin()
        print("halfway")
        for _ in range(2):
            if x.sum() > 0:
                x = x.cos()
        return x

    with caplog.at_level(logging.WARNING):
        printing, branching = torch_gk.explain(broken, torch.ones(4)).breaks
    assert printing.line.startswith("test_explain_times.py:") and "halfway" in printing.line
    assert "print" in printing.reason
    assert branching.line.endswith("if x.sum() > 0:") and "Data-dependent" in branching.reason
    assert not caplog.records
    assert not torch_gk.explain(torch.sin, torch.ones(4)).breaks
