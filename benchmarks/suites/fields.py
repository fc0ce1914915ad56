"""Audio, vision, graph, recommendation and scientific code: odd sizes, layouts and dtypes."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ..workload import Builder, Target, Workload


def log_mel(on: Target) -> Workload:
    """A speech model's front end, from the interleaved real and imaginary parts of a spectrum."""

    def function(spectrum: Tensor, filters: Tensor) -> Tensor:
        power = spectrum.square().sum(-1)
        mel = (filters @ power).clamp(min=1e-10).log10()
        mel = torch.maximum(mel, mel.amax((1, 2), keepdim=True) - 8)
        return (mel - mel.mean(-1, keepdim=True)) / (mel.std(-1, keepdim=True) + 1e-5)

    spectrum = torch.randn(on.pick(cuda=256, cpu=4), 201, 1501, 2, device=on.device)
    return Workload(function, [(spectrum, torch.rand(80, 201, device=on.device))])


def convnext_bf16(on: Target) -> Workload:
    """A ConvNeXt V2 block, channels-last and in bfloat16 on every device."""
    depthwise = torch.nn.Conv2d(96, 96, 7, padding=3, groups=96)
    norm, widen, narrow = torch.nn.LayerNorm(96), torch.nn.Linear(96, 384), torch.nn.Linear(384, 96)
    torch.nn.ModuleList([depthwise, norm, widen, narrow]).to(on.device, torch.bfloat16)

    def function(x: Tensor, gain: Tensor, offset: Tensor) -> Tensor:
        h = F.gelu(widen(norm(depthwise(x).permute(0, 2, 3, 1))))
        response = torch.linalg.vector_norm(h, dim=(1, 2), keepdim=True)
        h = gain * (h * (response / (response.mean(-1, keepdim=True) + 1e-6))) + offset + h
        return x + narrow(h).permute(0, 3, 1, 2)

    images = on.randn(on.pick(cuda=128, cpu=2), 96, 57, 75).to(memory_format=torch.channels_last)
    arguments = images, on.randn(384), on.randn(384)
    return Workload(function, [tuple(argument.bfloat16() for argument in arguments)])


def box_matching(on: Target) -> Workload:
    """An object detector's best match for each anchor, by generalized intersection over union."""

    def function(anchors: Tensor, objects: Tensor) -> tuple[Tensor, Tensor]:
        a, b = anchors[:, None], objects[None]
        a_end, b_end = a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:]
        common = torch.minimum(a_end, b_end) - torch.maximum(a[..., :2], b[..., :2])
        hull = (torch.maximum(a_end, b_end) - torch.minimum(a[..., :2], b[..., :2])).prod(-1)
        overlap = common.clamp(min=0).prod(-1)
        union = a[..., 2] * a[..., 3] + b[..., 2] * b[..., 3] - overlap
        score = overlap / union - (hull - union) / hull
        return score, score.amax(1)

    anchors = torch.rand(on.pick(cuda=268569, cpu=8732), 4, device=on.device) + 0.01
    return Workload(function, [(anchors, torch.rand(93, 4, device=on.device) + 0.01)])


def click_model_train(on: Target) -> Workload:
    """A factorization machine over 39 categorical features, forward and backward."""

    def function(ids: Tensor, clicks: Tensor) -> Tensor:
        factors = F.embedding(ids, factor_table)
        pairs = 0.5 * (factors.sum(1).square() - factors.square().sum(1)).sum(1)
        logits = 0.01 * pairs + F.embedding(ids, bias_table).sum((1, 2))
        return F.binary_cross_entropy_with_logits(logits, clicks)

    factor_table = torch.randn(20011, 24, device=on.device, requires_grad=True)
    bias_table = torch.randn(20011, 1, device=on.device, requires_grad=True)
    batch = on.pick(cuda=131072, cpu=2048)
    ids = torch.randint(20011, (batch, 39), device=on.device)
    clicks = (torch.rand(batch, device=on.device) < 0.2).float()
    return Workload(function, [(ids, clicks)], leaves=(factor_table, bias_table))


def wave_stencil(on: Target) -> Workload:
    """One leapfrog step of the wave equation on a 3-D grid with fixed walls."""

    def function(u: Tensor, previous: Tensor, speed: Tensor) -> Tensor:
        padded, inner = F.pad(u, (1,) * 6), slice(1, -1)
        laplacian = (
            (padded[2:, inner, inner] + padded[:-2, inner, inner])
            + (padded[inner, 2:, inner] + padded[inner, :-2, inner])
            + (padded[inner, inner, 2:] + padded[inner, inner, :-2])
            - 6 * u
        )
        return 2 * u - previous + speed.square() * laplacian

    grid = on.pick(cuda=(509, 383, 387), cpu=(101, 127, 131))
    return Workload(function, [tuple(torch.rand(grid, device=on.device) for _ in range(3))])


