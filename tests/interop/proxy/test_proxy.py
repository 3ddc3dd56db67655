import asyncio
import json
import socket
import threading
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import openai
import pytest

from tests.support import server as mock
from workbench.interop.importing.files import trace_from_text
from workbench.interop.proxy.playback import RecordedServer
from workbench.interop.proxy.recorder import Recorder
from workbench.interop.proxy.server import serving
from workbench.interop.proxy.upstream import Upstream
from workbench.models.wire.rebuild import wire_body
from workbench.traces.file import Trace, from_document, trace_text
from workbench.transport.clients import library_of

HTTP = library_of(openai.DefaultAsyncHttpxClient)  # httpx on openai 2
KEY = "sk-only-in-a-header-4711"
SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}
ADD = {"name": "add", "description": "Add.", "parameters": SCHEMA}
HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}


@dataclass
class Run:
    events: list = field(default_factory=list)
    said: list = field(default_factory=list)

    @property
    def text(self):
        return trace_text(Trace.of(self.events))

    @property
    def trace(self):
        return from_document(json.loads(self.text), "the run")


@asynccontextmanager
async def proxied(source):
    """Serve in front of a server's address, or from a trace."""
    run = Run()
    answerer = Upstream(source) if isinstance(source, str) else source
    if isinstance(source, Trace):
        answerer = RecordedServer(source, "it", run.said.append)
    recorder = Recorder(run.events.append, "app")
    async with (
        serving(answerer, recorder, run.said.append) as run.url,
        HTTP.AsyncClient(base_url=run.url, trust_env=False, verify=False) as run.http,
    ):
        run.sdk = openai.AsyncOpenAI(base_url=run.url, api_key=KEY, http_client=run.http)
        yield run


async def tool_loop(sdk, question="1 + 2?", result="3"):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}]
    while True:
        tools = [{"type": "function", "function": ADD}]
        async with sdk.chat.completions.stream(model="m", messages=messages, tools=tools) as stream:
            message = (await stream.get_final_completion()).choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message.model_dump(exclude_none=True))
        messages += [
            {"role": "tool", "tool_call_id": c.id, "content": result} for c in message.tool_calls
        ]


def streamed(*pieces):
    return [mock.delta(role="assistant"), *pieces]


ROUND = streamed(*mock.calls("add", a=1, b=2, usage=(9, 4)))
ANSWER = streamed(*mock.says("It is ", "3.", usage=(15, 3)))


async def test_calls_that_continue_each_other_are_one_turn_and_replay_offline():
    with mock.serve(ROUND, ANSWER) as server:
        async with proxied(server.url) as run:
            assert await tool_loop(run.sdk) == "It is 3."
    (turn,) = run.trace.turns
    assert [s.place for s in turn.step.children] == ["prompt#0", "chat#0", "tool:add#0", "chat#1"]
    assert turn.summary()["tool_executions"] == [
        {"name": "add", "arguments": {"a": 1, "b": 2}, "result": "3", "failed": False}
    ]
    assert (turn.user_message.text, turn.text, turn.usage.input_tokens) == (
        "1 + 2?",
        "It is 3.",
        24,
    )
    assert turn.chat_calls[1].streamed() == "It is 3."
    assert wire_body(turn.chat_calls[0].children[0]) == server.requests[0]

    async with proxied(run.trace) as again:
        assert await tool_loop(again.sdk) == "It is 3."
    assert [call.reused for call in again.trace.turns[0].chat_calls] == [True, True]
    assert again.said == []


async def test_parallel_turns_stay_apart_though_the_server_repeats_its_call_ids():
    def reply(request):
        last = request["messages"][-1]
        return streamed(*mock.says(last["content"])) if last["role"] == "tool" else ROUND

    with mock.serve(otherwise=reply) as server:
        async with proxied(server.url) as run:
            await asyncio.gather(*(tool_loop(run.sdk, f"q{n}", f"r{n}") for n in range(6)))
    seen = {(t.user_message.text, t.tool_executions[0].result, t.text) for t in run.trace.turns}
    assert seen == {(f"q{n}", f"r{n}", f"r{n}") for n in range(6)}


