"""torch_gk.save: exported programs as one file. docs/saving.md specifies it."""

import contextlib
import os
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import torch
from torch.export import ExportedProgram

from .._extension import extension
from .._options import saved_flags
from .._transcribe import quote
from .method import Method
from .weights import Weights


def save(
    exported: ExportedProgram | Mapping[str, ExportedProgram],
    f: str | os.PathLike[str] | IO[bytes],
    *,
    options: Mapping[str, Any] | None = None,
) -> None:
    """Writes a program, or a dict of them by method name, for `torch_gk.load` and `gk::load`.

    Methods share the weights and buffers that their modules shared. `options` are torch.compile's,
    but `freeze_weights` is on unless they turn it off. Raises ValueError for what cannot be saved.
    """
    if not isinstance(f, str | os.PathLike) and not hasattr(f, "write"):
        raise TypeError(f"save writes to a path or a binary file object, not {type(f).__name__}")
    flags = saved_flags(options)
    settings, weights = extension().Options(flags), Weights()
    methods = [Method(*named, settings, weights) for named in _by_name(exported).items()]
    # Only now is it known which weights no method writes.
    graphs = {f"graphs/{i}": method.transcribe().encode() for i, method in enumerate(methods)}
    entries = [f"options {quote(flags)}", *weights.entries(), *map(Method.entry, methods)]
    manifest = "\n".join([*entries, ""])
    extension().check_manifest(manifest)
    with _opened(f) as file:
        write_records(file, [("manifest", manifest.encode()), *graphs.items()], weights.records())


def write_records(file: IO[bytes], *groups: Any) -> None:
    """Takes iterables of names with contents: bytes, or tensors of them."""
    checksums = []
    with torch.serialization._open_zipfile_writer(file) as archive:
        _write(archive, "format", f"gk program {extension().PROGRAM_FORMAT}\n".encode())
        for group in groups:
            for name, content in group:
                checksums.append(f"{quote(name)} {_write(archive, name, content)}\n")
        _write(archive, "checksums", "".join(checksums).encode())


def _write(archive: Any, name: str, content: bytes | torch.Tensor) -> int:
    """Returns the checksum."""
    if isinstance(content, bytes):
        archive.write_record(name, content, len(content))
        return extension().checksum(content)
    archive.write_record(name, content.untyped_storage(), content.numel())
    return extension().checksum(content.numpy())


def _by_name(exported: Any) -> Mapping[str, ExportedProgram]:
    programs = exported if isinstance(exported, Mapping) else {"forward": exported}
    if not programs:
        raise ValueError("there is no method to save")
    for name, program in programs.items():
        if not isinstance(program, ExportedProgram):
            raise TypeError(
                f"save takes what torch.export.export returns, not {type(program).__name__}"
            )
        if not isinstance(name, str) or not name.isidentifier() or name.startswith("_"):
            raise ValueError(f"{name!r} cannot be the name of a public method")
    return programs


@contextlib.contextmanager
def _opened(f: str | os.PathLike[str] | IO[bytes]) -> Iterator[IO[bytes]]:
    """A path gets the whole file or keeps its old one, which running programs may have mapped."""
    if not isinstance(f, str | os.PathLike):
        yield f
        return
    path = Path(f).resolve()
    if path.exists() and not path.is_file():
        raise ValueError(f"{f} is not a regular file")
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            partial.chmod(path.stat().st_mode)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
