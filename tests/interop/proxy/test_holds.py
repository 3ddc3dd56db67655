import asyncio
import json
import threading
from contextlib import asynccontextmanager

import openai
import pytest

from tests.interop.proxy.test_proxy import ANSWER, HELLO, HTTP, KEY, ROUND, Run, proxied, tool_loop
from tests.support import server as mock
from workbench.core.chat import ChatResponse, Usage
from workbench.core.errors import UsageError
from workbench.core.messages import AiMessage, ToolCall
from workbench.core.notes import DebuggerNote
from workbench.interop.importing.replies import ChatReply
from workbench.interop.proxy.breakpoints import Breakpoint
from workbench.interop.proxy.held_call import HoldingRecorder
from workbench.interop.proxy.hold_router import HoldingRouter
from workbench.interop.proxy.holds import AskAgain, Fail, GoOn, Holds
from workbench.interop.proxy.reply_edits import edit_reply
from workbench.interop.proxy.request_edits import edit_request, request_parts
from workbench.interop.proxy.server import serving
from workbench.interop.proxy.upstream import Upstream
from workbench.models.wire.rebuild import wire_body
from workbench.protocols.registry import PROTOCOLS
from workbench.protocols.request_reader import RequestReader
from workbench.protocols.stream import EventReader


class Debugged(Run):
    async def held(self, count=1):
        """Wait until this many calls wait for a decision, and return the latest."""
        async with asyncio.timeout(60):
            while len(open := [h for h in self.holds.waiting if not h.decision.done()]) < count:
                await asyncio.sleep(0.005)
        return open[-1]

    async def decide(self, decision):
        (await self.held()).decide(decision)

    async def edit_request(self, texts):
        hold = await self.held()
        hold.decide(edit_request(hold.outgoing, texts))

    async def edit_reply(self, texts):
        hold = await self.held()
        hold.decide(edit_reply(hold.outgoing, hold.outcome, hold.whole, texts))


@asynccontextmanager
async def debugged(url, *breakpoints):
    run = Debugged()
    run.holds = Holds(map(Breakpoint.parse, breakpoints))
    run.holds.gave_up = run.said.append
    router = HoldingRouter(Upstream(url), run.holds)
    async with (
        serving(router, HoldingRecorder(run.events.append, "app"), run.said.append) as run.url,
        HTTP.AsyncClient(base_url=run.url, trust_env=False, verify=False) as run.http,
    ):
        run.sdk = openai.AsyncOpenAI(
            base_url=run.url, api_key=KEY, http_client=run.http, max_retries=0
        )
        yield run


def actions(step):
    return [note.action for note in step.noted(DebuggerNote)]


def ask(run, **changes):
    return asyncio.create_task(run.sdk.chat.completions.create(**HELLO | changes))


SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}
CALLS = {
    "chat": {
        "messages": [{"role": "user", "content": "1 + 2?", "name": "kept"}],
        "tools": [{"type": "function", "function": {"name": "add", "parameters": SCHEMA}}],
    },
    "responses": {
        "input": "1 + 2?",
        "tools": [{"type": "function", "name": "add", "parameters": SCHEMA}],
    },
    "anthropic": {
        "max_tokens": 50,
        "messages": [{"role": "user", "content": [{"type": "text", "text": "1 + 2?"}]}],
        "tools": [{"name": "add", "input_schema": SCHEMA}],
    },
    "gemini": {
        "contents": [{"role": "user", "parts": [{"text": "1 + 2?"}]}],
        "tools": [{"functionDeclarations": [{"name": "add", "parameters": SCHEMA}]}],
    },
}
every_protocol = pytest.mark.parametrize("api", PROTOCOLS)
both_ways = pytest.mark.parametrize("stream", [False, True])


def call_in(api, stream):
    body = CALLS[api] | {"own_key": {"api_key": "a-key-in-the-body-4711"}}
    if api != "gemini":
        body |= {"model": "m", "stream": stream}
    return PROTOCOLS[api].path("http://x/v1", "m", stream), body


def served(api, stream):
    said = AiMessage("Adding.", (ToolCall("call00001", "add", '{"a": 1}'),))
    protocol = PROTOCOLS[api]
    whole = protocol.write_reply(ChatResponse(said, "tool_calls", Usage(9, 4), "m"))
    if not stream:
        return mock.Whole(whole)
    events = protocol.split_reply(whole, (), {"stream_options": {"include_usage": True}})
    return list(protocol.encode_stream(events, "alt=sse")[1])


def heard(api, path, body, response):
    assert response.status_code == 200
    reply = ChatReply(PROTOCOLS[api], RequestReader().read(PROTOCOLS[api], body, path=path))
    events = EventReader()
    reply.read([*events.feed(response.content), *events.close()])
    said = reply.result(events.head).message
    return said.text, [(call.name, json.loads(call.arguments)) for call in said.tool_calls]


