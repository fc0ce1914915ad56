import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import torch_gk
from torch_gk._doctor import doctor
from torch_gk._extension import extension


def test_a_working_build_passes(capsys):
    assert doctor() == 0
    output = capsys.readouterr().out
    assert "matches eager" in output and "into 1 kernel" in output
    assert all(f"\n{topic} " in output for topic in ("torch", "CPU", "JIT", "GPU"))


def test_a_bad_flag_is_named(capsys, monkeypatch):
    monkeypatch.setenv("TORCH_GK_FLAGS", "--opt_levle=2")
    assert doctor() == 1
    assert "opt_level" in capsys.readouterr().out


def test_a_build_for_another_torch_says_how_to_rebuild(tmp_path):
    package = tmp_path / "torch_gk"
    shutil.copytree(Path(torch_gk.__file__).parent, package, ignore=shutil.ignore_patterns("*.so"))
    (package / "_built_for.py").write_text('TORCH_VERSION = "1.13.0"')

    command = [sys.executable, "-m", "torch_gk", "doctor"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 1
    assert "built for torch 1.13.0" in done.stdout and "pip install" in done.stdout


@pytest.mark.skipif(torch.version.cuda is None, reason="this torch ships no NVRTC")
def test_the_nvrtc_that_torch_ships_is_found(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCH_GK_CACHE_DIR", str(tmp_path))
    status = dict(extension().cuda_status())
    assert status["nvrtc"] == torch.version.cuda
    assert status["cache"].rstrip("/") == str(tmp_path)
