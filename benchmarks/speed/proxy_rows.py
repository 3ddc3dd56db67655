"""What `workbench record` adds to another program's calls, beside mitmproxy's reverse mode.

Both store every call. The sides take turns call by call, so that a busy moment hits all alike.
"""

import asyncio
import json
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from statistics import median

import aiohttp
import answers
from process_rows import WORKBENCH
from table import Line

CALLS = 100
STREAMS = 200
CHUNKS = 100
CHUNKS_A_SECOND = 20
SECONDS_TO_SETTLE = 0.3  # what a side does after its replies must not delay the next
WAITING = "import os, sys; print(os.environ['OPENAI_BASE_URL'], flush=True); sys.stdin.read()"


def proxy_rows(bench, names):
    with ExitStack() as stack:
        urls = [stack.enter_context(side(bench)) for side in (_ours, _mitmproxy)] + [bench.url]
        for name in names:
            yield from asyncio.run(_measure(PROXY[name], urls, bench.repeats))


async def _measure(row, urls, repeats):
    async with _new_session() as session:
        return [line async for line in row(session, urls, repeats)]


def _new_session():
    headers = {"Authorization": "Bearer sk-benchmark-key", "Content-Type": "application/json"}
    return aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=0))


async def _call_rows(session, urls, repeats):
    for work, earlier in (("a call", 0), ("a call with 100 messages", 50)):
        history = [
            {"role": role, "content": answers.PROSE.format(n=n)}
            for n in range(earlier)
            for role in ("user", "assistant")
        ]

        async def call(url, number, history=history):
            body = _body(f"hello {number}", history)
            start = time.perf_counter()
            async with session.post(f"{url}/chat/completions", data=body) as reply:
                read = await reply.read()
            seconds = time.perf_counter() - start
            assert f"{len(history) + 1} messages".encode() in read
            return seconds

        for line in _added(work, await _in_turn(call, urls, CALLS * repeats)):
            yield line


async def _token_rows(session, urls, repeats):
    async def call(url, number):
        first, read = await _stream(session, url, "stream prose 5 1000")
        _check(read, 5)
        return first

    for line in _added("a first token", await _in_turn(call, urls, CALLS * repeats)):
        yield line


async def _stream_rows(_, urls, repeats):
    """The server holds every stream until all are open, so none can wait for another's end.

    Each round opens new connections, or some rounds would find the last one's still open. The
    answers are checked once all have ended, so that checking one does not delay the others.
    """
    question = f"stream prose {CHUNKS} {CHUNKS_A_SECOND} {STREAMS}"

    async def call(url, number):
        async with _new_session() as session:
            start = time.perf_counter()
            streams = (_stream(session, url, question) for _ in range(STREAMS))
            answered = await asyncio.gather(*streams)
            seconds = time.perf_counter() - start
        for _, read in answered:
            _check(read, CHUNKS)
        await asyncio.sleep(SECONDS_TO_SETTLE)
        return seconds

    for line in _added(f"the last of {STREAMS} streams", await _in_turn(call, urls, 3 * repeats)):
        yield line


def _body(question, history=(), **keys):
    messages = [*history, {"role": "user", "content": question}]
    return json.dumps({"model": "bench", "messages": messages, **keys}).encode()


async def _stream(session, url, question):
    """Return the seconds until the first text, and all that came."""
    body, read, first = _body(question, stream=True), bytearray(), None
    start = time.perf_counter()
    async with session.post(f"{url}/chat/completions", data=body) as reply:
        async for piece in reply.content.iter_any():
            read += piece
            if first is None and b'"delta":{"content"' in read:
                first = time.perf_counter() - start
    return first, read


def _check(read, chunks):
    events = [json.loads(line[6:]) for line in read.splitlines() if line.startswith(b"data: {")]
    deltas = (choice["delta"] for event in events for choice in event["choices"])
    assert "".join(d.get("content", "") for d in deltas) == answers.text("prose", chunks)


async def _in_turn(call, urls, count):
    """Return each side's median in milliseconds. Each goes first equally often."""
    times = {url: [] for url in urls}
    for number in range(count):
        for url in urls[number % 3 :] + urls[: number % 3]:
            times[url].append(await call(url, number) * 1000)
    return [median(each) for each in times.values()]


def _added(work, medians):
    ours, theirs, direct = medians
    yield Line(f"Through the proxy: {work}", ours, direct, "ms", "a direct call")
    yield Line("  what the proxy adds", ours - direct, theirs - direct, "ms", "mitmproxy", 1)


@contextmanager
def _ours(bench):
    command = [WORKBENCH, "record", "--upstream", bench.url, "--", sys.executable, "-c", WAITING]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes, **bench.setting("proxy")) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            said = process.communicate()[1]
    assert process.returncode == 0 and "Recorded" in said and "Not every" not in said, said


@contextmanager
def _mitmproxy(bench):
    """It would hold each reply back until its end, unless it is told to stream."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    folder = bench.project("proxy")
    script = folder / "stream.py"
    script.write_text(
        "def responseheaders(flow):\n"
        "    flow.response.stream = 'event-stream' in flow.response.headers['content-type']\n"
    )
    command = [
        *(bench.peer_program("mitmproxy", "mitmdump"), "-q", "-s", script, "-w", folder / "flows"),
        *("--mode", f"reverse:{bench.url.removesuffix('/v1')}@127.0.0.1:{port}"),
        *("--set", "store_streamed_bodies=true"),
    ]
    with subprocess.Popen(command, **bench.setting("proxy")) as process:
        try:
            while not _is_listening(port):
                assert process.poll() is None, "mitmdump did not start."
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.terminate()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


PROXY = {"proxy-call": _call_rows, "proxy-token": _token_rows, "proxy-streams": _stream_rows}
