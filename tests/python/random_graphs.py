"""Writes random tensor programs as Python source, so that a failure prints its own reproduction."""

import contextlib
import dataclasses
import math
import random
import re

import torch

FLOATS = [torch.float32] * 4 + [torch.float64, torch.float16, torch.bfloat16]
DTYPES = [*FLOATS, torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool]
# Around the edges of vectors, tiles and threads' shares.
SIZES = [0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 15, 16, 17, 31, 33, 48, 64, 67, 130, 257, 1030]
SPECIAL_VALUES = [math.nan, math.inf, -math.inf, 0.0, -0.0]
MAX_ELEMENTS = 100_000

# X and Y are earlier values, D and E dimensions of X, K a number, I a small integer, B a flag and
# T a dtype. N and M are sizes, and S is 1 or 2. W(...) becomes a new input of that shape and X's
# dtype, in any layout, and J(...) one of large integers. A line that eager rejects is dropped.
POINTWISE = """
    X + Y; X - Y; X * Y; X / Y; X + K; K - X; X * K; X / K; -X; X.abs(); X.relu(); X.floor()
    X.round(); X.sign(); X > Y; X == Y; X <= K; X != X; ~X; X & Y; X | Y; X ^ Y; X.isinf()
    torch.maximum(X, Y); torch.minimum(X, Y); X.clamp(-1, K); torch.where(X > 0, X, Y)
    torch.where(Y > K, X, 2); X.masked_fill(Y > 0, K); X.nan_to_num(0, 9, -9); X % 3; X // 2
    X.fmod(-3); X.logical_and(Y); X.exp(); X.tanh(); X.sigmoid(); X.abs().sqrt(); X.abs().log()
    X.sin(); X.erf(); X.square(); X.reciprocal(); F.gelu(X); F.silu(X); X.add(Y, alpha=2)
    X.float(); X.double(); X.half(); X.bfloat16(); X.bool()
    X.long().to(T) if not X.is_floating_point() else X
    X.nan_to_num(0).clamp(0, 99).to(T); X.clone(); X.contiguous(); X * X.shape[D]
    X + Y.unsqueeze(-1); X.unsqueeze(-1) * Y.flatten()[:5]; X + torch.arange(X.shape[-1])
    torch.full_like(X, K); X.new_ones(X.shape[D])
"""
VIEWS = """
    X.transpose(D, E); X.movedim(D, E); X.unsqueeze(D); X.squeeze(D); X.select(D, I); X.flatten()
    X.flatten(D); X.reshape(-1, X.shape[D]); X.reshape(X.shape[D], -1); X.reshape(X.shape[::-1])
    X.unflatten(D, (2, -1)); X.unflatten(D, (-1, 4)); X[..., 1:]; X[:-1]; X[..., ::2]; X[1::3]
    X[:, I:]; X.narrow(D, 1, X.shape[D] // 2); X.expand(3, *X.shape); X.expand_as(Y); X.diagonal()
    X.unsqueeze(-1).expand(*X.shape, 5); X.chunk(2, D)[-1]; X.split(3, D)[0]; X.unfold(D, 2, 2)
    X.clamp(0, 99).view(T) if not X.is_floating_point() else X
"""
MOVES = """
    torch.cat([X, Y], D); torch.cat([X, -X, X], D); torch.stack([X, Y], D); X.flip(D); X.roll(I, D)
    torch.cat([X[..., X.shape[-1] // 2 :], X[..., : X.shape[-1] // 2]], -1); X.tril(I); X.triu()
    X.repeat(2, *[1] * (X.dim() - 1), 2); X.repeat_interleave(2, D); X.sort(D, stable=True)[0]
"""
PADS = """
    F.pad(X, (S, I), value=K); F.pad(X, (I, 0, 2, 1)); F.pad(X, (I, I, I, I, I, I), value=K)
    F.pad(X, (0, N)); F.pad(X, (I, S), mode="reflect"); F.pad(X, (S, I, I, S), mode="reflect")
    F.pad(X, (I, 3), mode="replicate"); F.pad(X, (S, 0, 3, I), mode="replicate")
    F.pad(X, (S, S), mode="circular"); F.max_pool2d(X, 2); F.max_pool2d(X, 3, S, 1)
"""
GATHERS = """
    X[torch.arange(5) % X.shape[0] - 1]; X[J(N) % X.shape[0]]; X[..., J(2, N) % X.shape[-1] - 1]
    X[J(N) % X.shape[0], ..., J(1) % X.shape[-1]]; X[(Y > 0).long().flatten()[:9] % X.shape[0]]
    X.index_select(D, torch.arange(7) * 3 % X.shape[D]); X.index_select(D, J(N) % X.shape[D])
    X.gather(D, (X > 0).long() % X.shape[D]); X.gather(-1, J(*X.shape[:-1], N) % X.shape[-1])
    X.take(J(N) % X.numel()); F.embedding(J(S, N) % X.shape[0], X)
"""
# Those that overwrite name each place once, or write one number.
SCATTERS = """
    X.slice_scatter(X.narrow(D, 0, 1) * 2, D, 0, 1)
    X.slice_scatter(W(*X[1::2].shape), 0, 1, step=2)
    X.select_scatter(W(*X.select(0, I).shape), 0, I); X.diagonal_scatter(W(*X.diagonal().shape))
    X.scatter(D, J(*X.shape) % X.shape[D], K); X.scatter(D, J(*X.shape).argsort(D), W(*X.shape))
    X.scatter_add(D, J(*X.shape) % X.shape[D], W(*X.shape)); X.index_fill(D, J(S) % X.shape[D], K)
    X.scatter_reduce(D, J(*X.shape) % X.shape[D], W(*X.shape), "amax")
    X.index_add(D, J(X.shape[D]) % X.shape[D], X); X.index_copy(D, J(X.shape[D]).argsort(), X)
    X.index_put((J(X.shape[0]) % X.shape[0],), W(*X.shape), True); X.index_put((X > 0,), W())
    X.index_add_(0, J(X.shape[0]) % X.shape[0], W(*X.shape))
"""
REDUCTIONS = """
    X.sum(D, B); X.sum(); X.sum((D, E), B); X.mean(D, B); X.amax(D, B); X.amin((D, E)); X.max()
    X.argmax(D, B); X.argmin(); X.max(D)[0]; X.min(D)[1]; X.any(D, B); X.all(); X.sign().prod(D)
    X.var(D, keepdim=B); X.norm(dim=D); X.cumsum(D); X.softmax(D); X.log_softmax(D); X.logsumexp(D)
    X - X.amax(D, True); X * X.sum(D, True); X - X.mean(D, True); (X * Y).sum(D, B); (X > 0).sum(D)
    F.layer_norm(X, X.shape[-1:]); F.group_norm(X, 1); F.rms_norm(X, X.shape[-1:])
"""
MUTATIONS = """
    X.add_(Y); X.mul_(2); X.copy_(Y); X.relu_(); X.zero_(); X.masked_fill_(X > 0, 1)
    X.sub_(X.flip(D)); X.add_(X.amax(D, True))
    X.select(D, I).fill_(3); X[..., ::2].neg_(); X[1:].copy_(X[:-1].clone())
    X.copy_(X.transpose(D, E) * 2); X.select(D, I).add_(X.select(D, 0) * 2); X[:1].mul_(X[-1:] + 1)
    X.index_fill_(D, J(S) % X.shape[D], K); X.diagonal().copy_(X.diagonal() * 2)
    X.index_copy_(D, J(X.shape[D]).argsort(), X * 2); X.scatter_(D, J(*X.shape) % X.shape[D], K)
    X[1:].index_put_((J(S) % (X.shape[0] - 1),), W(), True)
"""
MATMULS = """
    X @ Y; X @ X.mT; X.mT @ X; X @ W(X.shape[-1], N); W(N, X.shape[-2]) @ X; X @ W(X.shape[-1])
    X.mm(W(X.shape[1], N)); X.bmm(W(X.shape[0], X.shape[2], N)); W(X.shape[0], N, X.shape[1]).bmm(X)
    X.bmm(W(1, X.shape[2], N).expand(X.shape[0], -1, -1))
    torch.addmm(Y, X, W(X.shape[1], Y.shape[-1]))
    torch.addmm(W(N), X, W(X.shape[1], N))
    torch.addmm(W(X.shape[0], 1), X, W(X.shape[1], N), beta=K, alpha=K)
    torch.baddbmm(W(X.shape[1], N), X, W(X.shape[0], X.shape[2], N), beta=K, alpha=K)
    torch.baddbmm(W(X.shape[0], 1, X.shape[1]), X, X.mT); F.linear(X, W(N, X.shape[-1]))
    F.linear(X, W(N, X.shape[-1]), W(N)); F.linear(X, weight(X, N, X.shape[-1]), weight(X, N))
    F.linear(F.linear(X, W(N, X.shape[-1])).relu(), W(M, N), W(M))
    F.silu(F.linear(X, W(N, X.shape[-1]))) * F.linear(X, W(N, X.shape[-1]))
    X + F.linear(X, W(X.shape[-1], X.shape[-1])); (X @ X.mT * K).softmax(-1) @ X
    torch.einsum("...i,ji->j...", X, W(N, X.shape[-1])); torch.einsum("bij,bkj->bki", X, Y)
    torch.einsum("aij,ijk->ka", X, W(*X.shape[1:], N))
    torch.einsum("...i,...j->...ij", X, W(*X.shape[:-1], S))
"""
CONVOLUTIONS = """
    F.conv1d(X, W(N, X.shape[-2], 3), W(N), S, S); F.conv2d(X, W(N, X.shape[-3], 1, 1), stride=S)
    F.conv2d(X[None], W(N, X.shape[0], 3, 3), W(N), S, 1)
    F.conv2d(X, W(8, X.shape[-3], S, 3), None, 1, (S, 1), S)
    F.conv2d(X, W(X.shape[-3], 1, 3, 3), padding=1, groups=X.shape[-3])
    F.conv2d(X, weight(X, 8, X.shape[-3], 3, 3), weight(X, 8), padding=1)
    F.conv_transpose2d(X, W(X.shape[-3], 3, 2, 3), W(3), S)
"""
# What may follow a matmul or convolution, which stands for the dots.
EPILOGUES = """
    (...); (...); (...); (...); (...).relu(); F.gelu(...); F.silu(...); (...).tanh(); (...) * K
    (...).clamp(-1, 3) + K; (...).softmax(-1); (...).sum(-1); (...).amax(-1); (...).sum(0)
"""


