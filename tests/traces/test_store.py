import asyncio
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.cli import run, write_project
from tests.support.databases import sql, stored_bytes
from tests.support.recorded import plan, record
from tests.support.server import says, serve
from workbench import chat_model
from workbench.core import gate, secrets
from workbench.core.chat import ChatRequest, ChatResponse, Usage
from workbench.core.concurrency import run_sync
from workbench.core.errors import FileError, ModelError, UsageError
from workbench.core.messages import AiMessage, UserMessage
from workbench.core.payloads import InvocationInput
from workbench.core.totals import Spent
from workbench.memory.window import ChatMemory
from workbench.models.calls import call_chat
from workbench.services.pipeline import invoke
from workbench.testing.scripted import ScriptedModel, tool_call
from workbench.tools.execution import ToolPolicy
from workbench.traces import journal
from workbench.traces.diff import diff_traces
from workbench.traces.entries import Entry
from workbench.traces.store import TraceStore


def weather(city: str) -> str:
    return f"Fog in {city}"


in_a_file = pytest.mark.parametrize("place", ["sqlite"], indirect=True)


@pytest.fixture
def store(place):
    store = TraceStore(place)
    yield store
    store.close()


async def turn(store, message, *replies, conversation=None, listener=None, **options):
    details = {"conversation": conversation, "assistant": "default"} if conversation else {}
    model = ScriptedModel(*replies)
    listeners = [listener or store.record]
    return await record(
        plan(model, message, listeners=listeners, details=InvocationInput(**details), **options)
    )


def titles(found):
    return [summary.title for summary in found]


async def test_what_is_loaded_is_what_happened(store):
    trace = await turn(
        store, "Oslo?", tool_call("weather", city="Oslo"), "It is foggy.", tools=[weather]
    )
    store.close()
    loaded = TraceStore(store.path).load("last")
    assert store.failure is None
    assert not diff_traces(trace, loaded).differences
    assert [p.text for p in loaded.turns[0].chat_calls[1].pieces] == ["It", " is", " foggy."]
    assert store.load(trace.turns[0].id[:6]) == loaded


async def test_conversations_are_listed_and_loaded_without_their_branches(store):
    first = (await turn(store, "One", "1", conversation="work")).turns[0].id
    await turn(store, "Other", "x", conversation="play")
    await turn(store, "Two", "2", conversation="work")
    await turn(
        store, "Uno", "1", conversation="work", listener=store.branch_recorder(first, "edit")
    )

    assert [(c.id, c.title, c.turns) for c in store.conversations()] == [
        ("work", "One", 2),
        ("play", "Other", 1),
    ]
    assert [each.text for each in store.load("wor").turns] == ["1", "2"]
    assert store.load("last").turns[0].text == "2"
    assert [(b.title, b.label, b.origin) for b in store.branches(first)] == [("Uno", "edit", first)]


async def test_references_that_name_nothing_or_several(store):
    with pytest.raises(UsageError, match="No trace is stored yet"):
        store.load("last")
    assert not Path(store.path).exists()
    await turn(store, "a", "1", conversation="work-1")
    await turn(store, "b", "2", conversation="work-12")
    assert store.load("work-1").turns[0].text == "1"
    with pytest.raises(UsageError, match="Several stored ids start with 'work': work-1, work-12"):
        store.load("work")
    for reference in ("%", "", "zz"):
        with pytest.raises(UsageError, match="No stored trace"):
            store.load(reference)


async def test_search_by_text_status_tool_and_time(store):
    await turn(store, "Straße?", tool_call("weather", city="Köln"), "Grey.", tools=[weather])
    middle = store.search()[0].ended
    await turn(store, "100% sure?", ModelError("The server is down."))

    assert titles(store.search()) == ["100% sure?", "Straße?"]
    for text in ("STRASSE", "köln fog", "grey"):
        assert titles(store.search(text)) == ["Straße?"]
    assert titles(store.search("%")) == titles(store.search("down")) == ["100% sure?"]
    assert (
        titles(store.search(status="failed"))
        == titles(store.search(since=middle))
        == ["100% sure?"]
    )
    assert titles(store.search(tool="weather")) == titles(store.search(until=middle)) == ["Straße?"]
    assert store.search(tool="weath") == store.search("grey", status="failed") == []


