"""A Chat Completions server on loopback. It prints its port, and does what the user's message says.

stream KIND CHUNKS [A_SECOND [STREAMS]]   that answer, once STREAMS requests are open together
rounds COUNT                              call `add` that often, then say its last result
read SIZE                                 call `read`, then say how long its result was
turn N                                    a paragraph of prose
anything else                             say how many messages came
"""

import asyncio
import json
import ssl
import sys
import time
from functools import cache, partial

import answers
import other_protocols
from aiohttp import web

HEAD = {"id": "chatcmpl-0123456789", "created": 1_700_000_000, "model": "bench"}
USAGE = {"prompt_tokens": 9, "completion_tokens": 9, "total_tokens": 18}


def event(choices, **fields):
    chunk = {**HEAD, "object": "chat.completion.chunk", "choices": choices, **fields}
    return f"data: {json.dumps(chunk, separators=(',', ':'))}\n\n".encode()


def delta(fields, finish_reason=None):
    return event([{"index": 0, "delta": fields, "logprobs": None, "finish_reason": finish_reason}])


@cache
def text_events(text):
    size = answers.CHUNK_LENGTH
    return [delta({"content": text[at : at + size]}) for at in range(0, len(text), size)]


def tool_call(number, name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{number:09}", "type": "function", "function": function}
    return {"content": None, "tool_calls": [call]}


def reply_to(words, results, messages):
    match words:
        case ["stream", kind, chunks, *_]:
            return {"content": answers.text(kind, int(chunks))}
        case ["rounds", count] if len(results) < int(count):
            return tool_call(len(results), "add", a=int(results[-1]) if results else 0, b=1)
        case ["rounds", _]:
            return {"content": results[-1]}
        case ["read", size] if not results:
            return tool_call(0, "read", size=int(size))
        case ["read", _]:
            return {"content": str(len(results[-1]))}
        case ["turn", n]:
            return {"content": answers.PROSE.format(n=n)}
    return {"content": f"{len(messages)} messages"}


@cache
def meeting(streams):
    return asyncio.Barrier(streams)


async def complete(request):
    body = await request.json()
    messages = body["messages"]
    asked = max(at for at, message in enumerate(messages) if message["role"] == "user")
    words = messages[asked]["content"].split()
    results = [message["content"] for message in messages[asked:] if message["role"] == "tool"]
    reply = reply_to(words, results, messages)
    reason = "tool_calls" if "tool_calls" in reply else "stop"
    if not body.get("stream"):
        choice = {"index": 0, "message": {"role": "assistant", **reply}, "finish_reason": reason}
        return web.json_response(
            {**HEAD, "object": "chat.completion", "choices": [choice], "usage": USAGE}
        )

    pace = [int(word) for word in words[3:]] if words[0] == "stream" else []
    if len(pace) > 1:
        await meeting(pace[1]).wait()
    if calls := reply.get("tool_calls"):
        events = [delta({"tool_calls": [{"index": 0, **calls[0]}]})]
    else:
        events = text_events(reply["content"])
    events = [
        delta({"role": "assistant", "content": ""}),
        *events,
        delta({}, reason),
        event([], usage=USAGE),
        b"data: [DONE]\n\n",
    ]
    return await stream(request, events, pace[0] if pace else None)


async def stream(request, events, a_second):
    """Each event is one HTTP chunk, as from a hosted server. Unpaced, they go in one write."""
    headers = {"Content-Type": "text/event-stream"}
    response = web.StreamResponse(headers=headers)
    await response.prepare(request)
    start = time.perf_counter()
    try:
        if a_second is None:
            request.transport.write(b"".join(b"%x\r\n%s\r\n" % (len(e), e) for e in events))
        else:
            for number, one in enumerate(events):
                await asyncio.sleep(max(0, start + number / a_second - time.perf_counter()))
                await response.write(one)
    except ConnectionError:
        pass  # a client may stop once it has measured enough
    return response


async def answer_in(reply_for, request):
    reply = reply_for(await request.json())
    return web.json_response(reply) if type(reply) is dict else await stream(request, reply, None)


async def main():
    app = web.Application(client_max_size=2**30)
    app.router.add_post("/v1/chat/completions", complete)
    for path, reply_for in other_protocols.ROUTES.items():
        app.router.add_post(path, partial(answer_in, reply_for))
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    tls = None
    if certificate := sys.argv[1:]:  # a file that also holds the key
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*certificate)
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048, ssl_context=tls).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
