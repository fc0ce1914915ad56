"""Replaces the regions of an FX graph of ATen ops with calls of torch.ops.gk operators."""

import functools
import operator
import weakref
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._ops import HigherOrderOperator, OpOverload
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import _graph_pickler
from torch.fx.graph import _BoxedCodeGen

from ._extension import extension
from ._transcribe import is_item, untyped_statement

# The higher-order ops that do nothing with a subgraph but call it.
_BLOCKS = ("cond", "while_loop", "wrap_with_set_grad_enabled")


class _Definition(NamedTuple):
    """All that it takes to register an operator, in any process."""

    stem: str
    transcription: str
    flags: str
    may_recompute: bool

    def lease(self) -> Any:
        options = extension().Options(self.flags)
        return extension().OperatorLease(self.stem, self.transcription, options, self.may_recompute)


def replace_regions(
    module: fx.GraphModule, options: Any, *, may_need_gradients: bool, may_be_exported: bool = False
) -> set[_Definition]:
    """Rewrites `module` in place. The operators keep their programs for as long as it lives."""
    cuts = [_Cut(block, options, may_need_gradients) for block in _blocks_of(module)]
    may_recompute = not any(cut.leaves_writes() for cut in cuts)
    leases: dict[_Definition, Any] = {}
    for cut in cuts:
        leases |= cut.apply(str(options), may_recompute, may_be_exported)
    weakref.finalize(module, leases.clear).atexit = False
    return set(leases)


class OperatorGraph:
    """A graph of executor="operators". It empties its list of inputs, and it can be pickled."""

    def __init__(self, module: fx.GraphModule, options: Any) -> None:
        # AOTAutograd looks for this on the instance.
        self._boxed_call = True
        self._definitions = replace_regions(module, options, may_need_gradients=False)
        self._adopt(module)

    def _adopt(self, module: fx.GraphModule) -> None:
        module.graph.set_codegen(_BoxedCodeGen())
        module.recompile()
        self._module = module

    def __call__(self, inputs: list[Any]) -> Any:
        return self._module.forward(inputs)

    def __getstate__(self) -> tuple[set[_Definition], bytes]:
        # A GraphModule's own pickle is traced again on loading, which would freeze random numbers.
        options = _graph_pickler.Options(None, node_metadata_key_filter=lambda key: False)
        return self._definitions, _graph_pickler.GraphPickler.dumps(self._module, options)

    def __setstate__(self, state: tuple[set[_Definition], bytes]) -> None:
        self._boxed_call = True
        self._definitions, graph = state
        self._leases = [definition.lease() for definition in self._definitions]
        module: Any = _graph_pickler.GraphPickler.loads(graph, FakeTensorMode())
        self._adopt(module)


def _blocks_of(module: fx.GraphModule) -> list[fx.GraphModule]:
    """The module, with the bodies of its branches, loops and no_grad blocks."""
    blocks = [module]
    for node in module.graph.find_nodes(op="get_attr"):
        value = operator.attrgetter(node.target)(module)
        if isinstance(value, fx.GraphModule) and all(map(_calls_block, node.users)):
            blocks += _blocks_of(value)
    return list(dict.fromkeys(blocks))


def _calls_block(node: fx.Node) -> bool:
    return isinstance(node.target, HigherOrderOperator) and node.target.name() in _BLOCKS


