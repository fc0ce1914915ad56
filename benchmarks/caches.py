"""The compilers' caches on disk."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from unittest import mock

VARIABLES = "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TORCH_GK_CACHE_DIR", "CUDA_CACHE_PATH"


@contextlib.contextmanager
def empty_caches() -> Iterator[None]:
    """Processes that start inside find nothing compiled, so a first call pays for everything."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, {variable: f"{folder}/{variable}" for variable in VARIABLES}),
    ):
        yield
