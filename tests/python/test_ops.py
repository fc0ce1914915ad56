"""One entry per op: eager's values and gradients, with nothing left to ATen.

A family compiles as one graph, which keeps the suite quick.
"""

import pytest
import torch
import torch.nn.functional as F
from support import check

aten = torch.ops.aten
INF = float("inf")


def by_name(names, module=torch, apply=lambda op: op):
    return {name: apply(getattr(module, name)) for name in names.split()}


def unary(op):
    return lambda x, y, i: op(x)


def binary(op):
    return lambda x, y, i: op(x, y)


def along_rows(op):
    return lambda x, y, i: op(x, 1)


# Each entry takes x and y of shape (4, 6), and i of shape (4,) with indices below 4.
MATH = {
    **by_name(
        "abs neg exp exp2 expm1 sin cos tan atan sinh cosh tanh asinh erf erfc sigmoid floor ceil "
        "trunc round frac sign sgn reciprocal square deg2rad rad2deg sinc nan_to_num isnan "
        "isinf isfinite isposinf isneginf signbit logical_not",
        apply=unary,
    ),
    **by_name(
        "log log2 log10 log1p sqrt rsqrt asin acos atanh logit",
        apply=lambda op: lambda x, y, i: op(x.sigmoid()),
    ),
    **by_name(
        "add sub rsub mul div maximum minimum fmax fmin atan2 hypot copysign fmod remainder "
        "logaddexp logaddexp2 eq ne lt le gt ge logical_and logical_or logical_xor isclose",
        apply=binary,
    ),
    "acosh": lambda x, y, i: (x.abs() + 1.5).acosh(),
    "add_alpha": lambda x, y, i: torch.add(x, y, alpha=-0.3),
    "addcdiv": lambda x, y, i: torch.addcdiv(x, x, y, value=0.5),
    "addcmul": lambda x, y, i: torch.addcmul(x, x, y, value=0.5),
    "clamp": lambda x, y, i: x.clamp(-0.5, 0.5) + x.clamp(min=y) + x.clamp_max(0.1),
    "addr": lambda x, y, i: torch.addr(x.detach(), y.detach()[:, 0], y.detach()[1], alpha=2),
    "cross": lambda x, y, i: torch.linalg.cross(x[:, :3], y[:, 3:]),
    "div_floor": lambda x, y, i: torch.div(x, y, rounding_mode="floor"),
    "div_trunc": lambda x, y, i: torch.div(x, y, rounding_mode="trunc"),
    "entr": lambda x, y, i: torch.special.entr(x.abs()),
    "heaviside": lambda x, y, i: torch.heaviside(x.detach().round(), y.detach()),
    "lerp": lambda x, y, i: torch.lerp(x, y, 0.8) + torch.lerp(x, y, x.sigmoid()),
    "lgamma": lambda x, y, i: x.detach().lgamma() + (x.detach().abs() + 2).mvlgamma(3),
    "masked_fill": lambda x, y, i: x.masked_fill(y > 0, 2.5),
    "pow": lambda x, y, i: x**2 + x**3 + x.abs() ** 1.7 + x.abs() ** y + 2**y + x.abs() ** -0.5,
    "round_decimals": lambda x, y, i: x.round(decimals=1),
    "where": lambda x, y, i: torch.where(x > y, x, 0.5),
    "xlogy": lambda x, y, i: torch.xlogy(x, y.abs()) + torch.special.xlog1py(x, y.abs()),
}

ACTIVATIONS = {
    **by_name(
        "relu relu6 gelu silu mish elu selu celu softplus softsign logsigmoid leaky_relu hardtanh "
        "hardsigmoid hardswish hardshrink softshrink tanhshrink glu",
        F,
        unary,
    ),
    "gelu_tanh": lambda x, y, i: F.gelu(x, approximate="tanh"),
    "prelu": lambda x, y, i: F.prelu(x, y[0]),
    "threshold": lambda x, y, i: F.threshold(x, 0.2, -3),
}

