import shlex
import subprocess
import sys

from tests.support.cli import run

TESTS = """
from typing import Protocol
import pytest
from workbench import ai_service
from workbench.testing import ScriptedModel

class Chat(Protocol):
    def say(self, message: str) -> str: ...

@pytest.mark.parametrize(
    "answer", ["right", pytest.param("wrong / one", id="sk-proj-" + "Ab1cD2" * 8)]
)
def test_it(captured, answer):
    ai_service(Chat, model=ScriptedModel(answer)).say("Hi")
    captured.invocation.assert_output("right")
"""


def test_a_failing_test_leaves_a_trace_and_the_line_that_plays_it(tmp_path):
    (tmp_path / "test_mine.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-q"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "1 failed, 1 passed" in printed
    [line] = {line for line in printed.splitlines() if line.startswith("workbench replay ")}
    assert run(*shlex.split(line)[1:], "--json", cwd=tmp_path).json["text"] == "wrong / one"
    [saved] = tmp_path.glob(".pytest_cache/**/*.json")
    assert "Ab1cD2" not in saved.name
