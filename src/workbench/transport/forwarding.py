"""The client with which the proxy passes on another program's requests, just as they are.

It follows no redirect and keeps no cookie. Only connecting has a time limit, since the program has
its own. Its faults are NetworkErrors, also those of a reply's pieces.
"""

from __future__ import annotations

import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import TypeAlias
from urllib.request import getproxies

import aiohttp
from yarl import URL

from workbench.transport.address import Address
from workbench.transport.clients import CONNECT_SECONDS, new_client, new_ssl_context, uses_proxies
from workbench.transport.errors import connection_error

_Headers: TypeAlias = Sequence[tuple[bytes, bytes]]
_Content: TypeAlias = bytes | AsyncIterator[bytes]
Response: TypeAlias = tuple[int, list[tuple[str, str]], AsyncIterator[bytes]]
"""The status, the headers with their names in lower case, and the pieces of the body."""

_IDLE_SECONDS = 4  # many servers close an idle connection after five
_LONGEST_HEADER = 100_000


def forwarding_client(address: Address) -> DirectClient | ProxiedClient:
    """aiohttp takes a third of httpx's time for a call, but knows neither SOCKS nor ALL_PROXY."""
    is_proxied = uses_proxies(address) and getproxies().keys() & {"http", "https", "all"}
    return ProxiedClient(address) if is_proxied else DirectClient(address)


class DirectClient:
    def __init__(self, address: Address) -> None:
        self._tls = new_ssl_context() if address.is_secure else None
        self._session: aiohttp.ClientSession | None = None  # it needs the running loop

    @asynccontextmanager
    async def send(
        self, method: str, url: str, headers: _Headers, content: _Content
    ) -> AsyncIterator[Response]:
        self._session = self._session or self._new_session()
        texts = [
            (name.decode("latin-1"), value.decode(errors="replace")) for name, value in headers
        ]
        try:
            response = await self._session.request(
                method, _as_url(url), headers=texts, data=content or None, allow_redirects=False
            )
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise connection_error(error) from None
        async with response:
            received = [(name.lower(), value) for name, value in response.headers.items()]
            yield response.status, received, _pieces(response.content)

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _new_session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, ssl=self._tls or True, keepalive_timeout=_IDLE_SECONDS
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Content-Type", "User-Agent"),
            timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS),
            max_field_size=_LONGEST_HEADER,
        )


def _as_url(url: str) -> URL:
    """The program has quoted its path. A base address with a space or an accent is not quoted."""
    return URL(url, encoded=url.isascii() and " " not in url)


async def _pieces(body: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    try:
        while piece := await body.readany():
            yield piece
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
        if rest := body._read_nowait(-1):  # every public method would raise, and so lose it
            yield rest
        raise connection_error(error) from None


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
                async for piece in response.aiter_bytes():
                    yield piece
            except (httpx2.HTTPError, ssl.SSLError) as error:
                raise connection_error(error) from None

        async with aclosing(response):
            yield response.status_code, response.headers.multi_items(), pieces()

    async def close(self) -> None:
        await self._client.aclose()
