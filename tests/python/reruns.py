"""Dispatch modes under which eager rounds differently, so that its error can be measured."""

import math
import random
import weakref

import inexact_ops as ops
import torch
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode

# How far a rough run moves a result, in multiples of the dtype's epsilon.
NUDGE = 2
# Halves are computed in float32, on CUDA with math that is good to one part in 100,000.
HALF_EPSILON = 2**-17
HALVES = torch.float16, torch.bfloat16


def _tensors(tree):
    found = []
    map_aggregate(tree, found.append)
    return [x for x in found if isinstance(x, torch.Tensor)]


def _map_floats(fn, tree):
    def apply(x):
        return fn(x) if isinstance(x, torch.Tensor) and x.is_floating_point() else x

    return map_aggregate(tree, apply)


def _with_double_dtypes(tree):
    def widen(x):
        return torch.float64 if isinstance(x, torch.dtype) and x.is_floating_point else x

    return map_aggregate(tree, widen)


def _widened(tree):
    return _with_double_dtypes(_map_floats(lambda x: x.to(torch.float64, copy=True), tree))


def _epsilon(dtype):
    return HALF_EPSILON if dtype in HALVES else torch.finfo(dtype).eps


def _magnitude(x):
    return x.double().nan_to_num(0, 0, 0).abs_()


def _quantum(x):
    """The largest power of two, up to 1, of which every finite element is a multiple."""
    mantissa, exponent = torch.frexp(_magnitude(torch.as_tensor(x, dtype=torch.float64)))
    whole = (mantissa * 2**53).long()
    lowest_bits = torch.ldexp((whole & -whole).double(), exponent - 53)[whole != 0]
    return min(lowest_bits.min().item(), 1) if lowest_bits.numel() else 1


def _has_cpu_kernel(op):
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CPU")


def _is_integer_tensor(x):
    return isinstance(x, torch.Tensor) and not (x.is_floating_point() or x.is_complex())


def _with_gaps(x):
    return x.new_empty(*x.shape, 2)[..., 0].copy_(x)


def _softmax(x, dim, _):
    powers = (x - x.amax(dim, True)).exp()
    return powers / powers.sum(dim, True)


def _log_softmax(x, dim, _):
    shifted = x - x.amax(dim, True)
    return shifted - shifted.exp().sum(dim, True).log()


_SOFTMAXES = {"_softmax": _softmax, "_log_softmax": _log_softmax}


class _Call:
    def __init__(self, op, args, kwargs):
        self.op, self.args, self.kwargs = op, args, kwargs
        self.name = op._opname.removeprefix("_foreach_").removesuffix("_")
        self.runs_other_kernel = False
        self.is_pointwise = torch.Tag.pointwise in op.tags
        self.is_sum = self.name in ops.SUMS or self.name in ops.CONTRACTIONS
        if self.name == "div" and kwargs.get("rounding_mode"):
            self.name = "floor_divide"
        # With an alpha, `add` and its relatives are a multiply-add.
        alpha = kwargs.get("alpha", args[2] if op._overloadname == "Scalar" and args[2:] else 1)
        self.is_composite = self.name in ops.COMPOSITES or (
            self.name in ops.ARITHMETIC and alpha != 1
        )
        counts = self.name == "arange" and all(x % 1 == 0 for x in args)
        self.is_discontinuous = self.name in ops.STAIRCASES or self.name in ops.JUMPS
        is_math = self.name in ops.MATH and not counts
        if self.name in ops.INEXACT_IN_HALVES:
            is_math = any(x.dtype in HALVES for x in _tensors(args))
        self.is_inexact = self.is_sum or self.is_composite or is_math

    def run(self, arguments=None):
        """Returns the result, and every tensor that the call has made or written."""
        args, kwargs = arguments or (self.args, self.kwargs)
        if self.runs_other_kernel and self.name == "convolution" and args[0].dim() == 4:
            args = args[0].contiguous(memory_format=torch.channels_last), *args[1:]
        elif self.runs_other_kernel and not self.op._schema.is_mutable:
            args = _map_floats(_with_gaps, args)
        # Eager saves an intermediate in the operand's dtype, which gk computes again.
        if self.name == "log_sigmoid_backward" and arguments:
            args = *args[:2], args[1].abs().neg().exp()
        if arguments and self.name in ops.MATH and args and _is_integer_tensor(args[0]):
            args = args[0].double(), *args[1:]
        # ATen adds up a softmax's terms one by one, which shows where there is no wider dtype.
        is_double = arguments and self.name in _SOFTMAXES and args[0].dtype is torch.float64
        op = _SOFTMAXES[self.name] if is_double and args[0].numel() else self.op
        result = op(*args, **kwargs)
        # oneDNN may return a gradient that nobody asked for.
        if self.name == "convolution_backward":
            result = tuple(x if asked else None for x, asked in zip(result, args[-1], strict=True))
        written = _tensors(args[:1] if result is None and self.op._schema.is_mutable else result)
        written = [x for x in written if x.layout is torch.strided]
        # Its schema does not say that it updates the running statistics.
        if self.name == "native_batch_norm" and args[5]:
            written += _tensors(args[3:5])
        return result, written

    def sum_of_magnitudes(self):
        kwargs = {k: abs(v) if k in ("alpha", "beta") else v for k, v in self.kwargs.items()}
        args, kwargs = _map_floats(_magnitude, _with_double_dtypes((self.args, kwargs)))
        return self.op(*args, **kwargs)

    def adds_exactly(self):
        terms = [x for x in _tensors(self.args) if x.is_floating_point()]
        if not terms:
            return False
        factors = [self.kwargs.get(name, 1) for name in ("alpha", "beta")]
        quantum = math.prod([*sorted(map(_quantum, terms))[:2], *map(_quantum, factors)])
        dtype = self.kwargs.get("dtype") or terms[0].dtype
        largest = quantum * 2 ** (53 if dtype is torch.float64 else 24)
        return bool((self.sum_of_magnitudes() <= largest).all())

    def cancelled(self, result):
        """The size of the terms that the op's error follows, where that is not its result's."""
        if self.name in ops.CONTRACTIONS or self.name == "cumsum":
            return self.sum_of_magnitudes() / NUDGE
        if self.name in ops.CANCEL_FIRST_OPERAND:
            return _magnitude(self.args[0])
        if self.name in ops.CANCEL_LARGEST_RESULT and result.numel():
            return _magnitude(result).max()
        return float(self.name in ops.CANCEL_ONE)


