"""Another program gets the exact text, and a terminal gets signs."""

import io
import os
import subprocess
import sys

import pytest

from tests.support.cli import run, write_project
from tests.support.server import says, serve
from workbench.core import gate
from workbench.core.payloads import InvocationInput
from workbench.reports.live import LiveDisplay

TEXT = "a,b\r\n1\r2\x0c \x1b[1m \u05e9\u05dc\u05d5\u05dd \u2066Ada\u2069."


@pytest.mark.parametrize(
    "arguments",
    [
        ["ask", "Hi"],
        ["ask", "Hi", "--no-tools"],
        ["chat", "--plain"],
        ["run", "echo", "--var", "x=Hi"],
        ["render", "echo", "--var", f"x={TEXT}"],
    ],
)
def test_a_pipe_gets_the_exact_text(tmp_path, arguments):
    with serve(says(*TEXT)) as server:
        write_project(tmp_path, server.url, files={"prompts/echo.md": "{{x}}"})
        ran = run(*arguments, cwd=tmp_path, stdin="Hi\n")
    assert f"{TEXT}\n" in ran.out


def test_a_pipe_gets_utf_8_in_any_locale(tmp_path):
    env = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-c", "from workbench.cli import main; main()", "ask", "Hi"]
    with serve(says(TEXT)) as server:
        write_project(tmp_path, server.url)
        done = subprocess.run(command, cwd=tmp_path, env=env, input=b"", capture_output=True)
    assert done.stdout == f"{TEXT}\n".encode()


@pytest.mark.parametrize(("at_terminal", "shown"), [(True, "a\nb␍c␛\nd␍\n"), (False, None)])
def test_the_answer_in_pieces_around_a_warning(at_terminal, shown):
    out = io.StringIO()
    out.isatty = lambda: at_terminal
    display = LiveDisplay(io.StringIO(), out)
    with gate.listening(display), gate.span(InvocationInput()):
        for piece in "a\r\nb\rc\x1b":
            display.write(piece)
        gate.warn("Slow")
        display.write("d\r")
    display.close()
    assert out.getvalue() == (shown or "a\r\nb\rc\x1bd\r\n")
