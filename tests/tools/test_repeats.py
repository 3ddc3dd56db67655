"""A call that was given up may still take effect: the model hears so, and it is not repeated."""

import asyncio
import os
import subprocess
import sys
import threading
from typing import Protocol

import pytest

from tests.support.clock import skip
from tests.support.mcp import COMMAND, until
from tests.support.services import scripted
from workbench import McpServer, Tool, ToolError, ToolSpec, ai_service, tool
from workbench.agents import agent
from workbench.core.concurrency import background_loop
from workbench.testing import ScriptedModel, tool_call

LIMIT = 60


@pytest.fixture
def till():
    class Till:
        def __init__(self):
            self.release, self.threads = threading.Event(), []

        def charge(self, card: str, cents: int = 5) -> str:
            self.threads.append(threading.current_thread())
            if card == "slow" and not self.release.is_set():
                skip(background_loop(), LIMIT)
                self.release.wait(60)
            return "Charged"

    made = Till()
    yield made
    made.release.set()


def results(*calls, **options):
    service, _ = scripted(*calls, "Done", **options)
    return [execution.result for execution in service.result("Pay").tool_executions]


@pytest.mark.parametrize("kind", ["function", "executor"])
def test_a_call_that_timed_out_is_not_started_again_until_it_ends(till, kind):
    def charge(card: str, cents: int = 5) -> str:
        return till.charge(card, cents)

    spec = ToolSpec("charge", "", {"type": "object"})
    tools = [tool(timeout=LIMIT)(charge)]
    if kind == "executor":
        tools = [Tool(spec, lambda given, context: till.charge(**given), timeout=LIMIT)]
    slow, other = tool_call("charge", card="slow"), tool_call("charge", card="other")
    first, second, third = results(slow, slow, other, tools=tools)
    assert "may still do so" in first and "still running" in second and third == "Charged"
    assert "still running" in results(slow, tools=tools)[0]
    till.release.set()
    till.threads[0].join()
    assert results(slow, tools=tools) == ["Charged"] and len(till.threads) == 3


async def test_a_cancelled_call_is_not_started_again(till):
    again = tool_call("charge", cents=5, card="slow")
    service, model = scripted(tool_call("charge", card="slow"), again, "Done", tools=[till.charge])
    turn = asyncio.create_task(service.ask("Pay"))
    await until(lambda: till.threads)
    turn.cancel()
    await asyncio.wait([turn])
    await service.ask("Pay")
    assert "still running" in model.requests[-1].messages[-1].text and len(till.threads) == 1


def test_an_agent_that_timed_out_is_not_started_again(till):
    @tool(timeout=LIMIT)
    def charge(card: str) -> str:
        return till.charge(card)

    for words in ("may still do so", "still running"):
        with pytest.raises(ToolError, match=words):
            agent(charge)(card="slow")
    assert len(till.threads) == 1


def test_a_servers_call_that_timed_out_is_not_sent_again(tmp_path):
    wait = tool_call("wait", mark=str(tmp_path / "mark"))
    with McpServer("shop", command=COMMAND, trust=True, timeout=0.3) as shop:
        first, second = results(wait, wait, tool_provider=shop)
    assert "may still do so" in first and "was not sent again" in second


FORKING = """
import asyncio, os, sys
from workbench import McpServer

with McpServer("shop", command=sys.argv[1:], tools=["pid"]) as shop:
    [pid] = asyncio.run(shop.tools())
    before = asyncio.run(pid.executor({}, None))
    if os.fork() == 0:
        sys.exit(asyncio.run(pid.executor({}, None)) == before)
    assert os.wait()[1] == 0
    assert asyncio.run(pid.executor({}, None)) == before
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_a_forked_child_starts_its_own_server_and_leaves_its_parents():
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORKING, *COMMAND]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stderr) == (0, "")


async def test_on_the_callers_own_loop_a_time_out_survives_a_swallowed_cancellation():
    @tool(timeout=0.01)
    async def stubborn() -> str:
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            return "as if nothing had happened"

    @tool
    async def leave() -> str:
        raise SystemExit(3)

    class Desk(Protocol):
        async def answer(self, question: str) -> str: ...

    model = ScriptedModel(tool_call("stubborn"), tool_call("leave"), "Fine.")
    assert await ai_service(Desk, model=model, tools=[stubborn, leave]).answer("Go") == "Fine."
    late, gone = (m.text for m in model.requests[-1].messages if m.role == "tool")
    assert "did not finish within" in late and "SystemExit(3)" in gone
