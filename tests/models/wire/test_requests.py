"""What is sent: histories from other models, provider fields, and the body rebuilt from a trace."""

import json
import re

import pytest

from tests.support.exchanges import exchange, results_for
from tests.support.server import DONE, call_delta, calls, delta, error, finish, says, serve
from workbench import chat_model
from workbench.core import gate
from workbench.core.chat import ResponseFormat
from workbench.core.errors import ConfigError
from workbench.core.messages import (
    AiMessage,
    Attachment,
    SystemMessage,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from workbench.core.steps import HttpStep
from workbench.models.wire.rebuild import wire_body
from workbench.protocols import body
from workbench.traces.file import Trace, load_trace, save_trace


async def sent(*messages, name="m", **options):
    with serve(says("hi")) as server:
        step = await exchange(chat_model(name, base_url=server.url, **options), *messages, tools=())
    assert step.error is None
    return server.requests[0]


async def test_a_plain_request_holds_nothing_that_was_not_asked_for():
    assert await sent(SystemMessage("Be brief."), "go") == {
        "model": "m",
        "stream": True,
        "stream_options": {"include_usage": True},
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "go"}],
    }


async def test_extra_body_adds_merges_and_takes_out():
    extra = {"top_k": 3, "stream_options": {"more": 1}, "seed": None}
    request = await sent(temperature=0, seed=1, extra_body=extra)
    assert request["stream_options"] == {"include_usage": True, "more": 1}
    assert (request["top_k"], request["temperature"], "seed" in request) == (3, 0, False)
    with pytest.raises(ConfigError, match="messages"):
        await sent(extra_body={"messages": []})


@pytest.mark.parametrize("text", ["", " \n"])
async def test_an_empty_answer_is_not_sent_back_empty(text):
    request = await sent("one", AiMessage(text), "two")
    assert request["messages"][1] == {"role": "assistant", "content": "(no answer)"}


@pytest.mark.parametrize("broken", ['{"a":', "[1]", '{"a": NaN}', "add them"])
async def test_broken_arguments_go_back_inside_valid_json(broken):
    answer = AiMessage("", (ToolCall("x", "no such tool!", broken),))
    request = await sent("go", answer, *results_for(answer))
    function = request["messages"][1]["tool_calls"][0]["function"]
    assert json.loads(function["arguments"]) == {"invalid_arguments": broken}
    assert function["name"] == "no_such_tool_"


async def test_another_servers_call_ids_become_ones_that_any_server_takes():
    ids = ("functions.add:0", "call_" + "x" * 80)
    answer = AiMessage("", tuple(ToolCall(id, "add", "{}") for id in ids), origin="elsewhere")
    _, asked, *results = (await sent("go", answer, *results_for(answer)))["messages"]
    made = [call["id"] for call in asked["tool_calls"]]
    assert made == [result["tool_call_id"] for result in results]
    assert all(re.fullmatch("[A-Za-z0-9]{9}", id) for id in made)


async def test_an_id_that_a_server_uses_again_is_replaced():
    with serve(otherwise=calls("ping", call_id="call_0")) as server:
        model = chat_model("m", base_url=server.url)
        first = (await exchange(model)).response.message
        second = (await exchange(model, "go", first, *results_for(first))).response.message
    assert first.tool_calls[0].id == server.requests[1]["messages"][2]["tool_call_id"] == "call_0"
    assert second.tool_calls[0].id != "call_0"


def detail(**fields):
    return delta(reasoning_details=[{"type": "reasoning.text", "index": 0, **fields}])


SIGNED = {
    "on the call": (
        [call_delta("ping", "{}", extra_content={"google": {"thought_signature": "c2ln"}})],
        '"extra_content": {"google": {"thought_signature": "c2ln"}}',
    ),
    "on a later piece": (
        [call_delta("ping", "{}", index=0), call_delta(index=0, thought_signature="c2ln")],
        '"thought_signature": "c2ln"',
    ),
    "inside the function": (
        [delta(tool_calls=[{"function": {"name": "ping", "thought_signature": "c2ln"}}])],
        '"thought_signature": "c2ln"',
    ),
    "on the message": (
        [delta(extra_content={"sig": "c2ln"}), call_delta("ping")],
        '"extra_content": {"sig": "c2ln"}',
    ),
    "under an unknown name": (
        [delta(reasoning_signature="c2ln"), call_delta("ping")],
        '"reasoning_signature": "c2ln"',
    ),
    "reasoning_content": (
        [delta(reasoning_content="c2"), delta(reasoning_content="ln\n"), call_delta("ping")],
        '"reasoning_content": "c2ln\\n"',
    ),
    "reasoning": ([delta(reasoning="c2ln"), call_delta("ping")], '"reasoning": "c2ln"'),
    "details in pieces": (
        [detail(text="c2"), detail(text="ln"), detail(signature="s"), call_delta("ping")],
        '"text": "c2ln", "signature": "s"}]',
    ),
}


