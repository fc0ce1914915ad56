"""The choices of .ci/gpu, with stubs for the programs that it runs."""

import os
import re
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / ".ci/gpu"


@pytest.mark.parametrize(
    ("tools", "want"),
    [
        ("", ["memcheck", "racecheck", "synccheck", "initcheck"]),
        ("initcheck racecheck", ["initcheck", "racecheck"]),
    ],
)
def test_tools_choose_among_the_sanitizers(tools, want, tmp_path):
    for program in "cmake", "compute-sanitizer", "python":
        (tmp_path / program).write_text('#!/bin/sh\necho "$@"\n')
        (tmp_path / program).chmod(0o755)
    environment = os.environ | {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "PYTHON": "python",
        "OUT": str(tmp_path),
        "TOOLS": tools,
    }
    printed = subprocess.check_output([SCRIPT, "sanitize"], env=environment, text=True)
    assert re.findall(r"--tool (\w+)", printed) == want
