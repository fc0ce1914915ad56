"""Builds the C++ examples as a user would, through find_package."""

import subprocess
import sysconfig
from pathlib import Path

import torch_gk


def build_without_python(source, program):
    """Builds in the folder of `program`, and asserts that it links no Python."""
    tools = Path(sysconfig.get_path("scripts"))
    configure = [
        *(tools / "cmake", "-S", source, "-B", program.parent, "-GNinja"),
        f"-DCMAKE_MAKE_PROGRAM={tools / 'ninja'}",
        f"-DCMAKE_PREFIX_PATH={torch_gk.cmake_prefix_path}",
    ]
    subprocess.run(configure, check=True)
    subprocess.run([tools / "cmake", "--build", program.parent], check=True)
    libraries = subprocess.check_output(["ldd", program], text=True)
    assert not [line for line in libraries.splitlines() if "python" in line.split()[0]]
