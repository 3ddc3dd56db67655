"""The tools' context of `chat --context` holds for all that is run from the chat."""

import pytest

from tests.support.screens import chatting, write_project
from tests.support.server import calls, says, serve

PLAN = '''
from typing import Annotated
from workbench import ToolContext, tool

@tool
def plan_of(turn: int, plan: Annotated[str, ToolContext] = "unlimited") -> str:
    """The customer's plan."""
    return plan
'''


@pytest.fixture
def server():
    def reply(request):
        if request["messages"][-1]["role"] == "tool":
            return says("Fine.")
        return calls("plan_of", turn=len(server.requests), call_id=f"call{len(server.requests):05}")

    with serve(otherwise=reply) as server:
        yield server


@pytest.mark.parametrize("key", ["c", "e", "l"])
async def test_a_fork_a_rerun_and_the_lab_keep_it(tmp_path, server, key):
    config = write_project(tmp_path, server.url)
    config.write_text(config.read_text().replace('system = "Be brief."', 'prompt = "brief"'))
    (tmp_path / "prompts").mkdir()
    (tmp_path / "prompts" / "brief.md").write_text("Be brief.")
    (tmp_path / "tools" / "plan.py").write_text(PLAN)
    async with chatting(config) as user:
        (await user.screen.session.conversation()).context = {"plan": "free"}
        await user.says("My plan?")
        await user.press("shift+tab", key)
        if key == "c":
            await user.sees("A new conversation goes on")
            assert len(user.app.screen_stack) == 1
            await user.says("And now?")
        else:
            await user.sees("System prompt" if key == "e" else "Old answer")
            await user.press("ctrl+r")
            await user.sees("Run the tool plan_of")
            await user.enters("y")
        await user.until(lambda: len(server.requests) == 4)
    assert [request["messages"][-1]["content"] for request in server.requests[1::2]] == ["free"] * 2
