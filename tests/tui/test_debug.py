import asyncio
import os
import sys
from contextlib import asynccontextmanager

import pytest

from tests.support import server as mock
from tests.support.screens import on_screen
from workbench.interop.proxy.breakpoints import Breakpoint
from workbench.interop.proxy.debugger import Debugger
from workbench.interop.proxy.holds import Holds
from workbench.tui.debug.screen import DebugScreen

APP = """
import json, os, sys, urllib.request

def ask(messages):
    body = json.dumps({"model": "m", "messages": messages}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return json.load(opener.open(url, body, float(sys.argv[1])))["choices"][0]["message"]

messages = [{"role": "user", "content": "Refund it."}]
try:
    while calls := (said := ask(messages)).get("tool_calls"):
        print("refunding", json.loads(calls[0]["function"]["arguments"])["amount"])
        messages += [said, {"role": "tool", "tool_call_id": calls[0]["id"], "content": "done"}]
    print("answer:", said["content"])
except OSError as error:
    print("trouble:", error, file=sys.stderr)
    sys.exit(3)
finally:
    open("cleaned_up", "w").close()
"""
FUNCTION = {"name": "refund", "arguments": '{"amount": 120}'}
REFUND = mock.completion(
    tool_calls=[{"id": "c1", "type": "function", "function": FUNCTION}], finish_reason="tool_calls"
)


@asynccontextmanager
async def debugging(folder, url, *breakpoints, code=APP, patience=60, size=(80, 24)):
    (folder / "app.py").write_text(code)
    command = [sys.executable, "app.py", str(patience)]
    holds = Holds(map(Breakpoint.parse, breakpoints))
    debugger = Debugger(command, holds, lambda event: None, upstream=url)
    try:
        async with on_screen(lambda session: DebugScreen(debugger, session), size=size) as user:
            yield user
    finally:
        await asyncio.wrap_future(debugger.stop())


@pytest.fixture(autouse=True)
def _in_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


async def writes(user, text):
    await user.sees("clear")
    user.app.focused.load_text(text)
    await user.press("enter")


async def test_the_program_acts_on_a_reply_that_was_edited_at_a_breakpoint(tmp_path):
    with mock.serve(REFUND, mock.completion("Refunded.")) as server:
        async with debugging(tmp_path, server.url, "tool:refund") as user:
            await user.sees("refund(amount=120)", "HoldBar")
            assert "refunding" not in user.reads("OutputPane")
            await user.press("e")
            await writes(user, "refund {amount: 15}")
            await user.sees("are not JSON")
            await writes(user, 'refund {"amount": 15}')
            await user.sees("refund(amount=15)", "HoldBar")
            await user.press("enter")
            await user.sees("exited with 0", "Header")
            await user.sees("refunding 15", "OutputPane")
            assert "reply edited in the debugger" in user.reads("Transcript")
            assert user.screen.inspector.transcript.cursor is None
            await user.press("up", "enter")
            await user.sees("esc close")


async def test_a_restart_asks_once_and_reuses_the_answers_before_the_selected_step(tmp_path):
    answers = map(mock.completion, ("First.", "Second.", "Third."))
    with mock.serve(REFUND, *answers) as server:
        async with debugging(tmp_path, server.url, size=(160, 50)) as user:
            await user.sees("exited with 0", "Header")
            await user.press("up", "up", "R")
            await user.sees("The recording answers 1 call")
            await user.enters("y")
            await user.sees("Second.", "Transcript")
            await user.sees("exited with 0", "Header")
            assert "First." not in user.reads("Transcript")
            await user.press("up", "up", "R")
            await user.sees("answer: Third.", "OutputPane")
            assert user.reads("OutputPane").count("refunding 120") >= 2
    assert [len(request["messages"]) for request in server.requests] == [1, 3, 3, 3]


async def test_a_breakpoint_is_set_on_screen_and_the_call_is_made_to_fail(tmp_path):
    with mock.serve(REFUND) as server:
        async with debugging(tmp_path, server.url, "tool:refund") as user:
            await user.sees("Held (tool:refund)", "HoldBar")
            await user.press("f9", *"text:^done", "enter")
            await user.sees("text:^done", "Header")
            await user.press("enter")
            await user.sees("refund → done", "HoldBar")
            await user.press("r")
            await user.sees("Wire")
            await user.press("e")
            await user.sees("3 result of refund")
            await user.press("escape", "f", *"503", "enter")
            await user.sees("exited with 3", "Header")
            await user.sees("HTTP Error 503", "OutputPane")


async def test_a_program_that_gives_up_closes_the_edit(tmp_path):
    with mock.serve() as server:
        async with debugging(tmp_path, server.url, "all", patience=2) as user:
            await user.sees("Refund it.", "HoldBar")
            await user.press("e")
            await user.sees("the program gave up on this call", "Transcript")
            assert not user.screen.hold_bar.display


async def test_quitting_at_a_hold_lets_the_program_clean_up(tmp_path):
    with mock.serve() as server:
        async with debugging(tmp_path, server.url, "all") as user:
            await user.sees("Refund it.", "HoldBar")
            await user.press("q")
            await user.until((tmp_path / "cleaned_up").exists)
    assert server.requests == []


@pytest.mark.skipif(os.name == "nt", reason="signals")
async def test_a_program_that_ignores_the_interrupt_is_ended_with_its_children(tmp_path):
    code = """
import signal, subprocess, sys, time
signal.signal(signal.SIGINT, signal.SIG_IGN)
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
print("\\x1b[31m[bold]ready\\x1b]0;title\\x07")
time.sleep(60)
"""
    with mock.serve() as server:
        async with debugging(tmp_path, server.url, code=code) as user:
            await user.sees("[bold]ready␛]0;title", "OutputPane")
            await user.press("ctrl+c")
            await user.sees("was stopped", "Header")


async def test_a_run_says_that_no_call_came_or_that_no_breakpoint_was_met(tmp_path):
    with mock.serve(mock.completion("Hi")) as server:
        async with debugging(tmp_path, server.url, code="") as user:
            await user.sees("No model call came through", "Transcript")
        async with debugging(tmp_path, server.url, "tool:refnud") as user:
            await user.sees("No call met the breakpoint tool:refnud", "Transcript")
