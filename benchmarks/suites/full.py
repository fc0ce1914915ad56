"""Full-size models as people serve them, with random weights. A docstring is its label."""

from typing import Any

import torch
from torch import Tensor, nn

from ..workload import Builder, Target, Workload
from .models import model_of, padded_tokens


class _FirstOutput(nn.Module):
    """Exporters take a module whose results are tensors."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.eval()

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.model(*inputs)[0]


def _classifier(on: Target, name: str, **config: Any) -> Workload:
    import timm

    model = timm.create_model(name, **config).to(on.device, on.dtype).requires_grad_(False)
    # Batch norms that have seen no image would shrink the signal to nothing.
    torch.optim.swa_utils.update_bn([on.randn(4, 3, 224, 224)], model)
    return Workload(model.eval(), [(on.randn(1, 3, 224, 224),)])


def resnet50_timm(on: Target) -> Workload:
    """ResNet-50, one image"""
    return _classifier(on, "resnet50", zero_init_last=False)


def mobilenet_v3(on: Target) -> Workload:
    """MobileNetV3, one image"""
    return _classifier(on, "mobilenetv3_large_100")


def bert_base(on: Target) -> Workload:
    """BERT-base, 128 tokens"""
    return Workload(_FirstOutput(model_of(on, "BertModel")), [padded_tokens(on, 1, 128)])


def minilm(on: Target) -> Workload:
    """MiniLM-L6, 8 texts of 48 tokens"""
    model = model_of(on, "BertModel", num_hidden_layers=6, hidden_size=384, intermediate_size=1536)
    return Workload(_FirstOutput(model), [padded_tokens(on, 8, 48)])


def whisper_encoder(on: Target) -> Workload:
    """Whisper-tiny's encoder, 30 s of sound"""
    encoder = model_of(on, "WhisperModel").encoder
    return Workload(_FirstOutput(encoder), [(on.randn(1, 80, 3000),)])


WORKLOADS: list[Builder] = [resnet50_timm, mobilenet_v3, bert_base, minilm, whisper_encoder]
