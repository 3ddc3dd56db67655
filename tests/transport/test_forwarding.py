"""The proxy's own HTTP client, against servers that answer with the bytes that a test gives."""

import asyncio
import gzip
import ssl
import zlib
from contextlib import aclosing, asynccontextmanager

import pytest
import trustme

from tests.transport.test_reuse import STREAM, streaming_server
from workbench.transport.address import Address
from workbench.transport.errors import NetworkError
from workbench.transport.forwarding import DirectClient, ProxiedClient

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
HELLO = OK + b"Content-Length: 5\r\n\r\nhello"
BOTH = pytest.mark.parametrize("kind", [DirectClient, ProxiedClient])


@asynccontextmanager
async def client_of(handle, kind=DirectClient, path="", tls=None):
    """Yield a function that sends a request to `handle`, and returns all of its reply."""
    handlers = []

    async def serve(reader, writer):
        handlers.append(asyncio.current_task())
        try:
            await handle(reader, writer)
        except (ConnectionError, asyncio.IncompleteReadError):
            pass
        finally:
            writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls)
    url = f"http{'s' * bool(tls)}://127.0.0.1:{server.sockets[0].getsockname()[1]}{path}"
    client = kind(Address(url))

    async def ask(method="GET", content=b"", headers=()):
        ask.body = b""
        async with client.send(method, f"{url}/x?a=%20", headers, content) as (status, got, pieces):
            async for piece in pieces:
                ask.body += piece
        return status, got, ask.body

    ask.connections, ask.url = handlers, url
    try:
        yield ask
    finally:
        await client.close()
        server.close()
        await asyncio.gather(*handlers)


def answering(*replies):
    """Each connection gets these replies, one for each request, and is then closed."""

    async def handle(reader, writer):
        for reply in replies:
            await reader.readuntil(b"\r\n\r\n")
            writer.write(reply)
        await writer.drain()

    return handle


async def pieces_of(*pieces):
    for piece in pieces:
        yield piece


@pytest.mark.parametrize(
    "reply",
    [
        HELLO,
        CHUNKED + b"2\r\nhe\r\n3 \r\nllo\r\n0\r\nX-Trailer: 1\r\n\r\n",
        b"HTTP/1.0 200 OK\r\n\r\nhello",
        b"HTTP/1.1 200 OK\nContent-Length: 5\n\nhello",
        b"HTTP/1.1 103 Early Hints\r\nX-Trailer: 1\r\n\r\n" + HELLO,
        HELLO + b"HTTP/1.1 408 Request Timeout\r\nContent-Length: 2\r\n\r\nno",
    ],
)
async def test_a_body_is_read_however_it_is_framed(reply):
    async with client_of(answering(reply)) as ask:
        status, headers, body = await ask()
    assert (status, body) == (200, b"hello") and "x-trailer" not in dict(headers)


@pytest.mark.parametrize(
    ("reply", "kept"),
    [
        (b"", b""),
        (b"SSH-2.0-OpenSSH\r\n", b""),
        (OK + b"X-Long: " + b"a" * 2_000_000, b""),
        (HELLO[:-2], b"hel"),
        (CHUNKED + b"2\r\nhe\r\n", b"he"),
        (CHUNKED + b"2\r\nhe\r\nzz\r\n", b"he"),
        (OK + b"Content-Encoding: gzip\r\n\r\n" + gzip.compress(b"he")[:-4], b"he"),
    ],
    ids=range(7),
)
async def test_a_broken_reply_is_an_error_after_what_did_come(reply, kept):
    async with client_of(answering(reply)) as ask:
        with pytest.raises(NetworkError):
            await ask()
    assert ask.body == kept


