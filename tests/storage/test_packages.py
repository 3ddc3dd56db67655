import shlex
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.cli import run
from workbench.models.local.weights import RUNTIME
from workbench.storage.packages import EXTRAS, install_command

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]


def test_install_lines_name_what_the_project_requires():
    assert {name: list(line) for name, line in EXTRAS.items()} == PROJECT["optional-dependencies"]
    assert RUNTIME in [line.partition(";")[0] for line in PROJECT["dependencies"]]


@pytest.mark.skipif(sys.platform == "win32", reason="a POSIX shell's quoting")
def test_the_command_installs_into_this_python(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/my env/python")
    monkeypatch.setitem(sys.modules, "pip", None)
    words = shlex.split(install_command("a[b]>=1"))
    assert words == ["uv", "pip", "install", "--python", "/my env/python", "a[b]>=1"]


def test_without_the_runtime_the_local_model_says_why_before_any_download(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path))
    ran = run("ask", "Hello", "--model", "local", cwd=tmp_path)
    assert ran.status and "macOS 12" in ran.err and RUNTIME in ran.err
