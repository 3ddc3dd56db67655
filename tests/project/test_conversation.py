import asyncio

import pytest

from tests.support.cli import SUMS, write_project
from tests.support.server import HANG, calls, delta, error, says, serve
from workbench import UsageError
from workbench.project.consent import Consent
from workbench.project.conversation import Conversation
from workbench.project.project import Project
from workbench.project.slash_commands import run_command, split_command
from workbench.traces.file import load_trace

GUARDED = SUMS.replace("@tool", "@tool(approval=True)")


@pytest.fixture
def server():
    with serve(otherwise=says("ok")) as server:
        yield server


@pytest.fixture
def chat(tmp_path, server):
    def open_chat(**project):
        return Conversation(Project.open(write_project(tmp_path, server.url, **project)))

    return open_chat


def said(request):
    return [message["content"] for message in request["messages"]]


def offered(request):
    return [tool["function"]["name"] for tool in request.get("tools", ())]


async def test_memory_switched_off_is_neither_read_written_nor_erased(chat, server):
    conversation = chat()
    await conversation.send("one")
    run_command(conversation, "memory", "off")
    await conversation.send("two")
    run_command(conversation, "memory", "")
    await conversation.send("three")
    assert list(map(said, server.requests)) == [["one"], ["two"], ["one", "ok", "three"]]
    run_command(conversation, "memory", "clear")
    assert conversation.memory.messages == ()


async def test_tool_switches_change_the_next_request(chat, server):
    conversation = chat(files={"tools/more.py": SUMS.replace("add", "plus")})
    for argument in ("on", "add off", "off", "on", "add"):
        run_command(conversation, "tools", argument)
        await conversation.send("hi")
    both = ["plus", "add"]
    assert list(map(offered, server.requests)) == [both, ["plus"], [], ["plus"], both]


async def test_retrieval_switched_off_adds_no_sources(chat, server):
    files = {"docs/refunds.md": "Refunds are open for 14 days."}
    conversation = chat(assistant='documents = ["docs"]\nsearch = "keyword"', files=files)
    first = await conversation.send("Refunds?")
    run_command(conversation, "rag", "off")
    await conversation.send("Refunds?")
    assert [source.source for source in first.invocation.sources] == ["docs/refunds.md"]
    assert "14 days" in said(server.requests[0])[0]
    assert said(server.requests[1]) == ["Refunds?", "ok", "Refunds?"]


async def test_a_conversation_resumes_in_another_process(chat, server):
    first = chat()
    await first.send("one")
    second = chat()
    second.resume(first.id[:4])
    await second.send("two")
    assert said(server.requests[1]) == ["one", "ok", "two"]
    saved = load_trace(second.save(second.project.root / "t.json"))
    assert [turn.user_message.text for turn in saved.turns] == ["one", "two"]


async def test_a_failed_turn_is_returned_and_not_remembered(chat, server):
    conversation = chat()
    server.replies.append(error(400, "no such model"))
    turn = await conversation.send("one")
    assert turn.invocation.status == "failed"
    assert "no such model" in str(turn.error)
    assert conversation.memory.messages == ()


async def test_cancelling_closes_the_connection_and_keeps_the_partial_turn(chat, server):
    conversation = chat()
    server.replies.append([delta(content="Part"), HANG])
    streamed = asyncio.Event()
    task = asyncio.create_task(conversation.send("one", on_text=lambda text: streamed.set()))
    await streamed.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert await asyncio.to_thread(server.hung_up.wait, 30)
    (stored,) = conversation.project.traces.load("last").turns
    assert (stored.status, stored.chat_calls[0].streamed()) == ("cancelled", "Part")


async def test_always_is_asked_once_and_a_no_gives_its_reason(chat, server):
    conversation = chat(files={"tools/sums.py": GUARDED})
    answers, results = [Consent(False, reason="too big"), Consent(True, always=True)], []

    async def ask(name, arguments):
        assert (name, arguments) == ("add", {"a": 1, "b": 2})
        return answers.pop(0)

    for _ in range(3):
        server.replies.append(calls("add", a=1, b=2))
        turn = await conversation.send("sum", ask_consent=ask)
        results.append(turn.invocation.tool_executions[0].result)
    assert results == ["The user did not allow add to run. too big", "3", "3"]


async def test_saved_files_apply_from_the_next_turn(chat, server, tmp_path):
    files = {"tools/sums.py": "from numbers_used import A\n" + SUMS.replace("a + b", "A")}
    conversation = chat(assistant='system = "old"', files={**files, "numbers_used.py": "A = 1"})
    results = []
    for edit in ("numbers_used.py", "workbench.toml", "workbench.toml"):
        server.replies.append(calls("add", a=0, b=0))
        results.append((await conversation.send("go")).invocation.tool_executions[0].result)
        text = (tmp_path / edit).read_text()
        (tmp_path / edit).write_text(text.replace("A = 1", "A = 22").replace("old", "newer"))
    assert results == ["1", "22", "22"]
    assert [said(request)[0] for request in server.requests[::2]] == ["old", "old", "newer"]


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("def f(:", "tools/bad.py failed to import (bad.py, line 1): SyntaxError"),
        ("\nimport not_there", "(bad.py, line 2): ModuleNotFoundError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("from workbench import tool\n@tool\ndef f(*x): ...", "tools/bad.py: The tool 'f' takes"),
    ],
)
def test_a_broken_tool_file_is_reported_and_the_others_load(chat, source, problem):
    conversation = chat(files={"tools/bad.py": source})
    assert conversation.tool_switches() == {"add": True}
    (found,) = conversation.project.problems()
    assert problem in found


def test_a_tool_file_hides_no_standard_module(chat):
    conversation = chat(files={"tools/colorsys.py": "from colorsys import rgb_to_hsv"})
    assert conversation.project.problems() == []


def test_a_switch_that_cannot_work_changes_nothing(chat):
    conversation = chat()
    with pytest.raises(UsageError, match="Did you mean 'mock'"):
        run_command(conversation, "model", "mok")
    assert conversation.assistant.model_name == "mock"


@pytest.mark.parametrize(
    ("line", "command"),
    [("/Tools add off", ("tools", "add off")), ("/etc/hosts is what?", None), ("/new\nx", None)],
)
def test_only_one_line_with_a_plain_word_is_a_command(line, command):
    assert split_command(line) == command


def test_a_mended_helper_of_a_tool_file_is_taken_up(chat, tmp_path):
    project = chat(files={"tools/_h.py": "1 +", "tools/sums.py": f"import _h\n{SUMS}"}).project
    assert project.problems()
    (tmp_path / "tools/_h.py").write_text("1 + 1")
    assert project.refresh() and project.problems() == []


def test_a_tool_files_extension_may_be_in_capitals(chat):
    files = {"tools/MORE.PY": SUMS.replace("def add", "def plus")}
    assert set(chat(files=files).tool_switches()) == {"add", "plus"}
