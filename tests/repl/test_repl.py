import json
import sys

import pytest
from prompt_toolkit.application import create_app_session
from prompt_toolkit.input import create_pipe_input
from prompt_toolkit.output import DummyOutput

from tests.support.cli import run, write_project
from tests.support.server import error, says, serve
from workbench.project.consent import Consent
from workbench.project.conversation import Conversation
from workbench.project.project import Project
from workbench.repl.editor import typed_lines
from workbench.repl.turns import ask_consent
from workbench.reports.live import LiveDisplay


def chat(folder, *lines, flags=()):
    return run("chat", "--plain", *flags, cwd=folder, stdin="\n".join(lines))


@pytest.fixture
def keyboard(monkeypatch):
    with create_pipe_input() as keys, create_app_session(keys, DummyOutput()):
        for module in ("prompt_toolkit.input", "workbench.repl.editor"):
            monkeypatch.setattr(f"{module}.create_input", lambda stream: keys)
        yield keys


def test_commands_apply_and_errors_do_not_end_the_chat(tmp_path):
    with serve(error(400, "bad request"), says("second"), says("third")) as server:
        write_project(tmp_path, server.url)
        ran = chat(tmp_path, "one", "/tols", "/tools off", "two", "/save t.json", "/quit", "three")
    assert ran.status == 0
    assert "bad request" in ran.err
    assert "Did you mean '/tools'?" in ran.err
    assert ["tools" in request for request in server.requests] == [True, False]
    played = run("replay", "t.json", cwd=tmp_path).out
    assert (
        played.index("you  one") < played.index("bad request") < played.index("assistant  second")
    )


def test_request_shows_the_body_that_the_server_got(tmp_path):
    with serve(says("ok")) as server:
        ran = chat(write_project(tmp_path, server.url), "one", "/request")
    assert json.loads(ran.out[ran.out.index("{") :]) == server.requests[0]


def test_resume_shows_and_remembers_the_latest_conversation(tmp_path):
    with serve(says("first"), says("second")) as server:
        chat(write_project(tmp_path, server.url), "one")
        ran = chat(tmp_path, "two", "/history", "/conversations", flags=["--resume"])
    assert "assistant  first" in ran.out
    assert "The memory holds 4 messages." in ran.out
    assert "2 turns  one" in ran.out


def test_the_demo_model_is_called_one(tmp_path):
    assert "local is a tiny demo model. Switch with /model" in chat(tmp_path, "/help").out


def test_a_paste_is_one_message_and_history_lasts(tmp_path, keyboard):
    conversation = Conversation(Project.open(write_project(tmp_path, "http://127.0.0.1:1")))
    keyboard.send_text("\x1b[200~/new\r\n/quit\x1b[201~\r/new\r\x04")
    assert list(typed_lines(conversation, {})) == [("/new\n/quit", True), ("/new", False)]
    keyboard.send_text("\x1b[A\r\x04")
    assert list(typed_lines(conversation, {})) == [("/new", False)]


@pytest.mark.parametrize(
    ("typed", "consent"),
    [
        ("Y", Consent(True)),
        ("always", Consent(True, always=True)),
        ("", Consent(False)),
        ("no, a is too big", Consent(False, reason="a is too big")),
        ("a is too big", Consent(False, reason="a is too big")),
    ],
)
async def test_only_a_clear_yes_approves(keyboard, capsys, typed, consent):
    keyboard.send_text(typed + "\r")
    assert await ask_consent(LiveDisplay(sys.stderr), "add", {"a": 1}) == consent
    assert '"a": 1' in capsys.readouterr().err
