"""The option `verify`: runs each fused kernel beside ATen, and reports the first that differs."""

import operator
import tempfile
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from ._extension import extension
from ._transcribe import Transcription, transcribe

aten = torch.ops.aten

_TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
# Rounding differences add up over a whole graph.
_WHOLE_GRAPH_SLACK = 10

_SCRIPT = '''\
"""Compares torch_gk with eager on the ops of one kernel."""

import math
import operator
import os
from math import inf, nan
from pathlib import Path

import torch
from torch import device

import torch_gk
{code}

os.environ["TORCH_GK_FLAGS"] = {flags!r}
inputs = torch.load(Path(__file__).with_name("inputs.pt"), weights_only=False)
torch.manual_seed(0)
want = forward(None, *inputs)
torch.manual_seed(0)
got = torch.compile(forward, backend="gk", dynamic={dynamic})(None, *inputs)
torch.testing.assert_close(got, want, equal_nan=True)
'''


class _Reference(fx.Interpreter):
    """Runs a graph through ATen and keeps every value, so it writes to no input."""

    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return (aten.copy.default if target is aten.copy_.default else target)(*args, **kwargs)


class _Region:
    """Some nodes of a graph as a graph of their own."""

    def __init__(self, name: str, graph: fx.Graph, members: Collection[fx.Node]) -> None:
        self.name = name
        nodes = [node for node in graph.nodes if _belongs(node, members)]
        inside = set(nodes)
        operands = (operand for node in nodes for operand in node.all_input_nodes)
        self.inputs = list(dict.fromkeys(node for node in operands if node not in inside))
        self.outputs = [node for node in nodes if not inside.issuperset(node.users)]

        part, copies = fx.Graph(), {}
        for node in self.inputs:
            copies[node] = part.placeholder(node.name)
            copies[node].meta["val"] = node.meta.get("val")
        for node in nodes:
            copies[node] = part.node_copy(node, copies.__getitem__)
        part.output([copies[node] for node in self.outputs])
        self.module = fx.GraphModule(torch.nn.Module(), part)

    def fail(self, node: fx.Node, difference: str, values: dict[fx.Node, Any], flags: str) -> None:
        folder = Path(tempfile.mkdtemp(prefix="torch_gk_"))
        torch.save([values[operand] for operand in self.inputs], folder / "inputs.pt")
        dynamic = any(isinstance(x.meta.get("val"), torch.SymInt) for x in node.graph.nodes)
        script = folder / "reproduce.py"
        script.write_text(_SCRIPT.format(code=self.module.code, flags=flags, dynamic=dynamic))
        raise RuntimeError(
            f"{self.name} differs from ATen in {node.name} = {node.target}: {difference}.\n"
            f"To reproduce it, run: python {script}"
        )


def _belongs(node: fx.Node, members: Collection[fx.Node]) -> bool:
    if node.target is operator.getitem:
        return node.args[0] in members
    return node in members and node.op == "call_function" and node.target is not aten.copy_.default


def _magnitude(tensor: torch.Tensor) -> float:
    return tensor.nan_to_num(0, 0, 0).abs().max().item() if tensor.numel() else 0


def _difference(got: Any, want: Any, operands: list[Any], slack: float = 1) -> str | None:
    """Allows for rounding at the size of the result or, where terms cancel, of the operands."""
    if not isinstance(want, torch.Tensor):
        return None
    tolerance = slack * _TOLERANCES.get(want.dtype, 0)
    floats = [x for x in operands if isinstance(x, torch.Tensor) and x.dtype in _TOLERANCES]
    scale = min(1, max(map(_magnitude, floats), default=0))
    atol = tolerance and tolerance * max(scale, _magnitude(want))
    try:
        torch.testing.assert_close(got, want, rtol=0, atol=atol, equal_nan=True)
    except AssertionError as error:
        return " ".join(str(error).split())
    return None


def verified(
    program: Any, module: fx.GraphModule, transcription: Transcription, options: Any
) -> Callable[[list[Any]], Any]:
    """`program`, checked on every call.

    Each kernel's ops are compiled on their own and given ATen's operands, so that a difference
    cannot come from earlier ones. Then the program's own results are compared.
    """
    graph = module.graph
    flags = str(extension().Options(str(options), [("verify", "false")]))
    whole = _Region("the graph", graph, set(graph.nodes))
    writes = graph.find_nodes(op="call_function", target=aten.copy_.default)
    kernels = []
    for step in program.steps():
        if step.kind == "kernel":
            members = {node for i in step.positions if (node := transcription.nodes[i])}
            region = _Region(f"kernel {step.name}", graph, members)
            part = transcribe(region.module)
            kernels.append((region, extension().Program(part.text, options, part.constants)))

    def run(inputs: list[Any]) -> Any:
        given = dict(zip(graph.find_nodes(op="placeholder"), inputs, strict=True))
        written = {write.args[0] for write in writes}
        values = _run_reference(
            module, [x.clone() if n in written else x for n, x in given.items()]
        )
        for region, kernel in kernels:
            operands = [values[node] for node in region.inputs]
            for node, got in zip(region.outputs, kernel(list(operands)), strict=True):
                if difference := _difference(got, values[node], operands):
                    region.fail(node, difference, values, flags)

        outputs = program(inputs)
        returned: Any = graph.output_node().args[0]
        results = [*zip(returned, outputs, strict=True)]
        results += [(write, given[write.args[0]]) for write in writes if write.args[0] in given]
        for node, got in results:
            want = values.get(node)
            # An index may follow from a near tie, and an output may view a written input.
            if getattr(want, "dtype", None) in _TOLERANCES and not _views(got, given, written):
                operands = list(given.values())
                if difference := _difference(got, want, operands, _WHOLE_GRAPH_SLACK):
                    whole.fail(node, difference, values, flags)
        return outputs

    return run


def _views(tensor: torch.Tensor, given: dict[fx.Node, Any], written: Collection[Any]) -> bool:
    bases = (given[node] for node in written if node in given)
    storage = tensor.untyped_storage()
    return any(tensor is not base and base.untyped_storage() is storage for base in bases)


def _run_reference(module: fx.GraphModule, inputs: Sequence[Any]) -> dict[fx.Node, Any]:
    """Every node's value. The program then draws the same random numbers."""
    devices = {x.device for x in tree_leaves(inputs) if isinstance(x, torch.Tensor) and x.is_cuda}
    reference = _Reference(module, garbage_collect_values=False)
    with torch.random.fork_rng(devices=list(devices)), torch.no_grad():
        reference.run(*inputs)
    return reference.env
