"""Splits a joint graph into forward and backward, so that the backward reads nothing stale.

The partitioner takes a graph for functional. So it may save an input to recompute something from,
although the forward ends by overwriting that input. Such a value is saved as a snapshot.
"""

from typing import Any

import torch
from torch import fx
from torch._functorch import config
from torch._functorch._aot_autograd import descriptors
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._ops import OpOverload

from ._aliasing import copy_of, separate_gradients, storage_of, written_inputs

aten = torch.ops.aten


def partition(
    joint: fx.GraphModule,
    *args: Any,
    num_fwd_outputs: int,
    static_lifetime_input_indices: list[int] | None = None,
    **kwargs: Any,
) -> tuple[fx.GraphModule, fx.GraphModule]:
    # A weight is free to save, but a snapshot of it is not.
    inputs, written = joint.graph.find_nodes(op="placeholder"), written_inputs(joint.graph)
    free = [i for i in static_lifetime_input_indices or () if inputs[i] not in written]
    # In torch 2.11 the partitioner merges equal calls, side effects or not.
    merges = config.cse and not any(map(_is_impure_custom_op, joint.graph.nodes))
    with config.patch(cse=merges):
        forward, backward = min_cut_rematerialization_partition(
            joint,
            *args,
            num_fwd_outputs=num_fwd_outputs,
            static_lifetime_input_indices=free,
            **kwargs,
        )
    overwritten = {storage_of(node) for node in _overwritten_inputs(forward.graph)}
    saved: Any = forward.graph.output_node().args[0]
    stale = [node for node in saved[num_fwd_outputs:] if storage_of(node) in overwritten]
    for node in stale:
        _save_snapshot(node, forward.graph, backward.graph, num_fwd_outputs)
    if stale:
        forward.recompile()
        backward.recompile()
    separate_gradients(backward)
    return forward, backward


def _is_impure_custom_op(node: fx.Node) -> bool:
    return (
        isinstance(node.target, OpOverload) and node.target.namespace != "aten" and node.is_impure()
    )


def _overwritten_inputs(graph: fx.Graph) -> list[fx.Node]:
    """The graph writes some itself. AOTAutograd writes the others, from results of the graph."""
    results = map(_outermost, graph.output_node().meta.get("desc", ()))
    later = [x.mutated_input for x in results if isinstance(x, descriptors.InputMutationAOTOutput)]
    inputs = graph.find_nodes(op="placeholder")
    return [*written_inputs(graph), *(x for x in inputs if _outermost(x.meta.get("desc")) in later)]


def _outermost(descriptor: Any) -> Any:
    """For a tensor inside a subclass, the descriptor of the subclass."""
    inner = descriptors.SubclassGetAttrAOTInput | descriptors.SubclassGetAttrAOTOutput
    return _outermost(descriptor.base) if isinstance(descriptor, inner) else descriptor


def _save_snapshot(stale: fx.Node, forward: fx.Graph, backward: fx.Graph, first_saved: int) -> None:
    with forward.inserting_after(max(stale, *forward.find_nodes(op="placeholder"))):
        snapshot = copy_of(stale)
    snapshot.meta = stale.meta | snapshot.meta

    output: Any = forward.output_node()
    results = list(output.args[0])
    position = results.index(stale, first_saved)
    [received] = (x for x in backward.find_nodes(op="placeholder") if x.name == stale.name)
    if received in written_inputs(backward):
        # The backward writes to it as well, so it needs both.
        with backward.inserting_before(received):
            old = backward.placeholder(f"{received.name}_snapshot")
        old.meta = dict(snapshot.meta)
        received.replace_all_uses_with(old, lambda user: user.target is not aten.copy_.default)
        results.insert(position, snapshot)
    else:
        results[position] = snapshot
    output.args = (tuple(results),)
