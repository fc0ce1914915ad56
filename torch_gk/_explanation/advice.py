"""What would make a call faster. Each rule gives its advice, or nothing where it would not help."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from .steps import Fallback, Graph, Kernel
from .tracing import Tracing

# With fewer operations for each byte, a matmul waits for memory and reads its weight in place.
_FEW_FLOPS_PER_BYTE = 4
# Smaller weights stay in a cache.
_MANY_BYTES = 16 << 20
# Fewer are traced in about a second.
_MANY_OPS = 200


@dataclass(frozen=True)
class Evidence:
    graphs: list[Graph]
    tracing: Tracing
    modules: set[torch.nn.Module]
    leaves_backward: bool
    """Whether the result has a history that the call has not differentiated itself."""
    options: Any
    dynamic: bool | None

    @property
    def is_inference(self) -> bool:
        return bool(self.graphs) and all(graph.phase == "inference" for graph in self.graphs)

    def products(self, dtypes: tuple[str, ...]) -> list[Kernel | Fallback]:
        """The matmuls and convolutions on the CPU that read such a weight."""
        return [
            step
            for graph in self.graphs
            for step in graph.steps
            if step.flops and step.device.type == "cpu" and _weight_dtype(step) in dtypes
        ]

    def share_of(self, steps: list[Kernel | Fallback]) -> float:
        return sum(step.seconds for step in steps) / (sum(g.seconds for g in self.graphs) or 1)


def advise(evidence: Evidence) -> list[str]:
    return [advice for rule in _RULES if (advice := rule(evidence))]


def _no_grad(evidence: Evidence) -> str:
    modules = evidence.modules
    if not evidence.leaves_backward or not modules or any(module.training for module in modules):
        return ""
    return (
        "The model is in eval mode, yet the call records what a backward would need. "
        "Unless you want gradients, call it under torch.no_grad()."
    )


def _freeze_weights(evidence: Evidence) -> str:
    packable = [step for step in evidence.products(("f32", "f64")) if not _waits_for_memory(step)]
    # Groups of four bits come as bytes, with a matrix of scales.
    packable += [s for s in evidence.products(("i8",)) if _has_groups(s)]
    share = evidence.share_of(packable)
    if evidence.options.freeze_weights or not evidence.is_inference or share < 0.25:
        return ""
    return (
        f"{share:.0%} of gk's time is in kernels that could read their weights packed. "
        'If the weights seldom change, pass options={"freeze_weights": True}.'
    )


def _dynamic(evidence: Evidence) -> str:
    if evidence.dynamic or not evidence.tracing.has_retraced_for_sizes:
        return ""
    return "The same code was traced again for other sizes. With dynamic=True it is traced once."


def _allow_rnn(evidence: Evidence) -> str:
    has_rnn = any(isinstance(module, torch.nn.RNNBase) for module in evidence.modules)
    if not has_rnn or torch._dynamo.config.allow_rnn:
        return ""
    return (
        "Dynamo leaves nn.LSTM, nn.GRU and nn.RNN to eager unless you set "
        "torch._dynamo.config.allow_rnn = True."
    )


def _saved_program(evidence: Evidence) -> str:
    # torch.export takes no graph break.
    if not evidence.is_inference or len(evidence.graphs) > 1 or evidence.tracing.breaks:
        return ""
    if sum(len(step.ops) for step in evidence.graphs[0].steps) < _MANY_OPS:
        return ""
    return (
        f"The first call took {evidence.tracing.seconds:.1f} s, and each process traces anew. "
        "A saved program does not: see torch_gk.save."
    )


def _narrower_weights(evidence: Evidence) -> str:
    waiting = list(filter(_waits_for_memory, evidence.products(("f64", "f32", "f16", "bf16"))))
    share = evidence.share_of(waiting)
    is_large = sum(step.bytes_moved for step in waiting) >= _MANY_BYTES
    if not evidence.is_inference or not is_large or share < 0.5:
        return ""
    return (
        f"{share:.0%} of gk's time goes to reading weights from memory. A narrower weight format, "
        "such as torchao's int8 or int4, has less to read, but changes the answers."
    )


def _weight_dtype(step: Kernel | Fallback) -> str | None:
    """Of the largest matrix, since the scales of a quantized one are a matrix too."""
    matrices = [weight for weight in step.weights if len(weight.sizes) > 1]
    return max(matrices, key=lambda weight: weight.known_elements).dtype if matrices else None


def _waits_for_memory(step: Kernel | Fallback) -> bool:
    return step.flops < _FEW_FLOPS_PER_BYTE * step.bytes_moved


def _has_groups(step: Kernel | Fallback) -> bool:
    scales = [weight.sizes for weight in step.weights if weight.dtype != "i8"]
    return any(len(sizes) > 1 and sizes[-1] != "1" for sizes in scales)


_RULES: tuple[Callable[[Evidence], str], ...] = (
    _allow_rnn,
    _no_grad,
    _narrower_weights,
    _freeze_weights,
    _dynamic,
    _saved_program,
)
