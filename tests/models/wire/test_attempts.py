"""Retries, failures, limits and cancellation."""

import asyncio
import threading
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from tests.support.clock import hurried
from tests.support.exchanges import answered, calls_of, exchange
from tests.support.server import (
    DONE,
    DROP,
    HANG,
    Whole,
    call_delta,
    calls,
    data,
    delta,
    error,
    says,
    serve,
)
from workbench import chat_model
from workbench.core import gate
from workbench.core.chat import ChatRequest
from workbench.core.events import Ended
from workbench.core.messages import UserMessage
from workbench.core.notes import WarningNote
from workbench.models.calls import call_chat
from workbench.protocols import stream, tool_calls
from workbench.transport import connection

PASSING = {
    **{str(status): error(status, "busy") for status in (408, 409, 429, 500, 502, 503, 529)},
    "a gateway's page": Whole("<html><h1>502 Bad Gateway</h1></html>", 502),
    "a wait in milliseconds": Whole({}, 429, {"retry-after-ms": "1"}),
    "a wait as a date": Whole({}, 429, {"Retry-After": formatdate(0, usegmt=True)}),
    "a wait that is nonsense": error(429, "busy", retry_after="soon"),
    "an empty stream": [],
    "the end marker alone": [DONE],
    "a drop": [delta(role="assistant"), DROP],
    "a drop inside a call": [call_delta("add", '{"a":', index=0), DROP],
    "a drop inside a possible tag": [delta(content="<thi"), DROP],
    "an error as the first event": [data({"error": {"message": "busy"}})],
    "an error beside text not yet shown": [delta(content="h") + data({"error": "busy"})],
}


@pytest.mark.parametrize("failure", PASSING.values(), ids=PASSING)
async def test_a_passing_failure_is_retried_visibly(failure):
    step = await answered(failure, says("hi"))
    assert (step.streamed(), step.response.message.text, calls_of(step)) == ("hi", "hi", [])
    assert [(attempt.kind, attempt.status) for attempt in step.children] == [
        ("http", "failed"),
        ("http", "ok"),
    ]
    assert "Trying again" in step.noted(WarningNote)[0].message


async def stalled(monkeypatch, first, *, after=lambda events: True):
    """Time flies while the first reply hangs, once the client has got as far as `after` says."""
    loop, events = asyncio.get_running_loop(), []
    monkeypatch.setattr(connection, "time", SimpleNamespace(monotonic=lambda: loop.time()))

    def is_stalled():
        has_failed = any(type(event) is Ended and event.error for event in events)
        return server.hanging.is_set() and after(events) and not has_failed

    with serve(first, says("hi")) as server, gate.listening(events.append):
        return await hurried(exchange(chat_model("m", base_url=server.url)), is_stalled)


async def test_a_stall_before_any_text_is_retried(monkeypatch):
    step = await stalled(monkeypatch, [HANG])
    assert (step.children[0].error.code, step.streamed()) == ("timeout", "hi")


async def test_a_stall_after_text_fails_and_doubles_nothing(monkeypatch):
    def has_text(events):
        return any(getattr(event, "text", "") == "Par" for event in events)

    step = await stalled(monkeypatch, [delta(content="Par"), HANG], after=has_text)
    assert (step.error.code, step.streamed()) == ("timeout", "Par")


async def test_retries_end_with_the_servers_words_and_their_count():
    with serve(otherwise=error(503, "overloaded")) as server:
        step = await exchange(chat_model("m", base_url=server.url))
    assert len(server.requests) == 3
    assert "503: overloaded. It was tried 3 times." in step.error.message


async def test_the_first_failure_is_not_hidden_by_a_later_one():
    step = await answered(error(503, "overloaded"), error(400, "no such thing"))
    assert "overloaded" in step.error.message
    assert "no such thing" in step.error.message


async def test_the_servers_wait_is_honoured():
    step = await answered(error(429, "slow down", retry_after=0.2), says("hi"))
    first, second = step.children
    assert second.start.time - first.end.time >= 0.19


