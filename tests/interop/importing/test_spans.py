import json
from pathlib import Path

import pytest

from workbench.core.errors import FileError
from workbench.core.notes import WarningNote
from workbench.interop.importing.files import read_any_trace, trace_from_text

FIXTURES = Path(__file__).parent / "fixtures"
KIND = "openinference.span.kind"


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("openinference_openai.json", 2),
        ("openinference_responses.json", 1),
        ("openinference_langchain.json", 1),
        ("genai_openai.json", 2),
        ("genai_log_events.jsonl", 2),
    ],
)
def test_spans_of_real_instrumentations(name, count):
    turn, *others = read_any_trace(FIXTURES / name).turns
    assert len(others) == count - 1
    assert [s.place for s in turn.step.children] == ["prompt#0", "chat#0", "tool:add#0", "chat#1"]
    assert turn.user_message.text == "Call the add tool with a=17 and b=25."
    (ran,) = turn.tool_executions
    assert (ran.name, ran.arguments, ran.result) == ("add", {"a": 17, "b": 25}, "42")
    assert "42" in turn.text and turn.seconds > 1
    assert (turn.model, turn.usage.input_tokens, turn.usage.output_tokens) == ("smol", 247, 51)
    request = turn.chat_calls[0].request
    assert (request.messages[0].text, request.settings.max_tokens) == ("Be brief.", 60)
    assert [tool.name for tool in request.tools] == ["add"] * name.startswith("openinference")


def test_spans_without_content_keep_their_figures_and_say_what_is_missing():
    turns = read_any_trace(FIXTURES / "genai_without_content.json").turns
    assert [turn.usage.input_tokens for turn in turns] == [155, 92, 120]
    assert "did not capture content" in turns[0].chat_calls[0].noted(WarningNote)[0].message


def span(id, parent, attributes, **more):
    def wrapped(value):
        return {"stringValue" if type(value) is str else "doubleValue": value}

    return {
        "traceId": "t",
        "spanId": str(id),
        "parentSpanId": str(parent),
        "name": f"span {id}",
        "startTimeUnixNano": str(id * 10**9),
        "attributes": [{"key": key, "value": wrapped(v)} for key, v in attributes.items()],
        **more,
    }


def turns(*spans):
    document = {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}
    return trace_from_text(json.dumps(document), "f", service="f").turns


def llm(text):
    return {KIND: "LLM", "llm.output_messages.0.message.content": text}


def test_retrieval_failed_tools_and_nested_agents_keep_their_places():
    document = "retrieval.documents.0.document"
    found = {f"{document}.content": "14 days", f"{document}.id": "policy", f"{document}.score": 0.5}
    (turn,) = turns(
        span(1, "", {"http.method": "POST"}),
        span(2, 1, {KIND: "RETRIEVER", "input.value": "refund", **found}),
        span(3, 1, {KIND: "TOOL", "tool.name": "ask"}, status={"code": 2, "message": "Broke"}),
        span(4, 3, {KIND: "AGENT"}),
        span(5, 4, llm("inner")),
        span(6, 1, llm("outer")),
        span(7, 6, llm("outer")),
    )
    assert [(s.source, s.text, s.score) for s in turn.sources] == [("policy", "14 days", 0.5)]
    assert [(e.result, e.failed) for e in turn.tool_executions] == [("Broke", True)]
    assert (turn.nested[0].text, turn.text, len(turn.chat_calls)) == ("inner", "outer", 1)


def test_messages_are_ordered_by_number_and_a_cut_attribute_is_a_warning():
    flat = {f"gen_ai.prompt.{n}.content": str(n) for n in (10, 2, 1)}
    ordered, cut = turns(
        span(1, "", {"gen_ai.request.model": "m", **flat}),
        span(2, "", {"gen_ai.operation.name": "chat", "gen_ai.input.messages": '[{"role": "us'}),
    )
    assert [m.text for m in ordered.chat_calls[0].request.messages] == ["1", "2", "10"]
    assert "not a whole JSON list" in cut.chat_calls[0].noted(WarningNote)[0].message


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ([span(1, "", {"db.system": "sqlite"})], "no span with GenAI or OpenInference"),
        ([span(1, 2, llm("a")), span(2, 1, llm("b"))], "parents form a circle"),
        ([span(n, n - 1, {KIND: "AGENT"}) for n in range(1, 200)], "nested more than 90"),
    ],
)
def test_refusals_name_the_cause(spans, message):
    with pytest.raises(FileError, match=message):
        turns(*spans)


def warnings_of(step):
    return [note.message for note in step.noted(WarningNote)]


def test_an_agents_answer_outlasts_its_unreadable_messages_and_the_loss_is_told():
    answer = json.dumps([{"role": "assistant", "content": "Hi"}])
    told = {"gen_ai.input.messages": '[{"role": "us', "gen_ai.output.messages": answer}
    (turn,) = turns(span(1, "", {KIND: "AGENT", **told}))
    assert turn.text == "Hi"
    assert "messages cannot be read" in warnings_of(turn.step)[0]


def test_the_failed_attempts_inside_a_call_are_told():
    failed = span(2, 1, {KIND: "LLM"}, status={"code": 2, "message": "Slow down"})
    (turn,) = turns(span(1, "", {KIND: "LLM"}), failed, span(3, 1, {KIND: "LLM"}))
    (call,) = turn.chat_calls
    assert (call.status, warnings_of(call)[0]) == ("ok", "An earlier attempt failed: Slow down")
