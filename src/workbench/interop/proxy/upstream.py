"""The real server, to which the proxy forwards."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from workbench.core.concurrency import in_thread
from workbench.interop.proxy.exchange import Reply, Request
from workbench.models.prices import PriceList
from workbench.protocols.failures import AttemptError, cut_short
from workbench.transport.address import Address, joined
from workbench.transport.errors import NetworkError
from workbench.transport.forwarding import forwarding_client


class Upstream:
    """Sends each request once, follows no redirect, and keeps no cookie."""

    is_recording = False

    def __init__(self, base_url: str) -> None:
        self._address = address = Address(base_url)
        self.url = address.url
        self.is_public = address.is_secure and not address.is_loopback
        self._client = forwarding_client(address)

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
        url = joined(address.url, request.path) + (query and f"?{query}")
        has_replied = False
        try:
            async with self._client.send(request.method, url, headers, request.content) as response:
                has_replied = True
                yield Reply(*response)
        except NetworkError as error:
            if has_replied:
                raise cut_short() from None
            message = f"workbench record cannot reach {address.url}: {error}"
            raise AttemptError(message, code="unreachable", status=502, transient=True) from None

    async def close(self) -> None:
        await self._client.close()
