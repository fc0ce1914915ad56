"""Loads the compiled extension, which only works with the torch release that it was built for."""

import functools
import importlib
import re
from typing import Any

import torch

_REBUILD = (
    "Rebuild it in the torch_gk checkout with "
    "`pip install --no-build-isolation --force-reinstall --no-deps --no-cache-dir .`"
)
# It does not change the C++ interface. Anything else after the "+" may, such as a commit.
_ACCELERATOR = re.compile(r"\+(cpu|cu\d+|rocm[\d.]+|xpu)$")


def check_build() -> None:
    """Raises ImportError unless the extension is built, and for the installed torch."""
    try:
        built_for = importlib.import_module("torch_gk._built_for").TORCH_VERSION
    except ModuleNotFoundError:
        raise ImportError(f"torch_gk's extension has not been built. {_REBUILD}") from None
    if _ACCELERATOR.sub("", built_for) != _ACCELERATOR.sub("", torch.__version__):
        raise ImportError(
            f"torch_gk was built for torch {built_for}, but torch {torch.__version__} "
            f"is installed. {_REBUILD}"
        )


@functools.cache
def extension() -> Any:
    """The module `torch_gk._C`."""
    check_build()
    return importlib.import_module("torch_gk._C")