async def test_bytes_pass_unchanged_and_as_they_come():
    go_on = threading.Event()
    pieces = [": hello\r\n\r\n", mock.delta(content="é"), go_on, *mock.says("b")]
    with mock.serve(pieces) as server:
        async with proxied(server.url) as run:
            sent = b'{ "messages":[{"role":"user","content":"x"}] , "model":"m"}'
            headers = {"X-Own": "1", "Authorization": f"Bearer {KEY}"}
            async with run.http.stream(
                "POST", "chat/completions?v=a%20b", content=sent, headers=headers
            ) as response:
                got = b""
                async for piece in response.aiter_raw():
                    got += piece
                    if "é".encode() in got:  # the server waits for this
                        go_on.set()
    assert got == "".join(piece for piece in pieces if piece is not go_on).encode()
    assert server.paths == ["/v1/chat/completions?v=a%20b"]
    wanted = {"x-own": "1", "authorization": f"Bearer {KEY}", "content-length": str(len(sent))}
    assert wanted.items() <= server.headers[0].items()


async def test_no_header_is_stored_and_an_echoed_key_is_hidden():
    key = "another-key-0815-xyz"
    replies = mock.says("Yours is ", key[:9], key[9:]), mock.error(401, f"Bad key {key}")
    with mock.serve(*replies) as server:
        async with proxied(server.url) as run:
            headers = {"api-key": key, "X-Tenant": "tenant-name"}
            await run.http.post("chat/completions", json=HELLO, headers=headers)
            refused = await run.http.post("chat/completions", json=HELLO, headers=headers)
    assert key in refused.text
    assert key[9:] not in run.text and "tenant-name" not in run.text
    assert run.trace.turns[0].chat_calls[0].streamed() == "Yours is [secret]"
    assert run.trace.turns[1].error.code == "unauthorized"


async def test_only_the_random_path_answers_and_other_paths_are_only_forwarded():
    with mock.serve(mock.Whole({"data": []}, 201, {"X-Id": "7"}), mock.Whole({})) as server:
        async with proxied(server.url) as run:
            site = run.url.rsplit("/", 2)[0]
            assert site.startswith("http://127.0.0.1:")
            for wrong in (f"{site}/v1/models", f"{site}/{'0' * 32}/v1/models", f"{run.url}x/y"):
                assert (await run.http.get(wrong)).status_code == 404
            listed = await run.http.get("models")
            await run.http.post("files", json={"a": 1})
    assert (listed.status_code, listed.headers["x-id"], listed.json()) == (201, "7", {"data": []})
    assert (server.paths, server.requests[1]) == (["/v1/models", "/v1/files"], {"a": 1})
    assert run.events == []


async def test_a_request_that_cannot_be_read_is_forwarded_and_reported():
    with mock.serve(mock.completion("ok")) as server:
        async with proxied(server.url) as run:
            odd = {"model": "m", "messages": [{"role": "narrator", "content": "x"}]}
            assert (await run.http.post("chat/completions", json=odd)).status_code == 200
    assert "messages[0].role is 'narrator'" in run.said[0]


