"""However a command is told to end, it saves its work and leaves the terminal as it found it."""

import json
import signal
import sys
import termios
from xml.etree import ElementTree

import pytest

from tests.support.durability import open_traces
from tests.support.kills import APP
from tests.support.processes import Command
from tests.support.server import HANG, calls, delta, says
from workbench import load_trace

ENDINGS = [signal.SIGTERM, signal.SIGHUP]
HANGING = [delta(content="So far"), HANG]
SUITE = 'version = 1\n[[cases]]\ninput = "One"\n[[cases]]\ninput = "Two"\n'
REFUND = "@tool(approval=True)\ndef refund() -> str:\n    Path('ran').touch()\n"


def statuses():
    with open_traces() as traces:
        return [one.status for one in traces.search()]


def is_clean(command):
    modes = termios.tcgetattr(command.terminal)[3]
    pairs = [("1049h", "1049l"), ("25l", "25h"), ("1003h", "1003l"), ("2004h", "2004l")]
    last = command.shown.rfind
    is_undone = all(last(f"\x1b[?{on}") <= last(f"\x1b[?{off}") for on, off in pairs)
    return is_undone and modes & termios.ECHO and modes & termios.ICANON


def begin_turn(command, words):
    if words[0] == "chat":
        command.wait_for("you" if words[1:] else "mock")
        command.type("Go\r")


@pytest.mark.parametrize("number", ENDINGS)
def test_ask_prints_its_json_and_saves_its_trace(project, tmp_path, number):
    server = project("", HANGING)
    with Command(tmp_path, "ask", "Go", "--json", "--trace", "t.json") as command:
        command.wait_until(server.hanging.is_set)
        command.signal(number)
        assert command.wait() == 128 + number
    assert json.loads(command.out)["status"] == "cancelled"
    assert load_trace(tmp_path / "t.json").turns[0].status == "cancelled"


@pytest.mark.parametrize("ending", [*ENDINGS, "closed terminal"])
def test_a_suite_writes_its_reports(project, tmp_path, ending):
    server = project("", says("Fine."), HANGING, files={"suites/s.toml": SUITE})
    flags = "--live", "-j", "1", "--junit", "r.xml", "--csv", "r.csv"
    with Command(tmp_path, "test", *flags, terminal=True) as command:
        command.wait_until(server.hanging.is_set)
        command.signal(ending) if ending in ENDINGS else command.hang_up()
        assert command.wait() == (143 if ending == signal.SIGTERM else 129)
    assert ElementTree.parse(tmp_path / "r.xml").find(".//testcase").get("name") == "One"
    assert "One" in (tmp_path / "r.csv").read_text()


@pytest.mark.parametrize("words", [["chat"], ["chat", "--plain"]])
@pytest.mark.parametrize("moment", ["idle", "answering", "asking"])
def test_the_chat_leaves_the_terminal_clean(project, tmp_path, words, moment):
    server = project(REFUND, HANGING if moment == "answering" else calls("refund"))
    with Command(tmp_path, *words, terminal=True) as command:
        if moment == "idle":
            command.wait_for("you" if words[1:] else "mock")
        else:
            begin_turn(command, words)
            command.wait_until(lambda: server.hanging.is_set() or "Run " in command.shown)
        command.signal(signal.SIGTERM)
        assert command.wait() == 143 and is_clean(command) and "Traceback" not in command.shown
    assert statuses() == ["cancelled"] * (moment != "idle")


@pytest.mark.parametrize("handler", ["SIG_DFL", "SIG_IGN"])
def test_the_chat_ends_when_its_terminal_has_gone(project, tmp_path, handler):
    start = f"import signal, workbench.cli\nsignal.signal(signal.SIGHUP, signal.{handler})\n"
    server = project("", HANGING, files={"start.py": f"{start}workbench.cli.main()"})
    with Command(tmp_path, "start.py", "chat", terminal=True) as command:
        begin_turn(command, ["chat"])
        command.wait_until(server.hanging.is_set)
        command.hang_up()
        assert command.wait() in (1, 129)  # 1 if Textual's own read is the first to fail
    assert statuses() == ["cancelled"]


def test_debug_stops_its_program_and_saves_the_run(project, tmp_path):
    server = project(
        "", calls("wait", round=0, call_id="call00000"), HANGING, files={"app.py": APP}
    )
    flags = "--upstream", server.url, "--trace", "t.json"
    with Command(tmp_path, "debug", *flags, sys.executable, "app.py", "Go", terminal=True) as debug:
        debug.wait_until(server.hanging.is_set)
        debug.signal(signal.SIGTERM)
        assert debug.wait() == 143 and is_clean(debug)
    assert len(load_trace(tmp_path / "t.json").turns[0].chat_calls) == 2


@pytest.mark.parametrize("words", [["chat"], ["chat", "--plain"], ["ask", "Go"]])
def test_ctrl_c_at_an_approval_question_stops_the_turn(project, tmp_path, words):
    project(REFUND, calls("refund"), says("Fine."))
    with Command(tmp_path, *words, terminal=True) as command:
        begin_turn(command, words)
        command.wait_for("Run ")
        command.type("\x03")
        command.wait_for("Stopped")
    assert statuses() == ["cancelled"] and not (tmp_path / "ran").exists()
