"""All that a transcription depends on. Where no key can say that, the cache is bypassed."""

import functools
import types
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch._functorch._aot_autograd.autograd_cache import (
    AOTAutogradCacheDetails,
    BypassAOTAutogradCache,
    check_node_safe,
)
from torch._inductor.codecache import FxGraphHashDetails
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental import _config as symbolic_config

from ._transcribe import nodes_within, user_line, user_module

_TORCH_FOLDER = Path(torch.__file__).parent
# How any other op is traced is up to Python code: its fake kernel, its gradient, its tags.
_TORCH_NAMESPACES = ("aten", "prims", "_c10d_functional", "_c10d_functional_autograd")
_WITHOUT_STATE = (
    type,
    types.BuiltinFunctionType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    HigherOrderOperator,
)
_TORCH_OR_PYTHON = ("torch", "_operator", "math", "builtins")


@functools.lru_cache(maxsize=16)
def key_type(flags: str) -> type:
    """AOTAutograd's key, with gk's half in the place of Inductor's.

    Computing Inductor's imports all of it and hashes the files of torch and Triton, which takes
    longer than tracing most models.
    """

    class BackendHalf(FxGraphHashDetails):
        def __init__(self, module: fx.GraphModule, inputs: Sequence[Any], *_: Any) -> None:
            _require_known_code(module)
            _require_plain_inputs(inputs)
            self.gm, self.example_inputs = module, list(inputs)
            # As text, since a pickle of equal values varies with which are the same object.
            self.conditions = repr(
                (flags, _build_stamp(), _settings(), _symbols(), _details(module, inputs))
            )

    class Key(AOTAutogradCacheDetails, BackendHalf):
        def __reduce__(self) -> tuple[Any, ...]:
            return dict, (vars(self),)

    return Key


def require_integer_guards() -> None:
    """An entry keeps what tracing assumed of integers, and forgets what it assumed of floats."""
    symbols = (symbol for guard in _shape_env().guards for symbol in guard.expr.free_symbols)
    _require(all(symbol.is_integer for symbol in symbols), "it depends on the value of a float")


def _shape_env() -> Any:
    context: Any = torch._guards.TracingContext.get()
    return context.fake_mode.shape_env


def _require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise BypassAOTAutogradCache(otherwise)


def _require_known_code(module: fx.GraphModule) -> None:
    """The key holds a callee's name and not its code. AOTAutograd checks the outer graph alone."""
    part: Any
    for part in module.modules():
        _require(isinstance(part, fx.GraphModule), "the graph calls a module")
        _require("_checkpoint_context_fn" not in part.meta, "a checkpoint has a policy")
        for node in part.graph.find_nodes(op="get_attr"):
            _require(node.target in part._modules, f"{node.target} is a constant")
    callees: set[Any] = set()
    for node in nodes_within(module):
        check_node_safe(node)
        if node.op == "call_function":
            callees.add(node.target)
        elif node.op == "call_method":
            callees.add(getattr(torch.Tensor, str(node.target), None))
        callees.update(x for x in (*node.args, *node.kwargs.values()) if callable(x))
    for callee in callees:
        _require(_is_part_of_torch(callee), f"{callee} is not PyTorch's own")


def _is_part_of_torch(callee: Any) -> bool:
    if isinstance(callee, OpOverload | OpOverloadPacket):
        return str(callee).partition(".")[0] in _TORCH_NAMESPACES
    if isinstance(callee, types.FunctionType):
        return Path(callee.__code__.co_filename).is_relative_to(_TORCH_FOLDER)
    home = getattr(getattr(callee, "__objclass__", callee), "__module__", None) or ""
    is_code_alone = isinstance(callee, _WITHOUT_STATE)
    return is_code_alone and home.partition(".")[0] in _TORCH_OR_PYTHON


def _require_plain_inputs(inputs: Sequence[Any]) -> None:
    tensors = [x for x in inputs if not isinstance(x, torch.SymInt | int | None)]
    is_plain = (isinstance(x, FakeTensor) and x.layout is torch.strided for x in tensors)
    _require(all(is_plain), "an input is a subclass, an object or not strided")
    storages = {x.untyped_storage() for x in tensors}
    _require(len(storages) == len(tensors), "inputs share memory")


def _details(module: fx.GraphModule, inputs: Sequence[Any]) -> list[Any]:
    """What tracing reads of nodes and inputs, and their pickles leave out."""
    nodes = [
        (
            meta.get("custom"),
            meta.get("tensor_dict"),
            user_line(meta.get("stack_trace") or ""),
            user_module(meta),
        )
        for meta in (node.meta for node in nodes_within(module))
    ]
    tensors = [
        (x.storage_offset(), isinstance(x, torch.nn.Parameter), x.is_leaf and x.grad_dtype)
        for x in inputs
        if isinstance(x, torch.Tensor)
    ]
    return [nodes, tensors]


def _symbols() -> list[Any]:
    """What is known of each size, which a plan relies on, and the hints that it is tuned to."""
    known = _shape_env()
    hints = known.var_to_hint_override
    return [
        known.settings,
        [(s, bounds, hints.get(s)) for s, bounds in known.var_to_range.items() if s.is_integer],
        [(s, hint) for s, hint in known.backed_var_to_val.items() if s.is_integer],
        [guard.expr for guard in known.guards],
    ]


def _settings() -> list[Any]:
    """The global switches that steer tracing, such as its choice among attention kernels."""
    backends, cuda = torch.backends, torch.backends.cuda
    devices = torch._C._autocast_supported_devices()
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    return [
        (torch.__version__, torch.version.git_version, torch.compiler.config.cache_key_tag),
        symbolic_config.save_config_portable(),  # type: ignore[attr-defined]
        (torch.get_default_dtype(), torch.get_default_device(), torch.is_inference_mode_enabled()),
        [(torch.is_autocast_enabled(x), torch.get_autocast_dtype(x)) for x in devices],
        torch.is_autocast_cache_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
        torch._C._get_deterministic_fill_uninitialized_memory(),
        (backends.cudnn.enabled, backends.cudnn.deterministic, backends.mkldnn.enabled),
        (backends.opt_einsum.enabled, backends.opt_einsum.strategy),
        (cuda.flash_sdp_enabled(), cuda.mem_efficient_sdp_enabled(), cuda.cudnn_sdp_enabled()),
        (cuda.math_sdp_enabled(), cuda.fp16_bf16_reduction_math_sdp_allowed()),
        torch._C._get_sdp_priority_order(),
        backends.cpu.get_cpu_capability(),
        [(torch.cuda.get_device_name(gpu), gpu == torch.cuda.current_device()) for gpu in gpus],
    ]


@functools.cache
def _build_stamp() -> str:
    """By content, so that another installation of the same build finds the same entries."""
    files = [path for path in Path(__file__).parent.rglob("*") if path.suffix in (".py", ".so")]
    return str(sorted((path.name, zlib.crc32(path.read_bytes())) for path in files))