FINAL = {
    "a wrong key": (error(401, "invalid key"), "unauthorized", "api_key_env"),
    "an unknown model": (error(404, "no model m"), "not_found", "no model m"),
    "a long wait": (error(429, "later", retry_after=3600), "rate_limited", "3600 s"),
    "no credit": (error(429, "pay", code="insufficient_quota"), "out_of_credit", "pay"),
    "too long": (error(400, "maximum context length is 8"), "context_length", "max_memory_tokens"),
    "too long, as a 500": (error(500, "exceeds the context size"), "context_length", "exceeds"),
    "a list of errors": (Whole([{"error": {"message": "bad"}}], 400), "refused", "400: bad."),
    "a detail": (Whole({"detail": "bad"}, 422), "refused", "422: bad."),
    "a sign-in page": (Whole("<html><p>Sign in</p></html>"), "bad_reply", "answer: Sign in."),
    "an error with 200": (Whole({"error": {"code": 401, "message": "no"}}), "unauthorized", "no"),
    "a redirect": (Whole("", 307, {"Location": "/elsewhere"}), "redirected", "/elsewhere"),
    "escapes": (error(400, "a\x1b[2Jb"), "refused", "a\u241b[2Jb"),
}


@pytest.mark.parametrize(("reply", "code", "words"), FINAL.values(), ids=FINAL)
async def test_a_lasting_failure_is_explained_at_once(reply, code, words):
    step = await answered(reply, says("hi"))
    assert (step.error.code, len(step.children)) == (code, 1)
    assert words in step.error.message


async def test_a_server_that_is_not_running_is_named():
    with serve() as server:
        model = chat_model("m", base_url=server.url)
    step = await exchange(model)
    assert step.error.code == "unreachable"
    assert server.url in step.error.message


@pytest.mark.parametrize(
    ("limit", "pieces"),
    [
        ("MAX_REPLY_BYTES", [delta(content="a" * 500)] * 9),
        ("MAX_REPLY_BYTES", [": keep-alive\n\n"] * 200),
        ("MAX_EVENT_BYTES", ["data: {", *["a" * 500] * 9]),
    ],
)
async def test_an_endless_reply_is_refused_at_the_limit(monkeypatch, limit, pieces):
    monkeypatch.setattr(stream, limit, 2000)
    step = await answered([*pieces, HANG], timeout=60, max_retries=0)
    assert step.error.code == "reply_too_long"
    assert "limit" in step.error.message


async def test_endless_calls_are_refused_at_the_limit():
    count = tool_calls.MAX_CALLS + 1
    step = await answered(["".join(call_delta("ping", "{}", index=i) for i in range(count)), HANG])
    assert step.error.code == "reply_too_long"


async def test_text_is_passed_on_before_the_reply_ends():
    seen, pieces = threading.Event(), []

    def hear(piece):
        pieces.append(piece)
        seen.set()

    with serve([delta(content="a"), seen, *says("b")]) as server:
        model = chat_model("m", base_url=server.url)
        await call_chat(model, ChatRequest((UserMessage("go"),)), on_text=hear)
    assert pieces == ["a", "b"]


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_cancelling_closes_the_connection(api):
    with serve([": wait\n\n", HANG]) as server, gate.invocation("test") as (_, invocation):
        task = asyncio.create_task(exchange(chat_model("m", base_url=server.url, api=api)))
        assert await asyncio.to_thread(server.hanging.wait, 30)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert await asyncio.to_thread(server.hung_up.wait, 30)
    statuses = {step.kind: step.status for step in invocation.step.walk()}
    assert (statuses["chat"], statuses["http"]) == ("cancelled", "cancelled")


async def test_calls_share_one_connection():
    with serve(calls("ping"), says("hi")) as server:
        model = chat_model("m", base_url=server.url)
        await exchange(model)
        await exchange(model)
    assert (len(server.requests), len(server.connections)) == (2, 1)


def test_a_model_serves_one_event_loop_after_another():
    with serve(says("a"), says("b")) as server:
        model = chat_model("m", base_url=server.url)
        assert [asyncio.run(exchange(model)).streamed() for _ in range(2)] == ["a", "b"]
