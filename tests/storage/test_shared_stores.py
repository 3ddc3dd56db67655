"""Memory and traces that several processes or machines share."""

import asyncio
import json
import multiprocessing
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.support.cli import run, write_project
from tests.support.databases import sql
from tests.support.documents import SERVERS
from tests.support.processes import wait_until
from tests.support.recorded import invoke, plan
from tests.support.server import says, serve
from tests.support.services import scripted
from workbench import (
    AiMessage,
    ChatMemory,
    ConfigError,
    FileError,
    PostgresMemoryStore,
    TraceStore,
    UsageError,
    UserMessage,
)
from workbench.project.state.stores import memory_store_at
from workbench.testing import ScriptedModel

on_servers = pytest.mark.parametrize("place", SERVERS, indirect=True)
on_postgres = pytest.mark.parametrize("place", SERVERS[:1], indirect=True)


def traces_at(place):
    return TraceStore(place if "://" in place else f"{place}.traces")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_workers_on_one_conversation_each_see_every_turn_before(place):
    async def count(request):
        await asyncio.sleep(0.005)
        return str(sum(isinstance(message, AiMessage) for message in request.messages))

    def work():
        for _ in range(8):
            service.say("Next")

    memory, traces = ChatMemory("c", store=memory_store_at(place)), traces_at(place)
    service, _ = scripted(otherwise=count, memory=memory, listeners=[traces.record])
    service.say("Before the fork")
    workers = [multiprocessing.get_context("fork").Process(target=work) for _ in range(3)]
    for worker in workers:
        worker.start()
    work()
    for worker in workers:
        worker.join()
    assert [message.text for message in memory.messages[1::2]] == [str(n) for n in range(33)]
    assert [summary.status for summary in traces.search(limit=None)] == ["ok"] * 33
    traces.close()


def test_stores_that_start_at_once_lose_no_update(place):
    def add(number):
        with closing(memory_store_at(place)) as store:
            store.update("k", lambda old: (*old, UserMessage(f"{number}\0\ud800")))

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(add, range(12)))
    stored = memory_store_at(place).read("k")
    assert {message.text for message in stored} == {f"{n}\0\ud800" for n in range(12)}


FROZEN = """
import os, sys, time, types
from tests.support.services import scripted
from workbench import ChatMemory, FileError, PostgresMemoryStore, TraceStore
from workbench.storage import leases
from workbench.testing import tool_call

def pay() -> str:
    print("paying", flush=True)
    return sys.stdin.read()

def rest(seconds):
    time.sleep(0.02)
    while os.path.exists(sys.argv[2]):
        time.sleep(0.02)

leases.time = types.SimpleNamespace(sleep=rest)
memory = ChatMemory("c", store=PostgresMemoryStore(sys.argv[1]))
listeners = [TraceStore(sys.argv[1]).record]
try:
    scripted(tool_call("pay"), "Done", tools=[pay], memory=memory, listeners=listeners)[0].say("Go")
except FileError as error:
    print(error.code)
"""


@on_postgres
def test_a_turn_outlives_its_lease_and_a_silent_one_is_taken_over_for_good(place, tmp_path):
    memory, traces = ChatMemory("c", store=PostgresMemoryStore(place)), TraceStore(place)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", FROZEN, place, tmp_path / "silent"]
    with subprocess.Popen(command, **pipes) as process:
        assert process.stdout.readline() == "paying\n"
        wait_until(lambda: traces.search() and len(sql(place, "SELECT 1 FROM claims")) > 1)
        claims = "SELECT token, expires FROM claims"
        first = dict(sql(place, claims))
        wait_until(lambda: all(expires > first[token] for token, expires in sql(place, claims)))
        assert (memory.messages, traces.search()[0].status) == ((), "running")
        (tmp_path / "silent").touch()

        def is_taken_over():  # a renewal that was under way may undo one expiry
            theirs = ", ".join(f"'{token}'" for token in first)
            sql(place, f"UPDATE claims SET expires = '2000-01-01' WHERE token IN ({theirs})")
            return asking.done() and traces.search()[0].status == "interrupted"

        with ThreadPoolExecutor() as threads:
            asking = threads.submit(scripted("ok", memory=memory)[0].say, "Anyone?")
            wait_until(is_taken_over)
        assert asking.result() == "ok"
        (tmp_path / "silent").unlink()
        assert process.communicate("paid")[0] == "taken_over\n"
    assert [m.role for m in memory.messages] == ["user", "assistant", "tool", "user", "assistant"]


