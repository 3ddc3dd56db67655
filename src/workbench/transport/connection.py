"""One HTTP/1.1 connection to a server, which carries one request at a time. llhttp reads it."""

from __future__ import annotations

import asyncio
import select
import sys
import time
import zlib
from collections import deque
from collections.abc import AsyncIterator
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from workbench.transport.errors import NetworkError, connection_error

_LONGEST_HEAD = 1_000_000
_BUFFER_BYTES = 256_000  # with more of a body waiting, the server has to wait too
_ZLIB_ENCODINGS = ("gzip", "x-gzip", "deflate")


class ServerConnection(asyncio.Protocol):
    """After `send` and `head`, the body is this object's iteration. Faults are NetworkErrors."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._parser = HttpResponseParser(self)
        # Other clients accept these, such as bare line feeds, so some servers send them.
        self._parser.set_dangerous_leniencies(
            lenient_chunked_length=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )
        self._waiter: asyncio.Future[None] | None = None
        self._writable = asyncio.Event()
        self._writable.set()
        self._upload: asyncio.Task[None] | None = None
        self._fault: NetworkError | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._heard_at = 0.0
        self._wants_body = True
        self._await_reply()
        self._is_complete = True

    def _await_reply(self) -> None:
        self._status = self._framing_bytes = self._unread_bytes = 0
        self._headers: list[tuple[str, str]] = []
        self._body: deque[bytes] = deque()
        self._is_complete = self._keeps_alive = False

    @property
    def is_reusable(self) -> bool:
        if not self._keeps_alive or self._fault or self._upload or self._body:
            return False
        return not (self._transport.is_closing() or self._transport.get_write_buffer_size())

    @property
    def is_quiet(self) -> bool:
        """Ask the socket itself: a loop that was blocked has not yet heard that the server left."""
        socket = self._transport.get_extra_info("socket")
        if sys.platform == "win32":
            return not select.select([socket], [], [], 0)[0]
        poll = select.poll()
        poll.register(socket, select.POLLIN)
        return not poll.poll(0)

    def send(self, head: bytes, content: bytes | AsyncIterator[bytes], *, wants_body: bool) -> None:
        """`content` is sent as it is, so it must be framed as `head` says."""
        self._await_reply()
        self._wants_body = wants_body
        if isinstance(content, bytes):
            self._transport.write(head + content)
        else:
            self._transport.write(head)
            self._upload = asyncio.create_task(self._send_pieces(content))

    def limit_silence(self, seconds: float) -> None:
        """Fail the request just sent if nothing moves for that long, in either direction."""
        self._check_silence(seconds, None)

    def _check_silence(self, seconds: float, unsent_before: int | None) -> None:
        """One timer serves a whole reply, since a new one for each piece would be slow."""
        now, unsent = time.monotonic(), self._transport.get_write_buffer_size()
        if unsent != unsent_before or self._unread_bytes > _BUFFER_BYTES:
            self._heard_at = now
        if (left := self._heard_at + seconds - now) > 0:
            self._timer = self._loop.call_later(left, self._check_silence, seconds, unsent)
        else:
            self._fail(NetworkError("timeout", "it did not answer in time"))

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    async def _send_pieces(self, pieces: AsyncIterator[bytes]) -> None:
        """It runs beside the reading, since a server may refuse a request before it has it all."""
        try:
            async for piece in pieces:
                await self._writable.wait()
                self._transport.write(piece)
        except Exception as error:
            self._fail(connection_error(error))
        else:
            self._upload = None

    async def head(self) -> tuple[int, list[tuple[str, str]]]:
        """Return the status, and the headers with their names in lower case."""
        while not self._status:
            await self._more()
        return self._status, self._headers

    def __aiter__(self) -> ServerConnection:
        return self

    async def __anext__(self) -> bytes:
        while not self._body:
            if self._is_complete:
                raise StopAsyncIteration
            await self._more()
        piece = b"".join(self._body)
        self._body.clear()
        self._make_room()
        return piece

    async def chunks(self) -> AsyncIterator[bytes]:
        """Yield the body as the server cut it, while iteration joins all that has come."""
        body = self._body
        while body or not self._is_complete:
            if not body:
                await self._more()
            while body:
                yield body.popleft()
            self._make_room()

    def _make_room(self) -> None:
        if self._unread_bytes > _BUFFER_BYTES and not self._fault:
            self._heard_at = time.monotonic()
            self._transport.resume_reading()
        self._unread_bytes = 0

    def close(self) -> None:
        self._stop_timer()
        if self._upload:
            self._upload.cancel()
        self._transport.abort()  # `close` would wait for the server's part in ending TLS

    def _more(self) -> asyncio.Future[None]:
        if self._fault:
            raise self._fault
        self._waiter = self._loop.create_future()
        return self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _fail(self, fault: NetworkError) -> None:
        self._fault = self._fault or fault
        self.close()
        self._wake()

    # asyncio calls these.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._heard_at = time.monotonic()
        self._framing_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            self._fail(NetworkError("broken", f"its reply is not valid HTTP ({error})"))
            return
        if self._unread_bytes > _BUFFER_BYTES:
            self._transport.pause_reading()
        elif self._framing_bytes > _LONGEST_HEAD:
            self._fail(NetworkError("broken", "the headers of its reply do not end"))
        self._wake()

    def eof_received(self) -> None:
        self.connection_lost(None)  # that would wait for TLS to end, and for all to be sent

    def connection_lost(self, error: Exception | None) -> None:
        named = dict(self._headers)
        is_framed = "content-length" in named or "chunked" in named.get("transfer-encoding", "")
        if self._status and not (is_framed or error or self._fault):
            self._is_complete = True
        self._fail(connection_error(error or ConnectionError()))

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    # The parser calls these.

    def on_message_begin(self) -> None:
        if self._is_complete:  # such as a 408 before an idle connection is closed
            raise ValueError("a reply that no request waits for")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._status:  # else it is a trailer
            self._headers.append((name.decode().lower(), value.decode(errors="replace").strip()))

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) < 200:
            self._headers = []
        else:
            self._status, self._is_complete = status, not self._wants_body

    def on_body(self, piece: bytes) -> None:
        if self._wants_body:
            self._body.append(piece)
            self._framing_bytes, self._unread_bytes = 0, self._unread_bytes + len(piece)

    def on_message_complete(self) -> None:
        if self._status:
            self._is_complete, self._keeps_alive = True, self._parser.should_keep_alive()
            self._stop_timer()


def is_deflated(encoding: str) -> bool:
    return encoding.lower() in _ZLIB_ENCODINGS


async def inflated(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Undo gzip or deflate, in pieces that stay small however well the reply compresses."""
    inflater = None
    try:
        async for piece in pieces:
            if inflater is None:  # some servers send deflate without its wrapper
                is_wrapped = piece[0] == 0x1F or piece[0] & 0x0F == zlib.DEFLATED
                inflater = zlib.decompressobj(
                    zlib.MAX_WBITS + 32 if is_wrapped else -zlib.MAX_WBITS
                )
            plain = b""
            while piece or (plain and not inflater.eof):
                if inflater.eof:  # a stream may be compressed event by event
                    inflater = zlib.decompressobj(zlib.MAX_WBITS + 32)
                if plain := inflater.decompress(piece, _BUFFER_BYTES):
                    yield plain
                piece = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
        if inflater and not inflater.eof:
            raise zlib.error
    except zlib.error:
        raise NetworkError("broken", "its reply is not compressed as it says") from None
