"""One program as many instrumentations and backends tell it."""

import base64
import json
from datetime import UTC, datetime

import pytest

from tests.interop.importing.test_spans import FIXTURES, KIND, llm, span, turns
from workbench.core.notes import WarningNote
from workbench.core.payloads import InvocationInput
from workbench.core.steps import RetrieverStep, ScoringStep
from workbench.interop.importing import otlp
from workbench.interop.importing.files import read_any_trace, trace_from_text
from workbench.interop.importing.spans import SpanImporter
from workbench.traces.file import Trace

WEATHER = sorted((FIXTURES / "weather").glob("*.jsonl"))
QUESTION, ANSWER = "Weather in Paris?", "It is 21C in Paris."


def assert_is_weather(trace):
    (turn,) = trace.turns
    assert [s.place for s in turn.step.children][1:] == ["chat#0", "tool:weather#0", "chat#1"]
    assert (turn.user_message.text, turn.text.strip()) == (QUESTION, ANSWER)
    (ran,) = turn.tool_executions
    assert ran.arguments == {"city": "Paris"} and ran.result in ("21C", '{"result": "21C"}')
    assert (turn.total_usage.input_tokens, turn.total_usage.output_tokens) == (200, 20)
    request = turn.chat_calls[1].request
    assert [m.role for m in request.messages[-3:]] == ["user", "assistant", "tool"]
    assert sum(m.role == "system" for m in request.messages) == (len(request.messages) == 4)
    assert request.settings.top_p is request.settings.seed is turn.cost is None  # none was given
    return turn