REDUCTIONS = {
    **by_name("nansum count_nonzero trace", apply=unary),
    **by_name(
        "sum mean amax amin argmax argmin var std var_mean std_mean logsumexp cumsum any all",
        apply=lambda op: lambda x, y, i: (op(x, 0), op(y, 1)),
    ),
    **by_name("softmax log_softmax", apply=along_rows),
    **by_name(
        "prod cumprod cummax cummin max min",
        torch.Tensor,
        lambda op: lambda x, y, i: op(x.detach(), 1),
    ),
    "whole": lambda x, y, i: (x.sum(), x.mean(), x.max(), x.min(), x.var(), x.argmax(), x.norm()),
    "aminmax": lambda x, y, i: x.detach().aminmax(dim=1),
    "dist": lambda x, y, i: torch.dist(x, y, 3),
    "dot": lambda x, y, i: x[0] @ y[1],
    "vector_norm": lambda x, y, i: [x.norm(order, 1) for order in (0, 1, 2, 2.5, INF, -INF)],
    "safe_softmax": lambda x, y, i: aten._safe_softmax(x.masked_fill(i[:, None] > 1, -INF), 1),
}

NORMS = {
    "layer_norm": lambda x, y, i: F.layer_norm(x, (6,), y[0], y[1]) + F.layer_norm(x, (4, 6)),
    "rms_norm": lambda x, y, i: F.rms_norm(x, (6,), y[0]),
    "group_norm": lambda x, y, i: F.group_norm(x.view(2, 6, 2), 2, y[0], y[1]),
    "instance_norm": lambda x, y, i: F.instance_norm(x.view(2, 2, 6)),
    "batch_norm": lambda x, y, i: F.batch_norm(x, None, None, y[0], y[1], training=True),
    "batch_norm_eval": lambda x, y, i: F.batch_norm(x, y[2].detach(), y[3].detach().abs(), y[0]),
    "weight_norm": lambda x, y, i: torch._weight_norm(x, y[:, :1], 0),
    "renorm": lambda x, y, i: x.renorm(2, 0, 2.0),
    "normalize": lambda x, y, i: F.normalize(x),
}

LOSSES = {
    **by_name("mse_loss l1_loss huber_loss smooth_l1_loss", F, binary),
    "unreduced": lambda x, y, i: F.huber_loss(x, y, reduction="none", delta=0.5),
    "soft_margin": lambda x, y, i: F.soft_margin_loss(x, y.detach().sign(), reduction="sum"),
    "bce": lambda x, y, i: F.binary_cross_entropy(x.sigmoid(), y.detach().sigmoid()),
    "bce_logits": lambda x, y, i: F.binary_cross_entropy_with_logits(
        x, y.sigmoid(), pos_weight=y[0].detach().abs()
    ),
    "cross_entropy": lambda x, y, i: F.cross_entropy(x, i, y[0].detach().abs(), ignore_index=1),
    "smoothed": lambda x, y, i: F.cross_entropy(x, i, reduction="none", label_smoothing=0.1),
    "nll_2d": lambda x, y, i: F.nll_loss(x.view(1, 6, 2, 2), i.view(1, 2, 2)),
    "kl_div": lambda x, y, i: F.kl_div(x, y.softmax(1), reduction="batchmean"),
}

MOVEMENT = {
    **by_name("tril triu", apply=along_rows),
    "cat": lambda x, y, i: torch.cat([x, y[:, :2], i[:, None]], 1),
    "stack": lambda x, y, i: torch.stack([x, y], -1),
    "flip": lambda x, y, i: x.flip(0, 1),
    "roll": lambda x, y, i: x.roll(-2, 1) + y.roll(5),
    "rot90": lambda x, y, i: x.rot90(3),
    "repeat": lambda x, y, i: x.repeat(2, 1, 3),
    "repeat_interleave": lambda x, y, i: x.repeat_interleave(2, 0),
    "pad": lambda x, y, i: F.pad(x, (2, -1, 0, 1), value=3.0),
    "reflect": lambda x, y, i: F.pad(x[None], (2, 1, 1, 3), mode="reflect"),
    "replicate": lambda x, y, i: F.pad(x[None], (2, 1, 0, 3), mode="replicate"),
    "circular": lambda x, y, i: F.pad(x[None], (2, 1), mode="circular"),
    "views": lambda x, y, i: x.t()[1::2].unsqueeze(0).expand(2, 3, 4).flatten(1)[-1] * 2,
    "split": lambda x, y, i: [piece * 2 for piece in (*x.split(4, 1), *y.unbind(0))],
    "unfold": lambda x, y, i: x.detach().unfold(1, 3, 2) * 2,
    "slice_scatter": lambda x, y, i: x.slice_scatter(y[:, :2], 1, 1, 6, 3),
    "select_scatter": lambda x, y, i: x.select_scatter(y[0], 0, -2),
    "diagonals": lambda x, y, i: (x.detach().diag_embed(1), torch.diagonal_copy(x, -1)),
    "diagonal_scatter": lambda x, y, i: x.detach().diagonal_scatter(y[0, :4].detach(), 2),
    "upsample": lambda x, y, i: F.interpolate(x.detach()[None, None], scale_factor=(2, 1.5)),
    "pixel_shuffle": lambda x, y, i: F.pixel_shuffle(x.view(4, 2, 3), 2),
    "channel_shuffle": lambda x, y, i: F.channel_shuffle(x.view(1, 6, 4), 2),
}

