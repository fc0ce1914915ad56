"""Runs the Python blocks of each page in order, and follows its links."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from support import run_python

from torch_gk._library import has_torchscript

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
# PyTorch takes minutes to trace its thirty equal layers, so only GK_PRETRAINED=1 runs them all.
DEEP_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BLOCK = re.compile(r"(?:<!-- needs: (\w+) -->\n+)?^```python\n(.*?)^```$", re.DOTALL | re.MULTILINE)
AVAILABLE = {"": True, "cuda": torch.cuda.is_available(), "torchscript": has_torchscript()}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path):
    blocks = [code for need, code in BLOCK.findall(page.read_text()) if AVAILABLE[need]]
    if not blocks:
        pytest.skip("its examples need a GPU or TorchScript")
    (tmp_path / "example.py").write_text("\n".join(blocks))
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "TORCH_GK_FLAGS": "--strict=true"}
    subprocess.run([sys.executable, "example.py"], cwd=tmp_path, env=environment, check=True)


# A guide compares its answers with eager's itself. This adds that each block was fused.
FUSED = """
from support import op_name
from torch_gk._backend import observe

for block in {blocks!r}:
    with observe() as graphs:
        exec(block)
    steps = [step for graph in graphs for step in graph.steps()]
    assert any(step.kind == "kernel" for step in steps), "nothing was fused"
    left = {{op_name(step): step.reason for step in steps if step.kind == "fallback"}}
    assert not left, left
    assert not any(graph.program.unfused_runs for graph in graphs), "a call ran unfused"
"""


def save_first_layers(name):
    """Into a folder of that name, which transformers then prefers to the hub."""
    config = transformers.AutoConfig.from_pretrained(name, num_hidden_layers=2)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    transformers.AutoModelForCausalLM.from_pretrained(name, config=config).save_pretrained(name)
    tokenizer.save_pretrained(name)


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
def test_guides_run_fused(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if DEEP_MODEL in page.read_text() and not os.environ.get("GK_PRETRAINED"):
        save_first_layers(DEEP_MODEL)
    blocks = [code for _, code in BLOCK.findall(page.read_text())]
    assert blocks
    run_python(FUSED.format(blocks=blocks), timeout=1800, TORCH_GK_FLAGS="--strict=true")


@pytest.mark.parametrize("page", PAGES + GUIDES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), f"{file}#{anchor}"


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), flags=re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
