"""Which values of an FX graph of ATen ops share memory, and which inputs it writes."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true


@dataclasses.dataclass(frozen=True)
class Amends:
    """What eager records of aliases and writes, and neither a Program nor AOTAutograd does."""

    # Inputs whose version advances. AOTAutograd sees to that for a forward only.
    written: list[int] = dataclasses.field(default_factory=list)
    # Outputs such as `y.detach()` beside `y`, which a Program may give as one tensor object.
    twins: list[int] = dataclasses.field(default_factory=list)

    @staticmethod
    def of(graph: fx.Graph, is_backward: bool) -> "Amends":
        if not is_backward:
            return Amends(twins=_twin_outputs(graph))
        position = graph.find_nodes(op="placeholder").index
        return Amends(written=list(map(position, written_inputs(graph))))

    def __bool__(self) -> bool:
        return bool(self.written or self.twins)

    def run(self, program: Callable[[list[Any]], list[Any]], inputs: list[Any]) -> list[Any]:
        torch.autograd.graph.increment_version([inputs[i] for i in self.written])
        outputs = program(inputs)
        for i in self.twins:
            outputs[i] = outputs[i].detach()
        return outputs


def storage_of(node: Any) -> torch.UntypedStorage | None:
    """Aliases share the storage of their traced values."""
    value = node.meta.get("val") if isinstance(node, fx.Node) else None
    has_storage = isinstance(value, torch.Tensor) and torch._C._has_storage(value)
    return value.untyped_storage() if value is not None and has_storage else None


def written_inputs(graph: fx.Graph) -> list[fx.Node]:
    """AOTAutograd leaves each mutation as a `copy_` at the end of the graph."""
    writes = graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    destinations = {write.args[0] for write in writes}
    return [node for node in graph.find_nodes(op="placeholder") if node in destinations]


def _twin_outputs(graph: fx.Graph) -> list[int]:
    """The positions of outputs that alias an input or an earlier output, and have its shape."""
    outputs: Any = graph.output_node().args[0]
    firsts: dict[Any, fx.Node] = {}

    def is_twin(node: fx.Node) -> bool:
        storage = storage_of(node)
        if storage is None:
            return False
        shape = tuple(
            size.node.expr if isinstance(size, torch.SymInt) else size
            for size in node.meta["val"].shape
        )
        return firsts.setdefault((storage, shape), node) is not node and node.op != "placeholder"

    inputs = graph.find_nodes(op="placeholder")
    return [i - len(inputs) for i, node in enumerate([*inputs, *outputs]) if is_twin(node)]


def separate_gradients(backward: fx.GraphModule) -> None:
    """Copies each gradient that views another, or autograd could keep both as `.grad`s.

    Eager is safe because it accumulates the whole while the view still holds on to it.
    """
    output: Any = backward.graph.output_node()
    firsts: dict[Any, fx.Node] = {}
    for gradient in sorted(x for x in output.all_input_nodes if storage_of(x) is not None):
        first = firsts.setdefault(storage_of(gradient), gradient)
        value = first.meta["val"]
        is_part = statically_known_true(
            value.numel() * value.itemsize < value.untyped_storage().nbytes()
        )
        # Autograd copies a broadcast gradient itself.
        is_broadcast = any(statically_known_true(x == 0) for x in gradient.meta["val"].stride())
        if first is not gradient and not is_part and not is_broadcast:
            with backward.graph.inserting_before(output):
                output.replace_input_with(gradient, copy_of(gradient))
            backward.recompile()


def copy_of(node: fx.Node, **kwargs: Any) -> fx.Node:
    """Adds a `clone` where the graph is inserting."""
    copy = node.graph.call_function(torch.ops.aten.clone.default, (node,), kwargs)
    with node.meta["val"].fake_mode:
        copy.meta["val"] = node.meta["val"].clone(**kwargs)
    return copy