@every_protocol
@both_ways
@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ({"tool call 1": 'add {"a": 5}'}, ("Adding.", [("add", {"a": 5})])),
        ({"text": "No.", "tool call 1": ""}, ("No.", [])),
        ({"tool call 2": "stop"}, ("Adding.", [("add", {"a": 1}), ("stop", {})])),
    ],
)
async def test_an_edited_reply_reaches_the_program_and_replays(api, stream, texts, expected):
    path, body = call_in(api, stream)
    with mock.serve(served(api, stream)) as server:
        async with debugged(server.url, "tool:add") as run:
            asking = asyncio.create_task(run.http.post(path, json=body))
            await run.edit_reply(texts)
            assert (await run.held()).is_edited and not asking.done()
            await run.decide(GoOn())
            response = await asking
    assert ("event-stream" in response.headers["content-type"]) == stream
    assert heard(api, path, body, response) == expected
    (call,) = run.trace.turns[0].chat_calls
    assert (call.response.message.text, call.usage.total_tokens) == (expected[0], 13)
    assert actions(call) == ["edited_reply", "went_on"]
    original = call.children[0].output
    assert "Adding." in json.dumps(original.reply or original.stream)
    async with proxied(run.trace) as again:
        assert heard(api, path, body, await again.http.post(path, json=body)) == expected
    assert actions(again.trace.turns[0].chat_calls[0]) == ["edited_reply"]


@every_protocol
@both_ways
async def test_an_edited_request_is_a_patch_on_what_the_program_sent(api, stream):
    path, body = call_in(api, stream)
    with mock.serve(served(api, stream)) as server:
        async with debugged(server.url, r"text:\d \+") as run:
            asking = asyncio.create_task(run.http.post(path, json=body))
            texts = {"system": "Be exact.", "1 user": "2 + 2?", "temperature": "0.5", "model": "n"}
            await run.edit_request(texts)
            await run.held()
            assert server.requests == []
            await run.decide(GoOn())
            assert heard(api, path, body, await asking) == ("Adding.", [("add", {"a": 1})])
    (sent,) = server.requests
    read = RequestReader().read(PROTOCOLS[api], sent, path=server.paths[0].partition("?")[0])
    assert [message.text for message in read.messages] == ["Be exact.", "2 + 2?"]
    assert (read.verbatim.model, read.settings.temperature) == ("n", 0.5)
    assert (sent["own_key"], sent["tools"]) == (body["own_key"], body["tools"])
    (call,) = run.trace.turns[0].chat_calls
    assert (call.request.messages[0].text, call.last_asked) == ("1 + 2?", "n")
    assert wire_body(call.children[0]) == sent | {"own_key": {"api_key": "[secret]"}}
    assert "a-key-in-the-body" not in run.text
    async with proxied(run.trace) as again:
        assert (await again.http.post(path, json=body)).status_code == 200


@every_protocol
@both_ways
async def test_a_written_reply_asks_no_server(api, stream):
    path, body = call_in(api, stream)
    with mock.serve() as server:
        async with debugged(server.url, "model:M") as run:
            asking = asyncio.create_task(run.http.post(path, json=body))
            await run.edit_reply({"text": "Three."})
            await run.decide(GoOn())
            assert heard(api, path, body, await asking) == ("Three.", [])
    assert (server.requests, run.trace.turns[0].text) == ([], "Three.")


async def test_a_step_holds_the_reply_and_then_the_next_call_whose_tool_result_is_edited():
    with mock.serve(ROUND, ANSWER) as server:
        async with debugged(server.url) as run:
            run.holds.holds_next = True
            program = asyncio.create_task(tool_loop(run.sdk))
            await run.decide(GoOn("reply"))
            assert (await run.held()).outcome.message.tool_calls[0].name == "add"
            await run.decide(GoOn("call"))
            await run.edit_request({"4 result of add": "4"})
            await run.decide(GoOn())
            assert await program == "It is 3."
    assert server.requests[1]["messages"][-1]["content"] == "4"
    (turn,) = run.trace.turns
    assert turn.tool_executions[0].result == "3"


async def test_a_stream_that_goes_on_unchanged_is_not_kept_back():
    rest = threading.Event()
    with mock.serve([mock.delta(content="One"), rest, *mock.says(" two")]) as server:
        async with debugged(server.url, "all") as run:
            asking = ask(run, stream=True)
            await run.held()
            await run.decide(GoOn())
            chunks = aiter(await asking)
            assert (await anext(chunks)).choices[0].delta.content == "One"
            rest.set()
            _ = [chunk async for chunk in chunks]
    (call,) = run.trace.turns[0].chat_calls
    assert call.response.message.text == "One two"
    assert call.seconds_to_first_token == call.pieces[0].time - call.notes[0].time


