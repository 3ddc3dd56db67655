"""The HTTP server on loopback that another program's calls or spans come to."""

from __future__ import annotations

import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from aiohttp import web

from workbench.core.errors import UsageError


@asynccontextmanager
async def listening(
    handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]],
    port: int,
    last_seconds: float,
) -> AsyncIterator[int]:
    """Serve on loopback, and give the port. At the end, requests get `last_seconds` to finish.

    A fixed `port` is no secret, so there a request of a web page is turned away.
    """

    async def guarded(incoming: web.BaseRequest) -> web.StreamResponse:
        if _is_foreign(incoming.headers.get("Host", ""), incoming.headers.get("Origin")):
            return web.Response(status=403, text="workbench answers only on 127.0.0.1.")
        return await handle(incoming)

    # The terminal is the program's, and a logged request would show the path.
    silent = logging.Logger("workbench.proxy", logging.CRITICAL)
    server = web.Server(
        guarded if port else handle, handler_cancellation=True, access_log=None, logger=silent
    )
    runner = web.ServerRunner(server, shutdown_timeout=last_seconds)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, "127.0.0.1", port, backlog=1024).start()
        except OSError as error:
            why = os.strerror(error.errno) if error.errno else error
            advice = " If another `workbench debug` has it, use that one, or give --port." * bool(
                port
            )
            raise UsageError(f"Cannot listen on 127.0.0.1:{port}: {why}.{advice}") from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


def _is_foreign(host: str, origin: str | None) -> bool:
    """Whether a request names another site, as that of a web page does after DNS rebinding."""
    try:
        hosts = [urlsplit(url).hostname for url in (f"//{host}", origin) if url is not None]
    except ValueError:
        return True
    return not all(name in ("127.0.0.1", "localhost", "::1") for name in hosts)