def _templates(text):
    return [template.strip() for template in re.split("[;\n]", text.strip())]


FAMILIES = {
    POINTWISE: 8,
    VIEWS: 6,
    REDUCTIONS: 6,
    MOVES: 2,
    MUTATIONS: 2,
    PADS: 1,
    GATHERS: 1,
    SCATTERS: 1,
    MATMULS: 3,
    CONVOLUTIONS: 1,
}


def weight(like, *shape):
    return (torch.arange(math.prod(shape)) * 7 % 11 / 4 - 1.25).to(like.dtype).view(shape)


def make_input(shape, dtype, order, step, offset, values, seed, trains):
    """`order` lists the dimensions from the outermost in memory, and `step` is the least stride.

    `values` may hold the words "dyadic", "special" and "large".
    """
    strides, length = [0] * len(shape), step
    for dim in reversed(order):
        strides[dim], length = length, length * max(shape[dim], 1)
    generator = torch.Generator().manual_seed(seed)
    data = torch.randn(offset + length, generator=generator, device="cpu") * 2
    if not dtype.is_floating_point:
        data = (data * (1000 if "large" in values else 2)).long()
    elif "dyadic" in values:
        data = (data * 2).round() / 2
    if dtype.is_floating_point and "special" in values:
        places = torch.randint(len(data), (len(SPECIAL_VALUES),), generator=generator, device="cpu")
        data[places] = data.new_tensor(SPECIAL_VALUES)
    data = data.to(torch.get_default_device(), dtype).as_strided(shape, strides, offset)
    return data.requires_grad_(trains and dtype.is_floating_point)


