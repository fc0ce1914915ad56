"""A graph-kernel fusion compiler for PyTorch: `torch.compile(model, backend="gk")`."""

import importlib
import importlib.metadata
from typing import TYPE_CHECKING, Any

from . import jit
from ._library import cmake_prefix_path, library_path
from ._load import load
from ._namespace import declare_operators_on_demand as _declare_operators_on_demand
from ._options import Options

if TYPE_CHECKING:
    from ._explanation import Report as Report
    from ._explanation import explain as explain
    from ._fuse import fuse as fuse
    from ._save import save as save

# Public names, by the module that is imported at their first use.
_LAZY = {"explain": "._explanation", "Report": "._explanation", "fuse": "._fuse", "save": "._save"}

__all__ = ["Options", "cmake_prefix_path", "jit", "library_path", "load", *_LAZY]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name], __name__), name)


_declare_operators_on_demand()

# Dynamo registers an installed package's entry point by itself, and refuses a second registration.
if not importlib.metadata.entry_points(group="torch_dynamo_backends", name="gk"):
    from ._backend import register as _register

    _register()
