import asyncio
import threading
from contextlib import closing

import pytest

from tests.interop.proxy.test_proxy import ANSWER, HELLO, HTTP, ROUND
from tests.support import server as mock
from workbench.core.steps import ChatStep
from workbench.interop.proxy.recorder import Recorder
from workbench.interop.proxy.server import serving
from workbench.interop.proxy.upstream import Upstream
from workbench.traces import journal
from workbench.traces.entries import Entry
from workbench.traces.store import TraceStore


@pytest.mark.parametrize("reply", [ANSWER, ROUND, mock.completion("Hi.")])
async def test_calls_are_on_disk_once_their_answers_have_come(tmp_path, monkeypatch, reply):
    monkeypatch.setattr(journal, "_BATCH_SECONDS", 60)  # no timer may do it
    monkeypatch.setattr(journal, "_DELAY_SECONDS", 60)
    path, asked = tmp_path / "traces.db", HELLO | {"stream": reply in (ANSWER, ROUND)}
    with mock.serve(otherwise=reply) as server, closing(TraceStore(path)) as store:
        recorder = Recorder(store.record_from_loop, "app", on_settled=store.write_now)
        async with (
            serving(Upstream(server.url), recorder, print) as url,
            HTTP.AsyncClient(base_url=url, trust_env=False, verify=False) as http,
        ):
            await asyncio.gather(*(http.post("/chat/completions", json=asked) for _ in range(3)))
            with closing(TraceStore(path)) as other:  # it sees only what is in the file
                steps = other.conversation(recorder.id).tree.steps.values()
    assert [step.status for step in steps if isinstance(step, ChatStep)] == ["ok"] * 3


async def test_a_streams_pieces_are_written_by_the_proxys_own_thread(tmp_path, monkeypatch):
    """Another thread could hold the store just when a call's end has to be written."""
    monkeypatch.setattr(journal, "_DELAY_SECONDS", 0)
    monkeypatch.setattr(journal, "_BATCH_SECONDS", 60)
    path, loop, write = tmp_path / "traces.db", asyncio.get_running_loop(), Entry.write
    writer = loop.create_future()

    def noting(entry, connection):
        monkeypatch.setattr(Entry, "write", write)
        loop.call_soon_threadsafe(writer.set_result, threading.current_thread())
        return write(entry, connection)

    monkeypatch.setattr(Entry, "write", noting)
    with (
        mock.serve([mock.delta(content="Half "), mock.HANG]) as server,
        closing(TraceStore(path)) as store,
        closing(TraceStore(path)) as other,
    ):
        recorder = Recorder(store.record_from_loop, "app", on_settled=store.write_now)
        async with (
            serving(Upstream(server.url), recorder, print) as url,
            HTTP.AsyncClient(base_url=url, trust_env=False, verify=False) as http,
            http.stream("POST", "/chat/completions", json=HELLO),
        ):
            assert await writer is threading.current_thread()
            (turn,) = other.conversation(recorder.id).turns
    assert turn.chat_calls[0].streamed() == "Half "
