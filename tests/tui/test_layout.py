"""What fits where, on large, small and absurd screens."""

import pytest
from textual.screen import ModalScreen, Screen

from tests.support.recordings import record
from tests.support.screens import chatting, replaying, write_project
from tests.support.server import calls, says, serve
from workbench.core.messages import AiMessage
from workbench.testing.scripted import tool_call
from workbench.tools.functions import collect_tools, tool


@pytest.fixture
def server():
    with serve(otherwise=says("Fine.", usage=(1_234_567, 234_567))) as server:
        yield server


@pytest.fixture
def config(tmp_path, server):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "policy.md").write_text("# Refunds\n\nA refund takes 14 days.\n")
    config = write_project(tmp_path, server.url, 'documents = ["docs"]\nsearch = "keyword"\n')
    priced = 'model = "m"\nprices = { input = 10, output = 10 }\n'
    config.write_text(config.read_text().replace('model = "m"\n', priced))
    return config


def height(user, selector):
    return user.screen.query_one(selector).outer_size.height


async def test_an_empty_pane_leaves_its_room_and_a_heading_stands_apart(config):
    async with chatting(config, size=(160, 50)) as user:
        assert (height(user, "SourcesPane"), height(user, "GuardrailsPane")) == (3, 3)
        await user.says("refund")
        await user.until(lambda: height(user, "SourcesPane") > 12)
        assert height(user, "GuardrailsPane") == 3
        assert "Refunds › A refund takes" in user.reads("SourcesPane")


async def test_the_cost_is_whole_where_the_tokens_do_not_fit(config):
    async with chatting(config, size=(100, 50)) as user:
        await user.says("refund")
        rows = [
            row for row in user.reads("UsagePane").splitlines() if "1,234" in row and "in" in row
        ]
        assert len(rows) == 3 and all("$14.69" in row for row in rows)
        await user.pilot.resize_terminal(44, 24)
        await user.sees("$14.69", "Header")
        assert "$14.69" in user.reads("Transcript")


async def test_a_small_screen_gives_its_rows_to_the_transcript_until_a_pane_is_wanted(config):
    async with chatting(config, size=(80, 24)) as user:
        await user.says("refund")
        assert height(user, "Transcript") == 17
        assert "Tools · Sources 1 · Guardrails · Usage" in user.reads("ToolsPane")
        await user.press("f6")
        await user.sees("▎[x] price", "ToolsPane")
        await user.press("escape")
        await user.until(lambda: height(user, "Transcript") == 17)


async def test_the_reasoning_of_a_tool_loop_is_one_row_until_it_is_unfolded():
    @tool
    def look(page: int) -> str:
        """Look."""
        return "nothing"

    loop = [
        AiMessage(tool_calls=(tool_call("look", page=n),), reasoning=f"Try {n}") for n in range(3)
    ]
    last = AiMessage("None.", reasoning="Give up")
    async with replaying(await record("Go", *loop, last, tools=collect_tools([look]))) as user:
        rows = user.reads("Transcript").splitlines()
        (row,) = [n for n, text in enumerate(rows) if "reasoning" in text]
        assert "8 words in 4 calls" in rows[row]
        await user.pilot.click("Transcript", offset=(6, row))
        shown = user.reads("Transcript")
        assert shown.index("Try 0") < shown.index("page=0") < shown.index("Try 1")


@pytest.mark.parametrize("size", [(4, 24), (1, 1), (9, 5)])
async def test_no_screen_crashes_in_a_tiny_terminal(server, config, size):
    server.replies += [
        calls("price", seats=1),
        says("# A\n\n- b\n\n```py\nc\n```\n\n|d|\n|-|\n|e|"),
    ]
    async with chatting(config) as user:
        await user.pilot.resize_terminal(*size)
        await user.says("refund 天气")
        assert user.screen.inspector.turn.root.status == "ok"
        await user.press("f7", "f6", "escape", "ctrl+f", "b", "escape")
        for key in ("f1", "f5", "ctrl+r", "ctrl+t", "ctrl+s", "ctrl+l"):
            await user.press(key)
            await user.until(lambda: len(user.app.screen_stack) > 1)
            await user.pilot.pause()
            await user.press("escape")
            await user.until(lambda: len(user.app.screen_stack) == 1)
        await user.pilot.resize_terminal(120, 50)
        await user.sees("price(seats=1)", "Transcript")


async def test_an_empty_field_can_be_seen_without_colour(config, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with chatting(config) as user:
        await user.says("refund")
        await user.press("ctrl+r")
        await user.sees("temperature")
        await user.pilot.pause()
        assert all(user.reads(f"#{name}").strip() for name in ("temperature", "top_p", "seed"))


def test_a_screen_inherits_from_textuals_alone():
    import workbench.tui.branches.screen
    import workbench.tui.dialogs.approval
    import workbench.tui.lab.screen
    import workbench.tui.run.screen  # noqa: F401

    def below(cls):
        return [found for child in cls.__subclasses__() for found in (child, *below(child))]

    ours = [cls for cls in below(Screen) if cls.__module__.startswith("workbench.")]
    assert len(ours) >= 10
    assert {cls.__bases__ for cls in ours} == {(Screen,), (ModalScreen,)}


async def test_a_header_of_exactly_the_screens_width_is_whole(config):
    facts = " default · work · tools 2/2 · memory on · rag on"
    async with chatting(config, size=(len(facts), 24)) as user:
        await user.sees(facts, "Header")


async def test_a_pane_that_grows_fills_its_new_rows(tmp_path, config):
    (tmp_path / "docs" / "policy.md").write_text("A refund " + "is slow, " * 12 + "the end.")
    async with chatting(config, size=(160, 50)) as user:
        await user.says("refund")
        await user.says("/rag off")
        await user.says("Thanks")
        await user.until(lambda: height(user, "SourcesPane") == 3)
        await user.press("shift+tab", "left_square_bracket")
        await user.sees("end.", "SourcesPane")
