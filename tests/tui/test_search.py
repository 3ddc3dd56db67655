"""Finding words in the transcript and in a request, and folding a request's messages."""

from tests.support.recordings import record
from tests.support.screens import chatting, replaying, write_project
from tests.support.server import says, serve
from workbench.core.messages import AiMessage
from workbench.testing.scripted import tool_call
from workbench.tools.functions import collect_tools, tool
from workbench.tui.transcript.turn import TurnDrawing


def found(user, selector="Transcript"):
    widget = user.screen.query_one(selector)
    strips = widget.render_lines(widget.outer_size.region)
    lines = ("".join(s.text for s in strip if s.style and s.style.reverse) for strip in strips)
    return [line.strip() for line in lines if line]


async def finds(user, phrase, key="slash"):
    await user.press(key)
    user.app.focused.value = phrase
    await user.pilot.pause()


async def test_a_search_goes_back_through_the_turns_and_draws_few(monkeypatch):
    answers = {3: "An old **Red** fox.", 60: "A new red fox."}
    events = [e for n in range(120) for e in await record(f"Question {n}", answers.get(n, "No."))]
    drawn, lines = set(), TurnDrawing.lines
    monkeypatch.setattr(TurnDrawing, "lines", lambda d, c: drawn.add(d.turn.number) or lines(d))
    async with replaying(events) as user:
        await finds(user, "red fox")
        assert found(user) == ["red fox"]
        await user.sees("turn 61 of 120", "Timeline")
        await user.press("enter")
        assert found(user) == ["Red fox"]
        await user.press("enter")
        assert found(user) == ["red fox"]
        await user.press("q")
        await user.sees("no match")
        await user.press("escape")
        assert not found(user) and not user.screen.query_one("FindBar").display
    assert len(drawn) < 40


async def test_a_search_finds_what_is_wrapped_folded_or_clipped():
    @tool
    def look() -> str:
        """Look."""
        return "hay " * 200 + "needle"

    answer = AiMessage("word " * 14 + "split phrase\n\n" + "天" * 37 + "气好", reasoning="A hunch.")
    events = await record("Go", tool_call("look"), answer, tools=collect_tools([look]))
    async with replaying(events, size=(80, 40)) as user:
        for phrase, marked in [
            ("split phrase", ["split", "phrase"]),
            ("天气", ["天", "气"]),
            ("hunch", ["hunch"]),
            ("go", ["Go"]),
        ]:
            await finds(user, phrase, "ctrl+f")
            assert found(user) == marked
        await finds(user, "needle", "ctrl+f")
        assert found(user)[0].startswith("✓ look() → hay")


async def test_a_request_is_searched_and_folded_and_the_writer_gets_the_focus_back(tmp_path):
    with serve(otherwise=says("Fine.")) as server:
        async with chatting(write_project(tmp_path, server.url)) as user:
            await user.says("\n".join(f"line {n}" for n in range(200)))
            await user.press("f5")
            await user.sees("Be brief.", "PageView")
            await user.press("down", "enter")
            page = user.reads("PageView")
            assert "▾ system" in page and "▸ user  line 0 line 1" in page
            await user.press("f")
            assert "▸ system  Be brief." in user.reads("PageView")
            assert "▸ offered: email" in user.reads("PageView")

            await user.press("slash", *"ne 150", "left", "right")
            assert found(user, "PageView") == ["ne 150"]
            await user.press("escape", "escape", "ctrl+f", *"fine")
            assert found(user) == ["Fine"]
            await user.press("escape", "e")
            assert user.screen.editor.text == "e"
