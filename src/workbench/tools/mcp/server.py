"""An MCP server as a source of tools: started on first use, checked at each turn, restarted."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextvars
import re
import time
from collections.abc import Collection, Coroutine, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from workbench.core import forks, gate
from workbench.core.chat import ToolSpec
from workbench.core.concurrency import background_loop, in_thread, refuse_to_block_background_loop
from workbench.core.context import InvocationContext
from workbench.core.errors import ConfigError, ToolError, UsageError, suggest
from workbench.core.text import one_line
from workbench.storage.packages import needs_extra
from workbench.tools.mcp.conversion import read_result, tool_specs
from workbench.tools.mcp.endpoints import Program, Remote
from workbench.tools.mcp.tool_list import ToolListing
from workbench.tools.results import ReadableResult
from workbench.tools.safeguards import OUTCOME_UNKNOWN, call_key
from workbench.tools.tool import Tool, ToolRequest

if TYPE_CHECKING:
    from workbench.tools.mcp.connection import McpConnection

T = TypeVar("T")
DEFAULT_TIMEOUT = 60.0
DEFAULT_STARTUP_TIMEOUT = 30.0
_CLOSING_SECONDS = 8
_LISTING_SECONDS = 5
_MOST_UNANSWERED = 1_000


class McpServer:
    """The tools of one MCP server. Pass it as `tool_provider=`, and close it when done.

    Give `command` for a program that speaks on stdio, or `url` for streamable HTTP. Its tools need
    approval unless `trust` is true or names them; `tools` keeps only those named. Both take the
    server's own names, before which the model sees `prefix`. The server's `instructions` go into
    the system message. It works from any thread and loop.
    """

    def __init__(
        self,
        name: str,
        *,
        command: str | Sequence[str] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | Path | None = None,
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
        trust: bool | Collection[str] = False,
        tools: Collection[str] | None = None,
        prefix: str = "",
        instructions: bool = True,
        timeout: float = DEFAULT_TIMEOUT,
        startup_timeout: float = DEFAULT_STARTUP_TIMEOUT,
    ) -> None:
        self._place = _place(command, env, cwd, url, headers)
        if isinstance(trust, str) or isinstance(tools, str):
            raise ConfigError('trust and tools take a list of names, as in ["search"].')
        if not re.fullmatch(r"[A-Za-z0-9_-]{0,32}", prefix):
            raise ConfigError("prefix takes up to 32 letters, digits, '_' or '-'.")
        if not (timeout > 0 and startup_timeout > 0):
            raise ConfigError("timeout and startup_timeout must be numbers of seconds above 0.")
        self.name = name
        self.known_tools: tuple[Tool, ...] = ()
        """What it offered when last asked. Empty before its start, and while it is down."""
        self.problem: str | None = None
        """What is wrong with it at present."""
        self.left_out: tuple[str, ...] = ()
        """A message for each tool that it lists wrongly, and that is not offered."""
        self._sends_instructions = instructions
        self._listing = ToolListing()
        self._trust = trust
        self._wanted = tools
        self._prefix = prefix
        self._timeout = timeout
        self._startup_timeout = startup_timeout
        # Only the background loop touches these.
        self._connection: McpConnection | None = None
        self._endings: set[asyncio.Task[str]] = set()
        self._checking: asyncio.Task[None] | None = None
        self._is_up = False
        self._has_started = False
        self._is_slow = False
        self._is_closed = False
        self._was_forked = False
        self._unanswered: dict[tuple[str, str], tuple[str, float]] = {}
        """For each call that may still be running: its invocation, and until when it is held."""
        forks.reset_in_child(self._forget_parent)

    async def __call__(self, request: ToolRequest) -> list[Tool]:
        return await self.tools()

    async def tools(self) -> list[Tool]:
        """Return its tools, starting it if need be. Raise a ToolError if it is not to be had."""
        await self.check()
        if not self._is_up or len(self.known_tools) < len(set(self._wanted or ())):
            raise ToolError(self.problem or self._says("is closed."), code="mcp_unavailable")
        for message in filter(None, (self.problem, *self.left_out)):
            gate.warn(message)
        return list(self.known_tools)

    async def check(self, patience: float | None = None) -> None:
        """Start it or ask it again, which brings `known_tools` and `problem` up to date.

        With `patience`, any check but the first is waited for that many seconds at most, and not at
        all if the one before ran out of time. It goes on in the background.
        """
        await asyncio.wrap_future(_in_background(self._check(patience)))

    def start(self) -> None:
        """Begin a check, and do not wait for it."""
        _in_background(self._check(None))

    def close(self, *, wait: bool = True) -> None:
        """End the connection and the server's process. Closing again waits again."""
        closing = _in_background(self._close())
        try:
            refuse_to_block_background_loop()
        except UsageError:
            return
        if wait:
            concurrent.futures.wait([closing], _CLOSING_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *failure: object) -> None:
        await asyncio.wrap_future(_in_background(self._close()))

    async def _check(self, patience: float | None) -> None:
        if self._is_closed:
            return
        if self._checking is None or self._checking.done():
            self._checking = asyncio.create_task(self._list_tools())
        if patience is None or not self._has_started:
            await asyncio.wait([self._checking])
        elif not self._is_slow:
            _, late = await asyncio.wait([self._checking], timeout=patience)
            if late:
                self._is_slow = True
                self._go_down("is not answering. Its tools are left out until it does.")

    async def _list_tools(self) -> None:
        try:
            await in_thread(import_module, "workbench.tools.mcp.connection")
        except ImportError:
            self._go_down(needs_extra("mcp"))
            return
        from workbench.tools.mcp.connection import EndedError

        # A connection that ended unnoticed, as when an HTTP server was restarted, is made anew.
        for _ in range(2 if self._connection else 1):
            connection = self._connection or self._connect()
            try:
                async with asyncio.timeout(self._startup_timeout):
                    listed = await connection.list_tools()
            except EndedError as error:
                self._lose(connection, str(error))
                self._is_slow = False
                continue
            except TimeoutError:
                seconds = f"{self._startup_timeout:g} seconds (startup_timeout)"
                self._lose(connection, f"did not answer within {seconds}.{connection.last_words()}")
                self._is_slow = True
            else:
                self._offer(listed)
            break
        self._has_started = True

    def _connect(self) -> McpConnection:
        from workbench.tools.mcp.connection import McpConnection

        self._forget_calls_of_program()
        connection = self._connection = McpConnection(self._place)
        self._endings.add(connection.ended)
        connection.ended.add_done_callback(self._endings.discard)
        connection.ended.add_done_callback(lambda ended: self._lose(connection, ended.result()))
        return connection

    def _offer(self, listing: ToolListing) -> None:
        specs = tool_specs(listing.tools, self._prefix)
        wanted = specs if self._wanted is None else self._wanted
        self._listing = self._listing if listing == self._listing else listing
        self.known_tools = tuple(self._tool(name, specs[name]) for name in specs if name in wanted)
        faults = {
            name: self._says(f"lists a tool {name!r} that cannot be used: {reason}.")
            for name, reason in listing.unusable.items()
        }
        self.left_out = tuple(faults.values()) if self._wanted is None else ()
        self._is_up, self._is_slow, self.problem = True, False, None
        trusted = () if isinstance(self._trust, bool) else self._trust
        for name in (*wanted, *trusted):
            if name not in specs:
                missing = self._says(f"has no tool {name!r}. {suggest(name, specs)}")
                self.problem = faults.get(name, missing)

    def _tool(self, name: str, spec: ToolSpec) -> Tool:
        async def run(arguments: dict[str, Any], context: InvocationContext) -> ReadableResult:
            current = gate.current_context()
            call = self._call(name, arguments, call_key(arguments), current.id if current else "")
            return await asyncio.wrap_future(_in_background(call))

        listing = self._listing
        trusted = self._trust if isinstance(self._trust, bool) else name in self._trust
        has_instructions = self._sends_instructions and listing.instructions
        heading = f"Instructions from the MCP server {self.name}:"
        return Tool(
            spec,
            run,
            approval=not trusted,
            convert=dict,  # the server checks the arguments: its patterns are in its own dialect
            instructions=f"{heading}\n{listing.instructions}" if has_instructions else "",
            is_outdated=lambda: self._listing is not listing,
        )

    async def _call(
        self, name: str, arguments: dict[str, Any], key: str, turn: str
    ) -> ReadableResult:
        from workbench.tools.mcp.connection import EndedError, UnansweredError

        if self._was_forked:
            await self._check(None)
            self._was_forked = False
        if (connection := self._connection) is None:
            raise ToolError(self.problem or self._says("is closed."), code="mcp_unavailable")
        self._refuse_repeat(name, key, turn)
        try:
            async with asyncio.timeout(self._timeout):
                result = await connection.call(name, arguments)
        except (EndedError, UnansweredError, TimeoutError, asyncio.CancelledError) as error:
            self._unanswered[name, key] = turn, time.monotonic() + self._timeout
            if isinstance(error, asyncio.CancelledError):
                raise
            words, code = str(error), "mcp_unavailable"
            if isinstance(error, EndedError):
                self._lose(connection, words)
            elif isinstance(error, TimeoutError):
                words = f"did not finish {name} within {self._timeout:g} seconds."
                self.problem, code = self._says(words), "tool_timeout"
            message = f"{self._says(words)}\nThe call was sent. {OUTCOME_UNKNOWN}"
            raise ToolError(message, code=code) from None
        # Its notice of a change may come after the result, or only to a subscriber, so we ask.
        if self._listing.may_change or connection.announces_changes:
            await self._list_again(connection)
        return read_result(result)

    async def _list_again(self, connection: McpConnection) -> None:
        """The call has its result whatever happens here. The next check reports any failure."""
        from workbench.tools.mcp.connection import EndedError

        with suppress(EndedError, TimeoutError):
            async with asyncio.timeout(_LISTING_SECONDS):
                self._offer(await connection.list_tools())

    def _refuse_repeat(self, name: str, key: str, turn: str) -> None:
        """A server may ignore a cancel, and does not say whether it has stopped."""
        earlier_turn, until = self._unanswered.get((name, key), (None, 0.0))
        if (turn and turn == earlier_turn) or time.monotonic() < until:
            raise ToolError(
                f"{name} was not sent again: an earlier call with the same arguments got no "
                "answer. It may have taken effect, or may still be running.",
                code="still_running",
            )
        self._unanswered.pop((name, key), None)
        if len(self._unanswered) > _MOST_UNANSWERED:
            del self._unanswered[next(iter(self._unanswered))]

    def _forget_calls_of_program(self) -> None:
        if isinstance(self._place, Program):  # they have ended with it
            self._unanswered.clear()

    def _forget_parent(self) -> None:
        """A forked child leaves its parent's server alone, and makes a connection of its own."""
        forks.abandon(self._connection, self._endings, self._checking)
        self._was_forked = self._was_forked or self._connection is not None
        self._connection, self._endings, self._checking = None, set(), None
        self._has_started = self._is_slow = False

    def _lose(self, connection: McpConnection, reason: str) -> None:
        connection.stop()
        if connection is self._connection:
            self._connection = None
            self._go_down(reason)

    def _go_down(self, reason: str) -> None:
        self.known_tools, self._is_up, self.problem = (), False, self._says(reason)

    async def _close(self) -> None:
        self._is_closed = True
        if self._checking:
            self._checking.cancel()
        if self._connection:
            self._connection.stop()
        self._connection, self.known_tools, self._is_up, self.problem = None, (), False, None
        if self._endings:
            await asyncio.wait(self._endings)

    def _says(self, words: str) -> str:
        return one_line(f"The MCP server {self.name!r} {words}", 800)


def _place(
    command: str | Sequence[str] | None,
    env: Mapping[str, str] | None,
    cwd: str | Path | None,
    url: str | None,
    headers: Mapping[str, str] | None,
) -> Program | Remote:
    if command is not None and url is None:
        if headers:
            raise ConfigError("headers go with a url. A command takes env.")
        return Program(command, env or {}, cwd)
    if url is not None and command is None:
        if env or cwd:
            raise ConfigError("env and cwd go with a command. A url takes headers.")
        return Remote(url, headers or {})
    raise ConfigError("give either command, for a program, or url, for a server on HTTP.")


def _in_background(work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
    """A connection outlives the loop and the invocation that first needed it, so it has neither."""
    return contextvars.Context().run(asyncio.run_coroutine_threadsafe, work, background_loop())
