"""The HTTP server on loopback that another program's calls or spans come to."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from urllib.parse import urlsplit

from workbench.core.errors import UsageError
from workbench.interop.incoming import ClientConnection, Incoming


@asynccontextmanager
async def listening(
    handle: Callable[[Incoming], Awaitable[None]],
    port: int,
    last_seconds: float,
) -> AsyncIterator[int]:
    """Serve on loopback, and give the port. At the end, requests get `last_seconds` to finish.

    A fixed `port` is no secret, so there a request of a web page is turned away.
    """

    async def guarded(incoming: Incoming) -> None:
        if _is_foreign(incoming.named.get("host", ""), incoming.named.get("origin")):
            await incoming.respond(403, b"workbench answers only on 127.0.0.1.")
        else:
            await handle(incoming)

    opened: set[ClientConnection] = set()
    connect = partial(ClientConnection, guarded if port else handle, opened)
    try:
        loop = asyncio.get_running_loop()
        server = await loop.create_server(connect, "127.0.0.1", port, backlog=1024)
    except OSError as error:
        why = os.strerror(error.errno) if error.errno else error
        advice = " If another `workbench debug` has it, use that one, or give --port."
        raise UsageError(
            f"Cannot listen on 127.0.0.1:{port}: {why}.{advice * bool(port)}"
        ) from None
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()
        try:
            if tasks := [each.task for each in opened if each.task]:
                await asyncio.wait(tasks, timeout=last_seconds)
        finally:
            while opened:  # a connection that is lost cancels its handler
                for connection in opened:
                    connection.transport.abort()
                await asyncio.sleep(0)


def _is_foreign(host: str, origin: str | None) -> bool:
    """Whether a request names another site, as that of a web page does after DNS rebinding."""
    try:
        hosts = [urlsplit(url).hostname for url in (f"//{host}", origin) if url is not None]
    except ValueError:
        return True
    return not all(name in ("127.0.0.1", "localhost", "::1") for name in hosts)