NAMESPACE = {"torch": torch, "F": torch.nn.functional, "weight": weight, "make_input": make_input}


@dataclasses.dataclass(frozen=True)
class RandomGraph:
    """`inputs` and `lines` hold the expression for each name. Inputs take sizes a, b and c."""

    sizes: list[int]
    inputs: dict[str, str]
    lines: dict[str, str]
    outputs: list[str]

    @property
    def source(self):
        body = "".join(f"    {name} = {line}\n" for name, line in self.lines.items())
        inputs = "".join(f"        {each},\n" for each in self.inputs.values())
        return (
            f"def fn({', '.join(self.inputs)}):\n{body}    return [{', '.join(self.outputs)}]\n\n"
            f"def make_inputs(a, b, c):\n    return [\n{inputs}    ]\n\n"
            f"a, b, c = {self.sizes}\n"
        )

    def define(self):
        """The `fn` and `make_inputs` of the source."""
        scope = dict(NAMESPACE)
        exec(self.source, scope)
        return scope["fn"], scope["make_inputs"]

    def smaller_graphs(self):
        for name in self.lines if len(self.outputs) > 1 else ():
            yield dataclasses.replace(self, outputs=[name])._pruned()
        for name in reversed(self.lines):
            lines = {other: line for other, line in self.lines.items() if other != name}
            outputs = [other for other in self.outputs if other != name] or [*lines][-1:]
            if not any(name in line for line in lines.values()):
                yield dataclasses.replace(self, lines=lines, outputs=outputs)._pruned()

    def _pruned(self):
        """Without what the outputs do not need, but for writes."""
        needed, lines = " ".join(self.outputs), {}
        for name, line in reversed(self.lines.items()):
            if name in needed or "_(" in line:
                needed, lines = f"{needed} {line}", {name: line, **lines}
        inputs = {name: each for name, each in self.inputs.items() if name in needed}
        return dataclasses.replace(self, inputs=inputs, lines=lines)


