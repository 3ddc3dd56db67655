"""The connections of one event loop to one server, each used for one request after another."""

from __future__ import annotations

import asyncio
import math
import re
import ssl
import time
from collections import deque
from string import punctuation
from urllib.parse import quote, urlsplit

from workbench.transport.address import Address
from workbench.transport.clients import CONNECT_SECONDS
from workbench.transport.connection import ServerConnection
from workbench.transport.errors import connect_failure

_IDLE_SECONDS = 4  # many servers close an idle connection after five
_NEXT_ADDRESS_SECONDS = 0.25  # so that a host whose IPv6 does not work is still reached


class ServerConnections:
    """There are as many as there are open requests. Faults are NetworkErrors."""

    def __init__(
        self, address: Address, tls: ssl.SSLContext | None, most_idle: float = math.inf
    ) -> None:
        self._address = address
        self._tls = tls
        self._most_idle = most_idle
        self._idle: deque[tuple[float, ServerConnection]] = deque()  # the latest last
        self._is_closed = False
        parts, usual_port = urlsplit(address.site), 443 if address.is_secure else 80
        self._port = parts.port or usual_port
        self._is_named = not re.fullmatch(r"[\d.]+|.*:.*", address.host)
        self.host = parts.netloc.removesuffix(f":{usual_port}")
        """For the Host header."""

    def request_line(self, method: str, url: str) -> str:
        """A path may be quoted already. A base address with an accent is not."""
        target = quote(url[len(self._address.site) :], punctuation, errors="surrogateescape")
        return f"{method} {target} HTTP/1.1"

    async def take(self, connect_seconds: float = CONNECT_SECONDS) -> ServerConnection:
        """An idle connection is returned at once."""
        too_old = time.monotonic() - _IDLE_SECONDS
        while self._idle and self._idle[0][0] < too_old:
            self._idle.popleft()[1].close()
        while self._idle:
            connection = self._idle.pop()[1]
            if connection.is_reusable and connection.is_quiet:
                return connection
            connection.close()
        return await self._connect(connect_seconds)

    def give_back(self, connection: ServerConnection, *, may_stay: bool) -> bool:
        """Return whether it is kept. If not, its socket closes in the loop's next round."""
        if not (may_stay and connection.is_reusable) or self._is_closed:
            connection.close()
            return False
        self._idle.append((time.monotonic(), connection))
        if len(self._idle) > self._most_idle:
            self._idle.popleft()[1].close()
        return True

    async def close(self) -> None:
        self._is_closed = True
        while self._idle:
            self._idle.pop()[1].close()
        await asyncio.sleep(0)

    async def _connect(self, seconds: float) -> ServerConnection:
        try:
            async with asyncio.timeout(seconds):
                _, connection = await asyncio.get_running_loop().create_connection(
                    ServerConnection,
                    self._address.host,
                    self._port,
                    ssl=self._tls,
                    happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS if self._is_named else None,
                )
        except (OSError, UnicodeError) as error:  # the latter for a name such as a..b
            raise connect_failure(error) from None
        return connection