@on_servers
def test_the_commands_use_the_stores_that_the_config_names(place, tmp_path):
    with serve(otherwise=says("Noted.")) as server:
        write_project(tmp_path, server.url)
        config = tmp_path / "workbench.toml"
        config.write_text(
            f'memory_store = "{place}"\ntrace_store = "{place}"\n{config.read_text()}'
        )
        for text in ("My parcel", "Thanks"):
            run("ask", text, "--conversation", "c", cwd=tmp_path)
    assert len(server.requests[1]["messages"]) == 3
    assert sql(place, "SELECT count(*) FROM messages") == [(4,)]
    [found] = json.loads(run("traces", "search", "PARCEL", "--json", cwd=tmp_path).out)["traces"]
    assert "My parcel" in run("replay", found["id"][:8], cwd=tmp_path).out
    run("traces", "prune", "--keep", "1", cwd=tmp_path)
    exported = run("traces", "export", "last", cwd=tmp_path).out
    assert "Thanks" in exported
    assert "parcel" not in exported + repr(sql(place, "SELECT * FROM messages, shared"))


@on_postgres
def test_a_reader_needs_no_right_to_write_and_a_newer_format_is_refused(place):
    with closing(TraceStore(place)) as traces:
        scripted("ok", listeners=[traces.record])[0].say("Hi")
    with closing(TraceStore(f"{place}&options=-cdefault_transaction_read_only%3Don")) as reader:
        assert reader.load("last").turns[0].text == "ok"
    sql(place, "UPDATE formats SET version = 99 WHERE store = 'traces'")
    with pytest.raises(FileError, match="format version 99"):
        TraceStore(place).search()


@on_postgres
def test_a_connection_that_the_server_dropped_is_made_again(place):
    name = place.rpartition("=")[2]
    memory = ChatMemory("c", store=PostgresMemoryStore(f"{place}&application_name={name}"))
    memory.add(UserMessage("a"))
    ended = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name"
    assert sql(place, f"{ended} = '{name}'") == [(True,)]
    memory.add(UserMessage("b"))
    assert len(memory.messages) == 2


@pytest.mark.parametrize("password", ["hunter2-hunter2", "hu2", "hu2?x", "hu2%zz", "x%2Fhu2"])
def test_a_password_is_in_no_error_or_name(password, tmp_path):
    store = TraceStore(f"postgresql://me:{password}@/db?host={tmp_path}/none&schema=desk")
    with pytest.raises(FileError, match="Cannot use the PostgreSQL store") as raised:
        store.search()
    assert password not in f"{raised.value} {store.path}"
    assert "schema" not in str(raised.value)


@pytest.mark.parametrize("address", ["mysql://x/db", "postgresql:///db?schema=a;b", ""])
def test_what_is_no_store_is_refused(address):
    with pytest.raises(ConfigError):
        TraceStore(address)


async def test_a_silent_server_stops_neither_the_loop_nor_a_traced_turn():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"postgresql://me@127.0.0.1:{silent.getsockname()[1]}/db"
        traces = TraceStore(address)
        memory = ChatMemory("c", store=PostgresMemoryStore(address))
        waiting = asyncio.ensure_future(invoke(plan(ScriptedModel("no"), memory=memory)))
        answered = await invoke(plan(ScriptedModel("ok"), listeners=[traces.record]))
        await asyncio.sleep(0.1)
        assert (answered.output, traces.failure, waiting.done()) == ("ok", None, False)
    with pytest.raises(FileError, match="Cannot use the PostgreSQL store"):
        await waiting
    traces.close()
    assert traces.failure


async def test_a_sync_call_that_stops_the_loop_of_the_call_before_it_is_refused():
    async def slow(request):
        asked.set()
        await go_on.wait()
        return "ok"

    asked, go_on, memory = asyncio.Event(), asyncio.Event(), ChatMemory()
    first = asyncio.ensure_future(invoke(plan(ScriptedModel(slow), memory=memory)))
    await asked.wait()
    service, _ = scripted("later", memory=memory)
    with pytest.raises(UsageError, match="would wait forever"):
        service.say("In a cell")
    go_on.set()
    await first
    assert service.say("In a cell") == "later"
