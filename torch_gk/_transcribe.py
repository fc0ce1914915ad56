"""Writes an FX graph of ATen ops in the text form of csrc/ir/text.h."""

import dataclasses
import functools
import math
import operator
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import fx
from torch._ops import HigherOrderOperator, OpOverload

from ._annotations import is_kept
from ._extension import extension
from ._types import Types, is_ragged

aten = torch.ops.aten

# The numbers of c10::ScalarType, c10::MemoryFormat and c10::Layout.
ENUMS: dict[Any, int] = {
    torch.uint8: 0,
    torch.int8: 1,
    torch.int16: 2,
    torch.int32: 3,
    torch.int64: 4,
    torch.float16: 5,
    torch.float32: 6,
    torch.float64: 7,
    torch.complex32: 8,
    torch.complex64: 9,
    torch.complex128: 10,
    torch.bool: 11,
    torch.bfloat16: 15,
    torch.float8_e5m2: 23,
    torch.float8_e4m3fn: 24,
    torch.uint16: 27,
    torch.uint32: 28,
    torch.uint64: 29,
    torch.contiguous_format: 0,
    torch.preserve_format: 1,
    torch.channels_last: 2,
    torch.channels_last_3d: 3,
    torch.strided: 0,
}
_HOST_OPS: dict[Any, str] = {
    **{getattr(operator, name): name for name in ("add", "sub", "mul", "truediv", "neg")},
    **{getattr(operator, name): name for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{getattr(math, name): name for name in ("trunc", "floor", "ceil")},
    operator.and_: "and",
    operator.or_: "or",
    torch.sym_not: "not",
    torch.sym_max: "max",
    torch.sym_min: "min",
    torch.sym_float: "float",
    torch.sym_int: "trunc",
}
_INTEGER_HOST_OPS: dict[Any, str] = {operator.floordiv: "floordiv", operator.mod: "mod"}
_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float)
_PLAIN_KINDS = ("Tensor", "Number", "Int", "SymInt", "Float", "Bool", "SymBool", "String", "None")
# The higher-order ops of csrc/runtime/control_flow.h. Each one's last argument goes whole to the
# last inputs of its subgraphs.
_CONTROL_FLOW = (
    *("cond", "switch", "invoke_subgraph", "while_loop", "while_loop_stack_output"),
    *("scan", "map_impl", "associative_scan"),
)
_FRAME = re.compile(r'File "(.*)", line (\d+), in .*\n(?!\s*File ")\s*(.*)')


@dataclasses.dataclass
class Transcription:
    text: str
    # The values of the inputs that follow the graph's own: tensors, callables and odd literals.
    constants: list[Any]
    # The FX node at each position of the text, or None for a constant.
    nodes: list[fx.Node | None]


def transcribe(
    module: fx.GraphModule,
    prepare: Callable[[fx.GraphModule], None] = lambda subgraph: None,
    frozen: Iterable[int] = (),
    types: type[Types] = Types,
) -> Transcription:
    """`prepare` may rewrite each subgraph of control flow before it is transcribed.

    `frozen` has the positions of the inputs that freeze_weights may prepare ahead.
    """
    return _Transcriber(module, prepare, types).transcribe(frozen)


class _NeedsPythonError(Exception):
    """An argument that the text form cannot hold."""


@dataclasses.dataclass(frozen=True)
class _Operand:
    index: int


@dataclasses.dataclass
class _PythonCall:
    """A call of `target`, with the values of its operands put back among its literals."""

    target: Callable[..., Any]
    arguments: Any

    def __call__(self, *operands: Any) -> Any:
        args, kwargs = fx.node.map_aggregate(
            self.arguments, lambda x: operands[x.index] if isinstance(x, _Operand) else x
        )
        return self.target(*args, **kwargs)


@dataclasses.dataclass
class _Operator:
    """What the transcription needs of an op's schema."""

    name: str
    parameters: list[tuple[str, Any]]
    effect: str
    aliases: bool
    is_native: bool


def _is_plain(kind: Any) -> bool:
    """Whether the executor can hand values of this schema type to Python and back."""
    if kind.kind() in ("ListType", "OptionalType", "TupleType"):
        return all(map(_is_plain, kind.containedTypes()))
    return kind.kind().removesuffix("Type") in _PLAIN_KINDS


