"""Lets torch.export.load find the operators of a module that another process fused."""

import re
from typing import Any

import torch

from ._extension import extension

_REGIONS_OPERATOR = re.compile(r"fused\w*_[0-9a-f]{1,16}")


class _Namespace(torch._ops._OpNamespace):
    """Loading looks each operator up by name, before it has seen the call that defines it."""

    # Operators take their own module from it, and export names them by that.
    __module__ = torch._ops._OpNamespace.__module__

    def __getattr__(self, name: str) -> Any:
        if not _REGIONS_OPERATOR.fullmatch(name):
            return super().__getattr__(name)
        from ._operators import support_fake_tensors

        extension().declare_operator(name)
        packet = super().__getattr__(name)
        support_fake_tensors(packet.default)
        return packet


def declare_operators_on_demand() -> None:
    torch.ops.gk.__class__ = _Namespace
