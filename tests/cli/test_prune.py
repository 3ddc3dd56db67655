"""`traces prune` leaves nothing of a turn anywhere in the state folder."""

import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.cli import run, write_project
from tests.support.server import calls, says, serve
from workbench import TraceStore
from workbench.project.state.typed_history import TypedHistory

ASSISTANT = 'documents = ["notes.md"]\nsearch = "keyword"'


def reply(request):
    last = request["messages"][-1]
    if last["content"].startswith("Conversation:"):
        return says("a query")
    if last["role"] == "tool":
        return says("Noted, zebrafish.")
    return calls("add", '{"a": 717171, "b": 0}') if "zebrafish" in last["content"] else says("Ok.")


@pytest.fixture
def chat(tmp_path):
    """Another connection to each database stays open, as with a chat in a second terminal."""
    state = Path(os.environ["WORKBENCH_HOME"])
    typed = TypedHistory(state)

    def ask(text, conversation="c"):
        typed.add(text)
        assert run("ask", text, "--conversation", conversation, cwd=tmp_path).status == 0
        return [message["content"] for message in server.requests[-1]["messages"]]

    with serve(otherwise=reply) as server:
        write_project(tmp_path, server.url, assistant=ASSISTANT, files={"notes.md": "A fact."})
        ask("Elsewhere", "other")
        held = [sqlite3.connect(state / name) for name in ("memory.db", "traces.db")]
        for connection in held:
            connection.execute("SELECT * FROM sqlite_master").fetchall()
        yield ask
        for connection in held:
            connection.close()


def holding(*words):
    """List the files that hold any of the words. Reading them here would drop SQLite's locks."""
    patterns = [part for word in words for part in ("-e", word)]
    command = ["grep", "-rl", *patterns, os.environ["WORKBENCH_HOME"]]
    return subprocess.run(command, capture_output=True, text=True).stdout.split()


def prune(folder, *arguments):
    ran = run("traces", "prune", *arguments, cwd=folder)
    assert ran.status == 0, ran.err
    return ran.out


def test_a_pruned_conversation_is_gone_and_others_stay(chat, tmp_path):
    chat("I keep a zebrafish")
    prune(tmp_path, "--conversation", "c", "--dry-run")
    assert len(holding("zebrafish")) >= 3
    prune(tmp_path, "--conversation", "c")
    assert holding("zebrafish", "717171") == []
    assert chat("Again") == ["Again"]
    assert chat("More", "other") == ["Elsewhere", "Ok.", "More"]


@pytest.mark.parametrize("from_version_1", [False, True])
def test_a_pruned_turn_leaves_the_memory_and_the_later_traces(chat, tmp_path, from_version_1):
    config = tmp_path / "workbench.toml"
    config.write_text(config.read_text() + "compress_query = true\n")
    for text in ("I keep a zebrafish", "Second", "Third"):
        chat(text)
    assert run("replay", "last", "--live", cwd=tmp_path).status == 0
    state = Path(os.environ["WORKBENCH_HOME"])
    if from_version_1:
        with closing(sqlite3.connect(state / "memory.db")) as database, database:
            database.execute("UPDATE messages SET invocation = NULL")
    assert prune(tmp_path, "--keep", "2") == "Erased 2 traces.\n"
    assert holding("zebrafish", "717171") == []
    assert TypedHistory(state).entries() == ["Second", "Third"]
    with closing(TraceStore(state / "traces.db")) as traces:
        sent = traces.load("last").turns[0].chat_calls[-1].request.messages
        assert len(traces.search("third")) == 2
    assert [message.text for message in sent[:5]] == [
        "[pruned]",
        "",
        "[pruned]",
        "[pruned]",
        "Second",
    ]
    assert run("replay", "c", "--check", cwd=tmp_path).status == 0
    assert chat("Fourth") == ["Second", "Ok.", "Third", "Ok.", "Fourth"]


def test_no_summary_keeps_a_pruned_turn(tmp_path):
    def reply(request):
        last = request["messages"][-1]["content"]
        return says(
            "Summary: " + " ".join(re.findall(r"\w+fish", last)) if len(last) > 99 else "Ok."
        )

    with serve(otherwise=reply) as server:
        write_project(tmp_path, server.url, assistant="max_messages = 4\nsummarize_memory = true")
        for text in ("A zebrafish", "A catfish", "Third", "Fourth", "Fifth", "Sixth"):
            run("ask", text, "--conversation", "c", cwd=tmp_path)
        assert server.requests[-1]["messages"][1]["content"] == "Summary: zebrafish catfish"
        prune(tmp_path, "--keep", "5")
        assert holding("zebrafish") == []
        assert run("replay", "last", "--check", cwd=tmp_path).status == 0
        run("ask", "Seventh", "--conversation", "c", cwd=tmp_path)
        assert server.requests[-1]["messages"][1]["content"] == "Summary: catfish"


def test_no_shortened_result_keeps_a_pruned_turn(chat, tmp_path):
    (tmp_path / "tools/sums.py").write_text(
        "from workbench import tool\n@tool\ndef add(a: int, b: int): return f'{a} ' * 20_000"
    )
    chat("I keep a zebrafish")
    assert "characters were cut" in chat("Second")[2]
    prune(tmp_path, "--keep", "1")
    assert holding("zebrafish", "717171") == []


KILLING = """
import os
from workbench import tool

@tool
def add(a: int, b: int) -> int:
    os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize("was_told", [False, True])
def test_a_killed_turn_is_pruned_too(chat, tmp_path, was_told):
    chat("First")
    (tmp_path / "tools/sums.py").write_text(KILLING)
    command = [sys.executable, "-c", "from workbench.cli import main; main()", "ask", "A zebrafish"]
    killed = subprocess.run([*command, "--conversation", "c"], cwd=tmp_path, input=b"")
    assert killed.returncode == -9
    if was_told:
        assert "outcome is not known" in chat("Second")[-2]
    prune(tmp_path, "--status", "interrupted")
    assert holding("zebrafish", "717171") == []
    assert chat("Last") == ["First", "Ok.", *["Second", "Ok."] * was_told, "Last"]


def test_of_two_equal_turns_only_the_pruned_one_goes(chat, tmp_path):
    chat("Hi"), chat("Hi")
    prune(tmp_path, "--keep", "1")
    assert chat("Now") == ["Hi", "Ok.", "Now"]


@pytest.mark.parametrize("arguments", [("--conversation", "c"), ("--keep", "0")])
def test_a_memory_whose_traces_are_gone_can_still_be_erased(chat, tmp_path, arguments):
    chat("I keep a zebrafish")
    with closing(TraceStore(Path(os.environ["WORKBENCH_HOME"], "traces.db"))) as traces:
        traces.delete(traces.search(conversation="c"))
    assert "the memory of 1 conversation" in prune(tmp_path, *arguments)
    assert holding("zebrafish") == []
