"""Tells a wrong answer from one that differs by the rounding which docs/numerics.md allows.

An element is right if it has eager's bits, or is at most FACTOR times as far from a float64 run
as eager is. One run of eager may be lucky, so its distance is the largest over several, in each
of which every inexact op rounds differently. Exact ops round alike in all, and so allow nothing.

An outcome is a dict of lists, as `support.outcome` makes it.
"""

import collections
import contextlib

import torch
from reruns import Float64Run, RoughRun
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

FACTOR = 3
# More runs can only allow more, so most comparisons stop after a few.
STEADY_RUNS = 24
FREE_RUNS = 192
FEW_VALUES = 8
INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

# How many elements were "identical" to eager's, "bounded", and "excused".
tally = collections.Counter()


def summary(tally):
    kinds = ", ".join(f"{tally[kind]:,} {kind}" for kind in ("identical", "bounded", "excused"))
    return f"Elements compared with eager: {kinds}"


def assert_same_memory(got, want):
    """Compares all but the values: types, strides, aliasing, and the bytes around the inputs."""
    ours, eagers = _named(got), _named(want)
    assert ours.keys() == eagers.keys(), f"the results are {[*ours]}, not {[*eagers]}"
    for name, tensor in ours.items():
        types = _type(tensor), _type(eagers[name])
        assert types[0] == types[1], "{} is {}, not {}".format(name, *types)
    # Autograd lays out and shares gradients as it pleases.
    ours, eagers = (_dense({**each, "gradients": [], "buffers": []}) for each in (got, want))
    for name, tensor in ours.items():
        strides = _strides(tensor), _strides(eagers[name])
        assert strides[0] == strides[1], "{} has strides {}, not {}".format(name, *strides)
    aliases = _aliases(ours), _aliases(eagers)
    assert aliases[0] == aliases[1], "the aliases are {}, not {}".format(*aliases)
    ours, eagers = (_dense({"inputs": each["inputs"]}) for each in (got, want))
    for name, tensor in ours.items():
        if not torch.equal(_bytes(tensor), _bytes(eagers[name])):
            around = _bytes_around(tensor, ours), _bytes_around(eagers[name], eagers)
            assert torch.equal(*around), f"the storage around {name} differs"


def assert_identical(got, want):
    assert_same_memory(got, want)
    for (name, ours), theirs in zip(_named(got).items(), _named(want).values(), strict=True):
        ours, theirs = _elements(ours), _elements(theirs)
        assert _has_same_bits(ours, theirs) or _is_same(ours, theirs).all(), f"{name} differs"


def assert_matches(got, want, rerun):
    """`want` is eager's outcome, and `rerun()` runs eager again to give another."""
    assert_same_memory(got, want)
    ours, eagers = _named(got), _named(want)
    doubts = [_Doubt(name, tensor, eagers[name]) for name, tensor in ours.items()]
    if not (doubts := [doubt for doubt in doubts if doubt]):
        return

    def observe(mode):
        with mode:
            outcome = rerun()
        results = _named(outcome)
        for doubt in doubts:
            doubt.observe(results[doubt.name])

    observe(float64 := Float64Run())
    for seed in range(STEADY_RUNS + FREE_RUNS):
        is_steady = seed < STEADY_RUNS
        # Noise may push an operand out of its op's domain.
        with contextlib.suppress(IndexError, RuntimeError) if seed else contextlib.nullcontext():
            observe(RoughRun(seed, float64.decisions if is_steady else None))
        for doubt in doubts:
            doubt.settle("bounded", _is_bounded) if is_steady else doubt.settle("excused", _is_seen)
        if not (doubts := [doubt for doubt in doubts if doubt]):
            return
    raise AssertionError("\n".join(map(str, doubts)))


class _Doubt:
    """The elements of one result that are not yet known to be right."""

    def __init__(self, name, got, want):
        self.name = name
        got, want = _elements(got), _elements(want)
        self._size = len(want)
        self._places = torch.empty(0)
        if not _has_same_bits(got, want):
            self._places = (~_is_same(got, want)).nonzero()[:, 0]
            # A row for eager, one for float64, and then one for each rough run.
            self._got, self._runs = self._pick(got), self._pick(want)[None]
        tally["identical"] += self._size - len(self)

    def __len__(self):
        return len(self._places)

    def __str__(self):
        got, want, exact = (x[:4].tolist() for x in (self._got, *self._runs[:2]))
        return (
            f"{self.name} is wrong in {len(self)} of {self._size} elements, first at "
            f"{self._places[:4].tolist()}:\n  gk      {got}\n  eager   {want}\n  float64 {exact}"
        )

    def observe(self, result):
        # A size that depends on data may depend on its rounding.
        if len(elements := _elements(result)) == self._size:
            self._runs = torch.cat([self._runs, self._pick(elements)[None]])

    def settle(self, verdict, is_right):
        left = (~is_right(self._got, self._runs)).nonzero()[:, 0]
        tally[verdict] += len(self) - len(left)
        self._places, self._got = self._places[left], self._got[left]
        self._runs = self._runs[:, left]

    def _pick(self, elements):
        picked = elements[self._places]
        return picked.double() if picked.is_floating_point() else picked.long()


