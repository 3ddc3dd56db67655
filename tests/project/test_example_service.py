"""examples/service, as two real workers on one PostgreSQL server."""

import json
import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.support.documents import SERVERS
from tests.support.server import calls, says, serve
from workbench import TraceStore

EXAMPLE = Path(__file__).parents[2] / "examples" / "service"


def request(port, user, path, body=None):
    headers = {"Authorization": f"Bearer {user}-demo", "Content-Type": "application/json"}
    connection = HTTPConnection("127.0.0.1", port)
    try:
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, [json.loads(line) for line in response.read().splitlines()]
    finally:
        connection.close()


@contextmanager
def worker(folder, database):
    with (
        socket.create_server(("127.0.0.1", 0)) as listening,
        open(folder / "log", "a") as log,
        subprocess.Popen(
            [sys.executable, "-m", "uvicorn", "app:app", "--fd", str(listening.fileno())],
            cwd=folder,
            env=os.environ | {"DATABASE_URL": database},
            pass_fds=[listening.fileno()],
            stdout=log,
        ) as process,
    ):
        try:
            yield partial(request, listening.getsockname()[1])
        finally:
            process.terminate()


@pytest.mark.parametrize("place", SERVERS, indirect=True)
def test_a_refund_pauses_in_one_worker_and_is_paid_once_by_whichever_gets_the_yes(place, tmp_path):
    folder = Path(shutil.copytree(EXAMPLE, tmp_path / "service"))
    replies = says("Hel", "lo."), calls("look_up", order="A-100"), calls("refund", order="A-100")
    with serve(*replies, otherwise=says("Done.")) as model, ExitStack() as running:
        config = folder / "workbench.toml"
        config.write_text(config.read_text().replace("http://127.0.0.1:8080/v1", model.url))
        one, two = (running.enter_context(worker(folder, place)) for _ in range(2))

        assert one("ada", "/chats/1", {"text": "Hi"}) == (200, [{"text": "Hel"}, {"text": "lo."}])
        _, [line] = two("ada", "/chats/1", {"text": "Refund A-100"})
        assert one("ada", "/chats/1", {"text": "Well?"})[1] == [{"error": "conversation_paused"}]
        _, [[pause]] = one("staff", "/approvals")
        assert (pause["id"], pause["arguments"]) == (line["paused"], {"order": "A-100"})

        yes = f"/approvals/{pause['id']}", {"approved": True}
        assert one("ada", *yes)[0] == 403
        with ThreadPoolExecutor() as threads:
            answers = threads.map(lambda each: each("staff", *yes), (one, two))
            (_, won), (lost, _) = sorted(answers, key=lambda answer: answer[0])
            assert (won, lost) == ([{"text": "Done."}], 404)
            list(threads.map(lambda each: each("ada", "/chats/1", {"text": "Bye"}), (one, two) * 2))

    assert (folder / "log").read_text().count("Paid 40 euros to ada.") == 1
    assert [len(sent["messages"]) for sent in model.requests] == [2, 4, 6, 8, 10, 12, 14, 16]
    assert '"ada"' not in json.dumps(model.requests)
    [turn] = TraceStore(place).load(pause["trace"]).turns
    assert [each.result for each in turn.tool_executions] == ["It cost 40 euros.", "Refunded."]
    assert (turn.status, len(turn.chat_calls)) == ("ok", 3)
