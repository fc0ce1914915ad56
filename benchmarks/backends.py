"""The ways to run a workload."""

from collections.abc import Callable
from typing import Any

import torch

import torch_gk
from torch_gk._library import has_torchscript

from . import onnx_engines
from .workload import Workload

COMPILERS: dict[str, dict[str, Any]] = {
    "aot_eager": {"backend": "aot_eager"},
    "inductor": {"backend": "inductor"},
    "inductor-graphs": {"backend": "inductor", "mode": "reduce-overhead"},
    "gk": {"backend": "gk"},
    "gk-frozen": {"backend": "gk", "options": {"freeze_weights": True}},
    "gk-graphs": {"backend": "gk", "options": {"mode": "reduce-overhead"}},
    "gk-vm": {"backend": "gk", "options": {"kernel_generator": "vm"}},
    "gk-dynamic": {"backend": "gk", "dynamic": True},
}
SCRIPTED = ["torchscript", "gk-torchscript"]
BACKENDS = ["eager", "channels-last", *COMPILERS, *SCRIPTED, *onnx_engines.ENGINES]

HAS_TORCHSCRIPT = has_torchscript()


def prepare(backend: str, workload: Workload, gk_options: dict[str, str]) -> Callable[..., Any]:
    if backend == "eager":
        return workload.function
    if backend == "channels-last":
        return in_channels_last(workload.function)
    if backend in onnx_engines.ENGINES:
        return onnx_engines.prepare(backend, workload)
    if backend in SCRIPTED:
        module = scripted(workload)
        return module if backend == "torchscript" else torch_gk.jit.optimize(module)
    settings: dict[str, Any] = {"dynamic": workload.dynamic} | COMPILERS[backend]
    if settings["backend"] == "gk":
        # A compiler failure would otherwise be timed as ATen.
        settings["options"] = {"strict": True} | settings.get("options", {}) | gk_options
    return torch.compile(workload.function, **settings)


def in_channels_last(function: Any) -> Callable[..., Any]:
    """Eager, with a module's filters and the images that it is given laid out so."""
    if isinstance(function, torch.nn.Module):
        function.to(memory_format=torch.channels_last)

    def laid_out(x: Any) -> Any:
        is_image = isinstance(x, torch.Tensor) and x.dim() == 4
        return x.contiguous(memory_format=torch.channels_last) if is_image else x

    return lambda *arguments: function(*map(laid_out, arguments))


def scripted(workload: Workload) -> Any:
    if workload.script:
        return workload.script()
    with torch.no_grad():
        return torch.jit._trace.trace(workload.function, workload.calls[0], strict=False)
