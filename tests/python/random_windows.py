"""Seeded random convolutions and poolings, on small whole numbers so that their sums are exact."""

import dataclasses
import functools
import random

import torch
import torch.nn.functional as F

DTYPES = [torch.float32] * 7 + [torch.float64, torch.bfloat16, torch.float16]


@dataclasses.dataclass
class Case:
    op: functools.partial
    operands: list[torch.Tensor]

    def __repr__(self):
        layouts = [(x.dtype, tuple(x.shape), x.stride()) for x in self.operands]
        return f"{self.op.func.__name__} {self.op.keywords} {layouts}"


def case_of(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    while True:
        case = rng.choice([_convolution, _convolution, _pooling])(rng, rng.choice(DTYPES))
        try:
            result = case.op(*case.operands)
        except RuntimeError:
            continue
        # Some of ATen's kernels let padding take all of a transposed result, and others raise.
        if isinstance(result, tuple) or result.numel():
            return case


def _tensor(rng, shape, dtype):
    x = torch.randint(-2, 3, shape).to(dtype)
    if len(shape) > 2 and rng.random() < 0.4:
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    return x.requires_grad_(rng.random() < 0.85)


def _each(rng, rank, choices):
    return [rng.choice(choices) for _ in range(rank)]


def _convolution(rng, dtype):
    rank, is_transposed = rng.choice([1, 2, 2]), rng.random() < 0.25
    groups = rng.choice([1, 1, 1, 2, 3, 17])
    widths = [1] if groups > 3 else [1, 2, 3, 8, 19, 32]
    inputs, outputs = _each(rng, 2, widths)
    stride, dilation = _each(rng, rank, [1, 1, 2, 3]), _each(rng, rank, [1, 1, 1, 2, 3])
    options = {"stride": stride, "dilation": dilation, "groups": groups}
    options["padding"] = _each(rng, rank, [0, 1, 1, 2, 4])
    filters = [groups * outputs, inputs]
    if is_transposed:
        options["output_padding"] = [rng.randrange(step) for step in stride]
        filters = [groups * inputs, outputs]
    shapes = [
        [rng.choice([1, 2, 3]), groups * inputs, *_each(rng, rank, [1, 4, 7, 9, 16, 35])],
        [*filters, *_each(rng, rank, [1, 2, 3, 3, 5])],
        [groups * outputs],
    ]
    op = getattr(F, f"conv{'_transpose' * is_transposed}{rank}d")
    operands = [_tensor(rng, shape, dtype) for shape in shapes[: rng.choice([2, 3])]]
    return Case(functools.partial(op, **options), operands)


def _pooling(rng, dtype):
    rank, kind = rng.choice([1, 2, 2, 2, 3]), rng.choice(["max", "avg"])
    sizes = _each(rng, rank, [2, 5, 8, 9] if rank == 3 else [1, 4, 7, 12, 33])
    dtype = dtype if rank < 3 or dtype.itemsize > 2 else torch.float32
    options = {"return_indices": rng.random() < 0.5} if kind == "max" else {}
    if rng.random() < 0.3:
        kind = f"adaptive_{kind}"
        options["output_size"] = _each(rng, rank, [1, 2, 3, 4, 7])
    else:
        taps = options["kernel_size"] = _each(rng, rank, [1, 2, 3, 3, 5, 7])
        options["stride"] = rng.choice([taps, _each(rng, rank, [1, 2, 3])])
        options["padding"] = [rng.randrange(count // 2 + 1) for count in taps]
        options["ceil_mode"] = rng.random() < 0.4
        if kind == "avg":
            options["count_include_pad"] = rng.random() < 0.5
        # A dilated window could miss the image, and ATen's gradient would then write outside it.
        elif not options["ceil_mode"] and min(sizes) > 1:
            options["dilation"] = _each(rng, rank, [1, 1, 2])
    image = _tensor(rng, [rng.choice([1, 2]), rng.choice([1, 3, 20]), *sizes], dtype)
    return Case(functools.partial(getattr(F, f"{kind}_pool{rank}d"), **options), [image])
