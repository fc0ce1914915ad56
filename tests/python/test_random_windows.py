"""Random convolutions and poolings match eager, forward and backward.

GK_RANDOM_WINDOWS is a count of seeds, or a range such as 200:400.
"""

import os

import pytest
import torch
from random_windows import case_of
from support import Compiled, op_name

*FIRST, END = map(int, os.environ.get("GK_RANDOM_WINDOWS", "60").split(":"))
# Tracing them together is quicker.
GROUP = int(os.environ.get("GK_RANDOM_WINDOWS_GROUP", "20"))
# Alone, or in bfloat16 on some processors, these may be faster in ATen.
ASKED_FOR = "convolution,convolution_backward,avg_pool2d,adaptive_avg_pool2d"
LEFT_TO_ATEN = ("in three dimensions", "depthwise filter's gradient", "overlap much", "a view")


class WithDynamicImages(Compiled):
    """`dynamic=True` would make strides and dilations dynamic too."""

    def __call__(self, operands):
        for image, *_ in operands:
            torch._dynamo.maybe_mark_dynamic(image, [0, image.dim() - 1])
        return super().__call__(operands)


def check_seeds(seeds, kind):
    cases = [case_of(seed) for seed in seeds]
    ops = [case.op for case in cases]

    def run(operands):
        return [op(*given) for op, given in zip(ops, operands, strict=True)]

    compiled = kind(run, options={"enable_cluster_ops": ASKED_FOR})
    try:
        compiled.assert_matches_eager([case.operands for case in cases])
    except Exception as error:
        error.add_note("\n".join(map("{}: {}".format, seeds, cases)))
        raise
    excused = [s for s in compiled.fallbacks if any(why in s.reason for why in LEFT_TO_ATEN)]
    # Autograd's, for the view through which a global average keeps its channels last.
    if any(set(op.keywords.get("output_size", ())) == {1} for op in ops):
        excused += [s for s in compiled.fallbacks if op_name(s) == "as_strided_scatter"]
    compiled.assert_fused([op_name(step) for step in excused])


@pytest.mark.parametrize("first", range(sum(FIRST), END, GROUP))
def test_static_sizes(first):
    check_seeds(range(first, first + GROUP), Compiled)


def test_dynamic_sizes():
    check_seeds(range(sum(FIRST), sum(FIRST) + 8), WithDynamicImages)
