"""Compares gk with ATen on the ops that a function runs, in a hundredth of torch.compile's time.

The function runs once, functionalized as AOTAutograd would have it. Its ATen calls are written down
as an FX graph with eager's own results as metadata, and gk compiles that graph.
"""

import functools
import operator
from types import SimpleNamespace

import oracle
import torch
from support import clone_arguments, tensors_in
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map_only

from torch_gk._extension import extension
from torch_gk._transcribe import transcribe


class _Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.graph = fx.Graph()
        self._nodes = {}

    def node_of(self, tensor):
        """A tensor that no recorded op has made is an input."""
        if id(tensor) not in self._nodes:
            self._bind(self.graph.placeholder("x"), tensor)
        return self._nodes[id(tensor)]

    def _bind(self, node, value):
        node.meta["val"] = value
        if isinstance(value, torch.Tensor):
            self._nodes[id(value)] = node
        elif isinstance(value, list | tuple):
            for index, element in enumerate(value):
                if element is not None:
                    self._bind(self.graph.call_function(operator.getitem, (node, index)), element)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        # What `.item()` gives is a constant to the ops that follow.
        if not isinstance(result, int | float | complex):
            arguments = fx.node.map_aggregate(
                (args, kwargs or {}),
                lambda x: self.node_of(x) if isinstance(x, torch.Tensor) else x,
            )
            self._bind(self.graph.call_function(op, *arguments), result)
        return result


def _wrap(tensor):
    return torch._to_functional_tensor(tensor.detach()).requires_grad_(tensor.requires_grad)


def _unwrap(tensor):
    if not torch._is_functional_tensor(tensor):
        return tensor
    torch._sync(tensor)
    return torch._from_functional_tensor(tensor)


def _gradients(outputs, inputs):
    roots = [x for x in outputs if x.requires_grad]
    leaves = [x for x in inputs if x.requires_grad]
    if not roots or not leaves:
        return []
    with _disable_current_modes():
        seeds = [(torch.arange(x.numel()) % 7 / 4 - 0.625).to(x).view(x.shape) for x in roots]
    return list(torch.autograd.grad(roots, leaves, seeds, materialize_grads=True))


class Recording:
    """The graph of `fn(*args)`, which also writes mutated inputs and returns the gradients."""

    def __init__(self, fn, *args):
        args = tree_map_only(torch.Tensor, _wrap, args)
        inputs = tensors_in(args)
        originals = [_unwrap(x) for x in inputs]
        with enable_python_dispatcher(), _Recorder() as recorder:
            torch._enable_functionalization(reapply_views=True)
            try:
                outputs = tensors_in(fn(*args))
                results = [_unwrap(x) for x in outputs]
                forward_nodes = set(recorder.graph.nodes)
                results += map(_unwrap, _gradients(outputs, inputs))
                updated = [_unwrap(x) for x in inputs]
            finally:
                torch._disable_functionalization()

        self.graph = graph = recorder.graph
        result_nodes = [recorder.node_of(x) for x in results]
        for old, new in zip(originals, updated, strict=True):
            if new is not old:
                operands = recorder.node_of(old), recorder.node_of(new)
                graph.call_function(torch.ops.aten.copy_.default, operands).meta["val"] = old
        graph.output(result_nodes)
        self._inputs = [node.meta["val"] for node in graph.find_nodes(op="placeholder")]
        self._forward_nodes = forward_nodes
        self.has_gradients = len(results) > len(outputs)

    @functools.cached_property
    def transcription(self):
        return transcribe(SimpleNamespace(graph=self.graph))

    def is_forward(self, step):
        return any(self.transcription.nodes[i] in self._forward_nodes for i in step.positions)

    def run(self, flags=""):
        """Compiles the graph and runs it. Returns the program and its outcome."""
        options = extension().Options(f"--strict --fallback_random {flags}")
        program = extension().Program(
            self.transcription.text, options, self.transcription.constants
        )
        got = self._outcome(program)
        assert not program.unfused_runs, "the call ran unfused"
        return program, got

    def assert_eagers(self, got):
        oracle.assert_matches(got, self.replay(), self.replay)

    def replay(self):
        """The outcome of the graph in ATen."""
        return self._outcome(self._interpret)

    def _interpret(self, inputs):
        values = dict(zip(self.graph.find_nodes(op="placeholder"), inputs, strict=True))
        for node in self.graph.nodes:
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.get)
            if node.op == "call_function":
                values[node] = node.target(*args, **kwargs)
        return args[0]

    def _outcome(self, run):
        with _disable_current_modes():
            inputs = clone_arguments(self._inputs)
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            return {"inputs": inputs, "outputs": list(run(list(inputs)))}
