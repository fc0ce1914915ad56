"""The tensors of a file's methods. Those that share memory go on doing so."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from .._transcribe import ENUMS, quote


class Weights:
    def __init__(self) -> None:
        self._named: list[tuple[str, torch.Tensor]] = []
        self._positions: dict[Any, int] = {}
        self._storages: dict[torch.UntypedStorage, int] = {}
        self._written: set[torch.UntypedStorage] = set()

    def add(self, name: str, tensor: Any) -> int:
        """Returns its position in the manifest, which tied weights share."""
        _require_storable(name, tensor)
        tensor = tensor.detach().resolve_conj().resolve_neg()
        storage = self._storages.setdefault(tensor.untyped_storage(), len(self._storages))
        view = storage, tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()
        if view not in self._positions:
            self._positions[view] = len(self._named)
            self._named.append((name, tensor))
        return self._positions[view]

    def note_write(self, position: int) -> None:
        self._written.add(self._named[position][1].untyped_storage())

    def is_state(self, position: int) -> bool:
        return self._named[position][1].untyped_storage() in self._written

    def entries(self) -> Iterator[str]:
        """Their lines in the manifest."""
        for position, (name, tensor) in enumerate(self._named):
            state = " state" if self.is_state(position) else ""
            yield (
                f"weight {quote(name)} storage={self._storages[tensor.untyped_storage()]} "
                f"dtype={ENUMS[tensor.dtype]} sizes={[*tensor.shape]} strides={[*tensor.stride()]} "
                f"offset={tensor.storage_offset()} device={quote(str(tensor.device))}{state}"
            )

    def records(self) -> Iterator[tuple[str, torch.Tensor]]:
        """Each storage as bytes. Only one at a time is copied from a GPU."""
        for storage, number in self._storages.items():
            empty = torch.empty(0, dtype=torch.uint8, device="cpu")
            yield f"storages/{number}", empty.set_(storage.cpu())


def _require_storable(name: str, tensor: Any) -> None:
    if not isinstance(tensor, torch.Tensor) or is_traceable_wrapper_subclass(tensor):
        raise ValueError(f"{name} is a {type(tensor).__name__}, and not a plain tensor")
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise ValueError(f"{name} is sparse or nested")
    if tensor.dtype not in ENUMS:
        raise ValueError(f"{name} has the dtype {tensor.dtype}")
    if tensor.device.type not in ("cpu", "cuda"):
        raise ValueError(f"{name} is on the device {tensor.device}")
