"""Our own connections read HTTP as servers really write it, and fail with the right code."""

import asyncio
import gzip
import json
import re
import socket
import threading
import zlib
from contextlib import contextmanager, suppress

import pytest

from tests.support.exchanges import exchange
from workbench import ConfigError, chat_model
from workbench.transport.address import Address
from workbench.transport.direct import ModelServerClient

EVENTS = [
    f"data: {json.dumps({'choices': [{'delta': {'content': text}, 'finish_reason': end}]})}\n\n"
    for text, end in (("Hi", None), (" there.", "stop"))
]
PIECES = [event.encode() for event in (*EVENTS, "data: [DONE]\n\n")]
BODY = b"".join(PIECES)
OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"


def sized(body=BODY, head=OK):
    return head + b"Content-Length: %d\r\n\r\n" % len(body) + body


def chunks(pieces, form=b"%x\r\n%s\r\n"):
    return b"".join(form % (len(piece), piece) for piece in pieces)


class RawServer:
    """Answers every request with the same bytes."""

    def __init__(self, reply, *, closes=False, reads_body=True, step=None):
        self.heads, self.connections, self.closed = [], 0, threading.Semaphore(0)
        self._reply, self._closes, self._reads_body = reply, closes, reads_body
        self.ended = threading.Event()
        self._step = step or len(reply)

    def serve(self, listener):
        with suppress(OSError):
            while True:
                peer, _ = listener.accept()
                self.connections += 1
                threading.Thread(target=self._answer, args=(peer,), daemon=True).start()

    def _answer(self, peer):
        with suppress(OSError), peer, peer.makefile("rb") as file:
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while head := b"|".join(iter(lambda: file.readline().rstrip(), b"")):
                self.heads.append(head.decode())
                if self._reads_body and (size := re.search(rb"Content-Length: (\d+)", head)):
                    file.read(int(size[1]))
                for at in range(0, len(self._reply), self._step):
                    peer.sendall(self._reply[at : at + self._step])
                if not self._reads_body:
                    self.ended.wait()
                if self._closes or not self._reads_body:
                    break
        self.closed.release()


@contextmanager
def serving(reply, **options):
    server = RawServer(reply, **options)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server.port = listener.getsockname()[1]
        server.url = f"http://127.0.0.1:{server.port}/v1"
        threading.Thread(target=server.serve, args=(listener,), daemon=True).start()
        yield server
        server.ended.set()
        with suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)


async def ask(server, *messages, **options):
    model = chat_model("m", **{"base_url": server.url, "max_retries": 0} | options)
    return await exchange(model, *messages, tools=())


GZIP = OK + b"Content-Encoding: gzip\r\n"
REPLIES = {
    "a length": sized(),
    "chunks": CHUNKED + chunks([*PIECES, b""]),
    "a trailer": CHUNKED + chunks(PIECES, b"%x;a=b\r\n%s\r\n") + b"0\r\nX-Took: 1\r\n\r\n",
    "padded sizes": CHUNKED + chunks([*PIECES, b""], b"%X  \r\n%s\r\n"),
    "chunks and a length": OK + b"Content-Length: 3\r\n" + CHUNKED[17:] + chunks([*PIECES, b""]),
    "bare line feeds": b"HTTP/1.1 200\nContent-Length: %d\n\n" % len(BODY) + BODY,
    "early hints": b"HTTP/1.1 103 Early Hints\r\nContent-Encoding: gzip\r\n\r\n" + sized(),
    "an accent": sized(head=OK + "X-City: Köln\r\n".encode("latin-1")),
    "gzip": sized(gzip.compress(BODY, mtime=0), GZIP),
    "gzip for each event": sized(b"".join(gzip.compress(p, mtime=0) for p in PIECES), GZIP),
    "deflate": sized(zlib.compress(BODY), OK + b"Content-Encoding: deflate\r\n"),
}