async def test_deleting_erases_the_text_and_keeps_what_others_share(store):
    memory = ChatMemory()
    await turn(store, "Kept question", "Kept answer", memory=memory)
    doomed = (await turn(store, "Private matter", "Private answer")).turns[0].id
    await turn(store, "Private branch", "x", listener=store.branch_recorder(doomed, "edit"))
    await turn(store, "Later", "y", memory=memory)

    assert store.delete([s for s in store.search(branches=False) if s.title != "Later"]) == 3
    assert store.load("last").turns[0].chat_calls[0].request.messages[1].text == "Kept question"
    assert b"rivate" not in stored_bytes(str(store.path))


async def test_a_running_turn_is_not_harmed_by_readers_or_a_prune(store):
    asked, go_on = asyncio.Event(), asyncio.Event()

    async def slow(request):
        asked.set()
        await go_on.wait()
        return "Done."

    task = asyncio.create_task(turn(store, "Slow", slow))
    await asked.wait()
    await turn(store, "Quick", "ok")
    store.close()
    other = TraceStore(store.path)
    assert [s.status for s in other.search()] == ["ok", "running"]
    assert other.delete(other.search()) == 1
    go_on.set()
    await task
    store.close()
    assert other.load("last").turns[0].text == "Done."


HANGING = """
import asyncio, sys
from tests.support.databases import sql, stored_bytes
from tests.support.recorded import invoke, plan
from workbench.testing.scripted import ScriptedModel, tool_call
from workbench.traces.store import TraceStore

class Stalling(ScriptedModel):
    async def chat(self, request, sink):
        if len(request.messages) == 2:
            return await super().chat(request, sink)
        sink.text("Half")
        await asyncio.Event().wait()

def lookup() -> str:
    return "found"

listeners = [TraceStore(sys.argv[1]).record]
asyncio.run(invoke(plan(Stalling(tool_call("lookup")), tools=[lookup], listeners=listeners)))
"""


def test_a_killed_process_loses_no_finished_step(store, place):
    root = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-c", HANGING, store.path], cwd=root) as process:
        try:
            while process.poll() is None:
                if store.search() and any(s.pieces for s in store.load("last").tree.steps.values()):
                    break
                time.sleep(0.02)
            assert store.is_running(store.search(status="running")[0].id)
        finally:
            process.kill()
    while store.search(status="running"):  # on a server, until its lease runs out
        sql(place, "UPDATE claims SET expires = '2000-01-01'")
    (killed,) = store.load("last").turns
    assert titles(store.search(status="interrupted")) == ["hi"]
    assert killed.tool_executions[0].result == "found"
    assert killed.chat_calls[1].streamed() == "Half"
    assert killed.step.end is None and not store.is_running(killed.id)


