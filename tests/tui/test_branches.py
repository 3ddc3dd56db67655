import pytest

from tests.support.screens import chatting, replaying, write_project
from tests.support.server import HANG, calls, delta, says, serve


@pytest.fixture
def server():
    with serve(calls("price", seats=17), says("It is 391."), otherwise=says("Fine.")) as server:
        yield server


@pytest.fixture
def config(tmp_path, server):
    return write_project(tmp_path, server.url)


def said(request):
    return [message["content"] for message in request["messages"] if message.get("content")]


async def fill(user, **fields):
    await user.sees("System prompt")
    await user.pilot.pause(0)
    for name, value in fields.items():
        field = user.screen.query_one(f"#{name.replace('result', 'result-0')}")
        setattr(field, "text" if hasattr(field, "document") else "value", value)
    await user.press("enter")


async def test_an_edited_result_makes_a_branch_that_can_be_switched_to_and_from(
    tmp_path, server, config
):
    async with chatting(config) as user:
        await user.says("Price of 17?")
        await user.says("Thanks")
        server.replies.append(says("It is 500."))
        await user.press("shift+tab", "left_square_bracket", "e")
        await fill(user, result="500")
        await user.sees("It is 500.", "PageView")
        assert "It is 391." in user.reads("PageView")
        assert (tmp_path / "tools" / "priced.log").read_text() == "17\n"

        await user.press("enter")
        await user.sees("branch 2 of 2", "Transcript")
        await user.rests()
        assert "Thanks" not in user.reads("Transcript")
        await user.says("Sure?")
        assert said(server.requests[-1])[1:] == ["Price of 17?", "500", "It is 500.", "Sure?"]

        await user.press("shift+tab", "left_square_bracket", "b")
        await user.sees("original", "PageView")
        await user.press("enter")
        await user.sees("Thanks", "Transcript")
        await user.rests()
        await user.says("Bye")
    assert said(server.requests[-1])[2:] == ["391", "It is 391.", "Thanks", "Fine.", "Bye"]


async def test_a_replay_reruns_with_edits_and_goes_on_as_a_chat(server, config):
    async with chatting(config) as user:
        await user.says("Price of 17?")
        events = user.screen.inspector.all_events()

    async with replaying(events, config) as user:
        await user.press("e")
        await fill(user, system="Rhyme.", temperature="hot")
        await user.sees("temperature must be a number")
        await fill(user, temperature="0,5")
        await user.sees("Fine.", "PageView")
        assert said(server.requests[-1]) == ["Rhyme.", "Price of 17?"]
        assert server.requests[-1]["temperature"] == 0.5

        server.replies.append([delta(content="Slowly"), HANG])
        await user.press("e")
        await fill(user, message="And 18?")
        await user.until(lambda: "Slowly" in user.reads())
        await user.press("escape")
        await user.sees("cancelled", "PageView")
        await user.press("escape")
        await user.sees("branch 1 of 3", "Transcript")

        await user.press("c")
        await user.sees("memory on", "Header")
        await user.says("And then?")
        assert said(server.requests[-1])[-2:] == ["It is 391.", "And then?"]
        await user.press("f10")
        await user.sees("replay", "Header")
        assert "And then?" not in user.reads("Transcript")


async def test_a_toggle_shows_its_state_without_colour(config):
    async with chatting(config) as user:
        await user.says("Price of 17?")
        await user.press("ctrl+r")
        await user.sees("[x] rag", "#retrieval")
        await user.press("shift+tab", "space")
        await user.sees("[ ] rag", "#retrieval")


async def test_a_replay_does_not_show_tools_as_off_before_the_first_request(config):
    async with chatting(config) as user:
        await user.says("Price of 17?")
        events = user.screen.inspector.all_events()
    async with replaying(events) as user:
        assert "[x] price" in user.reads("ToolsPane")
        await user.press("0", "right")
        assert "[ ]" not in user.reads("ToolsPane")
