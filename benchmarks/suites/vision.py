"""Networks that are mostly convolutions."""

import torch.nn.functional as F
import transformers
from torch import Tensor, nn

from ..workload import Builder, Target, Workload


class _Pooled(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images).pooler_output


def resnet18_train(on: Target) -> Workload:
    """Forward and backward, with batch statistics."""
    config = transformers.ResNetConfig(
        depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512], layer_type="basic"
    )
    model = _Pooled(transformers.ResNetModel(config)).to(on.device, on.dtype)
    images = on.randn(on.pick(cuda=256, cpu=8), 3, *on.pick(cuda=(224, 224), cpu=(128, 128)))
    return Workload(model, [(images,)], tuple(model.parameters()))


class _UNetBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.GroupNorm(32, width) for width in (inputs, outputs, outputs))
        self.first = nn.Conv2d(inputs, outputs, 3, padding=1)
        self.second = nn.Conv2d(outputs, outputs, 3, padding=1)
        self.skip = nn.Conv2d(inputs, outputs, 1)
        self.time = nn.Linear(512, outputs)
        self.attention = nn.Linear(outputs, 3 * outputs)
        self.down = nn.Conv2d(outputs, outputs, 3, stride=2, padding=1)

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        h = self.first(F.silu(self.norms[0](x))) + self.time(F.silu(time))[..., None, None]
        h = self.skip(x) + self.second(F.silu(self.norms[1](h)))
        heads = self.attention(self.norms[2](h).flatten(2).mT).unflatten(2, (3, -1, 64))
        attended = F.scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4))
        return self.down(h + attended.mT.reshape(h.shape))


def unet_block(on: Target) -> Workload:
    """A diffusion model's residual block, self-attention and downsampling."""
    model, batch = _UNetBlock(128, 256).to(on.device, on.dtype), on.pick(cuda=32, cpu=2)
    return Workload(model, [(on.randn(batch, 128, 32, 32), on.randn(batch, 512))])


def wav2vec2_features(on: Target) -> Workload:
    """The seven strided convolutions at the front of wav2vec2, on two seconds of sound."""
    config = transformers.Wav2Vec2Config(num_hidden_layers=0)
    model = transformers.Wav2Vec2Model(config).feature_extractor.to(on.device, on.dtype).eval()
    return Workload(model, [(on.randn(on.pick(cuda=64, cpu=1), 32000),)])


WORKLOADS: list[Builder] = [resnet18_train, unet_block, wav2vec2_features]
