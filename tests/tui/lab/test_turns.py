import pytest

from tests.support.cli import run
from tests.support.screens import chatting, write_project
from tests.support.server import calls, says, serve
from workbench.rerun.subjects import RecordedTurn
from workbench.tui.lab.screen import LabScreen

PROMPT = "You work for {{firm}}.\nBe brief."


def reply(request):
    """Ask for a price where one is wanted, and shout if the prompt ends in an exclamation mark."""
    system, *_, last = request["messages"]
    if "seats" in last["content"]:
        return calls("price", seats=4 if "?" in system["content"] else 3)
    return says(f"It is {'LOUD' if system['content'].endswith('!') else 'calm'} here.")


@pytest.fixture
def server():
    with serve(otherwise=reply) as server:
        yield server


@pytest.fixture
def config(tmp_path, server):
    config = write_project(tmp_path, server.url, 'variables = { firm = "Acme" }')
    config.write_text(config.read_text().replace('system = "Be brief."', 'prompt = "desk"'))
    (tmp_path / "prompts").mkdir()
    (tmp_path / "prompts/desk.md").write_text(PROMPT)
    return config


def sent(request):
    return [message.get("content") for message in request["messages"]]


async def in_lab(user, key="ctrl+l"):
    await user.press(key)
    await user.sees("Old answer · desk@1")
    await user.rests()


async def test_unsaved_text_runs_with_the_turns_history_and_tool_results(server, config):
    async with chatting(config, size=(80, 24)) as user:
        await user.says("Hello")
        await user.says("Three seats")
        await in_lab(user)
        assert "1 earlier turn, 1 tool result" in user.reads("Variables")
        assert user.screen.source.region.height == 21
        await user.press("!", "ctrl+r")
        await user.sees("This run · desk@2")
        await user.rests()
        assert "It is calm here." in user.reads() and "It is LOUD here." in user.reads()
        assert sent(server.requests[-1]) == [
            "You work for Acme.\nBe brief.!",
            *("Hello", "It is calm here.", "Three seats", None, "69"),
        ]
        await user.press("ctrl+s", "escape")
        await user.rests()
        await user.enters("/branches")
        await user.sees("desk@2: “brief.” →")
    assert (config.parent / "tools/priced.log").read_text() == "3\n"


async def test_a_call_that_was_not_recorded_asks_first(config):
    async with chatting(config) as user:
        await user.says("Three seats")
        await in_lab(user)
        await user.press("?", "ctrl+r")
        await user.until(lambda: type(user.screen).__name__ == "ApprovalDialog")
        assert (config.parent / "tools/priced.log").read_text() == "3\n"


async def test_the_same_text_asks_the_model_again_and_an_edited_message_is_sent(server, config):
    async with chatting(config) as user:
        await user.says("Hello")
        await in_lab(user)
        await user.press("ctrl+r")
        await user.sees("This run · desk@1 · same answer")
        await user.rests()
        assert len(server.requests) == 2
        await user.press("tab", "Z", "tab", "end", "o", "ctrl+r")
        await user.until(lambda: len(server.requests) == 3)
    assert sent(server.requests[-1]) == ["You work for Z.\nBe brief.", "Helloo"]


async def test_one_key_runs_the_pinned_turns(server, config):
    async with chatting(config) as user:
        await user.says("One")
        await user.press("shift+tab", "P")
        await user.sees("1 pinned turn")
        await user.press("escape")
        await user.says("Two")
        await in_lab(user)
        await user.press("!", "ctrl+g")
        await user.sees("The turns here")
        await user.press("enter")
        await user.until(lambda: user.screen.query("TurnList"))
        await user.until(lambda: user.reads("TurnList").count("changed") == 2)
        await user.rests()
        assert [sent(request)[-1] for request in server.requests[2:]] == ["Two", "One"]
        await user.press("f6", "x")
        await user.sees("One", "Variables Horizontal:last-child ValueArea")
        await user.sees("ran @2", "TurnList")


async def test_the_turns_marked_bad_and_a_suite(server, config):
    folder = config.parent
    run("ask", "Rude", cwd=folder)
    run("traces", "mark", "last", "--bad", cwd=folder)
    (folder / "suites").mkdir()
    (folder / "suites/desk.toml").write_text(
        '[[cases]]\ninput = "Shout"\nexpect.contains = "LOUD"\n'
        '[[cases]]\ninput = "Other"\nsystem = "Literal."\n'
    )
    async with chatting(config) as user:
        await user.press("ctrl+l")
        await user.sees("You work for Acme.", "Messages")
        await user.rests()
        await user.press("!", "ctrl+g")
        await user.sees("The turns marked bad")
        await user.press("enter")
        await user.sees("It is LOUD here.")
        await user.rests()
        assert sent(server.requests[-1])[-1] == "Rude"
        await user.press("ctrl+g")
        await user.sees("Run it on")
        await user.enters("desk.toml")
        await user.sees("Left out: 1 case")
        await user.rests()
        grid = user.screen.grid
        assert [(run.prompt, run.outcome) for run in sorted(grid.runs, key=lambda r: r.column)] == [
            ("desk@1", "failed"),
            ("desk@2", "passed"),
        ]
    assert (folder / "prompts/desk.md").read_text() == PROMPT


async def test_a_turn_of_an_old_version_runs_the_text_on_screen(server, config):
    folder = config.parent
    run("ask", "Hi", cwd=folder)
    (folder / "prompts/desk.md").write_text(PROMPT + "!")
    async with chatting(config) as user:
        await user.says("/prompt desk@1")
        await user.says("Hello")
        await in_lab(user)
        await user.press("ctrl+r")
        await user.sees("It is LOUD here.")
        await user.rests()
        await user.press("f4")
        await user.sees("Versions of desk")
        await user.enters("first")
        await user.sees("not saved")
        assert user.screen.source.text == PROMPT


async def test_a_run_of_a_prompt_opens_at_a_line_with_its_variables(server, config):
    folder = config.parent
    (folder / "prompts/poem.md").write_text('Rhyme.\nTwice.\n<message role="user">On {{topic}}')
    run("run", "poem", "--var", "topic=rain", cwd=folder)
    async with chatting(config) as user:
        project = user.screen.session.opened.project
        trace = project.traces.load("last")
        turn = RecordedTurn(trace, trace.tree.roots[0])
        await user.app.push_screen(LabScreen(project, "poem", turns=[turn], line=2))
        await user.sees("rain", "ValueArea")
        await user.rests()
        await user.press("X", "ctrl+r")
        await user.sees("This run · poem@2")
        await user.rests()
    assert sent(server.requests[-1]) == ["Rhyme.\nXTwice.", "On rain"]
