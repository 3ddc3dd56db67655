import pytest

from tests.support.recordings import FixedSources, record
from tests.support.screens import replaying
from workbench.core.events import Streamed
from workbench.core.messages import AiMessage
from workbench.core.steps import Step
from workbench.guardrails.verdicts import Verdict
from workbench.testing.scripted import tool_call
from workbench.tools.functions import collect_tools, tool
from workbench.tui.replay.playback import Playback
from workbench.tui.transcript.turn import TurnDrawing
from workbench.tui.turns import Turn, Turns

HOSTILE = "[bold]x[/] [/ \x1b]0;title\x07 \x9b2J \u202e"


@tool
def echo(text: str) -> str:
    """Say it back."""
    return text


def cites(request):
    return None if "[1]" in request.text else Verdict.reprompt(f"no citation in {request.text}")


async def busy_turn(text="hello"):
    return await record(
        f"Question {text}",
        tool_call("echo", text=text),
        f"Draft {text}",
        AiMessage(f"Answer {text} [1]", reasoning=f"Musing {text}"),
        tools=collect_tools([echo]),
        augmentor=FixedSources(),
        output_guardrails=[cites],
    )


async def test_it_opens_finished_and_steps_and_plays():
    events = await record("First", "One.") + await busy_turn()
    async with replaying(events) as user:
        assert "Answer hello [1]" in user.reads("Transcript")
        assert "tool echo" in user.reads("Timeline")

        await user.press("left", "left", "left")
        assert "Answer hello" not in user.reads("Transcript")
        assert "pass" not in user.reads("GuardrailsPane")
        await user.press("right")
        assert "Answer hello" in user.reads("Transcript")

        await user.press("0")
        assert "One." not in user.reads("Transcript")
        await user.press("plus", "space")
        await user.sees("■ 2×", "Timeline")
        assert "Answer hello [1]" in user.reads("Transcript")


async def test_the_panes_follow_the_selected_turn_and_reasoning_unfolds():
    async with replaying(
        await busy_turn("early") + await busy_turn("late"), size=(170, 50)
    ) as user:
        assert "late" in user.reads("ToolsPane")
        await user.pilot.click("Transcript", offset=(5, 0))
        await user.sees("early", "ToolsPane")
        assert "turn 1 of 2" in user.reads("ToolsPane")

        assert "Musing" not in user.reads("Transcript")
        await user.press("down", "down", "down", "down", "enter")
        assert "Musing early" in user.reads("Transcript")


async def test_an_interrupted_turn_is_shown_so():
    events = await record("Tell", "Half of it")
    cut = next(n for n, event in enumerate(events) if isinstance(event, Streamed))
    async with replaying(events[: cut + 1]) as user:
        assert "● Half" in user.reads("Transcript")
        assert "Interrupted" in user.reads("Transcript")
        assert "interrupted" in user.reads("Timeline")


async def test_dragging_over_code_copies_it():
    async with replaying(await record("Code?", "```python\nif x:\n    y()\n```")) as user:
        await user.pilot.mouse_down("Transcript", offset=(1, 3))
        await user.pilot.hover("Transcript", offset=(30, 4))
        await user.pilot.mouse_up("Transcript", offset=(30, 4))
        assert user.app.clipboard == "if x:\n    y()"


async def test_a_small_screen_has_the_panes_as_tabs():
    async with replaying(await busy_turn(), size=(80, 24)) as user:
        await user.press("f6")
        await user.pilot.pause(0)
        assert not user.screen.inspector.timeline.display
        assert "Tools 1 · Sources 2 · Guardrails 1 ✗ · Usage" in user.reads("ToolsPane")
        assert not user.screen.query_one("SourcesPane").display
        await user.press("right")
        await user.sees("policy.md:12", "SourcesPane")
        await user.pilot.click("SourcesPane", offset=(44, 0))
        await user.sees("all turns", "UsagePane")


@pytest.mark.parametrize("no_color", [False, True])
async def test_foreign_text_is_never_markup_an_escape_or_a_link(no_color, monkeypatch):
    if no_color:
        monkeypatch.setenv("NO_COLOR", "1")
    events = await busy_turn(f"{HOSTILE} [go](http://example.com) &#x202e;")
    async with replaying(events, size=(170, 50)) as user:
        for selector in ("Transcript", "ToolsPane", "GuardrailsPane"):
            assert "[bold]x[/] [/" in user.reads(selector)
        assert "go (http://example.com)" in user.reads("Transcript")
        transcript = user.screen.inspector.transcript
        strips = transcript.render_lines(transcript.outer_size.region)
        styles = [segment.style for strip in strips for segment in strip if segment.style]
        assert not any(style.link or style.meta for style in styles)
        assert any(style.color and not style.color.is_default for style in styles) != no_color

        shown = user.reads()
        await user.press("f5")
        await user.sees("[bold]x[/]", "PageView")
        assert not set("\x1b\x07\x9b\u202e") & set(shown + user.reads())


async def test_a_long_conversation_draws_only_the_turns_in_view(monkeypatch):
    events = [event for n in range(300) for event in await record(f"Question {n}", f"Answer {n}")]
    drawn, lines = set(), TurnDrawing.lines
    monkeypatch.setattr(TurnDrawing, "lines", lambda d, c: drawn.add(d.turn.number) or lines(d))
    async with replaying(events) as user:
        assert "Answer 299" in user.reads("Transcript")
        user.screen.inspector.transcript.focus()
        await user.press("home")
        assert "Question 0" in user.reads("Transcript")
        await user.press("pagedown")
        assert "Question 0" not in user.reads("Transcript")
    assert len(drawn) < 20


async def test_a_turn_that_was_stepped_back_is_drawn_as_a_new_one_is():
    playback = Playback(Turns.stored(await busy_turn()))
    playback.step(-1)
    turn = playback.current
    drawing = TurnDrawing(turn, 80, set())
    count = len(playback.whole.events)
    for events in (*range(count - 1, 0, -1), *range(1, count), 3, count - 2):
        playback.go_to(1, events)
        fresh = Turn(1, playback.whole.events[:events])
        assert playback.current is turn and turn.spent == fresh.spent
        assert list(map(repr, turn.steps(Step))) == list(map(repr, fresh.steps(Step)))
        shown = (drawing.lines(), TurnDrawing(fresh, 80, set()).lines())
        assert [line.strip.text for line in shown[0]] == [line.strip.text for line in shown[1]]


async def test_stepping_back_visits_what_stepping_on_does():
    playback = Playback(Turns.stored(await busy_turn() + await record("Next", "Done.")))

    def walk(direction):
        places = []
        while (place := (playback.current.number, len(playback.current.events))) not in places:
            places.append(place)
            playback.step(direction)
        return places

    back = walk(-1)
    assert back[-1] == (1, 1)
    assert walk(1) == back[::-1]
    assert playback.at_end
