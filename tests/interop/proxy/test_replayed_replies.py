"""A replayed reply is the recorded one, and only an equal request gets it."""

import json

import httpx2
import pytest

from tests.interop.proxy.test_proxy import HELLO, proxied
from tests.support import server as mock
from workbench.interop.importing.files import trace_from_text
from workbench.traces.file import Trace, trace_text
from workbench.traces.redaction import redact_trace

STREAMED = HELLO | {"stream": True, "stream_options": {"include_usage": True}}
ASKED = {"model": "m", "input": "Hello", "stream": True}
CITED = {"type": "url_citation", "url": "https://a.test", "start_index": 0, "end_index": 2}
USAGE = mock.tokens(3, 2) | {"cost": 0.25}
CHUNKS = [
    mock.delta(role="assistant", content="", reasoning_details=[{"index": 0, "text": "h"}]),
    mock.delta(reasoning_details=[{"index": 0, "text": "m", "signature": "sig"}]),
    mock.delta(content="Mail ann@exa"),
    mock.delta(content="mple.org now", annotations=[CITED]),
    mock.finish(),
    mock.chunk(choices=[], usage=USAGE, provider="Acme"),
    mock.DONE,
]
PART = {"type": "output_text", "text": "Hi there", "annotations": [CITED]}
OUTPUT = [
    {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "zz"},
    {"type": "web_search_call", "id": "ws_1", "status": "completed"},
    {"type": "message", "id": "msg_1", "role": "assistant", "content": [PART]},
]
WHOLE = {"id": "resp_1", "object": "response", "status": "completed", "tools": [], "output": OUTPUT}


def named(*events):
    numbered = ({**event, "sequence_number": at} for at, event in enumerate(events))
    return [f"event: {event['type']}\n{mock.data(event)}" for event in numbered]


BEGUN = [
    {"type": "response.created", "response": WHOLE | {"status": "in_progress", "output": []}},
    {"type": "response.web_search_call.searching", "item_id": "ws_1"},
    *({"type": "response.output_text.delta", "delta": piece} for piece in ("Hi", " there")),
]
EVENTS = named(*BEGUN, {"type": "response.completed", "response": WHOLE})


async def both(reply, path, body, again=None):
    with mock.serve(reply) as server:
        async with proxied(server.url) as run:
            first = await run.http.post(path, json=body)
    async with proxied(run.trace) as replay:
        return first, await replay.http.post(path, json=again or body)


@pytest.mark.parametrize(
    ("path", "body", "reply"),
    [
        ("chat/completions", STREAMED, CHUNKS),
        ("chat/completions", STREAMED, [*CHUNKS[:3], mock.data({"error": {"message": "Busy"}})]),
        ("chat/completions", HELLO, mock.completion("Hi", annotations=[CITED], usage=(1, 2))),
        ("chat/completions", HELLO, mock.Whole({"error": {"message": "Busy", "code": 529}})),
        ("responses", ASKED, EVENTS),
        ("responses", ASKED, named(*BEGUN, {"type": "error", "code": "busy", "message": "Busy"})),
        ("responses", ASKED | {"stream": False}, mock.Whole(WHOLE)),
    ],
)
async def test_a_reply_is_replayed_as_it_came(path, body, reply):
    first, second = await both(reply, path, body)
    assert (second.status_code, second.text) == (200, first.text)


async def test_a_stream_answers_a_request_for_a_whole_reply():
    _, whole = await both(CHUNKS, "chat/completions", STREAMED, HELLO)
    message = {
        "role": "assistant",
        "content": "Mail ann@example.org now",
        "reasoning_details": [{"index": 0, "text": "hm", "signature": "sig"}],
        "annotations": [CITED],
    }
    assert whole.json() == {
        "id": "c1",
        "object": "chat.completion",
        "model": "m",
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": USAGE,
        "provider": "Acme",
    }
    assert (await both(EVENTS, "responses", ASKED, ASKED | {"stream": False}))[1].json() == WHOLE


async def test_a_dropped_connection_is_dropped_again():
    with mock.serve([mock.delta(content="Half"), mock.DROP]) as server:
        async with proxied(server.url) as run:
            with pytest.raises(httpx2.RemoteProtocolError):
                await run.http.post("chat/completions", json=STREAMED)
    async with proxied(run.trace) as again:
        with pytest.raises(httpx2.RemoteProtocolError):
            await again.http.post("chat/completions", json=STREAMED)
    assert again.trace.turns[0].chat_calls[0].streamed() == "Half"


