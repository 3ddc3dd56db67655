"""A project whose turns call three tools, and checks that what they stored is whole.

The server is the witness: a request that brings a tool's result proves that the tool, and the
model call before it, had finished.
"""

import os
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from tests.support.cli import run, write_project
from tests.support.processes import Command
from tests.support.server import calls, says, serve
from workbench import ChatMemory, SqliteMemoryStore, TraceStore
from workbench.tools.execution import UNKNOWN_RESULT

ROUNDS, DOCUMENTS = 3, 40
ASSISTANT = 'documents = ["docs"]\nsearch = "keyword"\nmax_messages = 100000'
TOOL = """
import time
from workbench import tool

@tool
def wait(round: int) -> str:
    with open("started.log", "a") as log:
        print(round, file=log)
    time.sleep(0.04)
    return f"waited {round}"
"""


class Pause(threading.Event):
    def wait(self, timeout=None):
        time.sleep(0.01)


def progress(request):
    """Return the turn's question, and how many tool results it has so far."""
    if not (messages := request.get("messages")):  # killed between the headers and the body
        return "", 0
    start = max(n for n, message in enumerate(messages) if message["role"] == "user")
    return messages[start]["content"].split()[0], (len(messages) - start - 1) // 2


def reply(request):
    question, results = progress(request)
    pieces = calls("wait", round=results, call_id=f"call0000{results}")
    if results == ROUNDS:
        pieces = says(question, *[" and so on"] * 8)
    return [part for piece in pieces for part in (Pause(), piece)]


def write_documents(folder, edition):
    (folder / "docs").mkdir(exist_ok=True)
    for number in range(DOCUMENTS):
        (folder / f"docs/{number}.md").write_text(f"# Leaflet {number}\n\nEdition {edition}.\n")


@contextmanager
def project_in(folder):
    with serve(otherwise=reply) as server:
        write_project(folder, server.url, assistant=ASSISTANT, files={"tools/sums.py": TOOL})
        write_documents(folder, 0)
        yield server


def ask(folder, question, *flags):
    with Command(folder, "ask", question, *flags) as command:
        assert command.wait() == 0 and "Warning" not in command.shown, command.shown


def remembered(conversation):
    """Return the turns in a conversation's memory, by their questions."""
    store = SqliteMemoryStore(os.path.join(os.environ["WORKBENCH_HOME"], "memory.db"))
    messages = ChatMemory(conversation, store=store).messages
    turns = {}
    for message in messages:
        if message.role == "user":
            assert message.text not in turns, f"{message.text} is remembered twice"
            turn = turns[message.text] = []
        turn.append(message)
    return turns


def is_whole(question, turn):
    return len(turn) == 2 + 2 * ROUNDS and turn[-1].text.split()[0] == question


def check_memory(folder, server, question):
    """Hold the remembered turn against the tools' own log and what the server saw."""
    started = (folder / "started.log").read_text().count("\n")
    results = [m.text for m in remembered("c").get(question, ()) if m.role == "tool"]
    assert started <= len(results) <= started + 1, f"{started} tools started, and {results}"
    finished = [text for text in results if text != UNKNOWN_RESULT]
    assert finished == [f"waited {number}" for number in range(len(finished))]
    assert (results_seen(server, question) or 0) <= len(finished) <= started
    assert len(results) <= len(finished) + 1


def open_traces():
    return closing(TraceStore(os.path.join(os.environ["WORKBENCH_HOME"], "traces.db")))


def check_databases():
    for folder, _, names in os.walk(os.environ["WORKBENCH_HOME"]):
        for name in (name for name in names if name.endswith(".db")):
            with closing(sqlite3.connect(os.path.join(folder, name))) as database:
                assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)], name


def check_index(folder, edition):
    config = folder / "all.toml"
    config.write_text((folder / "workbench.toml").read_text() + "top_k = 200\n")
    found = run("search", "leaflet", "--json", "--config", config).json["sources"]
    assert len(found) == len({source["source"] for source in found}) == DOCUMENTS
    assert all(f"Edition {edition}." in source["text"] for source in found)


def results_seen(server, question):
    """Return how many of a turn's tool results reached the server, or None if the turn did not."""
    seen = [results for asked, results in map(progress, server.requests) if asked == question]
    return max(seen, default=None)


def check_turn(server, question):
    """Hold the stored turn against what the server saw, and return its status."""
    finished = results_seen(server, question)
    with open_traces() as traces:
        stored = [one for one in traces.search(limit=20) if one.title == question]
        if not stored:
            assert finished is None, f"{question} reached the server and is not stored"
            return "not begun"
        [latest] = stored
        [turn] = traces.load(latest.id).turns
    finished = finished or 0
    assert [e.result for e in turn.tool_executions][:finished] == [
        f"waited {number}" for number in range(finished)
    ]
    assert [call.status for call in turn.chat_calls][:finished] == ["ok"] * finished
    assert latest.status in ("ok", "interrupted"), latest.status
    return latest.status


def write_at_once(folder, processes, turns):
    """All share one conversation and one index. Return how many turns were stored whole."""
    questions = [f"q{number}" for number in range(processes * turns)]
    with project_in(folder), ThreadPoolExecutor(processes) as pool:
        list(pool.map(lambda question: ask(folder, question, "--conversation", "c"), questions))
    with open_traces() as traces:
        stored = traces.conversation("c").turns
    assert sorted(turn.text.split()[0] for turn in stored) == sorted(questions)
    assert all(len(turn.tool_executions) == ROUNDS for turn in stored)
    assert sorted(remembered("c")) == sorted(questions)
    assert all(is_whole(*item) for item in remembered("c").items())
    check_databases()
    check_index(folder, 0)
    return len(stored)