def _has_same_bits(a, b):
    return torch.equal(*(x.view(INTEGERS[x.element_size()]) for x in (a, b)))


def _is_same(a, b):
    if not a.is_floating_point():
        return a == b
    return ((a == b) & (a.signbit() == b.signbit())) | (a.isnan() & b.isnan())


def _is_bounded(got, runs):
    exact = runs[1]
    if not got.is_floating_point():
        return got == exact
    eagers_distance = (runs[1:] - exact).abs_().nan_to_num_(0, 0).amax(0)
    is_near = (eagers_distance > 0) & ((got - exact).abs_() <= FACTOR * eagers_distance)
    return is_near | _is_same(got, exact)


def _is_seen(got, runs):
    """Whether eager gives such a value when a step, pole, overflow or zero goes the other way."""
    if not got.is_floating_point():
        # Between two indices that tie lie others that do not.
        is_noisy = (runs.sort(0).values.diff(dim=0) != 0).sum(0) >= FEW_VALUES
        return (got == runs).any(0) | (is_noisy & (runs.amin(0) <= got) & (got <= runs.amax(0)))
    low = runs.nan_to_num(torch.inf, torch.inf, torch.inf).amin(0)
    high = runs.nan_to_num(-torch.inf, -torch.inf, -torch.inf).amax(0)
    width = high - low
    is_above = (got >= low - width) | (runs == -torch.inf).any(0)
    is_below = (got <= high + width) | (runs == torch.inf).any(0)
    varies = (width > 0) | ((width == 0) & runs.isinf().any(0))
    # The two sides of a pole are joined through infinity, and not through 0.
    is_large = FACTOR * got.abs() >= runs.abs().nan_to_num(torch.inf, torch.inf).amin(0)
    is_near = is_above & is_below & (is_large | ~runs.isinf().any(0))
    return _is_same(got, runs).any(0) | (got.isfinite() & varies & is_near)


def _named(outcome):
    named = {}

    def add(name, value):
        if is_traceable_wrapper_subclass(value):
            for part in value.__tensor_flatten__()[0]:
                add(f"{name}.{part}", getattr(value, part))
        elif isinstance(value, torch.Tensor):
            named[name] = value
        else:
            named[name] = torch.tensor(value, dtype=type(value))

    for kind, values in outcome.items():
        for index, value in enumerate(values):
            add(f"{kind}[{index}]", value)
    return named


def _dense(outcome):
    return {
        name: x
        for name, x in _named(outcome).items()
        if x.layout is torch.strided and x.numel() and not x.is_meta
    }


def _elements(tensor):
    if tensor.is_meta:
        return torch.empty(0)
    if tensor.layout is not torch.strided:
        tensor = tensor.to_dense()
    tensor = tensor.resolve_conj().resolve_neg()
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).flatten()


def _type(tensor):
    return f"{tensor.dtype}{[*tensor.shape]}, {tensor.layout} on {tensor.device}"


def _strides(tensor):
    """The stride of a dimension of size 1 addresses nothing."""
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


def _aliases(tensors):
    """For each tensor whose storage an earlier one has: that one, and the bytes between them."""
    firsts, aliases = {}, {}
    for name, tensor in tensors.items():
        first = firsts.setdefault(tensor.untyped_storage()._cdata, name)
        if first != name:
            aliases[name] = first, tensor.data_ptr() - tensors[first].data_ptr()
    return aliases


def _bytes(tensor):
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def _bytes_around(tensor, inputs):
    """The storage of `tensor`, with zeros where any of `inputs` has its elements."""
    around = _bytes(tensor).clone()
    for x in inputs.values():
        if x.untyped_storage() is tensor.untyped_storage():
            width = x.element_size()
            strides = [stride * width for stride in x.stride()]
            around.as_strided([*x.shape, width], [*strides, 1], x.storage_offset() * width).fill_(0)
    return around
