"""A response that the provider makes in the background, and the program fetches later."""

import json
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from tests.interop.proxy.test_proxy import proxied
from tests.interop.proxy.test_replayed_replies import WHOLE, named
from workbench.interop.importing.files import trace_from_text

ASKED = {"model": "m", "input": "Hello", "background": True}
DONE = WHOLE | {"background": True}
QUEUED = DONE | {"status": "queued", "output": []}
WORKING = QUEUED | {"status": "in_progress"}
EVENTS = named(
    {"type": "response.created", "response": QUEUED},
    *({"type": "response.output_text.delta", "delta": piece} for piece in ("Hi", " there")),
    {"type": "response.completed", "response": DONE},
)
POLL = "GET", "responses/resp_1"


@asynccontextmanager
async def answering(replies):
    """Serve `replies` in order, to any method."""
    waiting = list(replies)

    async def handle(request):
        match waiting.pop(0):
            case int(status):
                return web.json_response({"error": {"message": "Busy"}}, status=status)
            case list(events):
                return web.Response(text="".join(events), content_type="text/event-stream")
            case reply:
                return web.json_response(reply)

    await (runner := web.ServerRunner(web.Server(handle))).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    await runner.cleanup()


async def exchange(source, body, polls):
    async with proxied(source) as run:
        replies = [await run.http.post("responses", json=body)]
        replies += [await run.http.request(*poll) for poll in polls]
    return run.trace, [(r.status_code, r.text.replace(" ", "")) for r in replies]


@pytest.mark.parametrize(
    ("replies", "polls", "status", "text", "reason"),
    [
        ([QUEUED, WORKING, 500, DONE], [POLL] * 3, "ok", "Hi there", "stop"),
        ([EVENTS[:2], EVENTS[2:]], [("GET", f"{POLL[1]}?stream=true")], "ok", "Hi there", "stop"),
        ([QUEUED, WORKING], [POLL], "ok", "", "queued"),
        (
            [QUEUED, DONE | {"status": "cancelled"}],
            [("POST", f"{POLL[1]}/cancel")],
            "failed",
            "",
            None,
        ),
    ],
)
async def test_a_call_and_its_polls_are_one_step_and_replay(replies, polls, status, text, reason):
    body = ASKED | {"stream": type(replies[0]) is list}
    async with answering(replies) as url:
        recorded, heard = await exchange(url, body, polls)
    replayed, heard_again = await exchange(recorded, body, polls)
    assert heard_again == heard
    for trace in (recorded, replayed):
        (turn,) = trace.turns
        (call,) = turn.chat_calls
        assert (turn.status, turn.text or "", turn.finish_reason) == (status, text, reason)
        assert (call.streamed(), len(call.children)) == (text, len(replies))


def test_a_log_pairs_a_queued_response_with_the_poll_that_fetched_it():
    records = [{"request": ASKED, "response": QUEUED}, WORKING, DONE]
    (turn,) = trace_from_text("\n".join(map(json.dumps, records)), "log", service="app").turns
    assert (turn.user_message.text, turn.text) == ("Hello", "Hi there")