@pytest.mark.parametrize(("depth", "is_traced"), [(90, True), (150, False), (300, False)])
async def test_a_request_that_is_too_deep_for_a_trace_is_only_forwarded(depth, is_traced):
    deep = json.loads('[{"a":' * (depth // 2) + "1" + "}]" * (depth // 2))
    with mock.serve(mock.completion("ok")) as server:
        async with proxied(server.url) as run:
            await run.http.post("chat/completions", json=HELLO | {"deep": deep})
    assert server.requests[0]["deep"] == deep and bool(run.events) == is_traced
    assert is_traced or "nested more than 100 levels" in run.said[0]


async def test_a_retry_stays_in_its_turn_and_is_replayed_in_order():
    with mock.serve(
        mock.error(429, "Slow down", retry_after=0.001), mock.completion("Hi")
    ) as server:
        async with proxied(server.url) as run:
            await run.sdk.chat.completions.create(**HELLO)
    (turn,) = run.trace.turns
    assert [call.status for call in turn.chat_calls] + [turn.status] == ["failed", "ok", "ok"]
    async with proxied(run.trace) as again:
        replies = [await again.http.post("chat/completions", json=HELLO) for _ in range(3)]
    assert [reply.status_code for reply in replies] == [429, 200, 200]
    assert replies[0].json() == {"error": {"message": "Slow down"}}
    assert replies[1].json() == mock.completion("Hi").body


async def test_a_stream_that_breaks_off_breaks_off_for_the_program_too():
    with mock.serve([mock.delta(content="Half"), mock.DROP]) as server:
        async with proxied(server.url) as run:
            with pytest.raises(HTTP.RemoteProtocolError):
                await run.http.post("chat/completions", json=HELLO)
    (turn,) = run.trace.turns
    assert (turn.error.code, turn.chat_calls[0].streamed()) == ("cut_short", "Half")


async def test_a_program_that_hangs_up_cancels_the_call_upstream():
    with mock.serve([mock.delta(content="Half"), mock.HANG]) as server:
        async with proxied(server.url) as run:
            async with run.http.stream("POST", "chat/completions", json=HELLO) as response:
                await anext(response.aiter_raw())
            assert await asyncio.to_thread(server.hung_up.wait, 30)
    assert run.trace.turns[0].status == "cancelled"


async def test_a_server_that_is_down_is_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        async with proxied(url) as run:
            reply = await run.http.post("chat/completions", json=HELLO)
    assert reply.status_code == 502 and f"cannot reach {url}" in reply.json()["error"]["message"]
    assert run.trace.turns[0].error.code == "unreachable"


async def test_a_replay_says_which_request_was_not_recorded():
    with mock.serve(ROUND, ANSWER) as server:
        async with proxied(server.url) as run:
            await tool_loop(run.sdk)
        async with proxied(run.trace) as again:
            with pytest.raises(openai.NotFoundError, match="was not recorded"):
                await tool_loop(again.sdk, result="4")
            assert (await again.http.get("models")).status_code == 404
    assert again.said[0] == (
        'The request POST /chat/completions for "1 + 2?" was not recorded. The nearest is '
        'turn1/chat#1, where result of add was "3" and is now "4".'
    )
    assert "GET /models was not recorded" in again.said[1]
    assert len(server.requests) == 2


async def test_a_replay_gives_every_choice_and_the_text_as_the_program_read_it():
    second = mock.chunk(choices=[{"index": 1, "delta": {"content": "B"}}])
    with mock.serve([second, *mock.says("<think>hm</think>", "A")]) as server:
        async with proxied(server.url) as run:
            await run.http.post("chat/completions", json=HELLO)
    assert run.trace.turns[0].text == "A"
    async with proxied(run.trace) as again:
        choices = (await again.sdk.chat.completions.create(**HELLO)).choices
    assert [choice.message.content for choice in choices] == ["<think>hm</think>A", "B"]


async def test_embeddings_are_traced_and_replayed_in_either_encoding():
    data = [{"index": 1, "embedding": [2.0, 0.25]}, {"index": 0, "embedding": [1.0, 0.5]}]
    with mock.serve(mock.Whole({"data": data, "usage": {"prompt_tokens": 4}})) as server:
        async with proxied(server.url) as run:
            await run.sdk.embeddings.create(model="e", input=["a", "b"])
    assert run.trace.turns[0].total_usage.input_tokens == 4
    async with proxied(run.trace) as again:
        for encoding in ({}, {"encoding_format": "float"}):
            made = await again.sdk.embeddings.create(model="e", input=["a", "b"], **encoding)
            assert [item.embedding for item in made.data] == [[1.0, 0.5], [2.0, 0.25]]


def response(id, *output):
    usage = {"input_tokens": 5, "output_tokens": 2, "total_tokens": 7}
    whole = {"id": id, "object": "response", "status": "completed", "model": "m", "usage": usage}
    return mock.Whole({**whole, "output": list(output)})


async def chained(sdk, stream):
    async def ask(**more):
        asked = {"model": "m", "instructions": "Be brief.", **more}
        if not stream:
            return await sdk.responses.create(**asked)
        async with sdk.responses.stream(**asked) as events:
            return await events.get_final_response()

    first = await ask(input="1 + 2?", tools=[{"type": "function", **ADD}])
    result = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "3"}
    return (await ask(input=[result], previous_response_id=first.id)).output_text


async def test_responses_chained_by_id_are_one_turn_and_replay_as_a_stream():
    call = {"type": "function_call", "id": "f", "call_id": "c", "name": "add", "arguments": "{}"}
    content = [{"type": "output_text", "text": "Three", "annotations": []}]
    said = {"type": "message", "id": "m1", "role": "assistant", "content": content}
    with mock.serve(response("r1", call), response("r2", said)) as server:
        async with proxied(server.url) as run:
            assert await chained(run.sdk, stream=False) == "Three"
    (turn,) = run.trace.turns
    roles = [message.role for message in turn.chat_calls[1].request.messages]
    assert (roles, turn.tool_executions[0].result) == (["system", "user", "assistant", "tool"], "3")
    async with proxied(run.trace) as again:
        assert await chained(again.sdk, stream=True) == "Three"
    assert again.trace.turns[0].chat_calls[1].streamed() == "Three"


async def test_a_list_of_messages_answers_either_api():
    logged = json.dumps([*HELLO["messages"], {"role": "assistant", "content": "Hi"}])
    logged = f'{{"model": "m", "messages": {logged}}}'
    async with proxied(trace_from_text(logged, "log", service="log")) as run:
        assert (await run.sdk.chat.completions.create(**HELLO)).choices[0].message.content == "Hi"
        assert (await run.sdk.responses.create(model="m", input="Hello")).output_text == "Hi"


def with_credentials(key):
    image = {"type": "image_url", "image_url": {"url": f"https://files.test/a.png?sig={key}"}}
    return {
        "model": "m",
        "messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}, image]}],
        "tools": [{"type": "mcp", "authorization": key, "headers": {"X-Pin": "pin4711"}}],
        "data_sources": [{"parameters": {"authentication": {"type": "api_key", "key": key}}}],
    }


@pytest.mark.parametrize(
    "reply",
    [
        mock.completion(f"It is {KEY}."),
        streamed(*mock.says("It is ", KEY[:9], KEY[9:], ". Yes")),
        mock.error(401, f"{KEY} is wrong."),
    ],
)
async def test_credentials_in_a_body_reach_only_the_server_and_may_be_rotated(reply):
    with mock.serve(reply) as server:
        async with proxied(server.url) as run:
            first = await run.http.post("/chat/completions", json=with_credentials(KEY))
    assert server.requests == [with_credentials(KEY)]
    assert KEY[9:] not in run.text and "pin4711" not in run.text
    async with proxied(run.trace) as again:
        second = await again.http.post("/chat/completions", json=with_credentials("rotated-4712"))
    assert second.status_code == first.status_code and "[secret]" in second.text


def test_an_import_keeps_no_credential_of_a_log_or_a_span():
    def imported(record):
        return trace_text(trace_from_text(json.dumps(record), "it", service="app"))

    request = json.dumps({**HELLO, "api_key": KEY})
    text = imported({"request": {"body": request}, "response": mock.completion(KEY).body})
    assert KEY not in text and "[secret]" in text
    attributes = {
        "openinference.span.kind": "LLM",
        "llm.invocation_parameters": json.dumps({"extra_body": {"api_key": "in-a-span-4711"}}),
    }
    span = {
        "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in attributes.items()],
        "status": {"code": 2, "message": "in-a-span-4711 is wrong."},
    }
    text = imported({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]})
    assert "[secret] is wrong" in text
