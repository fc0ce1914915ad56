"""The model in data/format_1.gk, which every later release must run. It is never made again."""

import sys

import torch
import torch.nn.functional as F
from saving_support import Function, export
from torch import nn
from torch._higher_order_ops import associative_scan, scan, while_loop
from torch.export import Dim

import torch_gk


def wave(*shape):
    """Values that no release's random numbers can change."""
    return (torch.arange(torch.Size(shape).numel()) * 7 % 13 / 13 - 0.4).view(shape)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix, self.norm = nn.Embedding(12, 16), nn.Linear(16, 16), nn.LayerNorm(16)
        self.convolve = nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4))
        for weight in self.parameters():
            weight.data = wave(*weight.shape)
        self.register_buffer("memory", wave(6, 16))
        self.eval()

    def text(self, ids, mask):
        x = self.norm(self.embed(ids)).unflatten(-1, (2, 8)).transpose(1, 2)
        y = F.scaled_dot_product_attention(x, x, x, mask[:, None, None] > 0)
        return F.gelu(self.mix(y.transpose(1, 2).flatten(2)))[:, 1:] @ self.embed.weight.t()

    def image(self, x):
        y = F.interpolate(F.max_pool2d(self.convolve(x).relu(), 2), scale_factor=2.0)
        y = F.pad(y, (1, 2, 0, 1), mode="reflect").flip(2).roll(1, 3)
        return torch.cat(y.split(2, 1), 2).unfold(3, 3, 2).cumsum(2).amax(-1), y[y > 0.5].sum()

    def remember(self, rows, x):
        self.memory.index_add_(0, rows, x.softmax(-1))
        self.memory[5, 2:9:3] = x[0, :3]
        return self.memory.gather(0, rows[:, None].expand(-1, 4)).tril()

    def loops(self, xs):
        def step(h, x):
            h = torch.cond(x.sum() > 1, lambda: self.mix(h + x).tanh(), lambda: h - x)
            return h, h * 2

        last, all_ = scan(step, xs[0].clone(), xs)
        (halved,) = while_loop(lambda x: x.abs().sum() > 1, lambda x: (x / 2,), (last,))
        # Earlier releases refuse the first on the CPU, and only the second dissolves in tracing.
        mode = "pointwise" if torch.compiler.is_exporting() else "generic"
        (peaks,) = associative_scan(lambda a, b: [a[0].maximum(b[0])], [all_], 0, combine_mode=mode)
        return halved, peaks

    def nested(self, parts, *, scale):
        return {"sum": parts["a"] + parts["b"][0] * scale, "rest": [None, scale]}


def calls(size):
    """The arguments and keyword arguments of each method."""
    ids = torch.arange(2 * size).view(2, size) * 5 % 12
    return {
        "text": ((ids, ids % 4), {}),
        "image": ((wave(size, 2, 6, 8),), {}),
        "remember": ((ids[0] % 6, wave(size, 16)), {}),
        "loops": ((wave(size, 16),), {}),
        "nested": (({"a": wave(3), "b": [wave(3).cos()]},), {"scale": 3}),
    }


def save(file):
    model, dynamic = Model(), Dim.DYNAMIC
    shapes = {
        "text": [{1: dynamic}] * 2,
        "image": [{0: dynamic}],
        "remember": [{0: dynamic}] * 2,
        "loops": [{0: dynamic}],
    }
    with torch.no_grad():
        methods = {
            name: export(
                Function(getattr(model, name), model=model),
                *args,
                shapes=shapes.get(name),
                **kwargs,
            )
            for name, (args, kwargs) in calls(5).items()
        }
    torch_gk.save(methods, file)


if __name__ == "__main__":
    save(sys.argv[1])
