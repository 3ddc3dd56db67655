"""A store keeps the whole conversation, and what a killed turn's tools did."""

import json
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager

import pytest

from tests.support.cli import run, write_project
from tests.support.databases import sql
from tests.support.server import says, serve
from tests.support.services import lines, scripted
from workbench import (
    AiMessage,
    ChatMemory,
    FileError,
    InMemoryStore,
    SqliteMemoryStore,
    UserMessage,
    load_trace,
)
from workbench.core.overrides import Overrides
from workbench.project.conversation import Conversation
from workbench.project.project import Project
from workbench.project.state.stores import memory_store_at
from workbench.testing import tool_call
from workbench.tools.execution import NOT_RUN_RESULT, UNKNOWN_RESULT


class DictStore(dict):
    def read(self, key):
        return self.get(key, ())

    def update(self, key, change):
        self[key] = change(self.read(key))


def turn(text):
    return UserMessage(text), AiMessage("ok")


@pytest.mark.parametrize(("kind", "kept"), [("sqlite", 6), ("own", 6), ("in memory", 2)])
def test_the_window_erases_nothing_but_in_memory(tmp_path, kind, kept):
    stores = {"own": DictStore(), "in memory": InMemoryStore()}
    store = stores.get(kind, SqliteMemoryStore(tmp_path / "m.db"))
    narrow = ChatMemory("c", max_messages=2, store=store)
    service, _ = scripted(otherwise="ok", memory=narrow)
    for text in "abc":
        service.say(text)
    assert narrow.messages == turn("c")
    assert len(ChatMemory("c", store=store).messages) == kept
    narrow.clear()
    assert ChatMemory("c", store=store).messages == ()


def test_a_turn_reads_and_writes_nothing_before_its_window(place):
    memory = ChatMemory("c", max_messages=4, store=memory_store_at(place))
    whole = tuple(message for number in range(150) for message in turn(str(number % 100)))
    memory.add(*whole)
    assert ChatMemory("c", store=memory_store_at(place)).messages == whole
    assert memory_store_at(place).after('"c"', 296) == whole[296:]
    sql(place, "UPDATE messages SET body = 'unreadable' WHERE number < 290")
    service, model = scripted("ok", memory=memory)
    service.say("new")
    assert lines(model.requests[0]) == ["user: 49", "assistant: ok", "user: new"]
    with pytest.raises(FileError, match="damaged"):
        memory_store_at(place).read('"c"')


def test_a_subclass_of_the_sqlite_store_sees_every_write(tmp_path):
    class Shouting(SqliteMemoryStore):
        def update(self, key, change):
            super().update(key, lambda old: [type(m)(m.text.upper()) for m in change(old)])

    memory = ChatMemory("c", store=Shouting(tmp_path / "m.db"))
    scripted("ok", memory=memory)[0].say("hi")
    assert lines(memory.messages) == ["user: HI", "assistant: OK"]


def test_a_version_1_file_opens_whole_and_a_damaged_memory_stops_no_other(tmp_path):
    stored = [{**message.stored, "later": 1} for message in (*turn("é\ud800"), *turn("b"))]
    with closing(sqlite3.connect(tmp_path / "m.db")) as database, database:
        database.execute("CREATE TABLE memories (key TEXT PRIMARY KEY, messages TEXT NOT NULL)")
        rows = [('"bad"', "[{"), ("1", json.dumps(stored)), ('"1"', json.dumps(stored[2:]))]
        database.executemany("INSERT INTO memories VALUES (?, ?)", rows)
        database.execute("PRAGMA user_version = 1")
    store = SqliteMemoryStore(tmp_path / "m.db")
    assert [message.stored for message in ChatMemory(1, store=store).messages] == stored
    assert ChatMemory("1", store=store).messages == turn("b")
    with pytest.raises(FileError, match="damaged"):
        store.read('"bad"')