class _Rerun(TorchDispatchMode):
    supports_higher_order_operators = True

    # `torch.cond` compiles its branches even in eager.
    @classmethod
    def ignore_compile_internals(cls):
        return True

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if any(t is not torch.Tensor for t in types):
            return NotImplemented
        if op is torch.ops.higher_order.cond:
            predicate, if_true, if_false, operands = args
            with self:
                return (if_true if predicate else if_false)(*operands)
        if not isinstance(op, torch._ops.OpOverload) or op.is_view:
            return op(*args, **kwargs)
        # Inference mode passes on the ops that autograd would have taken apart.
        if op.namespace == "aten" and op._can_decompose() and not _has_cpu_kernel(op):
            with self:
                return op.decompose(*args, **kwargs)
        if any(x.layout is not torch.strided or x.is_meta for x in _tensors(args)):
            return op(*args, **kwargs)
        return self.run(_Call(op, args, kwargs))


class Float64Run(_Rerun):
    """Computes each op in float64, and rounds its result to the dtype that eager gives it."""

    def __init__(self):
        super().__init__()
        # The results of the discontinuous ops, in order.
        self.decisions = []

    def run(self, call):
        wide = call.is_inexact and _widened((call.args, call.kwargs))
        result, written = call.run()
        if wide and any(x.is_floating_point() for x in written):
            for tensor, value in zip(written, call.run(wide)[1], strict=True):
                if tensor.shape == value.shape:
                    tensor.copy_(value)
        if call.is_discontinuous:
            self.decisions.append([x.clone() for x in written])
        return result


