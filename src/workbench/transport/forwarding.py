"""The client with which the proxy passes on another program's requests, just as they are.

It follows no redirect and keeps no cookie. Only connecting has a time limit, since the program has
its own. Its faults are NetworkErrors, also those of a reply's pieces.
"""

from __future__ import annotations

import asyncio
import ssl
import time
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from string import punctuation
from typing import TypeAlias
from urllib.parse import quote, urlsplit
from urllib.request import getproxies

from workbench.transport.address import Address
from workbench.transport.clients import CONNECT_SECONDS, new_client, new_ssl_context, uses_proxies
from workbench.transport.connection import Connection, inflated, is_deflated
from workbench.transport.errors import NetworkError, connection_error
from workbench.transport.reuse import closes_after, retire_connection

_Headers: TypeAlias = Sequence[tuple[bytes, bytes]]
_Content: TypeAlias = bytes | AsyncIterator[bytes]
Response: TypeAlias = tuple[int, list[tuple[str, str]], AsyncIterator[bytes]]
"""The status, the headers with their names in lower case, and the pieces of the body.

If the body came as gzip or deflate, that is undone, and the headers no longer tell of it.
"""

_IDLE_SECONDS = 4  # many servers close an idle connection after five
_NEXT_ADDRESS_SECONDS = 0.25  # so that a host whose IPv6 does not work is still reached


def forwarding_client(address: Address) -> DirectClient | ProxiedClient:
    """A general client would take longer over a call than all the rest of the forwarding."""
    is_proxied = uses_proxies(address) and getproxies().keys() & {"http", "https", "all"}
    return ProxiedClient(address) if is_proxied else DirectClient(address)


class DirectClient:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._tls = new_ssl_context() if address.is_secure else None
        self._idle: deque[tuple[float, Connection]] = deque()  # the latest last
        self._is_closed = False
        self._port = urlsplit(address.site).port or (443 if address.is_secure else 80)

    @asynccontextmanager
    async def send(
        self, method: str, url: str, headers: _Headers, content: _Content
    ) -> AsyncIterator[Response]:
        """`url` is on the client's own server. With an open connection, it is sent at once."""
        connection = self._take_idle() or await self._connect()
        may_stay = False
        try:
            head, content = self._framed(method, url, headers, content)
            connection.send(head, content, wants_body=method != "HEAD")
            status, received = await connection.head()
            may_stay = not closes_after(dict(received))
            yield _plain(status, received, connection)
        finally:
            if may_stay and connection.is_reusable and not self._is_closed:
                self._idle.append((time.monotonic(), connection))
            else:
                connection.close()

    async def close(self) -> None:
        self._is_closed = True
        while self._idle:
            self._idle.pop()[1].close()
        await asyncio.sleep(0)  # the sockets close in the loop's next round

    def _framed(
        self, method: str, url: str, headers: _Headers, content: _Content
    ) -> tuple[bytes, _Content]:
        """The program has quoted its path. A base address with an accent is not quoted."""
        site = self._address.site
        target = quote(url[len(site) :], punctuation, errors="surrogateescape")
        host = site.partition("://")[2].removesuffix(":443" if self._tls else ":80")
        lines = [f"{method} {target} HTTP/1.1".encode(), b"Host: " + _as_ascii(host)]
        lines += map(b": ".join, headers)
        if not any(name.lower() == b"content-length" for name, _ in headers):
            if not isinstance(content, bytes):
                lines.append(b"Transfer-Encoding: chunked")
                content = _chunked(content)
            elif content or method not in ("GET", "HEAD"):
                lines.append(b"Content-Length: %d" % len(content))
        return b"\r\n".join(lines) + b"\r\n\r\n", content

    def _take_idle(self) -> Connection | None:
        too_old = time.monotonic() - _IDLE_SECONDS
        while self._idle and self._idle[0][0] < too_old:
            self._idle.popleft()[1].close()
        while self._idle:
            if (connection := self._idle.pop()[1]).is_reusable:  # else its server has closed it
                return connection
        return None

    async def _connect(self) -> Connection:
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                _, connection = await asyncio.get_running_loop().create_connection(
                    Connection,
                    self._address.host,
                    self._port,
                    ssl=self._tls,
                    happy_eyeballs_delay=None
                    if self._address.is_loopback
                    else _NEXT_ADDRESS_SECONDS,
                )
        except TimeoutError:
            raise NetworkError("unreachable", "it did not answer in time") from None
        except (OSError, UnicodeError) as error:
            raise connection_error(error) from None
        return connection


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
