"""torch_gk.fuse: a model as an FX graph whose regions are custom operators."""

from collections.abc import Callable, Mapping, Sequence
from types import MethodType
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from ._operators import replace_regions
from ._options import resolve


def fuse(
    module: Callable[..., Any] | fx.Graph | ExportedProgram,
    example_inputs: Sequence[Any] | Mapping[str, Any] | torch.Tensor | None = None,
    *,
    dynamic_shapes: Any = None,
    options: Mapping[str, Any] | None = None,
) -> fx.GraphModule:
    """Returns a module that computes the same, with one `torch.ops.gk` operator per region.

    Anything but an exported program goes through `torch.export.export` first, with
    `dynamic_shapes` and `example_inputs`: the positional arguments, or a dict of keyword
    arguments. The result shares the original's parameters. `options` are torch.compile's.
    """
    settings = resolve(options)
    if not isinstance(module, ExportedProgram):
        model = _as_module(module)
        fused = _export(model, example_inputs, dynamic_shapes).module()
        _fix_mode(fused, model.training)
    elif dynamic_shapes is None:
        fused = module.module()
    else:
        raise ValueError("an exported program's shapes are settled; pass dynamic_shapes to export")
    replace_regions(fused, settings, may_need_gradients=True, may_be_exported=True)
    return fused


def _fix_mode(module: Any, training: bool) -> None:
    """An exported module refuses every train() and eval(). This one allows the mode it is in."""

    def train(self: Any, mode: bool = True) -> Any:
        if mode != training:
            raise RuntimeError(f"call train({mode}) on the original module, and fuse it again")
        return self

    module.training = training
    module.train = MethodType(train, module)
    module.eval = MethodType(torch.nn.Module.eval, module)


def _export(module: torch.nn.Module, inputs: Any, dynamic_shapes: Any) -> ExportedProgram:
    if inputs is None:
        raise TypeError("fuse needs example_inputs, unless it is given an exported program")
    if isinstance(inputs, Mapping):
        return torch.export.export(module, (), dict(inputs), dynamic_shapes=dynamic_shapes)
    args = (inputs,) if isinstance(inputs, torch.Tensor) else tuple(inputs)
    return torch.export.export(module, args, dynamic_shapes=dynamic_shapes)


def _as_module(model: Any) -> torch.nn.Module:
    if isinstance(model, torch._C.ScriptFunction) or hasattr(model, "_c"):
        raise TypeError("fuse does not take TorchScript; use torch_gk.jit.optimize")
    if isinstance(model, torch.nn.Module):
        return model
    if isinstance(model, fx.Graph):
        return model.owning_module or fx.GraphModule(torch.nn.Module(), model)
    if not callable(model):
        raise TypeError(
            "fuse takes a module, a function, an FX graph or an exported program, "
            f"not {type(model).__name__}"
        )
    wrapper = torch.nn.Module()
    wrapper.forward = model
    return wrapper
