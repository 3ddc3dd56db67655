"""Whatever a tool does to the process, the screen, the JSON and the trace stay whole."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.support.cli import run
from tests.support.processes import Command
from tests.support.server import call_delta, calls, finish, says
from workbench import load_trace
from workbench.core.notes import OutputNote

KEY = "sk-live-9f8e7d6c5b4a39281706"
NOISY = f"""
os.system("echo at import")

@tool
def noisy() -> str:
    print("python")
    subprocess.run("echo child; echo warning > /dev/stderr", shell=True)
    print("logged", file=sys.stderr)
    subprocess.run(["echo", "handed on"], stdout=sys.stdout)
    os.write(1, b"\\x1b[31mred\\x1b[0m \\x1b[2J \\xff {KEY[:9]}")
    time.sleep(0.02)
    os.write(2, b"{KEY[9:]}\\n")
    ctypes.CDLL(None).printf(b"buffered in C")
    return "done"
"""
WRITTEN = "python\nchild\nwarning\nlogged\nhanded on\nred \x1b[2J \ufffd [secret]\nbuffered in C"


def ask(folder):
    """Return the JSON, the standard error and the stored turn."""
    with Command(folder, "ask", "Go", "--json", "--trace", "t.json") as command:
        assert command.wait() == 0, command.shown
    return json.loads(command.out), command.shown, load_trace(folder / "t.json").turns[0].step


def written(step):
    return "".join(note.text for note in step.noted(OutputNote))


def tool_steps(turn):
    return [step for step in turn.walk() if step.kind == "tool"]


def told(server):
    return [m["content"] for m in server.requests[-1]["messages"] if m["role"] == "tool"]


def test_what_a_tool_writes_in_any_way_goes_to_its_step(project, tmp_path, monkeypatch):
    monkeypatch.setenv("THE_KEY", KEY)
    project(NOISY, calls("noisy"), says("Fine."), model='api_key_env = "THE_KEY"')
    summary, shown, turn = ask(tmp_path)
    assert summary["text"] == "Fine."
    assert written(*tool_steps(turn)) == WRITTEN
    assert "at import\n" in shown and "  │ child\n" in shown
    assert "\x1b" not in shown and KEY[9:] not in shown
    assert "  │ buffered in C\n" in run("replay", "t.json", "--plain", cwd=tmp_path).out


def test_the_screen_shows_it_as_text_and_keeps_the_rest_for_later(project, tmp_path):
    project(NOISY, calls("noisy"), says("Fine."))
    with Command(tmp_path, "chat", terminal=True) as chat:
        chat.wait_for("mock")
        chat.type("Go\r")
        chat.wait_for("Fine.")
        chat.wait_for("│ buffered in C")
        chat.type("\x11")
        assert chat.wait() == 0
    screen, _, afterwards = chat.shown.rpartition("\x1b[?1049l")
    assert "\x1b[2J" not in screen and "at import" not in screen and "at import" in afterwards
    assert "  │ python\n" in run("replay", "last", "--plain", cwd=tmp_path).out


def test_where_tools_overlap_the_turn_gets_what_cannot_be_told_apart(project, tmp_path):
    tools = """
both = threading.Barrier(2)

@tool
def work(name: str) -> str:
    both.wait()
    print("print", name)
    os.system(f"echo child {name}")
    both.wait()
    return name
"""
    two = [call_delta("work", f'{{"name": "{n}"}}', index=i, id=n * 9) for i, n in enumerate("ab")]
    project(tools, [*two, finish("tool_calls")], says("Fine."), assistant="concurrent_tools = true")
    _, shown, turn = ask(tmp_path)
    assert sorted(map(written, tool_steps(turn))) == ["print a\n", "print b\n"]
    assert sorted(written(turn).splitlines()) == ["child a", "child b"]
    assert "calls that ran at the same time" in shown


def test_a_flood_from_c_that_keeps_the_interpreter_is_cut_in_the_middle(project, tmp_path):
    tools = """
@tool
def flood() -> str:
    text = b"first" + b"." * 3_000_000 + b"last"
    return str(ctypes.PyDLL(None).write(1, text, len(text)))
"""
    project(tools, calls("flood"), says("Fine."))
    text = written(*tool_steps(ask(tmp_path)[2]))
    assert re.fullmatch(
        r"first\.{19995}\n\[2,976,009 characters were left out]\n\.{3996}last", text
    )


def test_a_tools_forked_workers_print_to_its_step_and_can_be_ended(project, tmp_path):
    tools = """
@tool
def fan_out() -> str:
    forks = multiprocessing.get_context("fork")
    ready = forks.Event()
    worker = forks.Process(target=lambda: (print("worker"), ready.set(), time.sleep(60)))
    worker.start(), ready.wait(), worker.terminate(), worker.join()
    return str(worker.exitcode)
"""
    server = project(tools, calls("fan_out"), says("Fine."))
    assert written(*tool_steps(ask(tmp_path)[2])) == "worker\n" and told(server) == ["-15"]


def test_redirected_output_is_utf_8_whatever_the_systems_encoding(project, tmp_path):
    project("@tool\ndef greet():\n    print('\\u4f60')\n", calls("greet"), says("好"))
    command = [sys.executable, "-c", "from workbench.cli import main; main()", "ask", "Go"]
    narrow = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    ran = subprocess.run(command, cwd=tmp_path, input=b"", capture_output=True, env=narrow)
    assert ran.stdout.decode() == "好\n" and "│ 你" in ran.stderr.decode()


def test_the_library_leaves_the_streams_of_its_host_alone(project, tmp_path):
    project(NOISY, calls("noisy"), says("Fine."))
    (tmp_path / "app.py").write_text("import workbench\nworkbench.load_assistant().ask_sync('Go')")
    with Command(tmp_path, "app.py") as app:
        assert app.wait() == 0
    assert "child\n" in app.out and "warning\n" in app.shown


READER = """
@tool
def read() -> str:
    found = [sys.stdin.read(), os.read(0, 9), subprocess.check_output("cat")]
    try:
        input("Name? ")
    except EOFError:
        return repr(found)