def random_graph(seed):
    with torch.no_grad():
        return _Writer(seed).write()


class _Writer:
    def __init__(self, seed):
        self._rng = rng = random.Random(seed)
        self._sizes = rng.choices(SIZES, k=3)
        while math.prod(self._sizes) > MAX_ELEMENTS / 2:
            self._sizes = rng.choices(SIZES, k=3)
        self._dtype = rng.choice(DTYPES)
        self._trains = rng.random() < 0.3
        self._is_dyadic = rng.random() < 0.4
        self._inputs, self._lines, self._values = {}, {}, {}
        self._scope = {**NAMESPACE, **dict(zip("abc", self._sizes, strict=True))}

    def write(self):
        rng = self._rng
        for _ in range(rng.randint(1, 3)):
            shape = rng.choice(["abc"] * 3 + ["bc", "bc", "c", "a1c", "b1", "cb", "2abc", ""])
            self._add_input(shape, self._dtype if rng.random() < 0.7 else rng.choice(DTYPES))
        for family in rng.choices([*FAMILIES], [*FAMILIES.values()], k=rng.randint(4, 16)):
            self._add_line(family)
        body = " ".join(self._lines.values())
        outputs = [name for name in self._lines if name not in body or rng.random() < 0.15]
        outputs += [name for name in self._inputs if rng.random() < 0.1]
        return RandomGraph(self._sizes, self._inputs, self._lines, outputs)

    def _add_input(self, shape, dtype, kinds=()):
        rng = self._rng
        order = list(range(len(shape)))
        if rng.random() < 0.35:
            rng.shuffle(order)
        step, offset = rng.choice([1, 1, 1, 1, 2, 3]), rng.choice([0, 0, 1, 5])
        kinds = [*kinds, *["dyadic"] * self._is_dyadic, *["special"] * (rng.random() < 0.15)]
        details = order, step, offset, " ".join(kinds), rng.randrange(100), self._trains
        name = f"x{len(self._inputs):02}"
        source = f"make_input([{', '.join(shape)}], {dtype}, {', '.join(map(repr, details))})"
        self._values[name], self._inputs[name] = eval(source, self._scope), source
        return name

    def _add_line(self, family):
        for _ in range(4):
            template = self._rng.choice(_templates(family))
            if family in (MATMULS, CONVOLUTIONS):
                template = self._rng.choice(_templates(EPILOGUES)).replace("...", template)
            before = dict(self._inputs), dict(self._values)
            with contextlib.suppress(RuntimeError, IndexError, ValueError, TypeError):
                expression = self._fill(template)
                value = eval(expression, self._scope, self._values)
                if value.numel() <= MAX_ELEMENTS:
                    name = f"v{len(self._lines):02}"
                    self._values[name], self._lines[name] = value, expression
                    return
            self._inputs, self._values = before

    def _fill(self, template):
        rng = self._rng
        names = [name for name in self._values if "large" not in self._inputs.get(name, "")]
        x = names[-1] if rng.random() < 0.55 else rng.choice(names)
        rank = max(self._values[x].dim(), 1)
        fixed = {
            "X": x,
            "Y": rng.choice(names),
            "D": rng.choice([-1, rng.randrange(rank)]),
            "E": rng.randrange(rank),
            "B": rng.random() < 0.5,
            "T": rng.choice(DTYPES),
            "N": rng.choice(SIZES[1:-2]),
            "M": rng.choice(SIZES[1:-2]),
        }
        drawn = {"K": [0, 1, 2, -3, 0.5, 0.1, -1.5, 1.0], "I": [0, 1, 2, -1], "S": [1, 2]}

        def letter(match):
            return str(fixed[match[0]] if match[0] in fixed else rng.choice(drawn[match[0]]))

        def new_input(match):
            shape = eval(f"[{match[2]}]", self._scope, self._values)
            if math.prod(shape) > MAX_ELEMENTS:
                raise ValueError("the input would be too large")
            letters = dict(zip(self._sizes, "abc", strict=True))
            shape = [letters.get(size, str(size)) for size in shape]
            if match[1] == "J":
                return self._add_input(shape, torch.int64, ["large"])
            return self._add_input(shape, self._values[x].dtype)

        expression = re.sub(r"\b[XYDEKIBTNMS]\b", letter, template)
        return re.sub(r"\b([WJ])\(((?:[^()]|\([^()]*\))*)\)", new_input, expression)
