"""Spells how a call's values nest, as csrc/manifest/manifest.h reads it."""

import collections
import dataclasses
import keyword
from collections.abc import Iterator, Sequence
from typing import Any

from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument

from .._transcribe import quote


def parameters_of(exported: ExportedProgram) -> tuple[list[str], list[Any], int]:
    """Their names and tree specs, and how many were passed by position."""
    call: Any = exported.module_call_graph[0].signature
    by_position, by_name = call.in_spec.children()
    count = by_position.num_children
    names = (call.forward_arg_names or [f"arg_{i}" for i in range(count)])[:count]
    return [*names, *by_name.context], [*by_position.children(), *by_name.children()], count


def spell_record(name: str, fields: Sequence[str], specs: Any, leaves: Iterator[Any]) -> str:
    return f"record {quote(name)} {_spell_entries(fields, specs, leaves)}"


def spell(spec: Any, leaves: Iterator[Any]) -> str:
    """`leaves` has the graph signature's argument for each. Classes are not kept, only fields."""
    if spec.is_leaf():
        leaf = next(leaves)
        return _literal(leaf.value) if isinstance(leaf, ConstantArgument) else "%"
    kind, children = spec.type, spec.children()
    if kind in (dict, collections.OrderedDict, collections.defaultdict):
        keys = spec.context[1] if kind is collections.defaultdict else spec.context
        return _spell_entries(keys, children, leaves)
    if fields := _fields(spec):
        name = (spec.context if kind is collections.namedtuple else kind).__name__
        is_name = name.isidentifier() and not keyword.iskeyword(name)
        return spell_record(name if is_name else "Record", fields, children, leaves)
    parts = ", ".join(spell(child, leaves) for child in children)
    return f"[{parts}]" if kind is list else f"({parts})"


def _fields(spec: Any) -> Sequence[str] | None:
    names = spec.context
    if spec.type is collections.namedtuple:
        return names._fields
    # torch.export.register_dataclass lists the fields that are None apart.
    if dataclasses.is_dataclass(spec.type) and names and isinstance(names[0], list):
        names = names[0]
    has_one_each = isinstance(names, list | tuple) and len(names) == spec.num_children
    return names if has_one_each and all(isinstance(name, str) for name in names) else None


def _spell_entries(keys: Sequence[Any], specs: Any, leaves: Iterator[Any]) -> str:
    for key in keys:
        if type(key) not in (str, int):
            raise ValueError(f"the key {key!r} is neither a string nor an integer")
    pairs = zip(keys, specs, strict=True)
    return "{" + ", ".join(f"{_literal(key)}: {spell(spec, leaves)}" for key, spec in pairs) + "}"


def _literal(value: Any) -> str:
    if isinstance(value, str):
        return quote(value)
    if not isinstance(value, int | float | None):
        raise ValueError(f"the constant {value!r} is no number, string or None")
    return str(value).lower()
