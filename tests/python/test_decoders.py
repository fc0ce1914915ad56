"""Language models write eager's greedy tokens through transformers' generate().

Tracing them is slow, so only the first runs by default. GK_PRETRAINED=1 runs all.
"""

import functools
import os

import pytest
import torch
import transformers
from support import Compiled

SIZES = {"hidden_size": 64, "num_hidden_layers": 1, "vocab_size": 97, "initializer_range": 0.3}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 96}
FAMILIES = {
    "llama": HEADS,
    "gpt2": {"num_attention_heads": 4},
    "qwen3": {**HEADS, "head_dim": 16},
    "gemma2": {**HEADS, "head_dim": 16, "sliding_window": 8, "num_hidden_layers": 2},
    "mixtral": {**HEADS, "num_local_experts": 4},
    "mamba": {"state_size": 4},
}
CASES = [("llama", "static"), *((family, None) for family in FAMILIES)]


@pytest.mark.parametrize(
    ("family", "cache"), CASES if os.environ.get("GK_PRETRAINED") else CASES[:1]
)
def test_greedy_tokens(family, cache):
    tokens = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2}
    config = transformers.AutoConfig.for_model(family, **SIZES | FAMILIES[family], **tokens)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    prompt = torch.randint(3, 97, (2, 7))
    options = {"cache_implementation": cache, "max_cache_len": 300} if cache else {}

    def generate():
        mask = torch.ones_like(prompt)
        return model.generate(
            prompt,
            attention_mask=mask,
            min_new_tokens=12,
            max_new_tokens=12,
            do_sample=False,
            **options,
        )

    want = generate()
    compiled = Compiled(model.forward, options={"freeze_weights": True}, fullgraph=False)
    model.forward = functools.wraps(model.forward)(
        lambda *args, **kwargs: compiled(*args, **kwargs)
    )
    assert torch.equal(generate(), want)
    assert any("product" in kernel.schedule for kernel in compiled.kernels)
    # A mixture of experts sorts its tokens, and multiplies ragged groups of them.
    compiled.assert_fused(["topk", "sort", "histc", "_grouped_mm", "grouped_mm_fallback"])
