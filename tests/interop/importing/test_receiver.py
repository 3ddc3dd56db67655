"""`record --spans`, and the receiver under it."""

import asyncio
import gzip
import json
import sys
from pathlib import Path

import aiohttp
import pytest

from tests.support import server as mock
from tests.support.suites import Shop
from workbench.interop.importing.receiver import SpanReceiver
from workbench.traces.file import Trace

BATCH = (Path(__file__).parent / "fixtures/genai_openai.json").read_bytes()
JSON = {"Content-Type": "application/json"}
APP = """
import json
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

def said(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
attributes = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": "m",
    "gen_ai.input.messages": said("user", "Time in Oslo?"),
    "gen_ai.output.messages": said("assistant", "Noon."),
}
provider.get_tracer("app").start_span("chat m", attributes=attributes).end()
"""


def test_the_spans_of_the_real_exporter_are_stored_and_can_be_rerun(tmp_path, monkeypatch):
    project = Shop(tmp_path)
    project.write("app.py", APP)
    with mock.serve(mock.says("Midnight.")) as server:
        project.write("workbench.toml", f'[models.own]\nbase_url = "{server.url}"\nmodel = "m"')
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", server.url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
        ran = project.run("record", "--spans", "--", sys.executable, "app.py")
        assert ran.status == 0 and "Recorded 1 call in 1 turn" in ran.err and not server.requests
        stored = ran.err.split()[-1]
        assert "Noon." in project.run("replay", stored).out
        rerun = project.run("replay", stored, "--live", "--model", "own", "--system", "Be brief.")
    assert "Midnight." in rerun.out
    assert server.requests[0]["messages"][-1]["content"] == "Time in Oslo?"


async def _post(variables, data, headers, signal="traces"):
    url = f"{variables['OTEL_EXPORTER_OTLP_ENDPOINT']}/v1/{signal}"
    async with aiohttp.request("POST", url, data=data, headers=headers) as reply:
        return reply.status


async def test_a_turn_is_told_while_the_program_still_runs_and_only_once():
    events, told = [], asyncio.Event()
    receiver = SpanReceiver(lambda event: (events.append(event), told.set()), "app.py", pytest.fail)
    async with receiver.serving({}) as variables:
        packed = gzip.compress(BATCH), JSON | {"Content-Encoding": "gzip"}
        assert [await _post(variables, *packed), await _post(variables, BATCH, JSON)] == [200, 200]
        assert await _post(variables, b"{}", JSON, "metrics") == 200
        await asyncio.wait_for(told.wait(), 30)
    spans = json.dumps(json.loads(BATCH)).count('"gen_ai.operation.name"')
    assert sum(len(turn.chat_calls) for turn in Trace.of(events).turns) == spans
    assert all(turn.status == "ok" for turn in Trace.of(events).turns)


@pytest.mark.parametrize(
    ("data", "headers", "status", "words"),
    [
        (b"\xff\xff", {"Content-Type": "application/x-protobuf"}, 400, "not OTLP protobuf"),
        (b'{"spans": []}', JSON, 400, "not OTLP JSON"),
        (BATCH[:200], JSON, 400, "JSON"),
        (BATCH, {"Content-Type": "text/plain"}, 415, "text/plain"),
    ],
    ids=range(4),
)
async def test_a_batch_that_cannot_be_read_is_reported(data, headers, status, words):
    said = []
    receiver = SpanReceiver(pytest.fail, "app.py", said.append)
    async with receiver.serving({}) as variables:
        assert await _post(variables, data, headers) == status
    assert receiver.faults == 1 and words in said[0]


def test_a_program_without_spans_is_told_what_it_lacks(tmp_path):
    command = "--", sys.executable, "-S", "-c", "pass"
    assert "No span came" in Shop(tmp_path).run("record", "--spans", *command).err
    refused = Shop(tmp_path).run("record", "--spans", "--replay", "run.json", *command)
    assert refused.status == 2 and "needs the proxy" in refused.err
