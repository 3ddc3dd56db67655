import tomllib
from contextlib import asynccontextmanager, closing

import pytest

from tests.support.cli import run
from tests.support.screens import chatting, on_screen, write_project
from tests.support.server import calls, says, serve
from workbench.core.events import Ended, Started
from workbench.core.payloads import InvocationInput, InvocationOutput
from workbench.project.state.references import open_store
from workbench.traces.file import Trace
from workbench.traces.listing import TraceFilter
from workbench.tui.browser.screen import BrowserScreen
from workbench.tui.chat.screen import ChatScreen

PROMISE = "Of course, I promise you a full refund by tomorrow."


@pytest.fixture
def config(tmp_path):
    replies = calls("price", seats=2), says("46"), says(PROMISE), says("Hello [bold]\x1b[2J")
    with serve(*replies) as server:
        config = write_project(tmp_path, server.url)
        for message, conversation in ("Two seats?", "a"), ("Money back?", "a"), ("Hi", "b"):
            assert run("ask", message, "--conversation", conversation, cwd=tmp_path).status == 0
        yield config


@asynccontextmanager
async def browsing(config, size=(120, 36), query=""):
    with closing(open_store(config)) as store:
        async with on_screen(lambda s: BrowserScreen(store, s, query), config, size) as user:
            await user.rests()
            user.store = store
            yield user


def add_turns(config, count, **details):
    events = []
    for n in range(count):
        asked = InvocationInput(arguments={"message": f"Question {n}."}, **details)
        id = f"{len(details)}{n:011}"
        events += (
            Started(id, n, None, "chat", asked),
            Ended(id, n, "ok", InvocationOutput(text="A")),
        )
    with closing(open_store(config)) as store:
        return store.add(Trace(tuple(events)))


async def test_searching_previewing_and_opening(config):
    async with browsing(config, (80, 24)) as user:
        await user.sees("Hello [bold]␛[2J", "TracePreview")
        await user.press("slash")
        await user.says("PROMISE")
        assert ("Money back?" in user.reads("TraceList"), "Hi" in user.reads("TraceList")) == (1, 0)
        await user.sees(PROMISE, "TracePreview")

        await user.press("enter")
        await user.sees("replay", "Header")
        await user.press("q")
        await user.sees("1 trace", "Header")
        await user.press("v")
        await user.sees("Two seats?", "TraceList")

        await user.press("slash")
        await user.says("status:broken")
        assert "status: needs ok, failed" in user.reads()
        await user.press("escape")
        await user.sees("3 traces", "Header")


async def test_marked_turns_become_cases_that_pass_or_fail(config):
    async with browsing(config) as user:
        await user.press("minus", "minus", "down", "minus", "n")
        await user.says("Promises a refund")
        await user.press("t")
        await user.says("refunds, #tone")
        assert "#refunds #tone Money back? · Promises a refund" in user.reads("TraceList")
        await user.press("down", "plus")
        for said in "Added 2 cases", "It had 2 already":
            await user.press("a")
            await user.sees("Add 2 marked turns (1 bad)")
            await user.says("found")
            await user.sees(said)

    good, bad = tomllib.loads((config.parent / "suites/found.toml").read_text())["cases"]
    assert good["expect"]["tool_called"]["name"] == "price"
    assert bad["description"].endswith("marked bad #refunds #tone: Promises a refund")
    assert bad["expect"]["not_contains"] == PROMISE
    assert bad["expect"]["judge"].endswith("fault: Promises a refund")
    cases = run("test", "--json", cwd=config.parent).json["cases"]
    assert [case["outcome"] for case in cases] == ["passed", "failed"]


async def test_a_short_wrong_answer_fails_and_an_unfit_turn_is_named(config):
    add_turns(config, 1)
    async with browsing(config) as user:
        await user.press("plus", "end", "minus", "a")
        await user.sees("Add 2 marked turns (1 bad)")
        await user.press("enter")
        await user.sees("asked no chat model", "PageView")
    (case,) = run("test", "--json", cwd=config.parent).json["cases"]
    assert (case["name"], case["outcome"]) == ("Two seats?", "failed")


async def test_a_long_list_is_read_by_the_page_and_hides_suite_runs(tmp_path):
    config = write_project(tmp_path, "http://127.0.0.1:9/v1")
    add_turns(config, 450)
    (case,) = add_turns(config, 1, case="No refund")
    async with browsing(config) as user:
        user.store.set_outcome([case], "failed")
        assert "450 traces · suite runs hidden" in user.reads("Header")
        await user.press("end", "up")
        await user.sees("Question 1.", "TracePreview")
        await user.press("minus", "s")
        await user.sees("451 traces", "Header")
        await user.sees("Question 1.", "TracePreview")
        assert [one.title for one in user.store.find(TraceFilter(marked="bad"))] == ["Question 1."]
        await user.press("home")
        await user.sees("ok        failed", "TraceList")


async def test_a_chat_finds_a_conversation_by_a_later_answer(config):
    async with chatting(config) as user:
        await user.press("ctrl+o")
        await user.sees("3 traces", "Header")
        await user.enters("refund")
        await user.until(lambda: isinstance(user.screen, ChatScreen))
        await user.sees("❯ Two seats?", "Transcript")


async def test_a_conversation_is_resumed_from_the_browser(config):
    async with browsing(config, query="money") as user:
        await user.press("c")
        await user.until(lambda: isinstance(user.screen, ChatScreen))
        await user.sees("❯ Two seats?", "Transcript")
        await user.press("f10")
        await user.sees("browse", "Header")


def test_it_needs_a_terminal(tmp_path):
    refused = run("browse", cwd=tmp_path)
    assert (refused.status, "traces search" in refused.err) == (2, True)