@pytest.mark.parametrize(("model", "turns"), [("", 15), ("context_window = 8000", 3)])
def test_a_projects_window_is_16000_tokens_or_half_the_context(tmp_path, model, turns):
    with serve(says("ok")) as server:
        write_project(tmp_path, server.url, model=model)
        with closing(Project.open(tmp_path)) as project:
            memory = ChatMemory("c", store=project.memory_store)
            memory.add(*(message for _ in range(40) for message in turn("x" * 4000)))
        run("ask", "Hi", "--conversation", "c", "--trace", "t.json", cwd=tmp_path)
    assert len(server.requests[0]["messages"]) == 2 * turns + 1
    [read] = (
        step for step in load_trace(tmp_path / "t.json").tree.roots[0].walk() if step.name == "read"
    )
    assert len(read.output.messages) == 2 * turns


@pytest.mark.parametrize(("model", "tokens"), [("local", 4096), ("openai:gpt-4", 4096)])
def test_the_context_of_a_local_or_listed_model_is_known(tmp_path, model, tokens):
    with closing(Project.open(write_project(tmp_path, "http://127.0.0.1:9"))) as project:
        chat = Conversation(project, Overrides(model=model))
        chat.start(history=turn("x" * 10_000))
        assert chat.memory.max_tokens == tokens


def test_an_assistant_with_a_narrow_window_erases_nothing_for_the_others(tmp_path):
    with serve(otherwise=says("ok")) as server:
        write_project(
            tmp_path, server.url, assistant='[assistants.brief]\nmodel = "mock"\nmax_messages = 2'
        )
        for words in (["a"], ["b", "--assistant", "brief"], ["c"]):
            run("ask", *words, "--conversation", "c", cwd=tmp_path)
    assert [len(request["messages"]) for request in server.requests] == [1, 1, 5]


PAYING = """
import os, sys
from tests.support.services import scripted
from workbench import AiMessage, ChatMemory, ToolCall
from workbench.project.state.stores import memory_store_at
from workbench.storage import leases

leases.LEASE_SECONDS = 1.5

def pay(n: int) -> str:
    if n == 1:
        if os.fork() == 0:  # a child that outlives the turn must not keep it alive
            print("paying", flush=True)
            sys.stdin.read()
            os._exit(0)
        os.wait()
    return f"paid {n}"

calls = tuple(ToolCall(f"call{n}", "pay", '{"n": %d}' % n) for n in range(3))
memory = ChatMemory("c", store=memory_store_at(sys.argv[1]))
scripted(AiMessage("", calls), "Done", tools=[pay], memory=memory)[0].say("Pay")
"""


@contextmanager
def paying(path):
    command = [sys.executable, "-c", PAYING, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"paying\n"
        yield process


def test_the_next_turn_waits_and_is_told_once_of_a_killed_turns_tools(place, tmp_path):
    memory = ChatMemory("c", store=memory_store_at(place))
    service, model = scripted(otherwise="ok", memory=memory)
    with paying(place) as process, ThreadPoolExecutor() as threads:
        waiting = threads.submit(service.say, "after")
        assert not wait([waiting], 0.3).done
        process.kill()
        waiting.result()
        service.say("later")
    after, later = ([m.text for m in request.messages] for request in model.requests)
    told = ["Pay", "", "paid 0", UNKNOWN_RESULT, NOT_RUN_RESULT, "after"]
    assert (after, later) == (told, [*told, "ok", "later"])
    assert not list(tmp_path.glob("*-running/*"))


def test_a_turn_that_ends_is_remembered_once(place):
    memory = ChatMemory("c", store=memory_store_at(place))
    with paying(place):
        assert memory.messages == ()
    assert [m.text for m in memory.messages] == ["Pay", "", "paid 0", "paid 1", "paid 2", "Done"]


def test_a_tool_does_not_run_if_that_cannot_be_saved(tmp_path):
    ran = []

    def pay() -> None:
        ran.append(1)

    (tmp_path / "m.db-running").touch()
    memory = ChatMemory("c", store=SqliteMemoryStore(tmp_path / "m.db"))
    with pytest.raises(FileError, match="running"):
        scripted(tool_call("pay"), "ok", tools=[pay], memory=memory)[0].say("Pay")
    assert not ran
