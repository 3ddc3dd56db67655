"""Forked workers lose no turn, and hang on nothing that they inherit."""

import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.support.server import says, serve
from tests.support.services import scripted
from workbench import SqliteMemoryStore, TraceStore


def echo(request):
    return says(request["messages"][-1]["content"])


def environment(server, **more):
    return {
        **os.environ,
        "MOCK_URL": server.url,
        "PYTHONPATH": str(Path(__file__).parents[1]),
        **more,
    }


def assert_all_stored(folder, texts):
    store = SqliteMemoryStore(folder / "memory.db")
    messages = [message for key in store.stored_keys() for message in store.read(key)]
    assert sorted(message.text for message in messages[::2]) == sorted(texts)
    assert [message.text for message in messages[::2]] == [m.text for m in messages[1::2]]
    with closing(TraceStore(folder / "traces.db")) as traces:
        stored = [(turn.title, turn.status) for turn in traces.search(limit=None)]
    assert sorted(stored) == sorted((text, "ok") for text in texts)


def test_gunicorn_with_preload_and_four_workers_stores_every_turn(tmp_path):
    everyone = threading.Barrier(4)

    def reply(request):
        if request["messages"][-1]["content"] != "before":
            everyone.wait(60)  # so that each worker has to take its share
        return echo(request)

    def get(text):
        with closing(HTTPConnection(*listener.getsockname(), timeout=90)) as connection:
            connection.request("GET", f"/?{text}")
            return connection.getresponse().read().decode().split()

    texts = [f"turn{number}" for number in range(24)]
    with serve(otherwise=reply) as server, socket.create_server(("127.0.0.1", 0)) as listener:
        options = f"--preload --workers 4 --timeout 90 --no-control-socket --bind fd://{listener.fileno()}"
        with subprocess.Popen(
            [sys.executable, "-m", "gunicorn", *options.split(), "tests.support.forking:app"],
            cwd=tmp_path,
            env=environment(server),
            pass_fds=[listener.fileno()],
        ) as gunicorn:
            try:
                with ThreadPoolExecutor(4) as pool:
                    workers, answers = zip(*pool.map(get, texts), strict=True)
            finally:
                gunicorn.terminate()
    assert len(set(workers)) == 4 and list(answers) == texts
    assert_all_stored(tmp_path, ["before", *texts])


def test_children_forked_in_the_middle_of_calls_store_every_turn(tmp_path):
    with serve(otherwise=echo) as server:
        ran = subprocess.run(
            [sys.executable, "-m", "tests.support.forking"],
            cwd=tmp_path,
            env=environment(server, CHILDREN="12"),
            capture_output=True,
            text=True,
        )
    assert ran.returncode == 0 and "Traceback" not in ran.stderr, ran.stderr
    assert_all_stored(tmp_path, ["before", "on-a-loop", *ran.stdout.split()])


FIRST_CALL = """
import os, signal, sys, threading, time
from tests.support.services import scripted
from workbench.testing import tool_call

def slow() -> str:
    import slow_module
    return slow_module.WORD

def echo(request):
    last = request.messages[-1]
    return tool_call("slow") if last.role == "user" else last.text

service, _ = scripted(otherwise=echo, tools=[slow])
threading.Thread(target=service.say, args=("Hi",)).start()
while "slow_module" not in sys.modules:
    time.sleep(0.01)
if os.fork() == 0:
    signal.alarm(30)
    print(service.say("Hi"), flush=True)
    os._exit(0)
os.wait()
"""


def test_a_fork_in_the_middle_of_an_import_leaves_the_child_a_whole_module(tmp_path):
    (tmp_path / "slow_module.py").write_text("import time\ntime.sleep(0.5)\nWORD = 'whole'")
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    ran = subprocess.run(
        [sys.executable, "-c", FIRST_CALL], cwd=tmp_path, env=env, capture_output=True
    )
    assert (ran.stdout, ran.stderr) == (b"whole\n", b"")


@pytest.mark.parametrize("turns", [1, 3])
def test_a_store_that_fails_is_logged_for_each_turn(tmp_path, caplog, turns):
    (tmp_path / "traces.db").write_bytes(b"not a database" * 100)
    service, _ = scripted(otherwise="ok", listeners=[TraceStore(tmp_path / "traces.db").record])
    assert [service.say("Hi") for _ in range(turns)] == ["ok"] * turns
    errors = [record.getMessage() for record in caplog.records if record.levelname == "ERROR"]
    assert len(errors) == 1 + turns and all("traces.db" in error for error in errors)
