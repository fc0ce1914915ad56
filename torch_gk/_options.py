"""Options as Python values. The extension parses and validates their text."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from ._extension import extension


class Options(dict[str, Any]):
    """Flags to pass as `options=`. An unknown flag or value raises ValueError here already."""

    def __init__(self, **flags: Any) -> None:
        extension().Options("", _as_text(flags))
        super().__init__(flags)


def resolve(options: Mapping[str, Any] | None, mode: str | None = None) -> Any:
    """The `_C.Options` of one compilation: TORCH_GK_FLAGS, overridden key by key."""
    flags = {"mode": mode, **(options or {})}
    return extension().Options(os.environ.get("TORCH_GK_FLAGS", ""), _as_text(flags))


def saved_flags(options: Mapping[str, Any] | None) -> Any:
    """The `_C.Options` that a file keeps. TORCH_GK_FLAGS applies where it is loaded."""
    saved = extension().Options("--freeze_weights", _as_text(options or {}))
    if saved.dump_as_text or saved.verify or saved.uses_operators:
        raise ValueError("a saved program takes none of dump_as_text, verify and executor")
    return saved


def _as_text(flags: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [(str(key), _spell(value)) for key, value in flags.items() if value is not None]


def _spell(value: Any) -> str:
    if isinstance(value, str | torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(value)
    if isinstance(value, Iterable):
        return ",".join(map(_spell, value))
    return getattr(value, "__name__", str(value))
