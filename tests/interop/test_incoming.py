"""The loopback server, spoken to in bare bytes."""

import asyncio
import gzip
from contextlib import asynccontextmanager

import pytest

from workbench.interop.loopback import listening

POST = b"POST /a?b HTTP/1.1\r\nHost: x\r\n"
HI = POST + b"Content-Length: 2\r\n\r\nhi"
CLOSING = HI.replace(b"Host: x", b"Connection: close")
PACKED = gzip.compress(b"hi")


async def echo(incoming):
    if (body := await incoming.read(1_000_000)) is None:
        await incoming.respond(413)
    else:
        incoming.start(200, [("x-target", incoming.target)])
        await incoming.write(b"")  # as a chunk, it would end the reply
        await incoming.write(body)


@asynccontextmanager
async def connected(handle=echo):
    async with listening(handle, 0, 0) as port:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        try:
            yield reader, writer
        finally:
            writer.close()


async def replies_to(sent, handle=echo):
    async with connected(handle) as (reader, writer):
        writer.write(sent)
        return await reader.read()


@pytest.mark.parametrize(
    "sent",
    [
        HI,
        POST + b"Transfer-Encoding: chunked\r\n\r\n1\r\nh\r\n1\r\ni\r\n0\r\nX-Sum: 1\r\n\r\n",
        POST + b"Content-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%b" % (len(PACKED), PACKED),
        HI.replace(b"Host: x", b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c"),
    ],
)
async def test_a_body_is_read_however_it_is_sent_and_the_next_request_follows(sent):
    head = b"HTTP/1.1 200 OK\r\nx-target: /a?b\r\ntransfer-encoding: chunked\r\n"
    body = b"\r\n2\r\nhi\r\n0\r\n\r\n"
    wanted = head + body + head + b"connection: close\r\n" + body
    assert await replies_to(sent + CLOSING) == wanted


async def test_a_client_that_asks_first_is_told_to_go_on():
    async with connected() as (reader, writer):
        writer.write(POST + b"Expect: 100-continue\r\nContent-Length: 2\r\n\r\n")
        assert await reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
        writer.write(b"hi")
        await reader.readuntil(b"2\r\nhi\r\n0\r\n\r\n")


async def test_an_old_client_and_a_head_request_get_no_chunks():
    old = await replies_to(HI.replace(b"HTTP/1.1", b"HTTP/1.0"))
    assert old.endswith(b"/a?b\r\nconnection: close\r\n\r\nhi")
    head = await replies_to(CLOSING.replace(b"POST", b"HEAD"))
    assert head.endswith(b"/a?b\r\nconnection: close\r\n\r\n")


async def test_a_large_body_passes_and_one_over_the_limit_is_refused_and_skipped():
    def sized(size):
        return POST + b"Content-Length: %d\r\n\r\n%b" % (size, b"~" * size)

    got = await replies_to(sized(900_000) + sized(3_000_000) + CLOSING)
    assert [reply[:3] for reply in got.split(b"HTTP/1.1 ")[1:]] == [b"200", b"413", b"200"]
    assert got.count(b"~") == 900_000


@pytest.mark.parametrize("sent", [b"\x16\x03\x01", b"CONNECT a:1 HTTP/1.1\r\n\r\n"])
async def test_what_is_not_a_request_is_refused(sent):
    assert (await replies_to(sent)).startswith(b"HTTP/1.1 400 ")


@pytest.mark.parametrize(
    ("starts", "ending"), [(False, b"failed: KeyError"), (True, b"1\r\na\r\n")]
)
async def test_a_handler_that_fails_never_gives_a_whole_answer(starts, ending):
    async def fail(incoming):
        if starts:
            incoming.start(200, [])
            await incoming.write(b"a")
        raise KeyError

    assert (await replies_to(CLOSING, fail)).endswith(ending)


@pytest.mark.parametrize("hangs_up", [True, False])
async def test_a_handler_is_cancelled_when_its_client_or_the_server_ends(hangs_up):
    began, ended = asyncio.Event(), asyncio.Event()

    async def wait(incoming):
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    async with connected(wait) as (_, writer):
        writer.write(HI)
        await began.wait()
        if hangs_up:
            writer.close()
            await ended.wait()
    assert ended.is_set()
