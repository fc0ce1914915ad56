"""ONNX Runtime and OpenVINO. Each runs a workload's ONNX export on as many threads as torch."""

import importlib.util
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .workload import Workload

Engine = Callable[..., list[Tensor]]


def _onnxruntime(path: Path) -> Engine:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [argument.name for argument in session.get_inputs()]

    def run(*inputs: Tensor) -> list[Tensor]:
        arrays = {name: x.numpy() for name, x in zip(names, inputs, strict=True)}
        return list(map(torch.from_numpy, session.run(None, arrays)))

    return run


def _openvino(path: Path) -> Engine:
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    import openvino

    config = {
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = openvino.Core().compile_model(path, "CPU", config).create_infer_request()

    def run(*inputs: Tensor) -> list[Tensor]:
        results = request.infer([x.numpy() for x in inputs], share_inputs=True, share_outputs=True)
        return list(map(torch.from_numpy, results.values()))

    return run


ENGINES = {"onnxruntime": _onnxruntime, "openvino": _openvino}


def is_installed(engine: str) -> bool:
    return all(map(importlib.util.find_spec, [engine, "onnxscript"]))


def prepare(engine: str, workload: Workload) -> Engine:
    model: Any = workload.function
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        torch.onnx.export(model, workload.calls[0], path, dynamo=True, verbose=False)
        return ENGINES[engine](path)
