"""Saves, loads and alters programs."""

import io
import zipfile

import torch
from support import op_name

import torch_gk
from torch_gk._save import write_records


class Function(torch.nn.Module):
    """A module of a function, and of the submodules that it uses."""

    def __init__(self, forward, **parts):
        super().__init__()
        self.forward = forward
        for name, part in parts.items():
            setattr(self, name, part)


def export(model, *args, shapes=None, **kwargs):
    module = model if isinstance(model, torch.nn.Module) else Function(model)
    return torch.export.export(module, args, kwargs, dynamic_shapes=shapes)


def saved(exported, **options):
    file = io.BytesIO()
    torch_gk.save(exported, file, options={"strict": True, **options})
    return file.getvalue()


def load(content, **settings):
    return torch_gk.load(io.BytesIO(content), **settings)


def round_trip(model, *args, **kwargs):
    return load(saved(export(model, *args, **kwargs)))


def assert_fused(method, fallbacks=()):
    steps = method._steps()
    left = {s.name: s.reason for s in steps if s.kind == "fallback" and op_name(s) not in fallbacks}
    assert not left, f"not fused: {left}"
    assert any(step.kind == "kernel" for step in steps)
    assert method._unfused_runs() == 0


def records_of(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        records = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    ours = "manifest", "graphs/", "storages/"
    return {name: record for name, record in records.items() if name.startswith(ours)}


def sealed(records):
    """A file of these records whose checksums are right, as a forger would make it."""
    file = io.BytesIO()
    write_records(file, records.items())
    return file.getvalue()
