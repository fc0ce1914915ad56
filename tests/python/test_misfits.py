"""Calls whose inputs do not fit the plan: strict refuses them, and otherwise ATen runs them."""

import logging

import pytest
import torch
from support import program

import torch_gk

SINE = "graph(%x: f32[4, 6]) { %y: f32[4, 6] = aten.sin.default(%x) return %y }"
ACCUMULATE = """graph(%to: f32[8, 8], %from: f32[8, 8]) {
    %sum: f32[8, 8] = aten.add.Tensor(%to, %from, 1)
    %done: f32[8, 8] = aten.copy_.default(%to, %sum, false) barrier aliases
    return }"""
OTHERS = {
    "has another dtype": torch.Tensor.double,
    "has other sizes": lambda x: x[1:],
    "has another rank": lambda x: x[0],
    "is no plain tensor: it is .*Negative": torch.Tensor._neg_view,
    "is no plain tensor: it is .*Sparse": torch.Tensor.to_sparse,
    "is on another device": lambda x: x.to("meta"),
}


@pytest.mark.parametrize("cause", OTHERS)
def test_strict_names_the_input_and_the_cause(cause):
    run, x = program(SINE), torch.randn(4, 6)
    with pytest.raises(RuntimeError, match=rf"unfused: input 0 \(x\) {cause}.* f32\[4, 6\]"):
        run([OTHERS[cause](x)])
    torch.testing.assert_close(run([x]), [x.sin()])
    assert run.unfused_runs == 0


def test_otherwise_aten_runs_the_call_and_it_is_logged(caplog):
    run, x = program(SINE, flags=""), torch.randn(4, 6)
    with caplog.at_level(logging.INFO, "torch_gk"):
        for change in OTHERS.values():
            torch.testing.assert_close(run([change(x)]), [change(x).sin()])
    assert run.unfused_runs == len(OTHERS)
    assert [record.levelname for record in caplog.records] == ["WARNING"] + ["INFO"] * 5
    assert "input 0 (x) has another dtype" in caplog.records[0].message
    assert "is on another device" in run.unfused_reason
    assert run.steps()[1].reason == run.unfused_reason
    run([x])
    assert run.steps()[1].kind == "kernel"


@pytest.mark.parametrize(
    ("views", "cause"),
    [
        (lambda x: (x[1:], x[:8]), r"input 0 \(to\) is written, and overlaps input 1 \(from\)"),
        (lambda x: (x[:8], x[1:]), r"input 0 \(to\) is written, and overlaps input 1 \(from\)"),
        (lambda x: (x[:8].t(), x[1:] + 1), r"input 0 \(to\) is written, and has other strides"),
    ],
)
def test_written_inputs(views, cause):
    to, source = views(torch.arange(72.0).view(9, 8))
    want = to + source
    with pytest.raises(RuntimeError, match=cause):
        program(ACCUMULATE)([to, source])
    program(ACCUMULATE, flags="")([to, source])
    assert torch.equal(to, want)


def test_an_input_traced_as_broadcast_must_repeat_its_values():
    text = SINE.replace("%x: f32[4, 6]", "%x: f32[4, 6]{0, 1}")
    repeated, varied = torch.randn(6).repeat(4, 1), torch.randn(4, 6)
    torch.testing.assert_close(program(text)([repeated]), [repeated.sin()])
    torch.testing.assert_close(program(text, flags="")([varied]), [varied.sin()])
    with pytest.raises(RuntimeError, match="traced strides"):
        program(text)([varied])


def test_sizes_outside_what_was_traced_or_assumed():
    text = """symbol n max=20 graph(%x: f32[n]) {
        require min(n, 10) = n for "aten.neg.default" [] [] else unfused
        %y: f32[n] = aten.neg.default(%x) return %y }"""
    for size, cause in (30, "outside the range that was traced"), (15, "n = 15.*aten.neg"):
        with pytest.raises(RuntimeError, match=rf"input 0 \(x\) .*{cause}"):
            program(text)([torch.ones(size)])
        assert program(text, flags="")([torch.ones(size)])[0].sum() == -size


def test_explain_shows_why():
    x = torch.arange(128.0).view(16, 8)
    report = torch_gk.explain(lambda a, b: a.add_(b), x[:, :4], x[:, 4:])
    assert "1 call ran unfused: input" in str(report) and "is written, and overlaps" in str(report)
