"""Real models, end to end. The pretrained ones are downloaded on first use."""

import copy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from support import Compiled

from torch_gk._backend import backend, observe

TEXTS = ["Fused kernels read their inputs once.", "A second, rather longer sentence needs padding."]
METADATA = {"aten::empty", "aten::empty_strided", "aten::as_strided"}


def stray_ops(profile):
    return {event.name for event in profile.events() if event.name.startswith("aten::")} - METADATA


@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "distilbert/distilgpt2"])
@torch.no_grad()
def test_pretrained_model_matches_eager_with_no_stray_aten_op(name):
    model = transformers.AutoModel.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    inputs = tokenizer(TEXTS, padding=True, return_tensors="pt")
    compiled = torch.compile(model, backend=backend, options={"strict": True}, fullgraph=True)
    compiled(**inputs)

    with torch.profiler.profile() as eager_profile:
        want = model(**inputs).last_hidden_state
    with torch.profiler.profile() as profile:
        got = compiled(**inputs).last_hidden_state

    torch.testing.assert_close(got, want, atol=1e-4, rtol=1e-4)
    assert {"aten::embedding", "aten::native_layer_norm"} <= stray_ops(eager_profile)
    assert stray_ops(profile) == set()
    assert any(event.name.startswith("gk::") for event in profile.events())


def test_generation_gives_eagers_tokens():
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    prompt = transformers.AutoTokenizer.from_pretrained(name)(TEXTS[0], return_tensors="pt")
    want = model.generate(**prompt, max_new_tokens=16)
    model.forward = compiled = Compiled(model.forward, dynamic=True, fullgraph=False)
    assert torch.equal(model.generate(**prompt, max_new_tokens=16), want)
    compiled.assert_fused()
    assert len(compiled.graphs) <= 3


def test_fifty_gpt2_steps_follow_eagers_loss_curve():
    torch.manual_seed(0)
    sizes = {"n_layer": 2, "n_embd": 64, "n_head": 2, "vocab_size": 101, "n_positions": 32}
    dropouts = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    config = transformers.GPT2Config(**sizes, **dropouts, use_cache=False)
    initial = transformers.GPT2LMHeadModel(config).train()
    batches = (torch.randint(101, (50, 8, 1)) + 3 * torch.arange(32)) % 101

    def losses(wrap):
        model = copy.deepcopy(initial)
        optimizer = torch.optim.Adam(model.parameters(), lr=2e-3, foreach=True)
        forward, step = wrap(model), wrap(optimizer.step)
        for batch in batches:
            loss = forward(batch, labels=batch).loss
            loss.backward()
            step()
            optimizer.zero_grad()
            yield loss.item()

    want = list(losses(lambda f: f))
    with observe() as graphs:
        got = list(losses(lambda f: torch.compile(f, backend=backend, options={"strict": True})))

    assert want[-1] < want[0] / 3
    assert got == pytest.approx(want, rel=1e-4)
    assert {graph.phase for graph in graphs} == {"forward", "backward", "inference"}
    left = {step.name for graph in graphs for step in graph.steps() if step.kind == "fallback"}
    libraries = ("attention_for_cpu_backward",)
    assert {op for op in left if not any(word in op for word in libraries)} == set()


def test_the_demo_runs_with_no_compiler_on_the_path(tmp_path, monkeypatch):
    root = Path(__file__).resolve().parents[2]
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(root))
    monkeypatch.setenv("TORCH_GK_FLAGS", "--strict")

    command = [sys.executable, root / "examples/demo.py", "distilbert/distilgpt2"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)

    assert output.count("tokens a second") == 2 and "Both wrote the same text" in output
    report = (tmp_path / "gk_report.html").read_text()
    assert "<svg" in report and "native_layer_norm" in report
