"""Clients kept for reuse. Each belongs to one event loop, and closes when that shuts down."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Hashable
from typing import Any, TypeVar

from workbench.core import forks
from workbench.core.concurrency import in_thread

_Client = TypeVar("_Client")


async def pooled(
    key: Hashable, make: Callable[[], _Client], close: Callable[[_Client], Awaitable[None]]
) -> _Client:
    """Return the running loop's client for `key`. `make` may block."""
    loop = asyncio.get_running_loop()
    if loop not in _by_loop:
        for other in list(_by_loop):
            if other.is_closed():  # without shutting down: its sockets go with their objects
                _by_loop.pop(other, None)
        _by_loop[loop] = _LoopClients()
    return await _by_loop[loop].client(key, make, close)


class _LoopClients:
    def __init__(self) -> None:
        self._clients: dict[Hashable, tuple[Any, Callable[[Any], Awaitable[None]]]] = {}
        self._lock = asyncio.Lock()
        self._lifetime: AsyncGenerator[None] | None = None

    async def client(
        self,
        key: Hashable,
        make: Callable[[], _Client],
        close: Callable[[_Client], Awaitable[None]],
    ) -> _Client:
        if key not in self._clients:
            async with self._lock:
                if self._lifetime is None:
                    self._lifetime = self._close_with_loop()
                    await anext(self._lifetime)
                if key not in self._clients:
                    self._clients[key] = await in_thread(make), close
        client: _Client = self._clients[key][0]
        return client

    async def _close_with_loop(self) -> AsyncGenerator[None]:
        """A loop has no hook for its end, but it closes the async generators that it started."""
        loop = asyncio.get_running_loop()
        try:
            yield
        finally:
            if _by_loop.get(loop) is self:
                del _by_loop[loop]
                for client, close in self._clients.values():
                    await close(client)


_by_loop: dict[asyncio.AbstractEventLoop, _LoopClients] = {}


def _forget_clients() -> None:
    """A child that used its parent's connections would read answers meant for another process."""
    forks.abandon(*_by_loop.items())
    _by_loop.clear()


forks.reset_in_child(_forget_clients)
