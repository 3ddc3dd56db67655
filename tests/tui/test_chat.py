import sqlite3
import threading
from contextlib import closing

import pytest
from textual.events import Paste

from tests.support.screens import chatting, on_screen, write_project
from tests.support.server import HANG, Whole, calls, delta, error, says, serve
from workbench.core.errors import ConfigError
from workbench.project.conversation import Conversation
from workbench.project.project import Project
from workbench.traces.file import Trace, load_trace
from workbench.traces.store import StoredTurns
from workbench.tui.app import WorkbenchApp
from workbench.tui.background.session import ChatSnapshot, Session
from workbench.tui.chat.screen import ChatScreen
from workbench.tui.chat.status import welcome
from workbench.tui.widgets.strips import draw

DOCUMENTS = 'documents = ["docs"]\nsearch = "keyword"\n'
CITES = 'output_guardrails = [{ kind = "regex", require = "\\\\[1\\\\]" }]\n'


@pytest.fixture
def server():
    with serve(otherwise=says("Fine.", usage=(10, 2))) as server:
        yield server


@pytest.fixture
def config(tmp_path, server):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "policy.md").write_text("# Refunds\n\nA refund takes 14 days.\n")
    return write_project(tmp_path, server.url)


def said(request):
    return [message["content"] for message in request["messages"]]


def offered(request):
    return [tool["function"]["name"] for tool in request.get("tools", ())]


async def test_a_turn_fills_all_four_panes_and_saves_as_a_trace(tmp_path, server, config):
    write_project(tmp_path, server.url, DOCUMENTS + CITES)
    server.replies += [
        calls("price", seats=17, usage=(100, 5)),
        says("No source.", usage=(120, 3)),
        says("It costs **391** ", "[1].", usage=(140, 8)),
    ]
    async with chatting(config) as user:
        await user.says("What is a refund on 17 seats?")

        transcript = user.reads("Transcript")
        assert "price(seats=17) → 391" in transcript
        assert "attempt 1 rejected" in transcript
        assert "● It costs 391 [1]." in transcript
        assert "→ 391" in user.reads("ToolsPane")
        assert "policy.md:1" in user.reads("SourcesPane")
        assert "cited" in user.reads("SourcesPane")
        assert "No source." in user.reads("GuardrailsPane")
        assert "360 in · 16 out" in user.reads("UsagePane")

        await user.press("f6", "f6", "enter")
        await user.sees("A refund takes 14 days.", "PageView")
        await user.press("right")
        await user.sees("policy.md", "PageView")
        await user.press("escape", "f5")
        await user.sees("Be brief.", "PageView")
        await user.press("right")
        await user.sees('"model": "m"', "PageView")
        await user.press("escape", "escape", "ctrl+y")
        assert user.app.clipboard == "It costs **391** [1]."

        await user.press("ctrl+s")
        await user.sees("Save every turn")
        await user.says(str(tmp_path / "kept.json"))
    assert load_trace(tmp_path / "kept.json").turns[0].text == "It costs **391** [1]."


async def test_toggles_change_the_next_request(tmp_path, server, config):
    write_project(tmp_path, server.url, DOCUMENTS)
    async with chatting(config) as user:
        await user.says("refund one")
        await user.press("f6", "space", "escape")
        await user.sees("tools 1/2", "Header")
        await user.says("refund two")
        await user.press("f2", "f3", "f4")
        await user.sees("tools off · memory off · rag off", "Header")
        await user.says("refund three")

    first, second, third = server.requests
    assert (offered(first), offered(second), offered(third)) == (["price", "email"], ["email"], [])
    assert "14 days" in said(second)[-1]
    assert "refund one" in said(second)
    assert said(third) == ["Be brief.", "refund three"]


async def test_keys_are_echoed_and_a_message_waits_while_the_project_opens(server, config):
    may_open = threading.Event()

    def slow(session):
        return ChatScreen(Session(lambda: may_open.wait() and session._open()))

    async with on_screen(slow, config) as user:
        await user.press("h", "i")
        assert "hi" in user.reads("Editor")
        await user.press("enter")
        may_open.set()
        await user.sees("● Fine.", "Transcript")


async def test_the_panes_and_help_answer_their_keys_while_the_project_opens(config):
    may_open = threading.Event()

    def slow(session):
        return ChatScreen(Session(lambda: may_open.wait() and session._open()))

    async with on_screen(slow, config) as user:
        try:
            editor = user.screen.editor.region
            await user.press("f6")
            await user.sees("Tools", "ToolsPane")
            assert user.app.focused is user.screen.query_one("ToolsPane")
            assert user.screen.editor.region == editor
            await user.press("f1")
            await user.until(lambda: user.screen.query(".dialog"))
            assert user.screen.query_one(".dialog").styles.border_top[0] == "round"
        finally:
            may_open.set()


