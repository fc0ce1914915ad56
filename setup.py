"""Builds the native part with CMake. The rest of the package is declared in pyproject.toml."""

import importlib.metadata
import os
import shlex
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent


class CMakeBuild(build_ext):
    def run(self) -> None:
        # An in-place build shares its objects with the Makefile's.
        in_place = self.editable_mode or self.inplace
        build = ROOT / "build" if in_place else Path(self.build_temp).resolve()
        package = (ROOT if in_place else Path(self.build_lib).resolve()) / "torch_gk"
        # The cmake and ninja wheels are found even where the environment was not activated.
        path = os.pathsep.join([os.environ.get("PATH", ""), str(Path(sys.executable).parent)])
        environment = os.environ | {"PATH": path}
        configure = [
            *("cmake", "-S", str(ROOT), "-B", str(build), "-G", "Ninja"),
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-DGK_OUTPUT_DIR={package}",
            *shlex.split(os.environ.get("CMAKE_ARGS", "")),
        ]
        if not in_place:
            # The last build's cache may name another torch, or an isolated one that is gone.
            configure.append("--fresh")
        subprocess.run(configure, check=True, env=environment)
        subprocess.run(["cmake", "--build", str(build)], check=True, env=environment)


def torch_requirement() -> str:
    """A wheel to hand on pins its torch. Any other build must not make pip replace the user's."""
    if not os.environ.get("GK_PIN_TORCH"):
        return "torch>=2.11"
    return "torch==" + importlib.metadata.version("torch").partition("+")[0]


setup(
    install_requires=[torch_requirement(), "numpy", "jinja2", "pygraphviz>=2"],
    ext_modules=[Extension("torch_gk._C", sources=[])],
    cmdclass={"build_ext": CMakeBuild},
)
