"""The real server, to which the proxy forwards."""

from __future__ import annotations

import ssl
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

import httpx2

from workbench.core.running import in_thread
from workbench.interop.proxy.exchange import Reply, Request
from workbench.models.prices import PriceList
from workbench.protocols.failures import AttemptError, cut_short
from workbench.transport.address import Address, joined
from workbench.transport.clients import new_client
from workbench.transport.errors import connection_error


class Upstream:
    """Sends each request once, follows no redirect, and keeps no cookie."""

    is_recording = False

    def __init__(self, base_url: str) -> None:
        self._address = address = Address(base_url)
        self.url = address.url
        self.is_public = address.is_secure and not address.is_loopback
        self._client = new_client(httpx2.AsyncClient, address)  # the program has its own time-out

    async def prepare(self) -> None:
        if self.is_public:
            await in_thread(PriceList("", None, self.url).load)

    def route(self, request: Request) -> Upstream:
        return self

    @asynccontextmanager
    async def answer(self, request: Request) -> AsyncIterator[Reply]:
        address = self._address
        query = "&".join(filter(None, (address.query[1:], request.query)))
        headers = [*request.headers, (b"Accept-Encoding", b"identity")]
        if address.login:
            headers = [header for header in headers if header[0].lower() != b"authorization"]
            headers.append((b"Authorization", f"Basic {address.login}".encode()))
        try:
            url = joined(address.url, request.path) + (query and f"?{query}")
            sent = httpx2.Request(request.method, url, headers=headers, content=request.content)
            response = await self._client.send(sent, stream=True)
        except (httpx2.HTTPError, httpx2.InvalidURL, ssl.SSLError) as error:
            message = f"workbench record cannot reach {address.url}: {connection_error(error)}"
            raise AttemptError(message, code="unreachable", status=502, transient=True) from None
        passed = response.headers.multi_items()
        if "content-encoding" in response.headers:  # although we asked for none; it is undone
            passed = [
                item for item in passed if item[0] not in ("content-encoding", "content-length")
            ]
        async with aclosing(response):
            try:
                yield Reply(response.status_code, passed, response.aiter_bytes())
            except (httpx2.HTTPError, ssl.SSLError):
                raise cut_short() from None

    async def close(self) -> None:
        await self._client.aclose()