@pytest.mark.parametrize(("pieces", "echo"), SIGNED.values(), ids=SIGNED)
async def test_provider_fields_go_back_to_their_origin_and_nowhere_else(pieces, echo):
    with serve([*pieces, finish(), DONE], otherwise=says("ok")) as server:
        model = chat_model("m", base_url=server.url)
        answer = (await exchange(model)).response.message
        history = ["go", answer, *results_for(answer)]
        for each in (model, chat_model("other", base_url=server.url), model):
            await exchange(each, *history)
    _, own, other_model, own_again = map(json.dumps, server.requests)
    assert echo in own
    assert own_again == own
    assert "c2ln" not in other_model + json.dumps(await sent(*history))


async def test_a_server_that_refuses_its_own_reasoning_stops_getting_it():
    def refuse(request):
        is_echoed = "reasoning_content" in json.dumps(request)
        return error(400, "property 'reasoning_content' is unsupported") if is_echoed else None

    with serve([delta(reasoning_content="hm"), *calls("ping")], says("3"), refuse=refuse) as server:
        model = chat_model("m", base_url=server.url)
        answer = (await exchange(model)).response.message
        assert (await exchange(model, "go", answer, *results_for(answer))).streamed() == "3"


async def test_attachments_take_the_form_of_their_kind():
    notes = Attachment("text/plain", b"\xef\xbb\xbfhello", name="a.txt")
    others = (Attachment("image/png", b"png"), Attachment("application/pdf", b"pdf", name="a.pdf"))
    request = await sent(UserMessage("see", (notes,)), UserMessage("", others))
    text_only, mixed = (message["content"] for message in request["messages"])
    assert text_only == 'see\n\n<file name="a.txt">\nhello\n</file>'
    assert mixed == [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,cG5n"}},
        {
            "type": "file",
            "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,cGRm"},
        },
    ]


async def test_a_history_is_serialised_once(monkeypatch):
    history = [UserMessage(f"message {number}") for number in range(50)]
    encoded, encode = [], body.encode_json
    monkeypatch.setattr(body, "encode_json", lambda value: encoded.append(value) or encode(value))
    with serve(otherwise=says("hi")) as server:
        for name in ("m", "mistral:m"):
            model = chat_model(name, base_url=server.url)
            turns = [item for message in history for item in (message, AiMessage("ok"))]
            await exchange(model, *turns, "one")
            encoded.clear()
            await exchange(model, *turns, "two")
            assert len(encoded) == 2  # the new message, and the parameters


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_every_attempts_body_is_rebuilt_exactly_from_a_saved_trace(tmp_path, api):
    answer = AiMessage("é", (ToolCall("foreign:1", "add", "{broken"),), "hm", "elsewhere")
    picture = UserMessage("see", (Attachment("image/png", b"png"),))
    history = [
        SystemMessage("Be brief."),
        picture,
        answer,
        ToolMessage("foreign:1", "add", ""),
        "?",
    ]
    schema = {"type": "object", "properties": {"z": {"type": "string"}, "a": {"type": "number"}}}
    refusals = ["Unsupported: 'temperature'", "roles must alternate", "json_schema is unsupported"]
    events = []
    with serve(*(error(400, words) for words in refusals)) as server, gate.listening(events.append):
        model = chat_model("m", base_url=server.url, api=api, temperature=0.0, extra_body={"k": 1})
        await exchange(model, *history, response_format=ResponseFormat(schema))
    save_trace(Trace(tuple(events)), tmp_path / "trace.json")
    steps = load_trace(tmp_path / "trace.json").turns[0].step.walk()
    rebuilt = [json.dumps(wire_body(step)) for step in steps if isinstance(step, HttpStep)]
    assert rebuilt == list(map(json.dumps, server.requests))
    assert len(set(rebuilt)) == 4
