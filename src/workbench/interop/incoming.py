"""The HTTP/1.1 requests that come on one connection, and their replies. llhttp reads them.

A general server took longer over a request than reading and grouping its messages does.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from http.client import responses
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

from workbench.transport.connection import inflated, is_deflated

_LONGEST_HEAD = 1_000_000
_OFFERING = (b"connection", b"proxy-connection")
_BUFFER_BYTES = 256_000  # with more of a body waiting, the program has to wait too


class Incoming:
    """One request. Its reply is `start`, then `write` for each piece, or else just `respond`."""

    def __init__(self, connection: ClientConnection) -> None:
        self.method = self.target = ""
        self.headers: list[tuple[bytes, bytes]] = []
        self.named: dict[str, str] = {}
        """The headers by their names in lower case. Of a repeated one, the last."""
        self.has_started = False
        self._connection = connection
        self._body = bytearray()
        self._more: asyncio.Future[None] | None = None
        self._is_read = self._is_chunked = self._keeps_alive = self._is_old = False
        self._wants_body = True

    @property
    def has_body(self) -> bool:
        return "transfer-encoding" in self.named or self.named.get("content-length", "0") != "0"

    @property
    def is_deflated(self) -> bool:
        return is_deflated(self.named.get("content-encoding", ""))

    async def pieces(self) -> AsyncIterator[bytes]:
        """Yield the body as it was sent. If the program hangs up, its handler is cancelled."""
        while self._body or not self._is_read:
            if self._body:
                piece, self._body = bytes(self._body), bytearray()
                self._connection.transport.resume_reading()
                yield piece
            else:
                self._more = asyncio.get_running_loop().create_future()
                await self._more

    async def read(self, limit: int) -> bytes | None:
        """Return the body with gzip or deflate undone, or None if it is over `limit` bytes.

        A NetworkError means that it is not compressed as it says.
        """
        if int(self.named.get("content-length", 0)) > limit:
            return None
        if self._is_read and not self.is_deflated:
            data, self._body = self._body, bytearray()
            if len(data) > _BUFFER_BYTES:
                self._connection.transport.resume_reading()
        else:
            data = bytearray()
            async for piece in inflated(self.pieces()) if self.is_deflated else self.pieces():
                data += piece
                if len(data) > limit:
                    break
        return bytes(data) if len(data) <= limit else None

    def start(self, status: int, headers: Iterable[tuple[str, str]]) -> None:
        """`headers` have their names in lower case, and say nothing of the connection."""
        lines, has_length = [f"HTTP/1.1 {status} {responses.get(status, '')}"], False
        for name, value in headers:
            lines.append(f"{name}: {value}")
            has_length |= name == "content-length"
        self.has_started = True
        self._wants_body = self.method != "HEAD" and status not in (204, 304)
        self._is_chunked = self._wants_body and not (has_length or self._is_old)
        if self._is_chunked:
            lines.append("transfer-encoding: chunked")
        if not self._keeps_alive:
            lines.append("connection: close")
        self._connection.transport.write(("\r\n".join(lines) + "\r\n\r\n").encode(errors="replace"))

    async def write(self, piece: bytes) -> None:
        connection = self._connection
        if piece and self._wants_body and not connection.transport.is_closing():
            framed = b"%x\r\n%b\r\n" % (len(piece), piece) if self._is_chunked else piece
            connection.transport.write(framed)
            if not connection.writable.is_set():
                await connection.writable.wait()

    async def respond(self, status: int, body: bytes = b"", media_type: str = "text/plain") -> None:
        self.start(status, [("content-type", media_type), ("content-length", str(len(body)))])
        await self.write(body)

    def break_off(self) -> None:
        """Hang up after what has been written, so that the reply is seen not to be whole."""
        self._connection.transport.close()

    def _wake(self) -> None:
        if self._more and not self._more.done():
            self._more.set_result(None)


class ClientConnection(asyncio.Protocol):
    """Gives `handle` one request after the other. It is in `opened` until it has quite ended."""

    def __init__(
        self, handle: Callable[[Incoming], Awaitable[None]], opened: set[ClientConnection]
    ) -> None:
        self._handle, self._opened = handle, opened
        self.task: asyncio.Task[None] | None = None
        self.writable = asyncio.Event()
        self.writable.set()
        self._parser = HttpRequestParser(self)
        self._reading = Incoming(self)
        self._unanswered: deque[Incoming] = deque()
        self._head_bytes = 0

    async def _answer(self) -> None:
        transport = self.transport
        while self._unanswered and not transport.is_closing():
            incoming = self._unanswered[0]
            if incoming.named.get("expect", "").lower() == "100-continue":
                transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            try:
                await self._handle(incoming)
            except Exception as error:  # the terminal is the program's, so it goes to no log
                if incoming.has_started:
                    incoming.break_off()
                else:
                    await incoming.respond(
                        500, f"workbench failed: {type(error).__name__}".encode()
                    )
            if incoming._is_chunked and not transport.is_closing():
                transport.write(b"0\r\n\r\n")
            self._unanswered.popleft()
            transport.resume_reading()
            if incoming._is_read and not incoming._keeps_alive:
                transport.close()
        self.task = None

    # asyncio calls these.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._opened.add(self)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except HttpParserUpgrade as upgrade:
            self._read_without_upgrade(data[upgrade.args[0] :])
        except HttpParserError:
            self._refuse()
        else:
            self._head_bytes = 0 if self._reading.method else self._head_bytes + len(data)
            if self._head_bytes > _LONGEST_HEAD:
                self._refuse()
            elif len(self._unanswered) > 1:
                self.transport.pause_reading()

    def _read_without_upgrade(self, rest: bytes) -> None:
        """Java's client offers HTTP/2 with every request, and the parser then skips the body."""
        offer, method = self._reading, self._parser.get_method()
        if method == b"CONNECT":
            self._refuse()
            return
        lines = [b"%b %b HTTP/1.1" % (method, offer.target.encode(errors="surrogateescape"))]
        lines += (b": ".join(h) for h in offer.headers if h[0].lower() not in _OFFERING)
        self._parser = HttpRequestParser(self)
        self.data_received(b"\r\n".join([*lines, b"", rest]))

    def _refuse(self) -> None:
        if not (self._unanswered or (self._reading.has_started and not self._reading._is_read)):
            self.transport.write(b"HTTP/1.1 400 Bad Request\r\ncontent-length: 0\r\n\r\n")
        self.transport.close()

    def connection_lost(self, error: Exception | None) -> None:
        del self._parser, self._reading  # each refers back here, and would wait for the collector
        if self.task:
            self.task.cancel()
            self.task.add_done_callback(lambda _: self._opened.discard(self))
        else:
            self._opened.discard(self)

    def pause_writing(self) -> None:
        self.writable.clear()

    def resume_writing(self) -> None:
        self.writable.set()

    # The parser calls these.

    def on_message_begin(self) -> None:
        self._reading = Incoming(self)

    def on_url(self, part: bytes) -> None:
        self._reading.target += part.decode("ascii", "surrogateescape")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not (incoming := self._reading).method:  # else it is a trailer
            incoming.headers.append((name, value))
            incoming.named[name.decode().lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        incoming, parser = self._reading, self._parser
        if not parser.should_upgrade():
            incoming.method = parser.get_method().decode()
            incoming._is_old = parser.get_http_version() != "1.1"
            incoming._keeps_alive = parser.should_keep_alive() and not incoming._is_old
            self._unanswered.append(incoming)
            self.task = self.task or asyncio.create_task(self._answer())

    def on_body(self, piece: bytes) -> None:
        if self._unanswered:  # else it was refused unread. To hang up could lose the refusal.
            self._reading._body += piece
            if len(self._reading._body) > _BUFFER_BYTES:
                self.transport.pause_reading()
            self._reading._wake()

    def on_message_complete(self) -> None:
        incoming = self._reading
        incoming._is_read = True
        incoming._wake()
        if incoming.method and not (self._unanswered or incoming._keeps_alive):
            self.transport.close()