async def test_a_project_that_cannot_open_ends_the_app_with_its_error():
    def broken():
        raise ConfigError("workbench.toml: unknown key.")

    app = WorkbenchApp(lambda: ChatScreen(Session(broken)))
    assert str(await app.run_async(headless=True)) == "workbench.toml: unknown key."


async def test_escape_stops_a_stream_and_closes_the_connection(server, config):
    server.replies.append([delta(content="Once upon"), HANG])
    async with chatting(config) as user:
        await user.enters("Tell a story")
        await user.sees("Once upon", "Transcript")
        await user.enters("too early")
        await user.sees("1 queued: too early", "Editor")
        await user.press("escape")
        await user.sees("Stopped.", "Transcript")
        await user.sees("Not sent: 1 queued message", "Transcript")
        assert user.screen.editor.text == "too early"
        await user.until(server.hung_up.is_set)
        await user.rests()
        await user.says("Again")
    assert said(server.requests[-1]) == ["Be brief.", "Again"]


async def test_an_error_shows_in_the_chat_and_the_text_is_kept(server, config):
    server.replies.append(error(400, "no such [model]"))
    async with chatting(config) as user:
        await user.says("Hello")
        assert "no such [model]" in user.reads("Transcript")
        assert user.screen.editor.text == "Hello"
        await user.says("/modle x")
        assert "Did you mean '/model'?" in user.reads("Transcript")
        assert user.screen.editor.text == "/modle x"


async def test_a_paste_is_one_message_and_no_command(server, config):
    async with chatting(config) as user:
        for pasted in ("/new", "/quit\r\nsecond line\n"):
            user.app.post_message(Paste(pasted))
            await user.until(lambda: user.screen.editor.text)
            await user.press("enter")
            await user.rests()
        await user.press("a", "ctrl+j", "b", "enter")
        await user.rests()
        assert [said(r)[-1] for r in server.requests] == ["/new", "/quit\nsecond line", "a\nb"]

        await user.press("x", "up")
        assert user.screen.editor.text == "a\nb"
        await user.press("down")
        assert user.screen.editor.text == "x"
        await user.press("ctrl+c", "slash", "h", "e", "tab")
        assert user.screen.editor.text == "/help"
        await user.press("enter")
        await user.sees("Stop the turn", "PageView")


async def test_a_tool_waits_for_yes_always_or_a_reason(server, config):
    server.replies += [calls("email", to=f"user{n}", call_id=f"call0000{n}") for n in range(4)]
    async with chatting(config) as user:
        await user.enters("Write to all")
        for number, answer in enumerate(["not them", "y", "a"]):
            await user.sees(f"user{number}", "PageView")
            await user.enters(answer)
        await user.sees("● Fine.", "Transcript")
    results = [m["content"] for m in server.requests[-1]["messages"] if m["role"] == "tool"]
    assert "not them" in results[0]
    assert results[1:] == ["sent to user1", "sent to user2", "sent to user3"]


async def test_escape_at_an_approval_stops_the_turn(server, config):
    server.replies.append(calls("email", to="boss"))
    async with chatting(config) as user:
        await user.enters("Write")
        await user.sees("boss", "PageView")
        await user.press("escape")
        await user.sees("Stopped.", "Transcript")
    assert len(server.requests) == 1


async def test_memory_is_shown_and_cleared_and_conversations_resume(server, config):
    async with chatting(config) as user:
        await user.says("My name is Ada")
        await user.press("ctrl+n")
        await user.rests()
        assert "Ada" not in user.reads("Transcript")
        await user.press("ctrl+o")
        await user.sees("My name is Ada", "TraceList")
        await user.press("enter")
        await user.sees("❯ My name is Ada", "Transcript")
        await user.press("f8")
        await user.sees("My name is Ada", "PageView")
        await user.press("X")
        await user.sees("Memory cleared", "Transcript")
        await user.says("Who am I?")
    assert said(server.requests[-1]) == ["Be brief.", "Who am I?"]