async def test_an_address_that_pieces_spell_is_redacted_and_the_copy_replays():
    with mock.serve(CHUNKS) as server:
        async with proxied(server.url) as run:
            await run.http.post("chat/completions", json=STREAMED)
    copy = redact_trace(run.trace).trace
    assert "ann@" not in trace_text(copy)
    async with proxied(copy) as again:
        await again.http.post("chat/completions", json=STREAMED)
    assert again.trace.turns[0].text == copy.turns[0].text != run.trace.turns[0].text


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"n": 3}, "n was absent"),
        ({"vendor": {"a": [{"b": 2}]}}, "vendor.a[0].b was"),
        ({"messages": [{"role": "user", "content": "Hello", "name": "ann"}]}, "message 1.name"),
        ({"user": "ann", "metadata": {"run": "2"}}, None),
    ],
)
async def test_any_key_that_is_sent_counts_but_for_a_few(change, named):
    body = HELLO | {"vendor": {"a": [{"b": 1}]}}
    _, second = await both(mock.completion("Hi"), "chat/completions", body, body | change)
    assert second.status_code == (404 if named else 200)
    assert (named or "Hi") in second.text


async def test_the_ids_of_tool_calls_give_way_to_positions():
    def body(*ids, order=(0, 1)):
        function = {"name": "add", "arguments": "{}"}
        calls = [{"id": id, "type": "function", "function": function} for id in ids]
        results = [{"role": "tool", "tool_call_id": ids[at], "content": "1"} for at in order]
        return HELLO | {"messages": [{"role": "assistant", "tool_calls": calls}, *results]}

    for again, status in ((body("c", "d"), 200), (body("c", "d", order=(1, 0)), 404)):
        _, second = await both(mock.completion("Hi"), "chat/completions", body("a", "b"), again)
        assert second.status_code == status


async def test_a_logged_call_is_replayed_and_compared_as_a_recorded_one():
    logged = json.dumps({"request": ASKED, "response": "".join(EVENTS)})
    async with proxied(trace_from_text(logged, "log", service="log")) as run:
        assert (await run.http.post("responses", json=ASKED)).text == "".join(EVENTS)
        assert (await run.http.post("responses", json=ASKED | {"top_k": 1})).status_code == 404


async def test_embeddings_are_replayed_with_their_cost_and_compared_in_every_key():
    vector = {"object": "embedding", "index": 0, "embedding": [0.5]}
    reply = mock.Whole({"id": "e1", "data": [vector], "usage": USAGE})
    body = {"model": "e", "input": "a", "input_type": "query"}
    assert (await both(reply, "embeddings", body))[1].json() == reply.body
    _, other = await both(reply, "embeddings", body, body | {"input_type": "document"})
    assert other.status_code == 404 and "input_type was" in other.text


CONTENT = {"content": {"parts": [{"text": "Hi"}]}, "taskType": "RETRIEVAL_QUERY"}


@pytest.mark.parametrize(
    ("method", "body", "other", "reply"),
    [
        ("embedContent", CONTENT, CONTENT | {"taskType": "X"}, {"embedding": {"values": [0.5]}}),
        (
            "batchEmbedContents",
            {"requests": [CONTENT] * 2},
            {"requests": [CONTENT, CONTENT | {"title": "X"}]},
            {"embeddings": [{"values": [0.5]}, {"values": [0.25], "shape": [1]}]},
        ),
    ],
)
async def test_geminis_embeddings_replay_for_an_equal_request(method, body, other, reply):
    path = f"models/e:{method}"
    assert (await both(mock.Whole(reply), path, body))[1].json() == reply
    assert (await both(mock.Whole(reply), path, body, other))[1].status_code == 404


async def test_requests_share_the_messages_that_they_repeat():
    said = [{"role": "user", "content": text} for text in "abc"]
    with mock.serve(otherwise=mock.completion("Hi")) as server:
        async with proxied(server.url) as run:
            for messages in (said[:1], said[:2], said[1:]):
                await run.http.post("chat/completions", json=HELLO | {"messages": messages})
    chats = [turn.chat_calls[0] for turn in Trace.of(run.events).turns]
    assert len({id(message) for chat in chats for message in chat.request.messages}) == 3
