"""The built-in workloads, and the user's own."""

import runpy
import sys
from pathlib import Path

import torch

from ..workload import Builder, Target, Workload
from . import dynamic, fields, flex, full, kernels, models, torchscript, vision

SUITES: dict[str, list[Builder]] = {
    "kernels": kernels.WORKLOADS,
    "models": models.WORKLOADS,
    "dynamic": dynamic.WORKLOADS,
    "fields": fields.WORKLOADS,
    "vision": vision.WORKLOADS,
    "flex": flex.WORKLOADS,
    "full": full.WORKLOADS,
    "torchscript": torchscript.WORKLOADS,
}
BUILDERS = {builder.__name__: builder for suite in SUITES.values() for builder in suite}


def suite_of(name: str) -> str:
    return next((suite for suite in SUITES if BUILDERS.get(name) in SUITES[suite]), "custom")


def build(name: str, target: Target) -> Workload:
    """`name` is a built-in workload, or `file.py:function`."""
    if name in BUILDERS:
        return BUILDERS[name](target)
    file, _, function = name.rpartition(":")
    sys.path.insert(0, str(Path(file).resolve().parent))
    defined = runpy.run_path(file)
    if function not in defined:
        raise LookupError(f"{file} defines no {function}()")
    match defined[function](target.device):
        case Workload() as workload:
            return workload
        case (model, torch.Tensor() as argument):
            return Workload(model, [(argument,)])
        case (model, [*arguments]):
            return Workload(model, [tuple(arguments)])
    raise TypeError(f"{function}(device) must return (model, arguments) or a Workload")
