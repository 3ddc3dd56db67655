"""One connection to a server, from its start to its end. Importing this loads the SDK."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import anyio
from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from workbench.core.errors import ToolError
from workbench.core.secrets import redact_error
from workbench.tools.mcp.endpoints import Program, Remote
from workbench.tools.mcp.tool_list import Lister, ToolListing
from workbench.tools.mcp.transports import Http, Stdio

T = TypeVar("T")
_HTTP_FAILURE = "Server returned an error response"  # the SDK's words for a bare HTTP status

# With no handler, logging prints the SDK's tracebacks across the screen.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class EndedError(Exception):
    """The connection is gone. The message continues a sentence that begins with the server."""


class UnansweredError(Exception):
    """Something in front of the server, such as a gateway, failed a call. Worded likewise."""


class McpConnection:
    """The SDK's client must be entered and left by one task, so a task holds it for the others."""

    def __init__(self, place: Program | Remote) -> None:
        self._scope = anyio.CancelScope()
        self._transport = Http(place) if isinstance(place, Remote) else Stdio(place, self.stop)
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._error: BaseException | None = None
        self._lister = Lister()
        self.announces_changes = False
        """Whether the server has ever said that its list of tools changed."""
        self.ended = asyncio.create_task(self._hold())
        """Gives the reason, once the server's process is gone too."""

    def stop(self) -> None:
        self._scope.cancel()

    def last_words(self) -> str:
        return self._transport.last_words()

    async def list_tools(self) -> ToolListing:
        """Return the tools. A server that cannot list them is of no use, and is let go."""
        try:
            return await self._ask(self._lister.listing)
        except (MCPError, ValueError) as error:
            self._error = error
        self.stop()
        raise EndedError(await asyncio.shield(self.ended))

    async def call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        try:
            return await self._ask(lambda client: client.call_tool(name, arguments))
        except MCPError as error:
            if error.error.message == _HTTP_FAILURE:
                raise UnansweredError(await self._transport.explain(error)) from None
            raise ToolError(redact_error(error.error.message), code="mcp_error") from None

    async def _ask(self, request: Callable[[Client], Awaitable[T]]) -> T:
        async def send() -> T:
            return await request(await asyncio.shield(self._client))

        if not self._scope.cancel_called:
            asking = asyncio.create_task(send())
            try:
                await asyncio.wait([asking, self.ended], return_when=asyncio.FIRST_COMPLETED)
                if asking.done():
                    return asking.result()
            except (ConnectionClosedError, SessionNotFoundError):
                self.stop()
            finally:
                asking.cancel()
        raise EndedError(await asyncio.shield(self.ended))

    async def _hear(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.announces_changes = True

    async def _hold(self) -> str:
        try:
            with self._scope:
                # Results are shown as they came, and listings are asked for to see who is there.
                client = Client(
                    self._transport.streams(),
                    validate_tool_results=False,
                    cache=None,
                    middleware=[self._lister],
                    message_handler=self._hear,
                )
                async with client:
                    self._client.set_result(client)
                    await anyio.sleep_forever()
        except Exception as error:
            self._error = self._error or _innermost(error)
        self.stop()
        return await self._transport.explain(self._error)


def _innermost(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
