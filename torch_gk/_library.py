"""Where the libraries are, for programs that use them without this package."""

from pathlib import Path

from ._extension import check_build

_PACKAGE = Path(__file__).resolve().parent
_LIBRARY = _PACKAGE / "libtorch_gk_script.so"

cmake_prefix_path = str(_PACKAGE)


def library_path() -> str:
    """The shared library that registers gk::run, for `torch.ops.load_library` or dlopen."""
    require_torchscript()
    return str(_LIBRARY)


def has_torchscript() -> bool:
    return _LIBRARY.exists()


def require_torchscript() -> None:
    check_build()
    if not has_torchscript():
        raise RuntimeError(
            "torch_gk was built without its TorchScript extension: this PyTorch no longer ships "
            "TorchScript's C++ interface, or GK_BUILD_TORCHSCRIPT was off. Use torch_gk.fuse or "
            "torch.compile instead, or rebuild for an older PyTorch."
        )