def documents(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def spans_in(path):
    return [span for document in documents(path) for span in otlp.read_spans(document)]


def read(*records):
    return trace_from_text("\n".join(map(json.dumps, records)), "f", service="f")


@pytest.mark.parametrize("path", WEATHER, ids=lambda path: path.stem)
def test_each_instrumentation_gives_the_same_turn(path):
    tools = assert_is_weather(read_any_trace(path)).chat_calls[0].request.tools
    if path.stem != "strands":  # its spans name no tools
        assert [(t.name, list(t.parameters["properties"])) for t in tools] == [
            ("weather", ["city"])
        ]


@pytest.mark.parametrize("path", WEATHER, ids=lambda path: path.stem)
def test_spans_become_turns_as_they_arrive(path):
    events = []
    importer = SpanImporter(events.append, "f", InvocationInput())
    for document in documents(path):
        importer.add(otlp.read_spans(document), otlp.read_log_records(document))
        importer.emit_finished()
    assert_is_weather(Trace.of(events))


@pytest.mark.parametrize("path", WEATHER, ids=lambda path: path.stem)
def test_jaeger(path):
    def tags(values):
        return [
            {"key": k, "value": json.dumps(v) if type(v) is list else v} for k, v in values.items()
        ]

    spans = [
        {
            "traceID": s.key[0],
            "spanID": s.key[1],
            "operationName": s.name,
            "references": [{"refType": "CHILD_OF", "traceID": s.key[0], "spanID": s.parent_key[1]}],
            "startTime": round(s.start * 1e6),
            "duration": round((s.end - s.start) * 1e6),
            "tags": tags(s.attributes | {"otel.scope.name": s.scope, "span.kind": "client"}),
            "logs": [{"fields": tags({"event": name, **fields})} for name, fields in s.events],
            "processID": "p1",
        }
        for s in spans_in(path)
    ]
    trace = {"traceID": "t", "spans": spans, "processes": {"p1": {"serviceName": "weather"}}}
    assert_is_weather(read({"data": [trace], "errors": None}))


def test_tempo():
    resources = [
        r for d in documents(FIXTURES / "weather/langfuse.jsonl") for r in d["resourceSpans"]
    ]
    for fields in (s for r in resources for group in r["scopeSpans"] for s in group["spans"]):
        for key in fields.keys() & {"traceId", "spanId", "parentSpanId"}:
            fields[key] = base64.b64encode(bytes.fromhex(fields[key])).decode()
    assert_is_weather(read({"trace": {"resourceSpans": resources}}))
    older = [{"instrumentationLibrarySpans": r["scopeSpans"]} for r in resources]
    assert_is_weather(read({"batches": older}))


def test_langfuse():
    observations = [
        {
            "id": s.key[1],
            "traceId": s.key[0],
            "parentObservationId": s.parent_key[1] or None,
            "type": s.text("langfuse.observation.type").upper(),
            "name": s.name,
            "startTime": datetime.fromtimestamp(s.start, UTC).isoformat().replace("+00:00", "Z"),
            "input": s.first("langfuse.observation.input"),
            "output": s.first("langfuse.observation.output"),
            "model": s.first("langfuse.observation.model.name"),
            "usageDetails": {"input": 36, "input_cached_tokens": 64, "output": 10, "total": 110},
        }
        for s in spans_in(FIXTURES / "weather/langfuse.jsonl")
    ]
    turn = assert_is_weather(read({"trace": {"id": "t"}, "observations": observations}))
    assert turn.usage.cached_tokens == 128
    assert_is_weather(read({"data": observations, "meta": {}}))
    assert_is_weather(read({"traces": [{"id": "t", "observations": observations}]}))
    rows = json.dumps(observations).replace("Id", "_id").replace("startTime", "start_time")
    assert_is_weather(read(*json.loads(rows)))


def test_a_conversation_cut_at_the_attribute_limit_never_gets_a_wrong_question():
    turn = read_any_trace(FIXTURES / "openllmetry_long.jsonl").turns[0]
    assert turn.user_message is None
    assert "ATTRIBUTE_COUNT_LIMIT" in turn.chat_calls[0].noted(WarningNote)[0].message
    (turn,) = read_any_trace(FIXTURES / "weather/openinference_anthropic_long.jsonl").turns
    assert "first 33 messages are missing" in turn.chat_calls[1].noted(WarningNote)[0].message
    body = {"messages": [{"role": "user", "content": text} for text in ("old", "new")]}
    cut = {
        KIND: "LLM",
        "input.value": json.dumps(body),
        "llm.input_messages.0.message.content": "old",
    }
    (turn,) = turns(span(1, "", cut, droppedAttributesCount=2))
    assert turn.user_message.text == "new"


def test_a_request_that_embeds_and_asks_for_an_object_is_one_turn():
    (turn,) = read_any_trace(FIXTURES / "vercel_object.jsonl").turns
    embedding, chat = turn.model_calls
    assert embedding.input.texts == ("hi",) and turn.text == '{"c":21}'
    assert list(chat.request.response_format.schema["properties"]) == ["c"]
    (image,) = chat.request.messages[0].attachments
    assert (image.media_type, image.data[:4]) == ("image/png", b"\x89PNG")


def test_agents_that_a_workflow_only_runs_are_the_turns():
    first, second = turns(
        span(1, "", {KIND: "AGENT"}),
        span(2, 1, {KIND: "AGENT", "agent.name": "triage"}),
        span(3, 2, llm("a")),
        span(4, 1, {KIND: "AGENT", "agent.name": "billing"}),
        span(5, 4, llm("b")),
        span(6, "", {KIND: "CHAIN"}),
    )
    assert [(t.step.name, t.text) for t in (first, second)] == [("triage", "a"), ("billing", "b")]


def test_a_call_seen_in_two_traces_stays_with_its_agent_as_spans_arrive():
    def arriving(scope, *spans):
        group = {"scope": {"name": scope}, "spans": list(spans)}
        return otlp.read_spans({"resourceSpans": [{"scopeSpans": [group]}]})

    call, events = {**llm("a"), "llm.input_messages.0.message.content": "q"}, []
    importer = SpanImporter(events.append, "f", InvocationInput())
    importer.add(arriving("openai", span(2, "", call, traceId="other")))
    importer.add(arriving("langchain", span(2, 1, call)))
    importer.emit_finished()
    importer.add(arriving("langchain", span(1, "", {KIND: "CHAIN"})))
    importer.emit_finished()
    assert [(t.step.name, len(t.chat_calls)) for t in Trace.of(events).turns] == [("span 1", 1)]


def test_equal_calls_at_once_in_one_instrumentation_both_count():
    call = {**llm("a"), "llm.input_messages.0.message.content": "q", "gen_ai.response.id": "1"}
    assert len(turns(*(span(n, "", call, endTimeUnixNano=9 * 10**9) for n in (1, 2)))) == 2


def test_a_reranker_decides_the_sources_and_guardrails_give_verdicts():
    def listed(prefix, texts):
        return {f"{prefix}.{n}.document.content": text for n, text in enumerate(texts)}

    ranked = listed("reranker.input_documents", "ab") | listed("reranker.output_documents", "b")
    (turn,) = turns(
        span(1, "", {KIND: "CHAIN"}),
        span(2, 1, {KIND: "GUARDRAIL", "input.value": "Hi"}),
        span(3, 1, {KIND: "RETRIEVER", **listed("retrieval.documents", "ab")}),
        span(4, 1, {KIND: "RERANKER", "reranker.model_name": "bge", **ranked}),
        span(5, 1, llm("answer")),
        span(6, 1, {KIND: "GUARDRAIL", "output.value": '{"tripwire_triggered": true}'}),
    )
    assert [source.text for source in turn.sources] == ["b"]
    assert len(turn.steps(RetrieverStep)[0].output.sources) == 2
    assert [(s.input.model, s.input.texts) for s in turn.steps(ScoringStep)] == [
        ("bge", ("a", "b"))
    ]
    assert [(v.stage, v.outcome) for v in turn.verdicts] == [
        ("input", "unknown"),
        ("output", "fail"),
    ]