async def test_a_line_marks_where_the_window_begins(tmp_path, server, config):
    write_project(tmp_path, server.url, "max_messages = 4\nsummarize_memory = true\n")
    async with chatting(config) as user:
        for text in ("One", "Two"):
            await user.says(text)
        assert "window begins" not in user.reads("Transcript")
        for text in ("Three", "Four"):
            await user.says(text)
        above, below = user.reads("Transcript").split("the model's window begins here")
        assert "❯ Two" in above and "❯ Three" in below and "above: summarised" in below
        await user.press("f8")
        await user.sees("summary of earlier turns", "PageView")


@pytest.mark.parametrize("has_totals", [True, False])
async def test_a_resumed_chat_reads_only_the_turns_in_view(config, monkeypatch, has_totals):
    with closing(Project(config)) as project:
        conversation = Conversation(project)
        for number in range(40):
            await conversation.send(f"Question {number}")
        first = conversation.events[0].step
        path = project.traces.path
    if not has_totals:  # as in a store of an earlier version
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(
                "UPDATE invocations SET input_tokens = NULL, output_tokens = NULL, cost = NULL,"
                " uncounted = NULL, unpriced = NULL"
            )
    read, events = [], StoredTurns.events
    monkeypatch.setattr(StoredTurns, "events", lambda *a: read.append(a[1:]) or events(*a))
    async with chatting(config) as user:
        await user.says("/resume " + conversation.id)
        await user.sees("❯ Question 39", "Transcript")
        await user.says("One more")
        assert "410 in · 82 out" in user.reads("UsagePane")
        assert () not in read and len(read) < 20

        with closing(sqlite3.connect(path)) as database, database:
            database.execute("DELETE FROM invocations WHERE id = ?", (first,))
        user.screen.inspector.transcript.action_first()
        await user.sees("❯ Question 1", "Transcript")
        assert "has been erased" in user.reads("Transcript")
        assert len(Trace.of(user.screen.session.opened.events).turns) == 40


async def test_pickers_switch_the_model_and_the_assistant(tmp_path, server, config):
    write_project(tmp_path, server.url, more='[assistants.poet]\nmodel = "work"\nsystem = "Rhyme."')
    server.replies.append(Whole({"data": [{"id": "m"}, {"id": "large"}]}))
    async with chatting(config) as user:
        await user.press("ctrl+t")
        await user.sees("work:large", "Choices")
        await user.press("l", "a", "enter")
        await user.sees("work:large", "Header")
        await user.press("ctrl+g")
        await user.sees("poet", "Choices")
        await user.press("down", "enter")
        await user.sees("poet", "Header")
        await user.says("Hi")
    assert (server.requests[-1]["model"], said(server.requests[-1])[0]) == ("large", "Rhyme.")


async def test_a_broken_tool_file_is_reported_and_a_mended_one_is_reloaded(tmp_path, config):
    broken = tmp_path / "tools" / "clock.py"
    broken.write_text("import nowhere\n")
    async with chatting(config) as user:
        assert "tools/clock.py" in user.reads("Transcript")
        assert "[x] price" in user.reads("ToolsPane")
        broken.write_text(
            "from workbench.tools.functions import tool\n@tool\ndef now() -> int: ..."
        )
        await user.sees("[x] now", "ToolsPane")
        await user.until(lambda: "✗" not in user.reads("Header"))


async def test_suggestions_attachments_and_the_palette(tmp_path, server, config):
    write_project(tmp_path, server.url, 'suggestions = ["First?", "Second?"]')
    (tmp_path / "notes.txt").write_text("the attached words")
    async with chatting(config) as user:
        assert "› Second?" in user.reads("Transcript")
        await user.says(f"/attach {tmp_path / 'notes.txt'}")
        assert "notes.txt" in user.reads("Editor")
        await user.press("down", "down", "enter")
        await user.rests()
        assert "+ notes.txt" in user.reads("Transcript")
        assert "First?" not in user.reads("Transcript")
        assert "Second?" in str(server.requests[-1]) and "attached words" in str(
            server.requests[-1]
        )

        await user.press("ctrl+p")
        await user.sees("Light or dark")
        await user.enters("light")
        await user.until(lambda: user.app.theme == "workbench-light")
    assert WorkbenchApp(lambda: None).theme == "workbench-light"


async def test_the_timeline_opens_with_a_step_selected(config):
    async with chatting(config) as user:
        await user.says("Hello")
        await user.press("f7", "shift+tab", "enter")
        await user.sees("Arguments", "PageView")


def test_the_demo_welcome_fits_the_ten_rows_of_a_small_screen():
    setup = ChatSnapshot(
        assistant="default", is_demo=True, has_project=True, suggestions=tuple("abcd")
    )
    assert sum(len(draw(item.renderable, 77)) for item in welcome(setup)) <= 10
