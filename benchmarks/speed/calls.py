"""The library work, the same for each library: `calls.py LIBRARY [API]` reads names of work.

A module in libraries/ has a `Client`. Its `stream` yields text, `recall` sends the history too,
`use_tools` offers `add`, and `recording` wraps the work. API is `anthropic` or `gemini`.
"""

import asyncio
import gc
import os
import sys
import time
from importlib import import_module

import answers

HISTORY, ROUNDS, STREAMS = 200, 10, 500


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def expect(received, expected):
    if received != expected:
        raise AssertionError(f"Expected {expected[:200]!r}, received {received[:200]!r}")


async def streamed(client, chunks, *pace):
    question = " ".join(map(str, ("stream", "prose", chunks, *pace)))
    pieces = [piece async for piece in client.stream(question)]
    expect("".join(pieces), answers.text("prose", chunks))
    return chunks


async def chunk(client):
    return await streamed(client, 4_000)


async def paced(client):
    return await streamed(client, 400, 400)


async def history(client, calls=30):
    for _ in range(calls):
        expect(await client.recall("How many?"), f"{HISTORY + 1} messages")
    return calls


async def tool(client, calls=3):
    for _ in range(calls):
        expect(await client.use_tools(f"rounds {ROUNDS}"), str(ROUNDS))
    return calls * ROUNDS


async def concurrent(client):
    await asyncio.gather(*(streamed(client, 50, 50, STREAMS) for _ in range(STREAMS)))
    return 1


def open_client(library, *api):
    server = os.environ["BENCH_URL"], os.environ["BENCH_KEY"]
    module = import_module(f"libraries.{library}")
    return module.Client(*server, answers.history(HISTORY), add, *api)


async def main(*arguments):
    client = open_client(*arguments)
    works = {work.__name__: work for work in (chunk, paced, history, tool, concurrent)}
    while name := (await asyncio.to_thread(sys.stdin.readline)).strip():
        gc.collect()
        start = time.process_time()
        with client.recording():
            count = await works[name](client)
        print((time.process_time() - start) / count, flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
