"""Runs PyTorch's OpInfo database through gk. `make opinfo` runs all and writes docs/coverage.md."""

import argparse
import collections
import dataclasses
import functools
import itertools
import logging
import math
import pickle
import random
import sys
import warnings
from pathlib import Path

import oracle
import torch
from coverage_page import coverage_page, is_fused
from recording import Recording
from support import Compiled, check_through_tracing, op_name, tensors_in
from torch.testing._internal.common_methods_invocations import op_db

FLOATS = torch.float32, torch.float64, torch.float16, torch.bfloat16
DTYPES = *FLOATS, torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool
MODES = ["dtypes", "special", "dynamic"]
FLOAT32_SAMPLES = 12
OTHER_SAMPLES = 4
# NaN, zeros of both signs, and where activations bend.
SPECIAL_VALUES = [math.nan, 0.0, -0.0, 1.0, -1.0, 0.5, 3.0, -3.0, 6.0]
HUGE_VALUES = [math.inf, -math.inf, 100.0, -100.0]
MAX_ELEMENTS = 20_000

SKIPPED = {
    "The result is uninitialized memory.": [
        "empty",
        "empty_like",
        "empty_permuted",
        "empty_strided",
        "new_empty",
        "new_empty_strided",
    ],
}
NO_HUGE_VALUES = (
    "Where an operand is infinite or an intermediate overflows, eager's formula gives NaN and "
    "gk's gives the limit.",
    (
        "var_mean",
        "std_mean",
        "layer_norm",
        "batch_norm",
        "instance_norm",
        "group_norm",
        ".glu",
        "soft_margin_loss",
    ),
)


@dataclasses.dataclass
class Result:
    name: str
    samples: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    # The ops that went to ATen in each case that ran: a dtype's name, "backward" or "dynamic".
    fallbacks: dict[str, set[str]] = dataclasses.field(default_factory=dict)
    has_kernels: bool = False
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)
    failures: list[str] = dataclasses.field(default_factory=list)
    elements: collections.Counter = dataclasses.field(default_factory=collections.Counter)

    def note(self, case, steps):
        self.has_kernels |= any(step.kind == "kernel" for step in steps)
        left = {op_name(step) for step in steps if step.kind == "fallback" and not _is_view(step)}
        self.fallbacks.setdefault(case, set()).update(left)

    def fail(self, case, sample, error):
        self.failures.append(f"{self.name}, {case}: {sample.summary()}\n    {error}")


def _is_view(step):
    namespace, *name = step.name.split(".")
    return namespace == "aten" and getattr(getattr(torch.ops.aten, name[0]), name[1]).is_view


def _tensors(sample):
    return tensors_in((sample.input, sample.args, sample.kwargs))


def _samples(op, dtype, count, rng):
    differentiable = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    torch.manual_seed(rng.getrandbits(32))
    samples = op.sample_inputs("cpu", dtype, differentiable and dtype in FLOATS, set_seed=False)
    samples = [
        sample
        for sample in itertools.islice(samples, 200)
        if all(x.numel() <= MAX_ELEMENTS and x.layout is torch.strided for x in _tensors(sample))
    ]
    return rng.sample(samples, min(count, len(samples)))


