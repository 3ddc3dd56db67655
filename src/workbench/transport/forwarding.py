"""The client with which the proxy passes on another program's requests, just as they are.

It follows no redirect and keeps no cookie. Only connecting has a time limit, since the program has
its own. Its faults are NetworkErrors, also those of a reply's pieces.
"""

from __future__ import annotations

import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import TypeAlias

from workbench.transport.address import Address
from workbench.transport.clients import is_proxied, new_client, new_ssl_context
from workbench.transport.connection import inflated, is_deflated
from workbench.transport.errors import connection_error
from workbench.transport.keep_alive import ServerConnections
from workbench.transport.reuse import closes_after, retire_connection

_Headers: TypeAlias = Sequence[tuple[bytes, bytes]]
_Content: TypeAlias = bytes | AsyncIterator[bytes]
Response: TypeAlias = tuple[int, list[tuple[str, str]], AsyncIterator[bytes]]
"""The status, the headers with their names in lower case, and the pieces of the body.

If the body came as gzip or deflate, that is undone, and the headers no longer tell of it.
"""


def forwarding_client(address: Address) -> DirectClient | ProxiedClient:
    """A general client would take longer over a call than all the rest of the forwarding."""
    return ProxiedClient(address) if is_proxied(address) else DirectClient(address)


class DirectClient:
    def __init__(self, address: Address) -> None:
        tls = new_ssl_context() if address.is_secure else None
        self._connections = ServerConnections(address, tls)

    @asynccontextmanager
    async def send(
        self, method: str, url: str, headers: _Headers, content: _Content
    ) -> AsyncIterator[Response]:
        """`url` is on the client's own server. With an open connection, it is sent at once."""
        connection = await self._connections.take()
        may_stay = False
        try:
            head, content = self._framed(method, url, headers, content)
            connection.send(head, content, wants_body=method != "HEAD")
            status, received = await connection.head()
            may_stay = not closes_after(dict(received))
            yield _plain(status, received, connection)
        finally:
            self._connections.give_back(connection, may_stay=may_stay)

    async def close(self) -> None:
        await self._connections.close()

    def _framed(
        self, method: str, url: str, headers: _Headers, content: _Content
    ) -> tuple[bytes, _Content]:
        first, host = self._connections.request_line(method, url), self._connections.host
        lines = [first.encode(), b"Host: " + _as_ascii(host)]
        lines += map(b": ".join, headers)
        if not any(name.lower() == b"content-length" for name, _ in headers):
            if not isinstance(content, bytes):
                lines.append(b"Transfer-Encoding: chunked")
                content = _chunked(content)
            elif content or method not in ("GET", "HEAD"):
                lines.append(b"Content-Length: %d" % len(content))
        return b"\r\n".join(lines) + b"\r\n\r\n", content


def _as_ascii(host: str) -> bytes:
    if host.isascii():
        return host.encode()
    name, colon, port = host.partition(":")
    return name.encode("idna") + f"{colon}{port}".encode()


async def _chunked(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    async for piece in pieces:
        if piece:
            yield b"%x\r\n%b\r\n" % (len(piece), piece)
    yield b"0\r\n\r\n"


def _plain(status: int, headers: list[tuple[str, str]], pieces: AsyncIterator[bytes]) -> Response:
    if not is_deflated(dict(headers).get("content-encoding", "")):
        return status, headers, pieces
    kept = [header for header in headers if header[0] not in ("content-encoding", "content-length")]
    return status, kept, inflated(pieces)


class ProxiedClient:
    def __init__(self, address: Address) -> None:
        import httpx2

        self._client = new_client(httpx2.AsyncClient, address)

    @asynccontextmanager
    async def send(
        self, method: str, url: str, headers: _Headers, content: _Content
    ) -> AsyncIterator[Response]:
        import httpx2

        try:
            sent = httpx2.Request(method, url, headers=headers, content=content)
            response = await self._client.send(sent, stream=True)
        except (httpx2.HTTPError, httpx2.InvalidURL, ssl.SSLError) as error:
            raise connection_error(error) from None

        async def pieces() -> AsyncIterator[bytes]:
            try:
                async for piece in response.aiter_raw():
                    yield piece
            except (httpx2.HTTPError, ssl.SSLError) as error:
                raise connection_error(error) from None

        if closes_after(response.headers):
            retire_connection(response)
        async with aclosing(response):
            yield _plain(response.status_code, response.headers.multi_items(), pieces())

    async def close(self) -> None:
        await self._client.aclose()
