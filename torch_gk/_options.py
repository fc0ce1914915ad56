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


def saved_flags(options: Mapping[str, Any] | None) -> str:
    """The flags that a file keeps. They apply on top of TORCH_GK_FLAGS where it is loaded."""
    chosen = _as_text(options or {})
    saved = extension().Options("--freeze_weights", chosen)
    if saved.dump_as_text or saved.verify or saved.uses_operators:
        raise ValueError("a saved program takes none of dump_as_text, verify and executor")
    # Its text leaves out a default, but one that was chosen must still win over the loader's flags.
    flags = str(saved).split()
    spelled = {flag.partition("=")[0] for flag in flags}
    defaults = [f"--{key}={value}" for key, value in chosen if f"--{key}" not in spelled]
    return " ".join(flags + [flag.replace(" ", "") for flag in defaults])


def _as_text(flags: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [(str(key), _spell(value)) for key, value in flags.items() if value is not None]


def _spell(value: Any) -> str:
    if isinstance(value, str | torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(value)
    if isinstance(value, Iterable):
        return ",".join(map(_spell, value))
    return getattr(value, "__name__", str(value))