class _Cut:
    """One graph, and where its regions are."""

    def __init__(self, module: fx.GraphModule, options: Any, may_need_gradients: bool) -> None:
        self._module = module
        _prepare(module.graph)
        *self._nodes, self._output = module.graph.nodes
        text = _text_of(self._nodes, self._output)
        kinds = list(map(_value_kind, self._nodes))
        self._partition = extension().partition(text, kinds, options, may_need_gradients)
        count = len(self._nodes)
        self._staying = {self._nodes[entry] for entry in self._partition.order if entry < count}

    def leaves_writes(self) -> bool:
        return self._partition.has_undeclared_writes or any(map(_mutates, self._staying))

    def apply(
        self, flags: str, may_recompute: bool, may_be_exported: bool
    ) -> dict[_Definition, Any]:
        """Returns the leases of the operators that the graph now calls."""
        graph, nodes, outlines = self._module.graph, self._nodes, self._partition.regions
        replaced = [node for node in nodes if node not in self._staying]
        leases = {}
        for entry in self._partition.order:
            if entry < len(nodes):
                self._output.prepend(nodes[entry])
                continue
            outline = outlines[entry - len(nodes)]
            definition = _Definition(outline.name, outline.transcription, flags, may_recompute)
            lease = leases[definition] = definition.lease()
            with graph.inserting_before(self._output):
                keywords = {"definition": self._definition_of(lease)} if may_be_exported else {}
                _emit(graph, getattr(torch.ops.gk, lease.name).default, keywords, outline, nodes)
        for node in reversed(replaced):
            graph.erase_node(node)
        self._module.recompile()
        return leases

    def _definition_of(self, lease: Any) -> fx.Node:
        """Exporting writes it into the call. As an attribute, it stays out of a printed graph."""
        setattr(self._module, f"_{lease.name}", lease.definition)
        return self._module.graph.create_node("get_attr", f"_{lease.name}", name="definition")


def _prepare(graph: fx.Graph) -> None:
    # Tracing has already checked a tensor's metadata, and these calls would cut regions short.
    for node in graph.find_nodes(
        op="call_function", target=torch.ops.aten._assert_tensor_metadata.default
    ):
        graph.erase_node(node)
    for node in list(graph.nodes):
        if is_item(node) and node.args[0].op != "placeholder":
            node.args[0].append(node)
        elif _returns_list(node):
            _take_last_item(graph, node)


def _returns_list(node: fx.Node) -> bool:
    results = node.target._schema.returns if isinstance(node.target, OpOverload) else []
    return len(results) == 1 and isinstance(results[0].type, torch.ListType)


def _take_last_item(graph: fx.Graph, node: Any) -> None:
    """In a transcription, the last item of a list tells its length."""
    values = node.meta.get("val", ())
    items = [user.args[1] for user in node.users if is_item(user)]
    if items and max(items) < len(values) - 1:
        with graph.inserting_after(node):
            graph.call_function(operator.getitem, (node, len(values) - 1)).meta["val"] = values[-1]


def _text_of(nodes: list[fx.Node], output: fx.Node) -> str:
    results = ", ".join(f"%{node.name}" for node in output.all_input_nodes)
    return "\n".join(["graph() {", *map(untyped_statement, nodes), f"return {results} }}"])


def _value_kind(node: fx.Node) -> Any:
    value = node.meta.get("val")
    if isinstance(value, torch.Tensor):
        return extension().ValueKind.TENSOR
    is_integer = isinstance(value, torch.SymInt) or type(value) is int
    return extension().ValueKind.INTEGER if is_integer else extension().ValueKind.OTHER


def _mutates(node: fx.Node) -> bool:
    if isinstance(node.target, OpOverload):
        return node.target._schema.is_mutable
    return isinstance(node.target, HigherOrderOperator) and not _calls_block(node)


def _emit(
    graph: fx.Graph, op: OpOverload, keywords: Any, outline: Any, nodes: list[fx.Node]
) -> None:
    """Adds the call, and puts its results in the places of the nodes that they stand for."""
    operands = [nodes[i] for i in outline.tensors], [nodes[i] for i in outline.integers]
    call = graph.create_node(
        "call_function", op, operands, keywords, name=op._opname.rpartition("_")[0]
    )
    call.meta["val"] = [nodes[i].meta["val"] for i in outline.outputs]
    for position, i in enumerate(outline.outputs):
        result = graph.call_function(operator.getitem, (call, position))
        nodes[i].replace_all_uses_with(result, propagate_meta=True)
        nodes[i] = result


@functools.cache
def support_fake_tensors(op: OpOverload) -> None:
    torch.library.register_torch_dispatch(op, FakeTensorMode, _run_on_fake_tensors)


def _run_on_fake_tensors(mode: Any, op: OpOverload, types: Any, args: Any, kwargs: Any) -> Any:
    """Runs the Meta kernel with the mode on, so that each op sees devices and symbolic sizes."""
    with mode:
        return op._op_dk(torch._C.DispatchKey.Meta, *args, **kwargs)
