"""The SDK's two transports, each with what it can say about why a connection ended."""

from __future__ import annotations

import asyncio
import os
import shutil
import signal
import sys
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from workbench.core.concurrency import in_thread
from workbench.core.errors import ConfigError, ToolError
from workbench.core.secrets import redact_error
from workbench.core.text import one_line
from workbench.tools.mcp import watchdog
from workbench.tools.mcp.endpoints import Program, Remote
from workbench.transport.clients import new_client
from workbench.transport.errors import connection_error

_LONGEST_LINE = 65_536
_LAST_WORDS_SECONDS = 1
_STATUS_HINTS = {
    401: "Check the key in its headers.",
    403: "Check the key in its headers.",
    404: "Check the path of its url, which is often /mcp.",
    405: "It must speak streamable HTTP, not the older SSE transport.",
}


class Stdio:
    """Keeps the end of the program's standard error, which would otherwise cross the screen."""

    def __init__(self, program: Program, on_exit: Callable[[], None]) -> None:
        self._program = program
        self._on_exit = on_exit
        self._lines: deque[str] = deque(maxlen=3)
        self._status: int | None = None
        self._reading: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        command, *arguments = self._command()
        program = self._program
        server = StdioServerParameters(
            command=command, args=arguments, env=program.env, cwd=program.cwd
        )
        ours, theirs = os.pipe()
        self._reading = asyncio.create_task(in_thread(self._read, ours))
        self._reading.add_done_callback(lambda _: self._on_exit())
        with open(theirs, "w") as errors:
            async with stdio_client(server, errors) as streams:
                errors.close()  # so that the pipe ends with the program
                yield streams

    async def explain(self, error: BaseException | None) -> str:
        if self._reading is None:
            return f"cannot start: {_words(error)}"
        await asyncio.wait([self._reading], timeout=_LAST_WORDS_SECONDS)
        if self._status is None:
            ending = f"broke off: {_words(error)}" if error else "has stopped."
        elif self._status < 0:
            ending = f"was ended by signal {-self._status} ({signal.strsignal(-self._status)})."
        elif self._status == 0 and error:  # it left because we did
            ending = f"broke off: {_words(error)}"
        else:
            ending = f"exited with status {self._status}."
        return f"{ending}{self.last_words()}"

    def last_words(self) -> str:
        return f" It last wrote: {' | '.join(tuple(self._lines))}" if self._lines else ""

    def _command(self) -> list[str]:
        name, *arguments = self._program.command
        folder = self._program.cwd
        if not folder.is_dir():
            raise ToolError(f"its cwd, {folder}, is not a folder.")
        name = os.path.expanduser(name)
        path = str(folder / name) if os.path.dirname(name) else name
        found = shutil.which(path, path=self._program.env.get("PATH"))
        if found is None:
            raise ToolError(f"there is no program {name!r}. Install it, or give its full path.")
        if os.name != "posix":  # there the SDK's job object ends it with us
            return [found, *arguments]
        return [sys.executable, "-I", "-S", watchdog.__file__, str(os.getpid()), found, *arguments]

    def _read(self, pipe: int) -> None:
        with open(pipe, encoding="utf-8", errors="replace") as errors:
            while line := errors.readline(_LONGEST_LINE):
                if line.startswith(watchdog.STATUS_MARK):
                    with suppress(ValueError):
                        self._status = int(line.removeprefix(watchdog.STATUS_MARK))
                elif line.strip():
                    self._lines.append(one_line(redact_error(line), 160))


class Http:
    """Keeps the status of a refusal, which the SDK's error leaves out."""

    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._status = 200

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        remote = self._remote
        client = await in_thread(
            new_client,
            httpx2.AsyncClient,
            remote.address,
            headers=remote.headers,
            event_hooks={"response": [self._note]},
        )
        async with client, streamable_http_client(remote.url, http_client=client) as streams:
            yield streams

    async def explain(self, error: BaseException | None) -> str:
        site = self._remote.address.site  # a path may hold a key
        if isinstance(error, ConfigError):
            return f"cannot be reached at {site}: {error}"
        if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
            return f"cannot be reached at {site}: {_words(connection_error(error))}"
        if self._status >= 300:
            hint = _STATUS_HINTS.get(self._status, "")
            return f"at {site} answered with HTTP status {self._status}. {hint}".rstrip()
        return f"at {site} broke off: {_words(error)}"

    def last_words(self) -> str:
        return ""

    async def _note(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._status = response.status_code


def _words(error: BaseException | None) -> str:
    words = one_line(redact_error(str(error or "")), 300) or "the connection closed"
    return f"{words.removesuffix('.')}."