class RoughRun(_Rerun):
    """Moves the result of each inexact op by a rounding error.

    Given the `decisions` of a float64 run, every discontinuous op stays on the side that it took
    there. Without them it is free, as is each of the choices that eager leaves open.
    """

    def __init__(self, seed, decisions=None):
        super().__init__()
        self._seed = seed
        self._is_free = decisions is None
        self._decisions = iter(decisions or ())
        self._rng = random.Random(seed)
        self._generator = torch.Generator().manual_seed(seed)
        self._inexact_storages = weakref.WeakSet()

    def run(self, call):
        operands = _tensors((call.args, call.kwargs))
        is_inexact = any(x.untyped_storage() in self._inexact_storages for x in operands)
        call.runs_other_kernel = self._chooses(call, ops.TWO_ANSWERS)
        if call.is_inexact and (is_inexact or not call.is_sum or not call.adds_exactly()):
            # An op may also be spot on, and only then may a later one be close to a tie.
            is_spared = self._seed % 3 == 2 and self._rng.random() < 0.5
            result, written = call.run() if is_spared else self._run_roughly(call)
            is_inexact = True
        else:
            result, written = call.run()
            if is_inexact and call.name in ops.ARITHMETIC:
                for x in written:
                    if x.is_floating_point() and x.dtype not in HALVES:
                        self._nudge(call, x, _epsilon(x.dtype))

        if is_inexact:
            self._inexact_storages.update(x.untyped_storage() for x in written)
        if self._chooses(call, ops.EITHER_ZERO):
            zero = self._rng.choice([0.0, -0.0])
            _map_floats(lambda x: x.masked_fill_(x == 0, zero), written)
        # docs/numerics.md: gk arranges a norm's terms otherwise, and may not meet inf - inf.
        if self._chooses(call, ops.NORMS) and any(x.isinf().any() for x in operands):
            infinity = self._rng.choice([math.inf, -math.inf])
            _map_floats(lambda x: x.masked_fill_(x.isnan(), infinity), written)
        if not self._is_free and call.is_discontinuous:
            for tensor, decided in zip(written, next(self._decisions, ()), strict=False):
                _undo_jumps(call, tensor, decided)
        return result

    def _chooses(self, call, names):
        return self._is_free and call.name in names and self._rng.random() < 0.5

    def _run_roughly(self, call):
        # Eager's kernel shows its own error. Float64 shows the result without the overflows and
        # the half intermediates of that kernel, which gk need not share.
        is_wide = self._seed > 0 and self._rng.random() < 0.5
        jitters = call.is_composite or call.name in ops.SUMS

        def prepare(x):
            twin = x.to(torch.float64 if is_wide else x.dtype, copy=True)
            return self._nudge(call, twin, _epsilon(x.dtype)) if jitters else twin

        arguments = _map_floats(prepare, (call.args, call.kwargs))
        arguments = _with_double_dtypes(arguments) if is_wide else arguments
        result, written = call.run()
        if any(x.is_floating_point() for x in written):
            for tensor, value in zip(written, call.run(arguments)[1], strict=True):
                if tensor.is_floating_point():
                    tensor.copy_(self._rounded_roughly(call, value, tensor.dtype))
        return result, written

    def _rounded_roughly(self, call, value, dtype):
        epsilon, cancelled = _epsilon(dtype), call.cancelled(value)
        # Denormals are as far apart as the smallest normal numbers.
        size = _magnitude(value).clamp_(min=torch.finfo(dtype).tiny) * (value != 0)
        error = size.add_(cancelled).mul_(NUDGE * epsilon)
        rough = torch.where(error == 0, value, value + error * self._noise(call, value, True))
        # Chance would never make a result that is all noise exactly 0.
        if self._is_free and self._rng.random() < 1 / 4:
            typical = _magnitude(value).max() if value.numel() and not call.is_pointwise else 0
            share = self._rng.choice([1, self._rng.random() ** 2])
            is_noise = (rough != 0) & (value.abs() <= share * (error + epsilon * typical))
            zero = self._rng.choice([0.0, -0.0, value * 0, value * 0])
            rough = torch.where(is_noise, zero, rough)
        return rough

    def _nudge(self, call, x, epsilon):
        return x.copy_(self._noise(call, x).mul_(epsilon).add_(1).mul_(x))

    def _noise(self, call, x, may_be_biased=False):
        """Numbers from -1 to 1. A pointwise op treats equal elements alike, as any kernel does."""
        rng = random.Random(f"{self._seed} {call.name}") if call.is_pointwise else self._rng
        if may_be_biased and rng.random() < 1 / 4:
            return torch.full_like(x, rng.choice([-1, 1]), dtype=torch.float64)
        if call.is_pointwise or (call.name in ops.SPREADS and not may_be_biased):
            noise = (x.double().view(torch.int64) * (rng.getrandbits(63) | 1)).double() / 2**63
        else:
            uniform = torch.rand(x.shape, generator=self._generator)
            noise = uniform.to(x.device, torch.float64).sub_(0.5).mul_(2)
        return noise if self._is_free and self._seed % 2 else noise.sign_()


def _undo_jumps(call, tensor, decided):
    if tensor.shape != decided.shape or tensor.is_complex():
        return
    if call.name in ops.STAIRCASES or not tensor.is_floating_point():
        tensor.copy_(decided)
    else:
        is_near = (tensor - decided).abs() <= (decided.abs() / 4).clamp_(min=2**-10)
        tensor.copy_(torch.where(is_near & decided.isfinite(), tensor, decided))