@pytest.mark.parametrize("step", [None, 1], ids=["whole", "bytewise"])
@pytest.mark.parametrize("name", REPLIES)
async def test_each_framing_gives_the_answer_and_keeps_the_connection(name, step):
    with serving(REPLIES[name], step=step) as server:
        texts = [(await ask(server)).response.message.text for _ in range(2)]
    assert (texts, server.connections) == (["Hi there."] * 2, 1)


@pytest.mark.parametrize(
    ("reply", "closes"),
    [
        (b"HTTP/1.0 200 OK\r\n\r\n" + BODY, True),
        (sized(head=OK + b"Connection: close\r\n"), False),
        (sized(), True),
    ],
    ids=["no length", "announced", "unannounced"],
)
async def test_a_closed_connection_is_not_used_again(reply, closes):
    with serving(reply, closes=closes) as server:
        for _ in range(2):
            assert (await ask(server)).response.message.text == "Hi there."
            assert server.closed.acquire(timeout=60)  # this blocks the loop, as a host's code may
    assert server.connections == 2


@pytest.mark.parametrize(
    "reply",
    [
        sized()[: -len(BODY) + len(PIECES[0])],
        CHUNKED + chunks(PIECES[:1]),
        CHUNKED + chunks(PIECES[:1]) + b"no size\r\n",
    ],
    ids=["short of its length", "no last chunk", "a broken chunk"],
)
async def test_a_reply_that_breaks_off_keeps_its_text_and_fails(reply):
    with serving(reply, closes=True) as server:
        step = await ask(server)
    assert (step.streamed(), step.error.code) == ("Hi", "cut_short")


@pytest.mark.parametrize(
    "reply",
    [b"SSH-2.0-Server\r\n", OK + b"X-Long: " + b"a" * 2_000_000, sized(b"not packed", GZIP)],
    ids=["no HTTP", "endless headers", "no gzip"],
)
async def test_a_senseless_reply_fails_without_waiting_for_more(reply):
    with serving(reply) as server:
        assert (await ask(server)).error.code == "cut_short"


async def test_a_refusal_counts_although_the_request_was_not_read_to_its_end():
    refusal = sized(b'{"error": "Too large"}', b"HTTP/1.1 413 Too Large\r\n")
    with serving(refusal, reads_body=False) as server:
        step = await ask(server, "word " * 2_000_000)
    assert step.children[0].output.status == 413


@pytest.mark.parametrize("packs", [False, True])
async def test_a_long_reply_comes_whole_and_in_bounded_pieces(packs):
    body = b"0123456789" * 1_000_000
    with serving(sized(gzip.compress(body), GZIP) if packs else sized(body)) as server:
        client, pieces = ModelServerClient(Address(server.url)), []
        reply = await client.send(server.url, {}, None, 20)
        async for piece in reply.pieces():
            pieces.append(piece)
            for _ in range(50):  # a slow reader
                await asyncio.sleep(0)
        await reply.close()
        await client.connections.close()
    assert b"".join(pieces) == body
    assert max(map(len, pieces)) < 2_000_000


async def test_the_request_names_its_host_and_quotes_its_path():
    with serving(sized()) as server:
        url = f"http://localhost:{server.port}/bücher/a%2Fb/v1?api-version=1"
        await ask(server, base_url=url, headers={"user-agent": "mine"})
    first, *headers = server.heads[0].split("|")
    assert first == "POST /b%C3%BCcher/a%2Fb/v1/chat/completions?api-version=1 HTTP/1.1"
    named = [line for line in headers if line.startswith(("Host", "User-Agent"))]
    assert named == [f"Host: localhost:{server.port}", "User-Agent: mine"]


async def test_a_header_with_a_line_break_is_not_sent():
    with serving(sized()) as server, pytest.raises(ConfigError, match="'X-Team' needs"):
        await ModelServerClient(Address(server.url)).send(server.url, {"X-Team": "a\nb"}, None, 20)
    assert server.connections == 0