async def test_asking_again_holds_the_new_reply_and_counts_the_tokens_of_both():
    replies = [mock.completion(text, usage=(5, 1)) for text in ("First", "Second")]
    with mock.serve(mock.error(503, "Busy"), *replies) as server:
        async with debugged(server.url, "error") as run:
            asking = ask(run)
            assert "Busy" in (await run.held()).outcome.message
            await run.decide(AskAgain())
            assert (await run.held()).outcome.message.text == "First"
            await run.edit_request({"1 user": "Again"})
            await run.decide(GoOn())
            assert (await asking).choices[0].message.content == "Second"
    (turn,) = run.trace.turns
    assert (turn.status, turn.text, turn.spent.tokens) == ("ok", "Second", 12)
    async with proxied(run.trace) as again:
        assert (await ask(again)).choices[0].message.content == "Second"


@pytest.mark.parametrize(
    "reply", [mock.error(401, "No"), [mock.delta(content="Hal"), mock.DROP]], ids=["401", "drop"]
)
async def test_a_failed_reply_that_goes_on_fails_the_program_as_it_would_have(reply):
    with mock.serve(reply) as server:
        async with debugged(server.url, "error") as run:
            asking = ask(run)
            await run.decide(GoOn())
            kind = openai.APIConnectionError if type(reply) is list else openai.AuthenticationError
            with pytest.raises(kind):
                await asking
    assert run.trace.turns[0].status == "failed"


async def test_a_call_fails_with_the_chosen_status_and_its_retry_joins_the_turn():
    with mock.serve(mock.completion("Hi")) as server:
        async with debugged(server.url, "all", "error") as run:
            asking = ask(run)
            await run.decide(Fail(429))
            with pytest.raises(openai.RateLimitError, match="made to fail"):
                await asking
            asking = ask(run)
            await run.decide(GoOn())
            await asking
    assert [call.status for call in run.trace.turns[0].chat_calls] == ["failed", "ok"]
    assert "made to fail with 429" in run.trace.turns[0].chat_calls[0].error.message
    assert len(server.requests) == 1


async def test_other_calls_flow_and_a_program_that_gives_up_is_reported():
    with mock.serve(otherwise=mock.completion("Hi")) as server:
        async with debugged(server.url, "model:slow") as run:
            waiting = ask(run, model="slow")
            await run.held()
            assert (await ask(run)).choices[0].message.content == "Hi"
            waiting.cancel()
            async with asyncio.timeout(60):
                while run.holds.waiting:
                    await asyncio.sleep(0.005)
    assert run.said == ["The program gave up on a held call after 0 s."]
    given_up, answered = run.trace.turns
    assert (given_up.status, answered.status) == ("cancelled", "ok")
    assert actions(given_up.chat_calls[0]) == ["gave_up"]


async def test_a_request_that_points_at_an_edited_answer_carries_it_instead():
    path, body = call_in("responses", False)
    with mock.serve(otherwise=served("responses", False)) as server:
        async with debugged(server.url, "tool:add") as run:
            asking = asyncio.create_task(run.http.post(path, json=body))
            await run.edit_reply({"tool call 1": 'add {"a": 5}'})
            await run.decide(GoOn())
            first = (await asking).json()
            run.holds.breakpoints = ()
            result = {"type": "function_call_output", "call_id": "call00001", "output": "5"}
            await run.http.post(
                path, json=body | {"previous_response_id": first["id"], "input": [result]}
            )
    sent = server.requests[1]
    assert "previous_response_id" not in sent
    assert [item["arguments"] for item in sent["input"] if "arguments" in item] == ['{"a": 5}']
    assert (sent["input"][0]["content"], sent["input"][-1]) == ("1 + 2?", result)


@pytest.mark.parametrize(
    ("api", "texts", "words"),
    [
        ("chat", {"temperature": "warm"}, "temperature takes a number"),
        ("chat", {"temperature": "nan"}, "temperature takes a number"),
        ("chat", {"stop_sequences": "[1]"}, "takes a list"),
        ("chat", {"model": " "}, "needs a name"),
        ("anthropic", {"seed": "1"}, "cannot carry this seed"),
    ],
)
async def test_an_edit_that_cannot_be_sent_is_refused(api, texts, words):
    path, body = call_in(api, False)
    with mock.serve() as server:
        async with debugged(server.url, "all") as run:
            asking = asyncio.create_task(run.http.post(path, json=body))
            outgoing = (await run.held()).outgoing
            with pytest.raises(UsageError, match=words):
                edit_request(outgoing, texts)
            with pytest.raises(UsageError, match="are not JSON"):
                edit_reply(outgoing, None, None, {"tool call 1": "add {a: 1}"})
            assert edit_request(outgoing, {p.name: p.text for p in request_parts(outgoing)}) is None
            asking.cancel()


@pytest.mark.parametrize("when", ["", "tool", "tool:", "all:x", "tools:add", "text:("])
def test_a_breakpoint_that_cannot_be_read_is_refused(when):
    with pytest.raises(UsageError, match="is not a"):
        Breakpoint.parse(when)
