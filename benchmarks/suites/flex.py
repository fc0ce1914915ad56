"""flex_attention with the score and mask functions that it is best known for."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from ..workload import Builder, Target, Workload

HEADS, WIDTH = 8, 64


def _length(on: Target) -> int:
    return on.pick(cuda=4096, cpu=1024)


def _attention(
    on: Target, mask_mod: Callable[..., Tensor], score_mod: Callable[..., Tensor] | None = None
) -> Workload:
    length = _length(on)
    mask = create_block_mask(mask_mod, None, None, length, length, on.device)

    def function(query: Tensor, key: Tensor, value: Tensor) -> object:
        return flex_attention(query, key, value, score_mod, mask)

    return Workload(function, [tuple(on.randn(1, HEADS, length, WIDTH) for _ in range(3))])


def _is_past(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
    return query >= key


def flex_causal(on: Target) -> Workload:
    return _attention(on, _is_past)


def flex_sliding_window(on: Target) -> Workload:
    return _attention(on, lambda b, h, q, k: (q >= k) & (q - k < 256))


def flex_alibi(on: Target) -> Workload:
    slopes = torch.exp2(-8 * torch.arange(1, HEADS + 1, device=on.device) / HEADS)
    return _attention(on, _is_past, lambda score, b, h, q, k: score + slopes[h] * (k - q))


def flex_soft_cap(on: Target) -> Workload:
    return _attention(on, _is_past, lambda score, b, h, q, k: 30 * torch.tanh(score / 30))


def flex_documents(on: Target) -> Workload:
    documents = torch.arange(_length(on), device=on.device).sqrt().int() // 6
    return _attention(on, lambda b, h, q, k: (documents[q] == documents[k]) & (q >= k))


WORKLOADS: list[Builder] = [
    flex_causal,
    flex_sliding_window,
    flex_alibi,
    flex_soft_cap,
    flex_documents,
]
