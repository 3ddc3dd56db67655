"""Requests on connections of our own, since httpx would take half of a call's time.

They follow no redirect and keep no cookie. A server behind a proxy is left to httpx.
"""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from functools import partial
from importlib import import_module

from workbench.core.errors import ConfigError
from workbench.transport.address import Address
from workbench.transport.clients import (
    CONNECT_SECONDS,
    IDLE_CONNECTIONS,
    is_proxied,
    shared_ssl_context,
)
from workbench.transport.connection import ServerConnection, inflated, is_deflated
from workbench.transport.keep_alive import ServerConnections
from workbench.transport.pool import pooled
from workbench.transport.replies import HEADERS, HttpReply, HttpRequest
from workbench.transport.reuse import closes_after

_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+: [\t -~]*", re.ASCII)


async def send(request: HttpRequest, client: None) -> HttpReply:
    address = request.address
    own = await pooled((address.site, "direct"), partial(_client_for, address), _close)
    if own is None:
        from workbench.transport import httpx_client

        return await httpx_client.send(request, None)
    return await own.send(request.url, request.headers, request.body, request.timeout)


def _client_for(address: Address) -> ModelServerClient | None:
    if is_proxied(address) or not address.host.isascii():  # Python's own IDNA is outdated
        import_module("workbench.transport.httpx_client")  # here, off the event loop
        return None
    return ModelServerClient(address)


async def _close(client: ModelServerClient | None) -> None:
    if client:
        await client.connections.close()


class ModelServerClient:
    def __init__(self, address: Address) -> None:
        tls = shared_ssl_context() if address.is_secure else None
        self.connections = ServerConnections(address, tls, IDLE_CONNECTIONS)
        self._headers = {"Host": self.connections.host, "Accept-Encoding": "gzip", **HEADERS}

    async def send(
        self, url: str, headers: Mapping[str, str], body: bytes | None, timeout: float
    ) -> HttpReply:
        """POST `body`, or GET. Names of `headers` are in title case. `timeout` is for silence."""
        connections, headers = self.connections, {**self._headers, **headers}
        if body is not None:
            headers["Content-Length"] = str(len(body))
        head = _head(connections.request_line("GET" if body is None else "POST", url), headers)
        connection = await connections.take(min(timeout, CONNECT_SECONDS))
        try:
            connection.send(head, body or b"", wants_body=True)
            connection.limit_silence(timeout)
            status, received = await connection.head()
        except BaseException:
            connection.close()
            raise
        return _DirectReply(status, dict(received), headers, connection, connections)


class _DirectReply(HttpReply):
    def __init__(
        self,
        status: int,
        headers: Mapping[str, str],
        sent_headers: Mapping[str, str],
        connection: ServerConnection,
        home: ServerConnections,
    ) -> None:
        super().__init__(status, headers, sent_headers)
        self._connection = connection
        self._home = home

    def pieces(self) -> AsyncIterator[bytes]:
        chunks = self._connection.chunks()
        return inflated(chunks) if is_deflated(self.headers.get("content-encoding", "")) else chunks

    async def close(self) -> None:
        if not self._home.give_back(self._connection, may_stay=not closes_after(self.headers)):
            await asyncio.sleep(0)  # to hang up now, since the caller may block the loop next


def _head(request_line: str, headers: Mapping[str, str]) -> bytes:
    lines = [f"{name}: {value}" for name, value in headers.items()]
    for name, line in zip(headers, lines, strict=True):
        if not _HEADER.fullmatch(line):
            raise ConfigError(f"The header {name!r} needs a plain name and a line of ASCII text.")
    return "\r\n".join([request_line, *lines, "\r\n"]).encode()
