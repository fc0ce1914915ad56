"""Lets AOTAutograd keep transcriptions on disk, so that a second process skips its tracing."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._functorch._aot_autograd import autograd_cache
from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
from torch._functorch.aot_autograd import SerializableAOTDispatchCompiler
from torch._inductor.codecache import sha256_hash
from torch._inductor.output_code import OutputCode

from ._cache_key import key_type, require_integer_guards
from ._extension import extension
from ._operators import OperatorGraph
from ._program import CompiledGraph

_log = logging.getLogger("torch_gk")


class CachedProgram(OutputCode):
    """What is pickled is the transcription. Compiling it again takes milliseconds."""

    def __init__(self, run: Any) -> None:
        super().__init__()
        self._boxed_call = True
        self._source = run.source if isinstance(run, CompiledGraph) else None
        self._run: Any = run.quickest_entry() if self._source else run

    def __call__(self, inputs: Sequence[Any]) -> Any:
        return self._run(inputs)

    def prepare_for_serialization(self) -> None:
        require_integer_guards()
        if isinstance(self._run, OperatorGraph):
            return
        if self._source is None or any(map(callable, self._source.constants)):
            raise autograd_cache.BypassAOTAutogradCache("the graph calls Python")
        self._run = None

    def post_compile(self, *_: Any, **__: Any) -> None:
        if self._source:
            options = extension().Options(self._source.flags)
            self._run = CompiledGraph(self._source, options).quickest_entry()


def cacheable(compile_graph: Callable[..., Any]) -> SerializableAOTDispatchCompiler:
    return SerializableAOTDispatchCompiler(
        CachedProgram, lambda module, inputs: CachedProgram(compile_graph(module, inputs))
    )


@contextlib.contextmanager
def caching(options: Any, *, bypass: bool = False) -> Iterator[None]:
    """Makes the cache gk's, for as long as Dynamo holds its lock. It has no hooks for a backend."""
    look_up = AOTAutogradCache._lookup

    def look_up_intact(key: str, *args: Any, **kwargs: Any) -> Any:
        _discard_damaged_entries(key)
        return look_up(key, *args, **kwargs)

    settings = {"bundled_autograd_cache": True, "force_non_lazy_backward_lowering": True}
    if bypass:
        settings |= {"enable_autograd_cache": False, "enable_remote_autograd_cache": False}
    with (
        _replaced(autograd_cache, "AOTAutogradCacheDetails", key_type(str(options))),
        _replaced(AOTAutogradCache, "_lookup", staticmethod(look_up_intact)),
        # Asking imports Triton, and a graph with a user's kernel is never stored.
        _replaced(autograd_cache, "has_triton_package", lambda: False),
        torch._functorch.config.patch(settings),
    ):
        yield


@contextlib.contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = vars(owner)[name]
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _discard_damaged_entries(key: str) -> None:
    """AOTAutograd names an entry by the hash of its bytes, but never compares the two."""
    # A name that starts with a dot is being written.
    for entry in Path(AOTAutogradCache._get_tmp_dir_for_key(key)).glob("[!.]*"):
        if sha256_hash(entry.read_bytes()) != entry.name:
            _log.warning("discarding the damaged cache entry %s", entry)
            entry.unlink(missing_ok=True)