@BOTH
@pytest.mark.parametrize(
    ("name", "bits"), [(b"gzip", 31), (b"deflate", zlib.MAX_WBITS), (b"deflate", -zlib.MAX_WBITS)]
)
async def test_a_compressed_reply_is_undone(kind, name, bits):
    data = zlib.compress(plain := b"hello" * 200_000, wbits=bits)
    head = b"Content-Encoding: %b\r\nContent-Length: %d\r\nX-Id: 7\r\n\r\n" % (name, len(data))
    async with client_of(answering(OK + head + data), kind) as ask:
        assert await ask() == (200, [("x-id", "7")], plain)


async def test_replies_without_a_body_and_a_large_one_share_a_connection():
    large = bytes(range(256)) * 20_000
    replies = (
        b"HTTP/1.1 204 No Content\r\n\r\n",
        OK + b"Content-Length: %d\r\n\r\n%b" % (len(large), large),
        HELLO,
        HELLO.removesuffix(b"hello"),
    )
    async with client_of(answering(*replies)) as ask:
        bodies = [(await ask(method))[2] for method in ("DELETE", "GET", "GET", "HEAD")]
    assert bodies == [b"", large, b"hello", b""] and len(ask.connections) == 1


async def test_a_connection_that_its_server_means_to_close_is_not_used_again():
    closing = HELLO.replace(OK, OK + b"Connection: close\r\n")
    async with client_of(answering(closing, b"")) as ask:
        assert [(await ask())[2] for _ in range(2)] == [b"hello"] * 2


@BOTH
@pytest.mark.parametrize(("name", "connections"), [("llama.cpp", 3), ("uvicorn", 1)])
async def test_only_llama_servers_connection_ends_with_its_stream(kind, name, connections):
    with streaming_server(name, answers_once=name == "llama.cpp") as (url, ports):
        client = kind(Address(url))
        for _ in range(3):
            async with client.send("POST", url, (), b"{}") as (_, _, pieces):
                assert b"".join([piece async for piece in pieces]) == STREAM
        await client.close()
    assert len(set(ports)) == connections


@pytest.mark.parametrize(
    ("headers", "content", "sent"),
    [
        ([], b"", b"Content-Length: 0\r\n\r\n"),
        (
            [(b"X-A", b"\xe9"), (b"X-A", b"2")],
            b"ab",
            b"X-A: \xe9\r\nX-A: 2\r\nContent-Length: 2\r\n\r\nab",
        ),
        ([(b"content-length", b"2")], [b"a", b"b"], b"content-length: 2\r\n\r\nab"),
        ([], [b"a", b"", b"b"], b"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n1\r\nb\r\n0\r\n\r\n"),
    ],
)
async def test_a_request_goes_out_as_it_is_with_only_its_framing_added(headers, content, sent):
    async def handle(reader, writer):
        start = await reader.readline() + await reader.readline()
        writer.write(OK + b"\r\n" + start + await reader.readexactly(len(sent)))

    async with client_of(handle, path="/é") as ask:
        given = content if type(content) is bytes else pieces_of(*content)
        echo = (await ask("POST", given, headers))[2]
    host = ask.url.split("/")[2].encode()
    assert echo == b"POST /%C3%A9/x?a=%20 HTTP/1.1\r\nHost: " + host + b"\r\n" + sent


async def test_a_server_is_reached_over_tls_only_if_it_is_trusted(tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    async with client_of(answering(HELLO), tls=tls) as ask:
        with pytest.raises(NetworkError, match="set SSL_CERT_FILE"):
            await ask()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    async with client_of(answering(HELLO, OK + b"\r\nhello"), tls=tls) as ask:
        assert [(await ask())[2] for _ in range(3)] == [b"hello"] * 3
    assert len(ask.connections) == 2


async def test_a_refusal_is_heard_while_the_request_is_still_being_sent():
    async def endless():
        yield b"a"
        await asyncio.Event().wait()

    async def handle(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
        await reader.read()

    async with client_of(handle) as ask, aclosing(endless()) as content:
        assert (await ask("POST", content))[0] == 413
        await asyncio.wait(ask.connections)  # it hangs up, or the rest would pass for a request
