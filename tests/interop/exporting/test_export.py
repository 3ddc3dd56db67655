import json
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from markdown_it import MarkdownIt
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.support import server as mock
from tests.support.cli import run, write_project
from workbench import Telemetry
from workbench.core import gate
from workbench.core.secrets import register_secret
from workbench.project.project import Project

ROUND = mock.calls("add", a=4711, b=1, usage=(9, 4)), mock.says("Whispered", usage=(15, 3))


@contextmanager
def receiver(status=200):
    """Give an OTLP/HTTP address, and the list that the received spans go to."""
    spans = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.path == "/v1/traces":
                (resource,) = ExportTraceServiceRequest.FromString(body).resource_spans
                spans.extend(resource.scope_spans[0].spans)
            self.send_response(status)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", spans
        server.shutdown()


@pytest.fixture
def asked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with mock.serve(*ROUND) as server:
        write_project(tmp_path, server.url)
        return run("ask", "Confided", "--json").json


def test_a_trace_arrives_as_genai_spans_without_its_content(asked):
    with receiver() as (url, spans):
        assert run("traces", "export", "last", "--endpoint", url).status == 0
    named = {span.name: span for span in spans}
    root, chat = named["invoke_agent default"], named["chat m"]
    assert named["execute_tool add"].parent_span_id == chat.parent_span_id == root.span_id
    values = {item.key: item.value for item in chat.attributes}
    assert values["gen_ai.usage.input_tokens"].int_value == 15
    assert values["gen_ai.provider.name"].string_value == "openai"
    seconds = (root.end_time_unix_nano - root.start_time_unix_nano) / 1e9
    assert seconds == pytest.approx(asked["seconds"], abs=0.002)
    assert not [word for word in ("Confided", "Whispered", '"a\\"') if word in str(spans)]


def test_spans_with_content_import_as_the_same_turn(asked):
    run("traces", "export", "last", "spans.json", "--format", "otlp", "--content")
    again = run("replay", "spans.json", "--json").json
    for key in ("text", "model", "usage", "tool_executions", "finish_reason", "status"):
        assert again[key] == asked[key]


def test_a_refusing_receiver_is_an_error(asked):
    with receiver(401) as (url, _):
        ran = run("traces", "export", "last", "--endpoint", url)
    assert ran.status == 1 and "did not take the spans" in ran.err and "401" in ran.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--endpoint", "nowhere"], "is not an address"),
        (["x.md", "--endpoint", "nowhere"], "takes no file"),
        (["--content"], "--content is for --format otlp"),
    ],
)
def test_bad_usage_is_explained(asked, arguments, message):
    ran = run("traces", "export", "last", *arguments)
    assert ran.status == 2 and message in ran.err


def test_without_the_extra_the_message_names_it(asked, monkeypatch):
    monkeypatch.delitem(sys.modules, "workbench.interop.exporting.otlp", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    ran = run("traces", "export", "last", "--format", "otlp")
    assert ran.status == 2 and "opentelemetry-sdk>=" in ran.err


@pytest.mark.parametrize(("content", "description"), [(False, "exception"), (True, "No [secret]?")])
def test_live_spans_join_the_programs_own_and_hold_no_secret(content, description):
    register_secret("a-key-in-an-error")
    kept, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(kept))
    with (
        Telemetry(tracer_provider=provider, content=content),
        provider.get_tracer("app").start_as_current_span("request"),
        pytest.raises(ValueError),
        gate.invocation("Support", "answer"),
    ):
        raise ValueError("No a-key-in-an-error\ud800")
    ours, theirs = kept.get_finished_spans()
    assert (ours.name, ours.parent) == ("invoke_agent Support.answer", theirs.context)
    assert ours.status.description == description


def test_the_telemetry_table_sends_each_turn(tmp_path):
    with mock.serve(*ROUND) as server, receiver() as (url, spans):
        table = f'[telemetry]\nendpoint = "{url}"\ncontent = true'
        write_project(tmp_path, server.url, assistant=table)
        assert run("ask", "Confided", cwd=tmp_path).status == 0
        Project.open(tmp_path).listeners[-1].close()  # as the end of the process would
    assert "Confided" in str(spans) and "execute_tool add" in [span.name for span in spans]


def test_a_wrong_telemetry_key_is_named(tmp_path):
    with mock.serve() as server:
        table = f'[telemetry]\nendpoint = "{server.url}"\ncontents = true'
        ran = run("ask", "Hi", cwd=write_project(tmp_path, server.url, assistant=table))
    assert ran.status == 2 and "telemetry.contents" in ran.err


def test_markdown_shows_the_turn(asked, tmp_path):
    run("traces", "export", "last", "chat.MD", "--conversation")
    text = (tmp_path / "chat.MD").read_text()
    parts = ["## Turn 1", "24 tokens in", "Confided", "**Tool** `add`", "4712", "Whispered"]
    assert sorted(parts, key=text.index) == parts


@pytest.mark.parametrize(
    "foreign",
    ["```\n# Title\n<script>x</script>", "`` ![i](image.png) `", "~~~\r\n[a](b)\x1b[2J", "`"],
)
def test_foreign_text_stays_text_in_markdown(foreign, tmp_path):
    call = {"id": "1", "function": {"name": foreign, "arguments": foreign}}
    messages = [
        *({"role": role, "content": foreign} for role in ("system", "user")),
        {"role": "assistant", "content": foreign, "tool_calls": [call]},
        *({"role": role, "content": foreign} for role in ("tool", "assistant")),
    ]
    (tmp_path / "f.json").write_text(json.dumps({"model": foreign, "messages": messages}))
    text = run("traces", "export", tmp_path / "f.json", "--format", "markdown").out
    tokens = MarkdownIt().parse(text)
    inline = {child.type for token in tokens for child in token.children or ()}
    assert inline == {"text", "code_inline", "strong_open", "strong_close"}
    blocks = [token.type for token in tokens]
    assert (blocks.count("heading_open"), blocks.count("fence")) == (2, 5)
    assert "html_block" not in blocks and "\x1b" not in text