"""


@pytest.mark.parametrize("words", [["chat"], ["chat", "--plain"]])
def test_a_tool_that_reads_standard_input_does_not_get_the_keyboard(project, tmp_path, words):
    server = project(READER, calls("read"), says("Fine."), says("Again."))
    with Command(tmp_path, *words, terminal=True) as chat:
        chat.wait_for("you" if words[1:] else "mock")
        chat.type("Go\r")
        chat.wait_for("Fine.")
    assert told(server) == ["['', b'', b'']"]


def test_a_tool_does_not_eat_the_lines_that_are_piped_to_the_chat(project, tmp_path):
    server = project(READER, calls("read"), says("Fine."), says("Again."))
    command = [sys.executable, "-c", "from workbench.cli import main; main()", "chat"]
    ran = subprocess.run(command, cwd=tmp_path, input=b"One\nTwo\n", capture_output=True)
    assert ran.stdout.endswith(b"Fine.\nAgain.\n") and told(server) == ["['', b'', b'']"]


def test_a_breakpoint_in_a_tool_gets_the_keyboard(project, tmp_path):
    tools = "@tool\ndef stop() -> str:\n    n = 17\n    breakpoint()\n    return 'on'\n"
    project(tools, calls("stop"), says("Fine."))
    with Command(tmp_path, "ask", "Go", terminal=True) as command:
        command.wait_for("(Pdb)")
        command.type("p n * 23\rc\r")
        assert command.wait() == 0 and "391" in command.shown


def test_the_users_editor_does_get_the_terminal(tmp_path, monkeypatch):
    (editor := tmp_path / "my editor").write_text(
        '#!/bin/sh\n[ -t 0 -a -t 1 -a -t 2 ] && touch "$1"'
    )
    editor.chmod(0o700)
    monkeypatch.setenv("VISUAL", f'"{editor}"')
    (tmp_path / "app.py").write_text("""
from pathlib import Path
from textual.app import App
from workbench.terminal.streams import take_streams
from workbench.tui.external_editor import edit_outside

class Editing(App):
    def on_ready(self):
        self.exit(edit_outside(self, Path("edited")))

take_streams()
Editing().run()
""")
    with Command(tmp_path, "app.py", terminal=True) as app:
        assert app.wait() == 0 and (tmp_path / "edited").exists()


STUBBORN = {
    "blocks": "time.sleep(600)",
    "swallows": "while True:\n        with suppress(BaseException): await asyncio.sleep(600)",
    "generates": "yield time.sleep(600)",
}


def stubborn(kind, options=""):
    return f"""
@tool({options})
async def hang():
    Path("began").touch()
    {STUBBORN[kind]}

@tool
async def quick() -> str:
    return "quick"
"""


@pytest.mark.parametrize("kind", STUBBORN)
def test_a_stubborn_async_tool_times_out_and_holds_up_no_other(project, tmp_path, kind):
    replies = calls("hang"), calls("hang", call_id="call00002"), calls("quick", call_id="call00003")
    server = project(stubborn(kind, "timeout=0.5"), *replies, says("Fine."))
    ask(tmp_path)
    first, again, other = told(server)
    assert "did not finish within 0.5" in first and "not started again" in again
    assert other == "quick"


@pytest.mark.parametrize("kind", ["blocks", "swallows"])
def test_escape_stops_a_stubborn_async_tool(project, tmp_path, kind):
    server = project(stubborn(kind), calls("hang"), says("Fine."))
    with Command(tmp_path, "chat", terminal=True) as chat:
        chat.wait_for("mock")
        chat.type("Go\r")
        chat.wait_until((tmp_path / "began").exists)
        chat.type("\x1b[27u")
        chat.wait_for("Stopped")
        chat.type("Next\r")
        chat.wait_for("Fine.")
        chat.type("\x11")
        assert chat.wait() == 0
    assert "may have taken effect" in told(server)[0]


@pytest.mark.parametrize("leaving", ["await leave()", "await asyncio.gather(leave())"])
def test_an_async_tool_that_exits_has_failed(project, tmp_path, leaving):
    tools = f"async def leave():\n    sys.exit(3)\n@tool\nasync def bye():\n    {leaving}\n"
    server = project(tools, calls("bye"), says("Fine."))
    assert ask(tmp_path)[0]["text"] == "Fine." and "SystemExit(3)" in told(server)[0]


def test_async_tools_and_guardrails_share_one_loop(project, tmp_path):
    tools = """
import builtins
@tool
async def loop() -> bool:
    return builtins.first_loop is asyncio.get_running_loop()
"""
    check = "import asyncio, builtins\nasync def note(request):\n"
    check += "    builtins.first_loop = asyncio.get_running_loop()\n"
    tables = {"assistant": 'input_guardrails = ["checks:note"]', "files": {"checks.py": check}}
    server = project(tools, calls("loop"), says("Fine."), **tables)
    ask(tmp_path)
    assert told(server) == ["true"]
