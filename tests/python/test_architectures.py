"""Real architectures match eager, forward and backward.

They are shrunk by default. With GK_PRETRAINED=1, those that name a checkpoint download it.
"""

import copy
import os

import pytest
import timm
import torch
import transformers
from support import Compiled, outcome
from torch.utils._pytree import tree_map

PRETRAINED = bool(os.environ.get("GK_PRETRAINED"))
LIBRARY_OPS = {
    *("convolution_backward", "as_strided", "as_strided_scatter"),
    "_scaled_dot_product_flash_attention_for_cpu_backward",
}
ENCODER = {"num_hidden_layers": 1, "hidden_size": 32, "num_attention_heads": 2}
TEXT = {**ENCODER, "intermediate_size": 48, "vocab_size": 64, "bos_token_id": 0, "eos_token_id": 2}
VISION = {**ENCODER, "intermediate_size": 48, "image_size": 28, "patch_size": 14}
WHISPER = {
    **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 2 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 48 for side in ("encoder", "decoder")},
    "d_model": 32,
    "vocab_size": 64,
    "pad_token_id": 1,
    "max_source_positions": 20,
}
WAV2VEC2 = {"conv_dim": (8, 8), "conv_kernel": (10, 3), "conv_stride": (40, 4)}


def text(config):
    mask = (torch.arange(11) < torch.tensor([[11], [7]])).long()
    return {"input_ids": torch.randint(3, 64, (2, 11)), "attention_mask": mask}


def translation(config):
    return {**text(config), "decoder_input_ids": torch.randint(3, 64, (2, 5))}


def images(config):
    size = min(config.image_size, 224)
    return {"pixel_values": torch.randn(2, 3, size, size)}


def spectrogram(config):
    features = torch.randn(1, config.num_mel_bins, 2 * config.max_source_positions)
    return {"input_features": features, "decoder_input_ids": torch.randint(3, 64, (1, 5))}


def waveform(config):
    return {"input_values": torch.randn(2, 4000)}


# The model's type, its checkpoint, its inputs, and its shrunken configuration.
TRANSFORMERS = [
    ("bert", "google-bert/bert-base-uncased", text, TEXT),
    ("mpnet", "sentence-transformers/all-mpnet-base-v2", text, TEXT),
    ("gpt2", "distilbert/distilgpt2", text, TEXT),
    ("llama", "HuggingFaceTB/SmolLM2-135M-Instruct", text, {**TEXT, "num_key_value_heads": 1}),
    ("t5", "google-t5/t5-small", translation, {**TEXT, "d_ff": 48, "num_decoder_layers": 1}),
    ("vit", "google/vit-base-patch16-224", images, VISION),
    ("dinov2", "facebook/dinov2-small", images, VISION),
    ("whisper", "openai/whisper-tiny", spectrogram, WHISPER),
    ("wav2vec2", "facebook/wav2vec2-base-960h", waveform, {**TEXT, **WAV2VEC2}),
]
MISSES = {
    "wav2vec2": "it amplifies rounding so much that eager without oneDNN misses the bound too"
}
SWIN = {"img_size": 64, "window_size": 4, "embed_dim": 8, "depths": (2, 1), "num_heads": (1, 2)}
TIMM = [
    ("resnet18", "a1_in1k", {"layers": (1, 1, 1, 1), "channels": (8, 8, 16, 16)}),
    ("test_efficientnet", None, {}),
    ("test_convnext", None, {"depths": (1, 1, 1, 1), "ls_init_value": 0.5}),
    ("swin_tiny_patch4_window7_224", None, {**SWIN, "drop_path_rate": 0}),
]


class LastHiddenState(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, inputs):
        return self.model(**inputs).last_hidden_state


class Projected(torch.nn.Module):
    """Weighs the outputs at random, as a norm would cancel a smooth gradient."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, inputs):
        y = self.model(inputs)
        return y * (torch.arange(y.numel()).view(y.shape) * 7 % 11 - 5)


def assert_matches_eager(model, inputs):
    """A result may be twice as far from the float64 answer as eager's, plus 1e-5 of its norm."""
    model = Projected(model)

    def results(model, inputs, wrap=lambda model: model):
        seen = outcome(wrap(model), (inputs,))
        return [*seen["outputs"], *seen["gradients"], *seen["buffers"]]

    wide = tree_map(lambda x: x.double() if x.is_floating_point() else x, inputs)
    exact = results(copy.deepcopy(model).double(), wide)
    want = results(copy.deepcopy(model), inputs)
    compiled = Compiled(model, fullgraph=False)
    got = results(model, inputs, lambda _: compiled)

    trained = [name for name, parameter in model.named_parameters() if parameter.requires_grad]
    names = ["output", *trained, *dict(model.named_buffers())]
    too_far = {}
    for name, ours, eagers, truth in zip(names, got, want, exact, strict=True):
        assert (ours.dtype, ours.shape) == (eagers.dtype, eagers.shape), name
        error, eagers_error = ((x - truth).double().norm() for x in (ours, eagers))
        size = truth.double().norm()
        # A key's bias has a gradient of 0, so both sides hold nothing but rounding noise.
        factor = 10 if size < eagers_error / 1000 else 2
        if not error <= factor * eagers_error + 1e-5 * size:
            too_far[name] = f"{error:.1e} where eager has {eagers_error:.1e}, in {size:.1e}"
    assert not too_far, "\n".join(f"{name}: {errors}" for name, errors in too_far.items())
    assert {graph.phase for graph in compiled.graphs} >= {"forward", "backward"}
    compiled.assert_fused(LIBRARY_OPS)


@pytest.mark.parametrize(
    ("kind", "checkpoint", "make_inputs", "sizes"), TRANSFORMERS, ids=[x[0] for x in TRANSFORMERS]
)
def test_transformers(kind, checkpoint, make_inputs, sizes, request):
    if PRETRAINED and kind in MISSES:
        request.applymarker(pytest.mark.xfail(reason=MISSES[kind], raises=AssertionError))
    if PRETRAINED:
        model = transformers.AutoModel.from_pretrained(checkpoint, dtype=torch.float32)
    else:
        model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **sizes))
    model.config.use_cache = False
    assert_matches_eager(LastHiddenState(model.eval()), make_inputs(model.config))


@pytest.mark.parametrize(("name", "tag", "sizes"), TIMM, ids=[x[0] for x in TIMM])
def test_timm(name, tag, sizes):
    if PRETRAINED and tag:
        model = timm.create_model(f"{name}.{tag}", pretrained=True)
    else:
        model = timm.create_model(name, num_classes=10, **sizes)
    assert_matches_eager(model.train(), torch.randn(4, 3, 64, 64))
