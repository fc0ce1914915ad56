"""Compiles a function strictly, compares it with eager, and asserts that it was fused."""

import copy
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import oracle
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import torch_gk
from torch_gk._backend import observe
from torch_gk._extension import extension


def op_name(step):
    """The op's name without namespace and overload, such as mm."""
    return step.name.split(".")[1]


def tensors_in(tree):
    return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor)]


def whole(*shape, dtype=torch.float32, grad=False):
    """Small whole numbers, which sum exactly in any order."""
    return torch.randint(-3, 4, shape).to(dtype).requires_grad_(grad)


class Compiled:
    """A compiled function that remembers the graphs it compiled."""

    def __init__(self, fn, *, options=None, dynamic=None, fullgraph=True):
        self.fn = fn
        self.graphs = []
        self._compiled = torch.compile(
            fn,
            backend="gk",
            options={"strict": True, **(options or {})},
            dynamic=dynamic,
            fullgraph=fullgraph,
        )

    def __call__(self, *args, **kwargs):
        with observe(self.graphs):
            return self._compiled(*args, **kwargs)

    def steps(self, kind):
        return [step for graph in self.graphs for step in graph.steps() if step.kind == kind]

    @property
    def kernels(self):
        return self.steps("kernel")

    @property
    def fallbacks(self):
        return self.steps("fallback")

    def assert_fused(self, fallbacks=(), kernels=None):
        """Only the ops named in `fallbacks` ("sort", "topk") may have gone to ATen."""
        assert self.graphs, "nothing was compiled"
        unexpected = {s.name: s.reason for s in self.fallbacks if op_name(s) not in fallbacks}
        assert not unexpected, f"not fused: {unexpected}"
        assert not any(graph.program.unfused_runs for graph in self.graphs), "a call ran unfused"
        if kernels is not None:
            assert len(self.kernels) == kernels, [kernel.name for kernel in self.kernels]

    def assert_matches_eager(self, *args, exact=False, **tolerances):
        """Compares outputs, mutated inputs and gradients, each side on a copy of `args`.

        The oracle judges the values, unless `rtol` and `atol` are given.
        """
        want, got = outcome(self.fn, args), outcome(self, args)
        if exact:
            torch.testing.assert_close(got, want, equal_nan=True, rtol=0, atol=0)
        if tolerances:
            oracle.assert_same_memory(got, want)
            torch.testing.assert_close(got, want, equal_nan=True, **tolerances)
        else:
            oracle.assert_matches(got, want, lambda: outcome(self.fn, args))


def outcome(fn, args):
    """All that a call of `fn` can be seen to do. A module gets its old buffers back."""
    args = clone_arguments(args)
    module = fn.fn if isinstance(fn, Compiled) else fn
    module = module if isinstance(module, torch.nn.Module) else torch.nn.Module()
    before = [buffer.clone() for buffer in module.buffers()]
    with torch.random.fork_rng(devices=[]):
        outputs = [x for x in tree_leaves(fn(*args)) if isinstance(x, torch.Tensor | int | float)]
    inputs = tensors_in(args)
    roots = [x for x in outputs if isinstance(x, torch.Tensor) and x.requires_grad]
    leaves = [x for x in [*inputs, *module.parameters()] if x.requires_grad]
    gradients = []
    if roots and leaves:
        seeds = list(map(gradient_seed, roots))
        gradients = list(torch.autograd.grad(roots, leaves, seeds, materialize_grads=True))
    seen = {"outputs": outputs, "inputs": inputs, "gradients": gradients}
    seen["requires_grad"] = [getattr(x, "requires_grad", False) for x in outputs]
    seen["buffers"] = [buffer.clone() for buffer in module.buffers()]
    for buffer, old in zip(module.buffers(), before, strict=True):
        buffer.data.copy_(old)
    return tree_map_only(torch.Tensor, torch.detach, seen)


def gradient_seed(like):
    """Multiples of 1/16, so that a gradient of small whole numbers adds up exactly."""
    return (torch.arange(like.numel()) * 5 % 17 / 16 + 0.5).to(like).view(like.shape)


def clone_arguments(args):
    """A deep copy that keeps strides, storage offsets and aliasing."""
    storages = {}

    def clone(tensor):
        source = tensor.untyped_storage()
        if source._cdata not in storages:
            storages[source._cdata] = source.clone()
        twin = tensor.new_empty(0)
        twin.set_(storages[source._cdata], tensor.storage_offset(), tensor.shape, tensor.stride())
        return twin.requires_grad_(tensor.requires_grad)

    return copy.deepcopy(args, {id(x): clone(x) for x in tensors_in(args)})


def check(fn, *args, options=None, dynamic=None, fallbacks=(), kernels=None, **comparison):
    """Compiles `fn`, and asserts eager's answers on `args` and fusion.

    `comparison` is `exact=True`, or `rtol` and `atol`. The result can be called again.
    """
    compiled = Compiled(fn, options=options, dynamic=dynamic)
    compiled.assert_matches_eager(*args, **comparison)
    compiled.assert_fused(fallbacks, kernels)
    return compiled


def assert_matches(candidate, reference, args):
    got, want = outcome(candidate, args), outcome(reference, args)
    oracle.assert_matches(got, want, lambda: outcome(reference, args))


def check_through_tracing(compiled, args):
    """Compares with eager or, where tracing alone changes eager's answer, with `aot_eager`.

    `compiled` has dynamic sizes. Returns what it matched, or None if PyTorch cannot trace it.
    """
    try:
        assert_matches(compiled, compiled.fn, args)
    except Exception:
        traced = torch.compile(compiled.fn, backend="aot_eager", dynamic=True, fullgraph=True)
        try:
            assert_matches(traced, compiled.fn, args)
        except AssertionError:
            assert_matches(compiled, traced, args)
            return traced
        except Exception:
            return None
        raise
    return compiled.fn


def program(text, flags="--strict"):
    """Compiles the text form directly. The result takes its inputs in a list."""
    return extension().Program(text, extension().Options(flags), [])


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def run_python(source, timeout=300, **environment):
    """Runs `source` in a process of its own, which must succeed, and returns what it printed."""
    path = os.pathsep.join([str(Path(torch_gk.__file__).parents[1]), *sys.path])
    env = {**os.environ, "PYTHONPATH": path, **environment}
    command = [sys.executable, "-c", textwrap.dedent(source)]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=timeout)
    assert done.returncode == 0, done.stderr
    return done.stdout
