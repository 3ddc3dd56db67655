import asyncio

from tests.support.recordings import record
from tests.support.screens import on_screen
from workbench.core import gate
from workbench.core.errors import ArgumentError
from workbench.testing.scripted import tool_call
from workbench.tools.functions import collect_tools, tool
from workbench.tui.app import WorkbenchApp
from workbench.tui.background.session import Session
from workbench.tui.run.screen import RunScreen


def running(work):
    async def start(listener, ask_consent):
        with gate.listening(listener):
            await work()

    return on_screen(lambda session: RunScreen("shop:support", start, session))


async def test_nested_invocations_are_a_tree():
    @tool
    def count() -> int:
        """Count."""
        return 3

    @tool
    async def expert() -> str:
        """Ask another service."""
        await record("Inner?", tool_call("count"), "Three.", tools=collect_tools([count]))
        return "asked"

    def work():
        return record("Outer?", tool_call("expert"), "Done.", tools=collect_tools([expert]))

    async with running(work) as user:
        await user.sees("● Done.", "Transcript")
        transcript = user.reads("Transcript")
        assert "✓ expert() → asked" in transcript
        assert '└ ✓ support(message="Inner?") → Three.' in transcript
        assert "  └ ✓ count() → 3" in transcript
        await user.sees("    ✓ count()", "ToolsPane")


async def test_progress_shows_as_a_bar_until_the_run_is_stopped():
    async def work():
        with gate.invocation("slow"):
            gate.report_progress("Downloading [weights]", 1, 4, "B")
            await asyncio.Event().wait()

    async with running(work) as user:
        await user.sees("25%", "Activity")
        assert "Downloading [weights]" in user.reads("Activity")
        await user.press("escape")
        await user.sees("Stopped.", "Transcript")
        await user.until(lambda: not user.reads("Activity").strip())


async def test_a_fault_before_any_step_ends_the_app_with_it():
    async def start(listener, ask_consent):
        raise ArgumentError("topic is missing.")

    app = WorkbenchApp(lambda: RunScreen("x", start, Session(None)))
    assert str(await app.run_async(headless=True)) == "topic is missing."