def lennard_jones(on: Target) -> Workload:
    """All-pairs forces and energy of atoms in a periodic box, in float64."""

    def function(positions: Tensor) -> tuple[Tensor, Tensor]:
        apart = positions[:, None] - positions[None]
        apart = apart - 12.0 * torch.round(apart / 12.0)
        squared = apart.square().sum(-1)
        inverse = torch.where((squared > 0.5) & (squared < 9.0), 1 / squared, 0.0)
        sixth = inverse**3
        strength = 24 * inverse * sixth * (2 * sixth - 1)
        return (strength[..., None] * apart).sum(1), (2 * sixth * (sixth - 1)).sum()

    atoms = on.pick(cuda=8191, cpu=701)
    return Workload(function, [(12 * torch.rand(atoms, 3, device=on.device, dtype=torch.float64),)])


def _message_passing(on: Target, aggregate: Callable[..., Tensor]) -> Workload:
    """Forward and backward over a random graph, with 32 features a node and a weight an edge."""

    def function(x: Tensor, weights: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
        return aggregate(x, x.index_select(0, sources), weights, targets).relu().square().mean()

    nodes, edges = on.scaled(cuda=100_000, cpu=100_000), on.scaled(cuda=10**6, cpu=10**6)
    x = torch.randn(nodes, 32, device=on.device, requires_grad=True)
    weights = torch.rand(edges, device=on.device, requires_grad=True)
    ends = torch.randint(nodes, (2, edges), device=on.device)
    return Workload(function, [(x, weights, ends[0], ends[1])], leaves=(x, weights))


def _weighted_sum(x: Tensor, neighbours: Tensor, weights: Tensor, targets: Tensor) -> Tensor:
    return torch.zeros_like(x).index_add_(0, targets, neighbours * weights[:, None])


def _reduced(how: str) -> Callable[..., Tensor]:
    def aggregate(x: Tensor, neighbours: Tensor, weights: Tensor, targets: Tensor) -> Tensor:
        messages, index = neighbours * weights[:, None], targets[:, None].expand_as(neighbours)
        return torch.zeros_like(x).scatter_reduce_(0, index, messages, how, include_self=False)

    return aggregate


def _attended(x: Tensor, neighbours: Tensor, scores: Tensor, targets: Tensor) -> Tensor:
    zeros = scores.new_zeros(len(x))
    peaks = zeros.scatter_reduce(0, targets, scores.detach(), "amax", include_self=False)
    powers = (scores - peaks[targets]).exp()
    shares = powers / zeros.index_add(0, targets, powers)[targets]
    return _weighted_sum(x, neighbours, shares, targets)


def graph_sum_train(on: Target) -> Workload:
    return _message_passing(on, _weighted_sum)


def graph_mean_train(on: Target) -> Workload:
    return _message_passing(on, _reduced("mean"))


def graph_max_train(on: Target) -> Workload:
    return _message_passing(on, _reduced("amax"))


def graph_softmax_train(on: Target) -> Workload:
    return _message_passing(on, _attended)


def dlrm_train(on: Target) -> Workload:
    """Eight embedding bags of uneven lengths, pairwise interactions and two MLPs."""
    nn, batch, width = torch.nn, on.pick(cuda=32768, cpu=1024), 32
    bags = nn.ModuleList(nn.EmbeddingBag(20011, width, mode="sum") for _ in range(8))
    bottom = nn.Sequential(nn.Linear(13, 128), nn.ReLU(), nn.Linear(128, width), nn.ReLU())
    top = nn.Sequential(nn.Linear(width + 36, 128), nn.ReLU(), nn.Linear(128, 1))
    model = nn.ModuleList([bags, bottom, top]).to(on.device)
    rows, columns = torch.tril_indices(9, 9, -1, device=on.device)

    def function(dense: Tensor, ids: Tensor, clicks: Tensor) -> Tensor:
        own = bottom(dense)
        features = torch.stack([own, *(bag(ids[i], offsets[i]) for i, bag in enumerate(bags))], 1)
        pairs = (features @ features.mT)[:, rows, columns] / width
        logits = top(torch.cat([own, pairs], 1)).squeeze(1)
        return F.binary_cross_entropy_with_logits(logits, clicks)

    ids = torch.randint(20011, (8, 20 * batch), device=on.device)
    offsets = torch.randint(20 * batch, (8, batch), device=on.device).sort().values
    offsets[:, 0] = 0
    clicks = (torch.rand(batch, device=on.device) < 0.2).float()
    call = torch.randn(batch, 13, device=on.device), ids, clicks
    return Workload(function, [call], leaves=tuple(model.parameters()))


WORKLOADS: list[Builder] = [
    log_mel,
    convnext_bf16,
    box_matching,
    click_model_train,
    wave_stencil,
    lennard_jones,
    graph_sum_train,
    graph_mean_train,
    graph_max_train,
    graph_softmax_train,
    dlrm_train,
]
