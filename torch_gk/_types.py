"""Spells the values that FX traced as types of the text form, without adding a guard."""

import math
from collections.abc import Iterator
from typing import Any

import sympy
import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._sympy import functions

_DTYPES = {
    torch.bool: "bool",
    torch.uint8: "u8",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.float8_e4m3fn: "e4m3",
    torch.float8_e5m2: "e5m2",
}
_PLAIN_TYPES = (FakeTensor, torch.Tensor, torch.nn.Parameter)
_INFINITY = 2**63 - 1
# How the operands of each kind of expression are joined, and what goes before them.
_OPERATORS = (
    (sympy.Add, "", " + "),
    (sympy.Mul, "", " * "),
    (functions.FloorDiv, "", " // "),
    (functions.Mod | functions.PythonMod | sympy.Mod, "", " % "),
    (functions.Max | sympy.Max, "max", ", "),
    (functions.Min | sympy.Min, "min", ", "),
)


def _is_typed_tensor(value: Any) -> bool:
    return (
        type(value) in _PLAIN_TYPES
        and value.dtype in _DTYPES
        and value.layout is torch.strided
        and value.device.type in ("cpu", "cuda")
        and not (value.is_neg() or value.is_nested)
    )


def is_ragged(value: Any) -> bool:
    """Whether it is the size or a stride of a jagged dimension, which is no integer."""
    return isinstance(value, torch.SymInt) and value.node.is_nested_int()


def _is_size(value: Any) -> bool:
    return isinstance(value, torch.SymInt) and not is_ragged(value)


def _symbolic_sizes(value: Any) -> Iterator[torch.SymInt]:
    if _is_size(value):
        yield value
    elif isinstance(value, list | tuple):
        for element in value:
            yield from _symbolic_sizes(element)
    elif _is_typed_tensor(value) and value._has_symbolic_sizes_strides:
        yield from _symbolic_sizes((*value.shape, *value.stride()))


class Types:
    """Keeps track of the symbols that the values so far define.

    A size that cannot be spelled with those becomes a symbol itself. That covers data-dependent
    sizes, inputs whose size is an expression over absent symbols, and sizes computed in floats.
    """

    def __init__(self) -> None:
        self.declarations: list[str] = []
        self._spellings: dict[sympy.Expr, str] = {}

    def define_plain_symbols(self, values: list[Any]) -> None:
        """Lets the sizes of one input use the symbols of a later one."""
        for size in _symbolic_sizes(values):
            if size.node.expr.is_Symbol:
                self._size(size)

    def needs_new_symbol(self, value: Any) -> bool:
        return any(self._spell(size.node.expr) is None for size in _symbolic_sizes(value))

    def annotation(self, value: Any, *, may_overlap: bool = True) -> str:
        """What follows a value's name: nothing if it is opaque."""
        if _is_size(value) or type(value) is int:
            return f": int({self._size(value)})"
        if not _is_typed_tensor(value):
            return ""
        shape = ", ".join(map(self._size, value.shape))
        strides = list(map(self._size, value.stride()))
        layout = f"{{{', '.join(strides)}}}" if may_overlap or "0" not in strides else ""
        device = value.device
        suffix = f"@cuda:{device.index or 0}" if device.type == "cuda" else ""
        return f": {_DTYPES[value.dtype]}[{shape}]{layout}{suffix}"

    def _size(self, size: int | torch.SymInt) -> str:
        if isinstance(size, int):
            return str(size)
        return self._spell(size.node.expr) or self._define(size.node)

    def _define(self, node: Any) -> str:
        expr = node.expr
        name = str(expr) if expr.is_Symbol else f"e{len(self.declarations)}"
        low, high, multiple = self._facts(node)
        hint = "" if node.hint is None else f" hint={node.hint}"
        self.declarations.append(f"symbol {name} min={low} max={high} multiple={multiple}{hint}")
        self._spellings[expr] = name
        return name

    def _facts(self, node: Any) -> tuple[int, int, int]:
        """Its least and greatest values, and a number that divides it."""
        bounds = node.shape_env.bound_sympy(node.expr)
        low, high = (int(max(-_INFINITY, min(x, _INFINITY))) for x in (bounds.lower, bounds.upper))
        divisors = [mod.args[1] for mod in node.shape_env.divisible if mod.args[0] == node.expr]
        return low, high, math.lcm(*(int(divisor) for divisor in divisors if divisor.is_Integer))

    def _spell(self, expr: sympy.Expr) -> str | None:
        spelling = self._spellings.get(expr) or self._compose(expr)
        if spelling is not None:
            self._spellings[expr] = spelling
        return spelling

    def _compose(self, expr: sympy.Expr) -> str | None:
        if expr.is_Integer:
            return f"({expr})" if expr < 0 else str(expr)
        operands = expr.args
        form = next((form for kind, *form in _OPERATORS if isinstance(expr, kind)), None)
        if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
            operands, form = [expr.base] * int(expr.exp), ["", " * "]
        spelled = [text for operand in operands if (text := self._spell(operand))]
        if form is None or len(spelled) < len(operands):
            return None
        return f"{form[0]}({form[1].join(spelled)})"


class ExportedTypes(Types):
    """For an exported program, which no guard of Dynamo's stands in front of."""

    def _facts(self, node: Any) -> tuple[int, int, int]:
        low, high, multiple = super()._facts(node)
        _, factor, offset = _derivation(node.expr) or (None, 1, 0)
        # Tracing takes a dimension to be at least 2, and export then admits less.
        if low == 2 * factor + offset and node.hint is not None:
            low = max(low - factor, 1)
        return low, high, math.lcm(multiple, factor)

    def _define(self, node: Any) -> str:
        name = super()._define(node)
        if derivation := _derivation(node.expr):
            symbol, factor, offset = derivation
            self._spellings.setdefault(symbol, f"(({name} - ({offset})) // {factor})")
        return name


def _derivation(expr: Any) -> tuple[sympy.Symbol, int, int] | None:
    """The symbol, factor and offset of a derived dimension, such as `4 * Dim("n") + 8`."""
    offset, product = expr.as_coeff_Add()
    factor, symbol = product.as_coeff_Mul()
    is_derived = symbol.is_Symbol and factor.is_Integer and factor > 0 and offset % factor == 0
    return (symbol, int(factor), int(offset)) if is_derived else None
