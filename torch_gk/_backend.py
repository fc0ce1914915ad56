"""The torch.compile backend: AOTAutograd, and a Program for each graph that it produces."""

import dataclasses
import functools
import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func

from ._aliasing import Amends
from ._cache import cacheable, caching
from ._direct import find_direct_call, without_wrappers
from ._flex import expand_flex_attention
from ._mutations import call_mutating_ops_directly, return_inputs_themselves
from ._operators import OperatorGraph
from ._options import resolve
from ._partition import partition
from ._pregrad import Pregrad
from ._program import CompiledGraph, Source
from ._program import observe as observe
from ._streams import Streams
from ._stride_tags import obey_stride_tags
from ._transcribe import transcribe
from ._verify import verified

_log = logging.getLogger("torch_gk")


def register() -> None:
    torch._dynamo.register_backend(backend, name="gk")


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(backend="gk")` calls with each graph that Dynamo captures."""
    resolved = resolve(options, mode)
    pregrad = Pregrad(resolved)
    pregrad.before_tracing(module)
    compiler = _GraphCompiler(resolved, pregrad)
    # These two must see the graph being traced.
    with caching(resolved, bypass=resolved.verify or resolved.dump_as_text), observe() as graphs:
        wrapped = aot_autograd(
            inference_compiler=cacheable(functools.partial(compiler.compile, "inference")),
            fw_compiler=cacheable(functools.partial(compiler.compile, "forward")),
            bw_compiler=cacheable(functools.partial(compiler.compile, "backward")),
            partition_fn=compiler.partition,
            decompositions=pregrad.decompositions(example_inputs),
            keep_inference_input_mutations=True,
        )(module, example_inputs)
    return wrapped if resolved.verify else without_wrappers(wrapped, graphs, module, example_inputs)


@dataclasses.dataclass
class _GraphCompiler:
    options: Any
    pregrad: Pregrad
    streams: Streams = dataclasses.field(default_factory=Streams)

    def partition(self, joint: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
        self.pregrad.before_partitioning(joint)
        return partition(joint, *args, **kwargs)

    def compile(self, phase: str, module: fx.GraphModule, *_: Any) -> Any:
        """A CompiledGraph, or else a function that takes its inputs in one list."""
        if phase == "forward":
            _decline_donations()
        obey_stride_tags(module)
        return self.streams.compile(phase, module, lambda: self._compile_or_warn(phase, module))

    def _compile_or_warn(self, phase: str, module: fx.GraphModule) -> Any:
        try:
            return self._compile(phase, module)
        except Exception as error:
            if self.options.strict:
                raise
            _log.debug("could not compile this graph:\n%s", module.graph, exc_info=True)
            warnings.warn(f"torch_gk runs a graph through ATen because of {error!r}", stacklevel=1)
            return make_boxed_func(module)

    def _compile(self, phase: str, module: fx.GraphModule) -> Any:
        if self.options.uses_operators:
            return OperatorGraph(module, self.options)
        self._rewrite(phase, module)
        if phase == "inference" and self._undoes_copies():
            return_inputs_themselves(module)
        freezes = self.options.freeze_weights and phase == "inference"
        prepare = functools.partial(self._prepare_subgraph, phase)
        transcription = transcribe(module, prepare, _weights() if freezes else ())
        is_backward = phase == "backward"
        source = Source(
            phase,
            transcription.text,
            transcription.constants,
            str(self.options),
            passes=[] if is_backward else self.pregrad.applied,
            amends=Amends.of(module.graph, is_backward),
            weights=frozenset(_weights() if phase == "inference" else ()),
            direct_call=find_direct_call(module.graph) if phase == "inference" else None,
        )
        graph = CompiledGraph(source, self.options)
        if self.options.verify:
            return verified(graph, module, transcription, self.options)
        return graph

    def _prepare_subgraph(self, phase: str, module: fx.GraphModule) -> None:
        obey_stride_tags(module)
        self._rewrite(phase, module)

    def _rewrite(self, phase: str, module: fx.GraphModule) -> None:
        if phase != "backward" and self._undoes_copies():
            call_mutating_ops_directly(module)
        if self.options.enables("transcribe", "expand_flex_attention", self.options.opt_level > 0):
            expand_flex_attention(module)

    def _undoes_copies(self) -> bool:
        return self.options.enables("transcribe", "undo_copies", self.options.opt_level > 0)


def _decline_donations() -> None:
    """AOTAutograd lets a backward overwrite saved tensors, and in return forbids `retain_graph`.

    A Program needs no leave: it sees on each call which tensors nothing else holds.
    """
    metadata = torch._guards.TracingContext.get().fw_metadata
    if metadata and metadata.bw_donated_idxs:
        # In place, since the metadata of a graph with tensor subclasses shares the list.
        metadata.bw_donated_idxs.clear()


def _weights() -> list[int]:
    """The positions of parameters and buffers among the inputs of the graph being compiled."""
    metadata = torch._guards.TracingContext.get().fw_metadata
    return sorted(set(metadata.static_input_indices)) if metadata else []
