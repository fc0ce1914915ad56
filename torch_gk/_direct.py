"""Calls an inference graph without AOTAutograd's wrappers, where those would do nothing for it."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._functorch._aot_autograd.schemas import OutputType, PlainTensorMeta
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from ._program import CompiledGraph, DirectCall
from ._streams import names_streams


def find_direct_call(graph: fx.Graph) -> DirectCall | None:
    """Takes the inference graph that AOTAutograd is compiling."""
    metadata = torch._guards.TracingContext.get().fw_metadata
    if metadata is None or names_streams(graph):
        return None
    tensors = *metadata.subclass_inp_meta, *metadata.subclass_fw_graph_out_meta
    needs_wrappers = (
        metadata.num_mutated_inp_runtime_indices
        or metadata.tokens
        or metadata.is_rng_op_functionalized
        or metadata.grad_enabled_mutation is not None
        or not all(isinstance(tensor, PlainTensorMeta) for tensor in tensors)
        # The wrappers tell the next graph which sizes vary, which spares it a compilation.
        or any(
            x.output_type != OutputType.non_alias or x.dynamic_dims for x in metadata.output_info
        )
    )
    inputs = graph.find_nodes(op="placeholder")
    written = metadata.mutated_graph_handled_indices_seen_by_autograd
    return None if needs_wrappers else DirectCall(len(inputs), list(written))


def without_wrappers(
    wrapped: Callable[..., Any], graphs: list[CompiledGraph], module: Any, inputs: Sequence[Any]
) -> Callable[..., Any]:
    """`graphs` are all that AOTAutograd compiled for Dynamo's `module`."""
    call = graphs[0].source.direct_call if len(graphs) == 1 else None
    # AOTAutograd adds a module's own tensors to the inputs, and merges inputs that are aliases.
    takes_inputs = isinstance(module, fx.GraphModule) and not [
        *module.parameters(),
        *module.buffers(),
    ]
    if call is None or not takes_inputs or call.inputs != len(inputs):
        return wrapped
    # The wrappers also unwrap subclasses, and wait for the results of collectives.
    if any(map(is_traceable_wrapper_subclass, inputs)):
        return wrapped
    program = graphs[0].program
    amends = dataclasses.replace(graphs[0].source.amends, written=call.written)

    def plain(*arguments: Any) -> list[Any]:
        return program(list(arguments))

    def amended(*arguments: Any) -> list[Any]:
        return amends.run(program, list(arguments))

    direct: Any = amended if amends else plain
    direct.serialize = getattr(wrapped, "serialize", None)
    return direct
