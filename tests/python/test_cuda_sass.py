"""What NVRTC makes of the workloads at full size, for real GPUs."""

import math
import re

import cuda_report
import pytest
import torch
import torch.nn.functional as F
from cuda_support import needs_gpu

from benchmarks.suites import BUILDERS, SUITES
from benchmarks.workload import Workload

pytestmark = [needs_gpu, pytest.mark.skipif(not cuda_report.PROGRAM.exists(), reason="not built")]


def on_rows(fn, width):
    return lambda on: Workload(fn, [(on.randn((1 << 28) // width, width),)])


def gelu_by_hand(x):
    return 0.5 * x * (1.0 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


OTHERS = {
    "dropout": on_rows(lambda x: F.dropout(x, 0.1), 1024),
    "gelu": on_rows(lambda x: F.gelu(x), 1024),
    "gelu_by_hand": on_rows(gelu_by_hand, 1024),
    "narrow_softmax": on_rows(lambda x: x.softmax(1), 24),
    "large_vocabulary": on_rows(lambda x: F.cross_entropy(x.float(), x[:, 0].long()), 151_936),
}

# For each launch that fills the GPU: its schedule, the most instructions for an element, and the
# least share of its accesses' bytes that move 16 at a time. At copy speed, an H100 has time for 10
# instructions a byte, and an H200 for 7.
BUDGETS = {
    "bias_gelu": [("pointwise", 18, 1)],
    "swiglu": [("pointwise", 16, 1)],
    "add_layer_norm": [("rows in registers", 25, 1)],
    "add_layer_norm_train": [
        ("rows in registers", 29, 0.9),
        ("rows in registers, column", 34, 0.9),
    ],
    "rms_norm_rows": [("rows in registers", 13, 1)],
    "masked_softmax": [("rows in registers", 20, 0.8)],
    "rope": [("pointwise", 22, 1)],
    "cross_entropy_train": [("looped rows, peeled, online", 11, 1), ("pointwise", 20, 0.5)],
    "adam_update": [("pointwise", 50, 1)],
    "column_moments": [("interleaved looped rows in", 7, 1)],
    "transpose_add": [("transpose", 7, 1)],
    "group_norm_silu": [("rows in shared memory", 26, 0.85)],
    "dropout": [("pointwise", 22, 0.8)],
    "gelu": [("pointwise", 23, 1)],
    "gelu_by_hand": [("pointwise", 24, 1)],
    # The threads of a warp then cover neighbouring rows with no gap, and so whole sectors.
    "narrow_softmax": [("rows in registers: .* 4 to a row, 1 tiles", 25, 1)],
    "large_vocabulary": [("looped rows, online", 11, 1)],
}
PREFETCHING = {"add_layer_norm_train", "group_norm_silu"}


def assert_no_spills(launches, folder):
    assert {launch.ptxas_figure(folder, "bytes spill stores") for launch in launches} == {0}


@pytest.mark.parametrize("name", [*(builder.__name__ for builder in SUITES["kernels"]), *OTHERS])
def test_kernels_move_vectors_within_their_budget_of_instructions(name, tmp_path):
    launches, calls = cuda_report.report((BUILDERS | OTHERS)[name], tmp_path)
    assert set(calls) <= {"aten.randint.low"}
    assert_no_spills(launches, tmp_path)
    large = [launch for launch in launches if int(launch.blocks) > 132]
    for launch, (schedule, most, least) in zip(large, BUDGETS[name], strict=True):
        instructions, wide = launch.costs(tmp_path)
        assert re.match(schedule, launch.schedule)
        assert instructions <= most and wide >= least
    opcodes = large[-1].hot_opcodes(tmp_path)
    assert any(op.startswith("CCTL") and "PF2" in op for op in opcodes) == (name in PREFETCHING)
    if name == "large_vocabulary":
        assert sum(op.startswith("LDG") for op in opcodes) == 4, "one batch, in one loop"


def test_a_training_step_compiles_without_spills(tmp_path):
    launches, calls = cuda_report.report(BUILDERS["llama_train"], tmp_path)
    assert [x for x in calls if not re.search(r"\.b?mm\.|attention|embedding_dense", x)] == []
    assert_no_spills(launches, tmp_path)
