"""Real architectures, shrunk, give eager's answers at three sizes after being saved and loaded."""

import importlib.util
import subprocess
from pathlib import Path

import pytest
import timm
import torch
import transformers
from cpp_examples import build_without_python
from saving_support import assert_fused, round_trip
from test_architectures import LIBRARY_OPS, TIMM, TRANSFORMERS
from torch.export import Dim

import torch_gk

pytestmark = pytest.mark.usefixtures("inference")

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "generate"
SIZES = [(2, 11), (1, 4), (5, 30)]


def resized(name, example, batch, length):
    if name == "attention_mask":
        return (torch.arange(length) < length - torch.arange(batch)[:, None]).long()
    if name.endswith("_ids"):
        return torch.randint(3, 64, (batch, length + name.startswith("decoder")))
    return torch.randn(batch, *example.shape[1:])


@pytest.mark.parametrize(
    ("kind", "_", "make_inputs", "sizes"), TRANSFORMERS, ids=[x[0] for x in TRANSFORMERS]
)
def test_transformers(kind, _, make_inputs, sizes):
    config = transformers.AutoConfig.for_model(kind, use_cache=False, **sizes)
    model, examples = transformers.AutoModel.from_config(config).eval(), make_inputs(config)
    calls = [{name: resized(name, x, *size) for name, x in examples.items()} for size in SIZES]
    shapes = {
        name: [
            Dim.DYNAMIC if dim == 0 or not x.is_floating_point() else None for dim in range(x.ndim)
        ]
        for name, x in examples.items()
    }
    program = round_trip(model, shapes=shapes, **calls[0])
    for inputs in calls:
        torch.testing.assert_close(
            program(**inputs).last_hidden_state, model(**inputs).last_hidden_state
        )
    assert_fused(program.forward, LIBRARY_OPS)


@pytest.mark.parametrize(("name", "_", "sizes"), TIMM[:3], ids=[x[0] for x in TIMM[:3]])
def test_timm(name, _, sizes):
    model = timm.create_model(name, num_classes=10, **sizes).eval()
    program = round_trip(model, torch.randn(2, 3, 64, 64), shapes=({0: Dim.DYNAMIC},))
    for batch, _ in SIZES:
        images = torch.randn(batch, 3, 64, 64)
        torch.testing.assert_close(program(images), model(images))
    assert_fused(program.forward, LIBRARY_OPS)


def test_the_cpp_example_writes_eagers_greedy_tokens(tmp_path):
    build_without_python(EXAMPLE, tmp_path / "generate")

    spec = importlib.util.spec_from_file_location("save_model", EXAMPLE / "save_model.py")
    spec.loader.exec_module(example := importlib.util.module_from_spec(spec))
    spellings = [*(bytes([letter]) for letter in b" abcdefghijklmnopqrstuvwxyz"), b"he", b"the"]
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.LlamaConfig(vocab_size=29, initializer_range=0.5, **sizes, **heads)
    model = transformers.LlamaForCausalLM(config)
    methods = example.export(model, example.Vocabulary(spellings, stop=-1), capacity=32)
    torch_gk.save(methods, tmp_path / "model.gk", options={"strict": True})

    tokens = [spellings.index(piece) for piece in (b"the", b" ", b"he", b"n")]
    for _ in range(12):
        tokens.append(model(torch.tensor([tokens])).logits[0, -1].argmax().item())
    text = subprocess.check_output(
        [tmp_path / "generate", "model.gk", "the hen", "12"], cwd=tmp_path
    )
    assert text == b"".join(spellings[token] for token in tokens[4:]) + b"\n"
    assert len(set(tokens[4:])) > 3
    assert_fused(torch_gk.load(tmp_path / "model.gk").step)
