"""OpenAI's custom tools, whose calls carry free text. The SDK's types are the reference."""

import asyncio
import json

import pytest
from openai.types.chat import ChatCompletionMessageCustomToolCall
from openai.types.responses import ResponseCustomToolCall, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.interop.proxy.test_holds import debugged
from tests.interop.proxy.test_proxy import proxied, response
from tests.rerun.test_rerun_verbatim import PATHS, fine, projects, server  # noqa: F401
from tests.support import server as mock
from tests.support.exchanges import answered
from workbench.core.overrides import Overrides
from workbench.interop.proxy.holds import GoOn
from workbench.models.wire.rebuild import wire_body
from workbench.protocols.registry import PROTOCOLS
from workbench.rerun.engine import rerun
from workbench.rerun.policy import RerunPolicy
from workbench.rerun.subjects import RecordedTurn

QUESTION = {"role": "user", "content": "Count them."}
TOOLS = {"responses": {"name": "sql"}, "chat": {"custom": {"name": "sql"}}}
both_apis = pytest.mark.parametrize("api", TOOLS)


def call(api, text):
    if api == "chat":
        return {"id": "call00001", "type": "custom", "custom": {"name": "sql", "input": text}}
    return {"type": "custom_tool_call", "call_id": "call00001", "name": "sql", "input": text}


def calling(api, text):
    if api == "chat":
        return mock.completion(tool_calls=[call(api, text)], finish_reason="tool_calls")
    return response("r1", call(api, text) | {"id": "ctc_1"})


def body(api, text=None, result="3"):
    history = [QUESTION]
    if text is not None and api == "chat":
        history.append({"role": "assistant", "content": None, "tool_calls": [call(api, text)]})
        history.append({"role": "tool", "tool_call_id": "call00001", "content": result})
    elif text is not None:
        output = {"type": "custom_tool_call_output", "call_id": "call00001", "output": result}
        history += [call(api, text), output]
    tools = [{"type": "custom", **TOOLS[api]}]
    return {"model": "m", "tools": tools, PROTOCOLS[api].history_key: history}


def inputs(api, whole):
    if api == "chat":
        calls = whole["choices"][0]["message"]["tool_calls"]
        return [ChatCompletionMessageCustomToolCall(**one).custom.input for one in calls]
    return [ResponseCustomToolCall(**item).input for item in whole["output"]]


@both_apis
@pytest.mark.parametrize("text", [" SELECT 1\n", "", "null", '"{}"', '{"a":  1}'])
async def test_a_call_and_its_result_are_one_turn_and_replay_as_they_came(api, text):
    with mock.serve(calling(api, text), otherwise=fine) as upstream:
        async with proxied(upstream.url) as proxy:
            first = await proxy.http.post(PATHS[api], json=body(api))
            await proxy.http.post(PATHS[api], json=body(api, text))
    (turn,) = proxy.trace.turns
    ran = [(tool.name, tool.arguments, tool.result) for tool in turn.tool_executions]
    assert ran == [("sql", {"input": text}, "3")]
    assert wire_body(turn.chat_calls[1].children[0]) == body(api, text)
    assert inputs(api, PROTOCOLS[api].write_reply(turn.chat_calls[0].response)) == [text]
    async with proxied(proxy.trace) as again:
        assert (await again.http.post(PATHS[api], json=body(api))).json() == first.json()


@both_apis
@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ({"tool call 1": "sql {not JSON}\n"}, ["{not JSON}\n"]),
        ({"tool call 2": "sql  SELECT 2"}, ["SELECT 1", " SELECT 2"]),
    ],
)
async def test_a_breakpoint_holds_it_and_its_text_can_be_edited(api, texts, expected):
    with mock.serve(calling(api, "SELECT 1")) as upstream:
        async with debugged(upstream.url, "tool:sql") as run:
            asking = asyncio.create_task(run.http.post(PATHS[api], json=body(api)))
            await run.edit_reply(texts)
            await run.decide(GoOn())
            assert inputs(api, (await asking).json()) == expected


async def test_a_streamed_call_is_read_from_its_pieces_and_streamed_again():
    item = call("responses", "") | {"id": "ctc_1"}
    at = {"item_id": "ctc_1", "output_index": 0}
    delta = {"type": "response.custom_tool_call_input.delta", **at}
    events = [
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        *({**delta, "delta": piece} for piece in ("SELECT", " 1")),
        {"type": "response.completed", "response": {"id": "r1", "output": []}},
    ]
    protocol = PROTOCOLS["responses"]
    with mock.serve(list(protocol.encode_stream(events, "")[1])) as upstream:
        async with proxied(upstream.url) as proxy:
            await proxy.http.post("responses", json=body("responses") | {"stream": True})
    answer = proxy.trace.turns[0].chat_calls[0].response
    assert [(one.name, one.arguments) for one in answer.message.tool_calls] == [("sql", "SELECT 1")]
    written = list(protocol.split_reply(protocol.write_reply(answer), (), {}))[2:-1]
    added, piece, done, _ = map(TypeAdapter(ResponseStreamEvent).validate_python, written)
    assert (added.item.input, piece.delta, done.input) == ("", "SELECT 1", "SELECT 1")


@both_apis
async def test_a_rerun_sends_it_and_its_result_in_their_own_form(api, server, projects):  # noqa: F811
    server.replies.append(calling(api, "SELECT 1"))
    async with proxied(server.url) as proxy:
        for sent in (body(api), body(api, "SELECT 1")):
            await proxy.http.post(PATHS[api], json=sent)
    turn = proxy.trace.tree.roots[0]
    tool = next(step for step in turn.children if step.kind == "tool")
    for model in ("m", "same_api"):
        server.replies += [calling(api, "SELECT 1")] * (model != "m")
        overrides = Overrides(model=model, results={tool.id: "4"})
        await rerun(projects[api], RecordedTurn(proxy.trace, turn), overrides, RerunPolicy())
        expected = body(api, "SELECT 1", "4") | {"model": model}
        sent = json.loads(json.dumps(server.requests[-1]))
        assert {key: sent[key] for key in expected} == expected


@pytest.mark.parametrize("kind", ["function", "custom"])
async def test_a_blank_call_of_the_other_kind_is_ignored(kind):
    blank = {"function": {"name": "", "arguments": ""}, "custom": {"name": "", "input": ""}}
    meant = {"name": "add", "arguments" if kind == "function" else "input": '{"a": 1}'}
    asked = {"id": "call00001", "type": kind, **blank, kind: meant}
    [made] = (await answered(mock.completion(tool_calls=[asked]))).response.message.tool_calls
    assert (made.name, made.arguments, made.is_custom) == ("add", '{"a": 1}', kind == "custom")
