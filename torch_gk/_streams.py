"""Runs each op on the stream that was current where the user's code called it.

Dynamo turns `with torch.cuda.stream(s)` into a note on each node inside. Here each change of stream
becomes a call, which has no result and is therefore a barrier that no op moves across.
"""

import contextlib
import contextvars
import dataclasses
import operator
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._dynamo import graph_bytecode_inputs as external
from torch._functorch._aot_autograd import runtime_wrappers

Run = Callable[[list[Any]], Any]

# What takes the running graph back to its caller's stream.
_entered: contextvars.ContextVar[contextlib.ExitStack] = contextvars.ContextVar("entered")


def names_streams(graph: fx.Graph) -> bool:
    return any(_stream_of(node) is not None for node in graph.nodes)


@dataclasses.dataclass
class Streams:
    """Serves the graphs that AOTAutograd makes of one function."""

    _forwards_objects: dict[int, Any] = dataclasses.field(default_factory=dict)
    _forwards_streams: set[torch.Stream] = dataclasses.field(default_factory=set)

    def compile(self, phase: str, module: fx.GraphModule, compile_graph: Callable[[], Run]) -> Run:
        """Changes `module`, if it names streams, before `compile_graph` sees it."""
        if not names_streams(module.graph):
            return compile_graph()
        # The user's waits order the forward alone. In eager, autograd adds the backward's.
        _insert_switches(module.graph, waits=phase == "backward")
        module.recompile()
        run = _restoring(compile_graph())
        if phase == "inference" or hasattr(runtime_wrappers, "_snapshot_external_objects"):
            return run
        return self._keeping_numbers(phase, run)

    def _keeping_numbers(self, phase: str, run: Run) -> Run:
        """Each compiled call renumbers Dynamo's objects, and older releases never restore them."""

        def run_with_numbers(inputs: list[Any]) -> Any:
            table: Any = external.index_to_external_object_weakref
            if phase == "forward":
                self._forwards_objects = {n: x for n in table if (x := table[n]()) is not None}
                self._forwards_streams.update(filter(_queues, self._forwards_objects.values()))
            else:
                table.update({n: weakref.ref(x) for n, x in self._forwards_objects.items()})
                # These are the latest forward's, and this backward's may have had other streams.
                for stream in list(self._forwards_streams):
                    torch.accelerator.current_stream(stream.device).wait_stream(stream)
            return run(inputs)

        return run_with_numbers


def _insert_switches(graph: fx.Graph, waits: bool) -> None:
    current = None
    shared: dict[tuple[fx.Node, int | None], None] = {}
    for node in filter(_may_launch, list(graph.nodes)):
        if _stream_of(node) != current:
            current = _stream_of(node)
            with graph.inserting_before(node):
                graph.call_function(_switch_stream, (current, waits))
        for operand in node.all_input_nodes:
            if _stream_of(operand) != current and _is_on_device(operand):
                shared[operand, current] = None
    for result in graph.output_node().all_input_nodes if waits else ():
        if _stream_of(result) is not None and _is_on_device(result):
            shared[result, None] = None
    with graph.inserting_before(graph.output_node()):
        graph.call_function(_finish, (list(shared),))


def _restoring(run: Run) -> Run:
    def run_and_restore(inputs: list[Any]) -> Any:
        with contextlib.ExitStack() as entered:
            token = _entered.set(entered)
            try:
                return run(inputs)
            finally:
                _entered.reset(token)

    return run_and_restore


def _stream_of(node: fx.Node) -> int | None:
    """Its number among Dynamo's objects, or None for the caller's."""
    return None if node.op == "placeholder" else node.meta.get("custom", {}).get("stream")


def _queues(value: object) -> bool:
    return isinstance(value, torch.Stream) and value.device.type != "cpu"


def _may_launch(node: fx.Node) -> bool:
    return node.op == "call_function" and node.target is not operator.getitem


def _is_on_device(node: fx.Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) and value.is_cuda


@fx.has_side_effect
def _switch_stream(number: int | None, waits: bool = False) -> None:
    """If it `waits`, what follows runs after all that went before, whatever its stream."""
    entered = _entered.get()
    entered.close()
    if number is None:
        return
    stream: Any = external.get_external_object_by_index(number)
    if waits and _queues(stream):
        callers = torch.accelerator.current_stream(stream.device)
        stream.wait_stream(callers)
        entered.callback(callers.wait_stream, stream)
    entered.enter_context(stream)


@fx.has_side_effect
def _finish(shared: list[tuple[torch.Tensor, int | None]]) -> None:
    """Takes each tensor that another stream than its own has read, with that stream.

    gk frees or overwrites a tensor at its last use, sooner than the user's code may count on. So
    these live until here, and the allocator learns who may still be reading them.
    """
    for tensor, number in shared:
        _switch_stream(number)
        tensor.record_stream(torch.cuda.current_stream(tensor.device))
    _switch_stream(None)