def _with_special_values(sample, choices, rng):
    def salt(x):
        if not isinstance(x, torch.Tensor) or not x.is_floating_point():
            return x
        values = x.detach().flatten().clone()
        for _ in range(len(values) and rng.choice([1, 2, len(values) // 2])):
            values[rng.randrange(len(values))] = rng.choice(choices)
        return values.view(x.shape).requires_grad_(x.requires_grad)

    return sample.transform(salt)


def _as_function(op):
    return lambda first, args, kwargs: op(first, *args, **kwargs)


def _check_recorded(op, dtype, sample, result):
    case = str(dtype).removeprefix("torch.")
    try:
        recording = Recording(_as_function(op), sample.input, sample.args, sample.kwargs)
    except Exception:
        result.skipped[case] = "PyTorch cannot run, functionalize or differentiate a sample."
        return
    try:
        program, got = recording.run()
        recording.assert_eagers(got)
    except Exception as error:
        result.fail(case, sample, error)
        return
    result.samples["static"] += 1
    result.samples["gradients"] += recording.has_gradients
    steps = program.steps()
    for step in steps:
        if step.reason.startswith("gk infers"):
            result.fail(case, sample, step.reason)
    result.note(case, [step for step in steps if recording.is_forward(step)])
    if recording.has_gradients and dtype is torch.float32:
        result.note("backward", [step for step in steps if not recording.is_forward(step)])


def _check_dynamic(op, sample, result):
    """The whole way through torch.compile, with symbolic sizes and numbers."""
    target = op.op
    args = sample.input, sample.args, sample.kwargs

    def fn(first, args, kwargs):
        return target(first, *args, **kwargs)

    torch._dynamo.reset()
    compiled = Compiled(fn, dynamic=True, options={"fallback_random": True})
    try:
        if not check_through_tracing(compiled, args):
            result.skipped["dynamic"] = 'It fails with `backend="aot_eager"` too.'
            return
    except Exception as error:
        result.fail("dynamic", sample, error)
        return
    result.samples["dynamic"] += 1
    forward = [graph for graph in compiled.graphs if graph.phase != "backward"]
    result.note("dynamic", [step for graph in forward for step in graph.steps()])


def check_entry(op, seed, modes):
    result = Result(op.full_name)
    if reason := next((why for why, names in SKIPPED.items() if op.full_name in names), None):
        result.skipped["all"] = reason
        return result
    oracle.tally.clear()
    rng = random.Random(f"{seed} {op.full_name}")
    special = SPECIAL_VALUES + HUGE_VALUES
    if any(name in op.name for name in NO_HUGE_VALUES[1]):
        special, result.skipped["huge values"] = SPECIAL_VALUES, NO_HUGE_VALUES[0]
    dtypes = [dtype for dtype in DTYPES if dtype in op.supported_dtypes("cpu")]
    for dtype in dtypes:
        samples = _samples(op, dtype, FLOAT32_SAMPLES if dtype is dtypes[0] else OTHER_SAMPLES, rng)
        for index, sample in enumerate(samples):
            # as_strided would address other elements.
            if index % 2 and "as_strided" not in op.name:
                sample = sample.noncontiguous()
            _check_recorded(op, dtype, sample, result)
        if not result.has_kernels and any(result.fallbacks.values()):
            break
        if "special" in modes and dtype in FLOATS and not any(result.fallbacks.values()):
            for sample in samples:
                _check_recorded(op, dtype, _with_special_values(sample, special, rng), result)
        if "dynamic" in modes and samples and dtype is dtypes[0]:
            largest = max(samples, key=lambda s: sum(x.dim() for x in _tensors(s) if x.numel() > 1))
            _check_dynamic(op, largest, result)
        if "dtypes" not in modes:
            break
    if not result.samples and not result.skipped and not result.failures:
        result.skipped["all"] = "It has no small, dense sample of a real dtype on CPU."
    result.elements.update(oracle.tally)
    return result


def _check_unless_kept(op, seed, modes, folder):
    path = folder / f"{op.full_name}-{seed}-{'-'.join(modes)}.pickle"
    if path.exists():
        return pickle.loads(path.read_bytes())
    result = check_entry(op, seed, modes)
    if not result.failures:
        folder.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(result))
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="entries to run (default: all)")
    parser.add_argument("--seed", type=int, default=0, help="picks the entries and their samples")
    parser.add_argument("--entries", type=int, help="run only so many")
    parser.add_argument("--modes", nargs="*", choices=MODES, default=MODES, help="beyond float32")
    parser.add_argument("--page", type=Path, help="where to write the coverage table")
    parser.add_argument("--keep", type=Path, help="a folder for the entries that passed, to resume")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable()
    torch.set_num_threads(1)

    ops = [op for op in op_db if not arguments.names or op.full_name in arguments.names]
    if arguments.entries:
        ops = random.Random(arguments.seed).sample(ops, arguments.entries)
    check = check_entry
    if arguments.keep:
        check = functools.partial(_check_unless_kept, folder=arguments.keep)
    results = []
    for op in ops:
        results.append(check(op, arguments.seed, arguments.modes))
        for failure in results[-1].failures:
            print(failure, flush=True)
    if arguments.page:
        arguments.page.write_text(coverage_page(results))
    fused = sum(map(is_fused, results))
    failures = sum(len(result.failures) for result in results)
    print(oracle.summary(sum((result.elements for result in results), collections.Counter())))
    print(f"{len(results)} entries, {fused} fully fused in float32, {failures} wrong samples")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
