"""torch_gk.load. It imports nothing that `import torch` has not."""

import os
from typing import IO, Any

import torch

from ._extension import extension


class LoadedProgram:
    """What `torch_gk.load` returns. Its methods are attributes, and calling it calls `forward`."""

    def __init__(self, methods: dict[str, Any]) -> None:
        vars(self).update(methods)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the program has no method {name}, but {', '.join(vars(self))}")

    def __repr__(self) -> str:
        return f"<torch_gk program: {'; '.join(map(repr, vars(self).values()))}>"


def load(
    f: str | os.PathLike[str] | IO[bytes], *, device: str | torch.device | None = None
) -> LoadedProgram:
    """Compiles what `torch_gk.save` wrote, for `device` or else for where it was exported.

    The weights of a path are mapped, and those of a file object copied. Raises ValueError if the
    file is damaged or newer, or calls an operator that this process lacks.
    """
    device_name = None if device is None else str(torch.device(device))
    if isinstance(f, str | os.PathLike):
        # For Python's own errors, such as FileNotFoundError.
        os.stat(f)
        return LoadedProgram(extension().load_file(os.fsencode(f), device_name))
    if not hasattr(f, "read") or not isinstance(content := f.read(), bytes):
        raise TypeError(f"load takes a path or a binary file object, not {type(f).__name__}")
    return LoadedProgram(extension().load_bytes(content, device_name))