def _is_native(op: OpOverload) -> bool:
    """Whether it can be called without Python, which a script object and its like never leave."""
    taken = [argument.type.kind() for argument in op._schema.arguments]
    return (
        torch._C._dispatch_has_kernel(op.name())
        and not any(kind in ("ClassType", "PyObjectType") for kind in taken)
        and all(_is_plain(result.type) for result in op._schema.returns)
    )


@functools.lru_cache(maxsize=1024)
def _describe(op: OpOverload) -> _Operator:
    name, schema = f"{op.namespace}.{op.__name__}", op._schema
    effect, aliases = extension().effects_of(name, schema)
    # The tags of prims are known only in Python.
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    return _Operator(
        name=name,
        parameters=[(argument.name, argument.default_value) for argument in schema.arguments],
        effect=effect or "ordered" * is_random,
        aliases=aliases,
        is_native=_is_native(op),
    )


def quote(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


@functools.lru_cache(maxsize=1024)
def user_line(stack_trace: str) -> str:
    """The innermost frame that is not PyTorch's own, as the clause that records it."""
    frames = _FRAME.findall(stack_trace)
    torch_folder = os.path.dirname(torch.__file__) + os.sep
    frames = [frame for frame in frames if not frame[0].startswith(torch_folder)] or frames
    if not frames:
        return ""
    path, number, source = frames[-1]
    return "from " + quote(f"{os.path.basename(path)}:{number}: {source}")


def _is_plain_value(traced: Any) -> bool:
    return isinstance(traced, (torch.Tensor, *_NUMBERS, type(None))) and not is_ragged(traced)


def _as_sequence(outputs: Any) -> Any:
    """The test of a while_loop returns its one value bare."""
    return outputs if isinstance(outputs, list | tuple) else [outputs]


def user_module(meta: dict[str, Any]) -> str:
    """The path from the outermost module to the innermost, as the clause that records it."""
    stack = meta.get("nn_module_stack") or meta.get("fwd_nn_module_stack") or {}
    sources = [source for source, _ in stack.values()]
    # Dynamo spells one as L['self']._modules['layers'][0].mlp, from a variable of the frame.
    names = re.findall(r"\w+", sources[-1])[2:] if sources else []
    path = ".".join(name for name in names if name not in ("_modules", "_orig_mod"))
    return path and f'module "{path}"'


def _argument(value: Any) -> str:
    if isinstance(value, fx.Node):
        if not _is_plain_value(value.meta.get("val")):
            raise _NeedsPythonError
        return f"%{value.name}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_argument, value))}]"
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return str(int(value))
    if isinstance(value, float):
        return repr(float(value))
    if isinstance(value, str | torch.device):
        return quote(str(value))
    if isinstance(value, torch.dtype | torch.memory_format | torch.layout) and value in ENUMS:
        return str(ENUMS[value])
    raise _NeedsPythonError


def _native_call(node: fx.Node) -> str:
    """The call, if it can be made without Python."""
    target, value = node.target, node.meta.get("val")
    if isinstance(target, OpOverload) and (op := _describe(target)).is_native:
        rest = op.parameters[len(node.args) :]
        name, args = op.name, [*node.args, *(node.kwargs.get(*parameter) for parameter in rest)]
    elif target in _HOST_OPS and isinstance(value, _NUMBERS):
        name, args = f"py.{_HOST_OPS[target]}", list(node.args)
    elif target in _INTEGER_HOST_OPS and isinstance(value, torch.SymInt | int):
        name, args = f"py.{_INTEGER_HOST_OPS[target]}", list(node.args)
    else:
        raise _NeedsPythonError
    return f"{name}({', '.join(map(_argument, args))})"


def _effect(node: fx.Node) -> str:
    if isinstance(node.target, OpOverload):
        # `fx.has_side_effect` and `register_effect` say what no schema does.
        return _describe(node.target).effect or "barrier" * node.is_impure()
    if not node.users:
        return "barrier"
    # A higher-order op may hold random numbers, collectives or other effects.
    return "" if isinstance(node.meta.get("val"), _NUMBERS) else "ordered"


def _clauses(node: fx.Node, effect: str) -> str:
    clauses = [
        effect,
        "aliases" * (isinstance(node.target, OpOverload) and _describe(node.target).aliases),
        "keep" * is_kept(node.meta),
        user_line(node.meta.get("stack_trace") or ""),
        user_module(node.meta),
    ]
    return " ".join(filter(None, clauses))


def untyped_statement(node: fx.Node) -> str:
    """Any node as a call or an item, for partitioning. What needs Python is an unknown call."""
    if is_item(node):
        return f"%{node.name} = item(%{node.args[0]}) dims=[{node.args[1]}]"
    if node.op in ("placeholder", "get_attr"):
        return f"%{node.name} = python.value()"
    try:
        call = _native_call(node)
    except _NeedsPythonError:
        call = f"python.call({', '.join(f'%{operand}' for operand in node.all_input_nodes)})"
    return f"%{node.name} = {call} {_clauses(node, _effect(node))}"


class _Transcriber:
    def __init__(
        self, module: fx.GraphModule, prepare: Callable[..., None], types: type[Types]
    ) -> None:
        self._module = module
        self._prepare = functools.cache(prepare)
        self._types = types()
        self._frozen: set[fx.Node] = set()
        # Names, by text. Equal subgraphs are one.
        self._subgraphs: dict[str, str] = {}
        self._bodies: dict[tuple[fx.GraphModule, tuple[int, ...]], str] = {}
        self._inputs: list[str] = []
        self._constants: list[Any] = []
        self._none = ""
        self._body: dict[fx.Node, str] = {}

    def transcribe(self, frozen: Iterable[int]) -> Transcription:
        graph = self._module.graph
        placeholders = list(graph.find_nodes(op="placeholder"))
        self._types.define_plain_symbols([node.meta.get("val") for node in placeholders])
        self._inputs = [self._definition(node) for node in placeholders]
        for position in frozen:
            self._inputs[position] += " frozen"
            self._frozen.add(placeholders[position])
        for node in graph.nodes:
            if node.op == "get_attr":
                if not self._is_subgraph(node) or not all(map(self._is_control_flow, node.users)):
                    self._lift(self._attribute(node), node.name)
            elif node.op == "output":
                outputs = [self._output(value) for value in _as_sequence(node.args[0])]
            # Tracing has already checked a tensor's metadata.
            elif node.op != "placeholder" and node.target != aten._assert_tensor_metadata.default:
                self._body[node] = self._statement(node)
        lines = [
            *(f"subgraph {name} {{\n{text}}}" for text, name in self._subgraphs.items()),
            *self._types.declarations,
            f"graph({', '.join(self._inputs)}) {{",
            *self._body.values(),
            f"  return {', '.join(outputs)}",
            "}\n",
        ]
        nodes = [*placeholders, *[None] * len(self._constants), *self._body]
        return Transcription("\n".join(lines), self._constants, nodes)

    def _definition(self, node: fx.Node) -> str:
        if _is_token(node):
            return f"%{node.name}"
        # Torch 2.11 traces a scatter into a broadcast tensor as broadcast, but runs it densely.
        is_scatter = getattr(node.target, "_opname", "").endswith("_scatter")
        annotation = self._types.annotation(node.meta.get("val"), may_overlap=not is_scatter)
        return f"%{node.name}{annotation}"

    def _attribute(self, node: Any) -> Any:
        return operator.attrgetter(node.target)(self._module)

    def _lift(self, value: Any, name: str = "") -> str:
        name = name or f"constant.{len(self._constants)}"
        self._inputs.append(f"%{name}{self._types.annotation(value)}")
        self._constants.append(value)
        return f"%{name}"

    def _output(self, value: Any) -> str:
        if isinstance(value, fx.Node):
            return f"%{value.name}"
        if value is None:
            self._none = self._none or self._lift(None)
            return self._none
        return self._lift(value)

    def _statement(self, node: fx.Node) -> str:
        if node.op != "call_function":
            raise ValueError(f"expected a graph of ATen ops, but found {node.format_node()}")
        if is_item(node):
            sequence, index = node.args
            return f"  {self._definition(node)} = item(%{sequence}) dims=[{index}]"
        try:
            call = self._control_flow(node) if self._is_control_flow(node) else _native_call(node)
        except _NeedsPythonError:
            call = self._python_call(node)
        is_barrier = self._defines_sizes(node) or self._writes_through_subgraph(node)
        clauses = _clauses(node, "barrier" if is_barrier else _effect(node))
        return f"  {self._definition(node)} = {call} {clauses}"

    def _is_subgraph(self, node: fx.Node) -> bool:
        return node.op == "get_attr" and isinstance(self._attribute(node), fx.GraphModule)

    def _is_control_flow(self, node: fx.Node) -> bool:
        """Whether C++ can run it, which takes plain operands and a tuple of results."""
        if not isinstance(node.target, HigherOrderOperator):
            return False
        operands = (x.meta.get("val") for x in node.all_input_nodes if not self._is_subgraph(x))
        return (
            node.target.name() in _CONTROL_FLOW
            and isinstance(node.meta.get("val"), list | tuple)
            and all(map(_is_plain_value, operands))
        )

    def _control_flow(self, node: Any) -> str:
        name, args = node.target.name(), node.args
        if name == "invoke_subgraph":
            args = args[0], args[2:]

        def spell(value: Any) -> str:
            if isinstance(value, list | tuple):
                return f"[{', '.join(map(spell, value))}]"
            if isinstance(value, fx.Node) and self._is_subgraph(value):
                return self._body_of(self._attribute(value), args[-1])
            return _argument(value)

        return f"higher_order.{name}({', '.join(map(spell, args))})"

    def _body_of(self, subgraph: fx.GraphModule, last_operands: Any) -> str:
        self._prepare(subgraph)
        first = len(subgraph.graph.find_nodes(op="placeholder")) - len(last_operands)
        frozen = tuple(i for i, x in enumerate(last_operands, first) if x in self._frozen)
        if (subgraph, frozen) not in self._bodies:
            inner = transcribe(subgraph, self._prepare, frozen, type(self._types))
            name = self._subgraphs.setdefault(inner.text, f"g{len(self._subgraphs)}")
            captured = ["none" if x is None else self._lift(x) for x in inner.constants]
            self._bodies[subgraph, frozen] = f"[{', '.join([f'@{name}', *captured])}]"
        return self._bodies[subgraph, frozen]

    def _writes_through_subgraph(self, node: fx.Node) -> bool:
        if not self._is_control_flow(node):
            return False
        subgraphs = map(self._attribute, filter(self._is_subgraph, node.all_input_nodes))
        ops = (inner.target for subgraph in subgraphs for inner in nodes_within(subgraph))
        return any(isinstance(op, OpOverload) and op._schema.is_mutable for op in ops)

    def _defines_sizes(self, node: fx.Node) -> bool:
        # Where an assert has equated a data-dependent size with a known one, no symbol is new, but
        # the executor must still compare the two.
        bindings = node.meta.get("unbacked_bindings") or ()
        value = node.meta.get("val")
        return any(symbol.is_integer for symbol in bindings) or self._types.needs_new_symbol(value)

    def _python_call(self, node: Any) -> str:
        operands: dict[fx.Node, Any] = {
            operand: _Operand(i) for i, operand in enumerate(node.all_input_nodes)
        }
        arguments = fx.node.map_arg((node.args, node.kwargs), operands.__getitem__)
        names = [self._lift(_PythonCall(node.target, arguments)), *(f"%{x}" for x in operands)]
        reason = f"{getattr(node.target, '__name__', node.target)} is called through Python"
        return f"python.call({', '.join(names)}) because {quote(reason)}"


def nodes_within(module: fx.GraphModule) -> Iterator[fx.Node]:
    """Those of its subgraphs too."""
    for part in module.modules():
        if isinstance(part, fx.GraphModule):
            yield from part.graph.nodes


def _is_token(node: fx.Node) -> bool:
    """Whether it only orders effects. It is traced as an empty tensor, but may be None."""
    with_effects = torch.ops.higher_order.with_effects
    return any(user.target is with_effects and user.args[0] is node for user in node.users)


def is_item(node: fx.Node) -> bool:
    """Whether it picks one of the results of another node."""
    if node.target is not operator.getitem:
        return False
    sequence, index = node.args
    value = sequence.meta.get("val") if isinstance(sequence, fx.Node) else 0
    return type(index) is int and index >= 0 and isinstance(value, list | tuple | None)