INDEXING = {
    "index": lambda x, y, i: (x[i - 2], x[:, i], x[i, i], x.view(2, 2, 6)[i % 2, :, i]),
    "embedding": lambda x, y, i: F.embedding(i.view(2, 2), x),
    "index_select": lambda x, y, i: x.index_select(1, i),
    "gather": lambda x, y, i: x.gather(1, i.view(2, 2)),
    "take": lambda x, y, i: x.take(-i),
    "one_hot": lambda x, y, i: F.one_hot(i, 5),
    "masked_put": lambda x, y, i: x.index_put((y > 0,), x[0, 0].detach()),
}

FACTORIES = {
    **by_name("zeros_like ones_like clone", apply=unary),
    "full": lambda x, y, i: (torch.full((2, 3), 7), x.new_full((2,), 1.5), torch.full_like(i, 3)),
    "arange": lambda x, y, i: (torch.arange(5), torch.arange(9, 2, -3), torch.arange(0, 1, 0.3)),
    "linspace": lambda x, y, i: (torch.linspace(-1, 2, 7), torch.logspace(0, 2, 5)),
    "eye": lambda x, y, i: torch.eye(3, 4),
    "casts": lambda x, y, i: (x.half(), x.double(), (x * 9).int(), x.bool(), i.bfloat16()),
}

FOREACH = {
    **by_name(
        "_foreach_abs _foreach_exp _foreach_neg _foreach_reciprocal _foreach_norm",
        apply=lambda op: lambda x, y, i: op([x, y[0]]),
    ),
    **by_name(
        "_foreach_add _foreach_sub _foreach_mul _foreach_div _foreach_maximum _foreach_clamp_max",
        apply=lambda op: lambda x, y, i: (op([x, y], [y, x]), op([x, y], 2), op([x, y], [3, 0.5])),
    ),
    "max": lambda x, y, i: aten._foreach_max([x, y[0]]),
    "addcmul": lambda x, y, i: torch._foreach_addcmul([x, y], [y, y], [x, x], [0.5, 2]),
    "lerp": lambda x, y, i: torch._foreach_lerp([x], [y], 0.25),
    "pow": lambda x, y, i: (torch._foreach_pow(0.9, [x, y]), torch._foreach_pow([x, y], 2)),
}

FAMILIES = {
    "math": (MATH, True),
    "activations": (ACTIVATIONS, True),
    "reductions": (REDUCTIONS, True),
    "norms": (NORMS, True),
    "losses": (LOSSES, True),
    "movement": (MOVEMENT, True),
    "indexing": (INDEXING, True),
    "factories": (FACTORIES, False),
    "foreach": (FOREACH, False),
}
# one_hot asserts its range.
LEFT_TO_ATEN = {"indexing": ["_assert_async"]}


@pytest.mark.parametrize("family", FAMILIES)
def test_family_matches_eager_fused(family):
    entries, differentiable = FAMILIES[family]

    def run(operands, i):
        return {name: entry(*operands[name], i) for name, entry in entries.items()}

    # Each entry has operands of its own, so that one gradient cannot hide in another.
    operands = {
        name: [torch.randn(4, 6, requires_grad=differentiable) for _ in "xy"] for name in entries
    }
    fallbacks = LEFT_TO_ATEN.get(family, ())
    check(run, operands, torch.tensor([2, 0, 3, 1]), fallbacks=fallbacks, rtol=1e-4, atol=1e-5)
