"""Random programs give eager's answers on every engine. `make random-graphs` runs many more.

GK_RANDOM_GRAPHS holds the number of seeds, or a range of them such as 5000:20000.
"""

import os
import random
import warnings

import oracle
import pytest
import torch
from cuda_support import assuming_multiprocessors, needs_gpu
from random_graphs import SIZES, random_graph
from recording import Recording
from support import Compiled, assert_matches, check_through_tracing, outcome

SEEDS = range(*map(int, os.environ.get("GK_RANDOM_GRAPHS", "500").split(":")))
BLOCKS = [SEEDS[start : start + 100] for start in range(0, len(SEEDS), 100)]
# The slow checks take one seed in so many.
SLOW = 50
OTHER_SIZES = 6

in_blocks = pytest.mark.parametrize("seeds", BLOCKS, ids=lambda x: f"{x.start}:{x.stop}")


def record(graph, device="cpu"):
    fn, make_inputs = graph.define()
    try:
        with torch.device(device):
            return Recording(fn, *make_inputs(*graph.sizes))
    except RuntimeError:
        # PyTorch cannot functionalize or differentiate every write through a view.
        return None


def check_cpu(graph):
    if not (recording := record(graph)):
        return False
    _, jit = recording.run()
    _, vm = recording.run("--kernel_generator=vm")
    recording.assert_eagers(jit)
    oracle.assert_identical(vm, jit)
    return True


def check_cuda(graph):
    if not (recording := record(graph, "cuda")):
        return False
    with assuming_multiprocessors(132 if graph.sizes[0] % 2 else 1):
        recording.assert_eagers(recording.run()[1])
    return True


def check_dynamic(graph):
    """The whole way through torch.compile, and then at other sizes that its guards admit."""
    fn, make_inputs = graph.define()
    torch._dynamo.reset()
    compiled = Compiled(fn, dynamic=True)
    if not (reference := check_through_tracing(compiled, make_inputs(*graph.sizes))):
        return False
    rng = random.Random(graph.source)
    for _ in range(OTHER_SIZES):
        sizes = [rng.choice([n, n + 4, n * 2, rng.choice(SIZES[:-2])]) for n in graph.sizes]
        args = make_inputs(*sizes)
        try:
            outcome(fn, args)
        except (RuntimeError, IndexError, ValueError):
            continue
        try:
            with torch.compiler.set_stance("fail_on_recompile"):
                assert_matches(compiled, reference, args)
        except RuntimeError as error:
            if "fail_on_recompile" not in str(error):
                raise
    assert not any(each.program.unfused_runs for each in compiled.graphs), "a call ran unfused"
    return True


def shrink(check, graph, error):
    """The smallest part of `graph` that still fails, and its error."""
    for smaller in graph.smaller_graphs():
        try:
            check(smaller)
        except Exception as another:
            if type(another) is type(error):
                return shrink(check, smaller, another)
    return graph, error


def check_all(check, seeds):
    """`check` says whether PyTorch could run a graph. A seed draws again until it can."""
    failures = []
    for seed in seeds:
        for attempt in range(10):
            with warnings.catch_warnings(action="ignore"):
                graph = random_graph(f"{seed} {attempt}")
                try:
                    if check(graph):
                        break
                except Exception as error:
                    graph, cause = shrink(check, graph, error)
                    failures.append(f"# Seed {seed}\n{graph.source}{type(cause).__name__}: {cause}")
                    break
        else:
            failures.append(f"# Seed {seed} gives no graph that PyTorch can run")
    if failures:
        pytest.fail("\n\n".join(failures), pytrace=False)


@in_blocks
def test_jit_and_vm(seeds):
    check_all(check_cpu, seeds)


@in_blocks
def test_dynamic_shapes(seeds):
    check_all(check_dynamic, seeds[::SLOW])


@needs_gpu
@in_blocks
def test_cuda(seeds):
    check_all(check_cuda, seeds[::SLOW])
