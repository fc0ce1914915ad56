"""One exported program as a graph of the arguments and then the weights, and how it is called."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from .._aliasing import copy_of, storage_of
from .._extension import extension
from .._transcribe import ENUMS, quote, transcribe
from .._types import ExportedTypes
from . import nesting
from .guards import assert_guards, sources_of
from .lowering import lower, prepare
from .weights import Weights

_MUTATIONS = OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION


class Method:
    def __init__(
        self, name: str, exported: ExportedProgram, options: Any, weights: Weights
    ) -> None:
        self._name, self._options, self._weights = name, options, weights
        self._arguments: list[fx.Node] = []
        # By position in the manifest.
        self._weight_nodes: dict[int, fx.Node] = {}
        self._weights_by_name: dict[str, fx.Node] = {}
        self._constants: list[int] = []
        self._written: list[int] = []
        with self._refusing():
            lowered = lower(exported)
            self._module = lowered.graph_module
            by_name = self._take_inputs(lowered)
            self._take_outputs(lowered, by_name)
            self._spell_signature(exported, lowered, by_name)

    def transcribe(self) -> str:
        """The graph as it is stored."""
        positions = enumerate(self._weight_nodes, len(self._arguments))
        frozen = [i for i, weight in positions if not self._weights.is_state(weight)]
        state = [node for i, node in self._weight_nodes.items() if self._weights.is_state(i)]
        output: Any = self._module.graph.output_node()
        with self._module.graph.inserting_before(output):
            # Another method may write what this one returns.
            output.args = (_detached_from(state, output.args[0]),)
        with self._refusing():
            prepare(self._module)
            transcription = transcribe(
                self._module, prepare, frozen if self._options.freeze_weights else (), ExportedTypes
            )
            text = extension().stored_graph(transcription.text)
            self._constants = [self._weights.add("a constant", x) for x in transcription.constants]
        return text

    def entry(self) -> str:
        """Its lines in the manifest, once it has been transcribed."""
        values = [node.meta["val"] for node in self._arguments]
        dtypes = [ENUMS.get(getattr(x, "dtype", torch.int64)) for x in values]
        known = f" dtypes={dtypes}" * (None not in dtypes)
        return (
            f"method {quote(self._name)} positional={self._positional} written={self._written} "
            f"weights={[*self._weight_nodes, *self._constants]}{known}\n"
            f"  takes {self._takes}\n  returns {self._returns}"
        )

    @contextlib.contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise ValueError(f"torch_gk cannot save {self._name}: {error}") from error.__cause__

    def _take_inputs(self, lowered: ExportedProgram) -> dict[str, fx.Node]:
        """Returns the arguments by the names that the signature has for them."""
        graph, tensors = self._module.graph, lowered.state_dict | lowered.constants
        placeholders = graph.find_nodes(op="placeholder")
        by_name: dict[str, fx.Node] = {}
        for node, spec in zip(placeholders, lowered.graph_signature.input_specs, strict=True):
            if isinstance(spec.arg, ConstantArgument):
                _replace_with_constant(node, spec.arg.value)
            elif spec.kind is InputKind.USER_INPUT:
                self._arguments.append(by_name.setdefault(spec.arg.name, node))
            elif node.users or spec.target in _mutated(lowered):
                position = self._weights.add(str(spec.target), tensors[str(spec.target)])
                first = self._weight_nodes.setdefault(position, node)
                self._weights_by_name[str(spec.target)] = first
                if first is not node:
                    node.replace_all_uses_with(first)
        kept = [*self._arguments, *self._weight_nodes.values()]
        start = next(node for node in graph.nodes if node.op != "placeholder")
        for node in kept:
            start.prepend(node)
        for node in set(placeholders) - set(kept):
            graph.erase_node(node)
        return by_name

    def _take_outputs(self, lowered: ExportedProgram, by_name: dict[str, fx.Node]) -> None:
        """Export returns the new value of what is mutated. Here it is written, as gk expects."""
        graph = self._module.graph
        output: Any = graph.output_node()
        positions = {node: position for position, node in self._weight_nodes.items()}
        results, writes = [], {}
        for value, spec in zip(output.args[0], lowered.graph_signature.output_specs, strict=True):
            if spec.kind is OutputKind.USER_OUTPUT:
                results += [] if isinstance(spec.arg, ConstantArgument) else [value]
            elif spec.kind in _MUTATIONS:
                writes[self._weights_by_name[str(spec.target)]] = value
            elif spec.kind is OutputKind.USER_INPUT_MUTATION:
                writes[by_name[str(spec.target)]] = value
            else:
                raise ValueError("it has a backward pass")
        with graph.inserting_before(output):
            results, values = (_detached_from(writes, x) for x in (results, writes.values()))
            for destination, value in zip(writes, values, strict=True):
                write = graph.call_function(torch.ops.aten.copy_.default, (destination, value))
                write.meta["val"] = destination.meta["val"]
                if destination in positions:
                    self._weights.note_write(positions[destination])
                else:
                    self._written.append(self._arguments.index(destination))
        output.args = (results,)

    def _spell_signature(
        self, exported: ExportedProgram, lowered: ExportedProgram, by_name: dict[str, fx.Node]
    ) -> None:
        signature = lowered.graph_signature
        leaves = [x.arg for x in signature.input_specs if x.kind is InputKind.USER_INPUT]
        results = (x.arg for x in signature.output_specs if x.kind is OutputKind.USER_OUTPUT)
        names, specs, self._positional = nesting.parameters_of(exported)
        self._takes = nesting.spell_record("", names, specs, iter(leaves))
        self._returns = nesting.spell(exported.call_spec.out_spec, results)
        if exported._guards_code:
            sources = {}
            for i, (source, leaf) in enumerate(zip(sources_of(names, specs), leaves, strict=True)):
                if leaf.name in by_name:
                    sources[source] = sources[f"L['flat_args'][{i}]"] = by_name[leaf.name]
            assert_guards(self._module.graph, exported._guards_code, sources)


def _mutated(lowered: ExportedProgram) -> set[str | None]:
    return {x.target for x in lowered.graph_signature.output_specs if x.kind in _MUTATIONS}


def _replace_with_constant(node: fx.Node, value: Any) -> None:
    for user in list(node.users):
        user.args, user.kwargs = fx.node.map_arg(
            (user.args, user.kwargs), lambda x: value if x is node else x
        )


def _detached_from(written: Iterable[fx.Node], values: Iterable[Any]) -> list[Any]:
    """Copies what views a tensor that will be written, as when two buffers swap."""
    doomed = set(map(storage_of, written)) - {None}
    return [copy_of(node) if storage_of(node) in doomed else node for node in values]
