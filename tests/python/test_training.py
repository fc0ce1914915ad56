"""Real architectures train with only their library ops left to ATen."""

import copy

import pytest
import torch
import transformers
from support import Compiled, op_name

LIBRARY_OPS = {
    *("convolution", "convolution_backward"),
    *("max_pool2d_with_indices", "max_pool2d_with_indices_backward"),
    "_scaled_dot_product_flash_attention_for_cpu_backward",
}
ENCODER = {"num_hidden_layers": 1, "hidden_size": 32, "num_attention_heads": 2}
TEXT = {"vocab_size": 50, "use_cache": False, "bos_token_id": 0, "eos_token_id": 1}
MODELS = {
    "BertForMaskedLM": {**ENCODER, **TEXT, "intermediate_size": 48},
    "GPT2LMHeadModel": {**ENCODER, **TEXT},
    "LlamaForCausalLM": {**ENCODER, **TEXT, "intermediate_size": 48, "num_key_value_heads": 1},
    "T5ForConditionalGeneration": {
        **TEXT,
        "num_layers": 1,
        "d_model": 32,
        "d_ff": 48,
        "d_kv": 16,
        "num_heads": 2,
        "decoder_start_token_id": 0,
    },
    "ViTForImageClassification": {**ENCODER, "intermediate_size": 48, "image_size": 32},
    "ResNetForImageClassification": {"embedding_size": 8, "hidden_sizes": [16], "depths": [1]},
}


def build(name):
    cls = getattr(transformers, name)
    model = cls(cls.config_class(**MODELS[name])).train()
    if "Image" in name:
        return model, {"pixel_values": torch.randn(2, 3, 32, 32), "labels": torch.tensor([0, 1])}
    ids = torch.randint(2, 50, (2, 8))
    mask = (torch.arange(8) < torch.tensor([[8], [5]])).long()
    return model, {"input_ids": ids, "attention_mask": mask, "labels": ids}


@pytest.mark.parametrize("name", MODELS)
def test_only_library_ops_are_left(name):
    model, batch = build(name)
    compiled = Compiled(model, fullgraph=False)
    compiled(**batch).loss.backward()
    assert {graph.phase for graph in compiled.graphs} >= {"forward", "backward"}
    # One call of randint seeds every dropout.
    compiled.assert_fused(fallbacks={*LIBRARY_OPS, "randint"})
    assert [op_name(step) for step in compiled.fallbacks].count("randint") <= 1


@pytest.mark.parametrize("foreach", [False, True])
def test_adam_is_fused_whole(foreach):
    ours = [torch.randn(shape, requires_grad=True) for shape in [(5, 7), (7,), (3, 2, 4)]]
    theirs = copy.deepcopy(ours)
    step = Compiled(torch.optim.Adam(ours, foreach=foreach).step, fullgraph=False)
    eager_step = torch.optim.Adam(theirs, foreach=foreach).step
    for _ in range(3):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = b.grad = torch.randn_like(a)
        step()
        eager_step()
    torch.testing.assert_close(ours, theirs)
    step.assert_fused()
