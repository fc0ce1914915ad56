"""Writes docs/coverage.md from the results of opinfo.py."""

import collections
import textwrap

import torch

SHORT_DTYPES = {
    "float64": "f64",
    "float32": "f32",
    "float16": "f16",
    "bfloat16": "bf16",
    "int64": "i64",
    "int32": "i32",
    "int16": "i16",
    "int8": "i8",
    "uint8": "u8",
    "bool": "bool",
}
COUNTS = "static", "gradients", "dynamic", "identical", "bounded", "excused"
PAGE = """\
# Coverage

`make opinfo` runs PyTorch's own op tests, its OpInfo database, through gk on CPU and writes this
page. An entry that does not fuse still works: it runs through ATen. [Testing](testing.md) says how
the answers are compared.

| With torch {version} | |
|---|--:|
| Entries | {entries} |
| Fully fused in float32 | {fused} |
| Partly fused | {partly} |
| Samples compared with static sizes | {static} |
| Of those, with gradients | {gradients} |
| Samples compared through `torch.compile(dynamic=True)` | {dynamic} |
| Elements with eager's bits | {identical} |
| Elements within the bound | {bounded} |
| Elements excused | {excused} |
| Wrong answers | {failures} |

## Entries with a kernel

The last three columns give the ops that still go to ATen: with static sizes in any dtype, in the
float32 backward, and with dynamic sizes.

| Entry | Fully fused in | Forward | Backward | Dynamic |
|---|---|---|---|---|
{rows}

## Entries that only give a view or a Python value

{views}

## Entries that run through ATen

Random ops are here because the run sets `fallback_random`, to compare them with eager.

{unfused}

## Skipped

| Cases | Reason | Entries |
|---|---|---|
{skipped}
"""


def is_fused(result):
    return result.has_kernels and result.fallbacks.get("float32") == set()


def _code(names):
    return ", ".join(f"`{name}`" for name in sorted(names))


def _paragraph(results):
    return textwrap.fill(_code(result.name for result in results), 100, break_long_words=False)


def _row(result):
    ran = {short: result.fallbacks[x] for x, short in SHORT_DTYPES.items() if x in result.fallbacks}
    fused = [short for short, left in ran.items() if not left]
    cells = [
        f"`{result.name}`",
        "all" if len(fused) == len(SHORT_DTYPES) else " ".join(fused),
        _code(set().union(*ran.values())),
        _code(result.fallbacks.get("backward", ())),
        _code(result.fallbacks["dynamic"]) if "dynamic" in result.fallbacks else "not run",
    ]
    return f"| {' | '.join(cells)} |"


def _skipped_rows(results):
    names = collections.defaultdict(set)
    for result in results:
        for case, reason in result.skipped.items():
            names["some samples" if case in SHORT_DTYPES else case, reason].add(result.name)
    return [f"| {case} | {why} | {_code(names[case, why])} |" for case, why in sorted(names)]


def coverage_page(results):
    results = sorted(results, key=lambda result: result.name.lower())
    with_kernels = [result for result in results if result.has_kernels]
    others = [result for result in results if result.fallbacks and not result.has_kernels]
    counts = sum((result.samples + result.elements for result in results), collections.Counter())
    return PAGE.format(
        version=torch.__version__.split("+")[0],
        entries=len(results),
        fused=sum(map(is_fused, results)),
        partly=sum(bool(result.fallbacks.get("float32")) for result in with_kernels),
        **{kind: f"{counts[kind]:,}" for kind in COUNTS},
        failures=sum(len(result.failures) for result in results),
        rows="\n".join(map(_row, with_kernels)),
        views=_paragraph(result for result in others if not any(result.fallbacks.values())),
        unfused=_paragraph(result for result in others if any(result.fallbacks.values())),
        skipped="\n".join(_skipped_rows(results)),
    )