def test_many_writers_lose_nothing(store):
    def write(number):
        own = store if number % 2 else TraceStore(store.path)
        for index in range(10):
            asyncio.run(turn(own, f"{number}.{index}", "one two three"))
        own.close()

    threads = [threading.Thread(target=write, args=(number,)) for number in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    found = store.search(status="ok", limit=None)
    assert len(set(titles(found))) == 60
    assert {store.load(s.id).turns[0].chat_calls[0].streamed() for s in found} == {"one two three"}


async def test_size_grows_with_tool_rounds_and_not_their_square(tmp_path):
    async def size(rounds):
        store = TraceStore(tmp_path / f"{rounds}.db")
        calls = [tool_call("weather", city=str(n)) for n in range(rounds)]
        await turn(
            store, "go", *calls, "Done.", tools=[weather], tool_policy=ToolPolicy(max_rounds=999)
        )
        store.close()
        return store.path.stat().st_size

    assert await size(200) < 10 * await size(20)


async def test_secrets_never_reach_the_database(store, monkeypatch):
    key = "sk-Live-0123456789"
    secrets.register_secret(key)
    await turn(store, key, tool_call("weather", city=key), f"{key} \ud800", tools=[weather])
    assert store.load("last").turns[0].text == "[secret] \ud800"
    assert b"0123456789" not in stored_bytes(str(store.path))


@in_a_file
async def test_a_damaged_database_never_fails_the_call_and_is_left_alone(store):
    store.path.write_text("not a database" * 100)
    result = await invoke(plan(ScriptedModel("Fine."), listeners=[store.record]))
    assert result.output == "Fine."
    assert "is not a database" in str(store.failure)
    assert store.path.read_text() == "not a database" * 100


async def test_a_damaged_row_is_named(store):
    await turn(store, "a", "b")
    store.close()
    sql(str(store.path), "DELETE FROM shared")
    with pytest.raises(FileError, match="is a damaged trace"):
        store.load("last")


def test_adding_a_trace_twice_keeps_it_once(store):
    trace = run_sync(record(plan(ScriptedModel("1"), "a"), plan(ScriptedModel("2"), "b")))
    assert store.add(trace) == [each.id for each in trace.turns]
    assert store.add(trace) == []
    assert titles(store.search()) == ["b", "a"]


async def test_a_nested_invocation_belongs_to_its_root_even_if_both_name_the_store(store):
    async def ask() -> str:
        return (await invoke(plan(ScriptedModel("inner"), listeners=[store.record]))).output

    with gate.listening(store.record):
        await turn(store, "outer", tool_call("ask"), "Done.", tools=[ask])
    assert store.failure is None
    assert titles(store.search()) == ["outer"]
    assert store.load("last").turns[0].nested[0].chat_calls[0].streamed() == "inner"


async def test_a_result_that_a_handler_replaced_is_stored_as_the_model_got_it(store):
    policy = ToolPolicy(on_unknown_tool=lambda error, call: "Try later.")
    await turn(store, "hi", tool_call("gone"), "ok", tool_policy=policy)
    assert store.load("last").turns[0].tool_executions[0].result == "Try later."


@in_a_file
async def test_a_request_is_in_the_file_before_its_server_has_it(store, monkeypatch):
    monkeypatch.setattr(journal, "_DELAY_SECONDS", 600)
    seen = []

    def answer(request):
        seen.extend(TraceStore(store.path).load("last").turns)
        return says("Hi.")

    with serve(answer) as server:
        await invoke(plan(chat_model("m", base_url=server.url), "Oslo?", listeners=[store.record]))
    [call] = seen[0].chat_calls
    assert (call.request.messages[-1].text, len(call.children)) == ("Oslo?", 1)


@in_a_file
async def test_a_steps_end_waits_for_a_long_write_of_other_streams(store, monkeypatch):
    monkeypatch.setattr(journal, "_DELAY_SECONDS", 0)
    monkeypatch.setattr(journal, "_STEP_WAIT_SECONDS", 0.001)
    is_writing, write = threading.Event(), Entry.write

    def slow_write(entry, connection):
        if isinstance(threading.current_thread(), threading.Timer):
            is_writing.set()
            time.sleep(0.1)
        return write(entry, connection)

    monkeypatch.setattr(Entry, "write", slow_write)
    with gate.invocation("test", listeners=[store.record]) as (step, _):
        step.text("A piece")
        assert is_writing.wait(60)
    assert sql(str(store.path), "SELECT status FROM invocations") == [("ok",)]


@in_a_file
async def test_a_locked_store_holds_up_no_turn_and_takes_it_later(store):
    await turn(store, "one", "ok")
    with closing(sqlite3.connect(store.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        await turn(store, "two", "ok")
        assert (titles(TraceStore(store.path).search()), store.failure) == (["one"], None)
    assert titles(store.search(status="ok")) == ["two", "one"]


@in_a_file
async def test_a_store_that_is_locked_within_a_turn_loses_none_of_its_steps(store):
    with closing(sqlite3.connect(store.path, check_same_thread=False)) as other:

        def lock() -> None:
            other.execute("BEGIN IMMEDIATE")

        trace = await turn(store, "one", tool_call("lock"), "ok", tools=[lock])
    store.close()
    loaded = store.load("last")
    assert (store.failure, loaded.turns[0].status) == (None, "ok")
    assert list(loaded.tree.steps) == list(trace.tree.steps)
    assert not diff_traces(trace, loaded).differences


@in_a_file
async def test_a_turn_that_met_a_locked_store_is_written_with_the_next(store, monkeypatch):
    monkeypatch.setattr(journal, "WAIT_SECONDS", 0.01)
    await turn(store, "one", "ok")
    with closing(sqlite3.connect(store.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        await turn(store, "two", "ok")
        store.close()
        assert "locked" in str(store.failure)
    await turn(store, "three", "ok")
    store.close()
    assert (titles(store.search(status="ok")), store.failure) == (["three", "two", "one"], None)


async def test_a_turn_that_is_pruned_while_it_runs_keeps_no_other_from_the_store(store):
    def prune() -> None:
        store.close()
        sql(str(store.path), "DELETE FROM invocations")

    await turn(store, "one", tool_call("prune"), "ok", tools=[prune])
    await turn(store, "two", "ok")
    assert (titles(store.search()), store.failure) == (["two"], None)


async def test_a_conversations_totals_are_those_of_its_events(store):
    priced = ChatResponse(AiMessage("Hi."), "stop", Usage(7, 3), cost=0.25)
    uncounted = ChatResponse(AiMessage("Hi."), "stop")
    for response in (priced, uncounted, priced):
        details = InvocationInput(conversation="c")
        with gate.invocation("chat", details=details, listeners=[store.record]):
            await call_chat(ScriptedModel(response), ChatRequest((UserMessage("Hello"),)))
    turns, whole = store.turns("c"), store.conversation("c")
    assert turns.spent == Spent.on(*whole.tree.roots) == Spent(Usage(14, 6), 0.5, 1, 1)
    assert turns.events() == whole.events
    assert turns.events(1)[0].step == turns.ids[1] == whole.tree.roots[1].id


@pytest.mark.parametrize("window", [None, 300])
async def test_turns_share_their_history_and_erasing_keeps_what_others_need(store, place, window):
    history = [
        message
        for number in range(400)
        for message in (UserMessage(f"Question {number}"), AiMessage(f"Answer {number}"))
    ]
    memory = ChatMemory(max_messages=window)
    memory.add(*history)
    turns = [await turn(store, f"New {n}", "Noted", memory=memory) for n in range(3)]
    last, *earlier = store.search()
    [(size,)] = sql(place, "SELECT sum(length(body) + length(shared)) FROM batches")
    assert size < 3 * 8_000  # listing 300 names twice would take 14,000 a turn

    store.delete(earlier)
    [loaded], [ran] = store.load(last.id).turns, turns[-1].turns
    assert len(loaded.chat_calls[0].request.messages) > 290
    assert loaded.chat_calls[0].request.messages == ran.chat_calls[0].request.messages
    store.delete([last])
    assert sql(place, "SELECT id FROM shared") == []


def test_a_turn_whose_history_is_long_enough_to_be_shared_in_blocks_loads(tmp_path):
    with serve(otherwise=says("Fine.")) as server:
        write_project(tmp_path, server.url, assistant="max_messages = 1000")
        lines = "".join(f"Message {number}\n" for number in range(30))
        assert run("chat", cwd=tmp_path, stdin=lines).status == 0
    assert run("replay", "last", "--json", cwd=tmp_path).json["text"] == "Fine."


@in_a_file
def test_an_event_heard_twice_is_stored_once_even_if_a_write_comes_between(store):
    def twice(event):
        store.record(event)
        store.search()
        store.record(event)

    with gate.invocation("test", listeners=[twice]) as (step, _):
        step.text("A piece")
    assert store.load("last").tree.roots[0].streamed() == "A piece"
