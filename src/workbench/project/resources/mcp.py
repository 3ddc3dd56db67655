"""`[mcp.NAME]` in workbench.toml."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Annotated, Any, Protocol

from workbench.core import forks
from workbench.core.concurrency import all_of
from workbench.core.errors import ConfigError
from workbench.project.config.file import Config
from workbench.project.config.tables import Limits, Table, parse_table
from workbench.project.resources.tool_files import ToolFiles
from workbench.tools.mcp.endpoints import VARIABLE, value_of, words_of
from workbench.tools.mcp.server import DEFAULT_STARTUP_TIMEOUT, DEFAULT_TIMEOUT, McpServer
from workbench.tools.tool import Tool

PATIENCE_SECONDS = 5.0
"""How long a turn waits for a server that has been started before."""
_StrictBool = Annotated[bool, Limits(strict=True)]
_PLACEHOLDER = re.compile(r"\$\{[A-Za-z_][^}]*\}")


class McpConfig(Table):
    """Its keys but `args` and `enabled` are the keywords of `McpServer`."""

    command: str | list[str] | None = None
    args: list[str] | None = None
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    trust: _StrictBool | list[str] = False
    tools: list[str] | None = None
    prefix: str = ""
    instructions: _StrictBool = True
    timeout: Annotated[float, Limits(gt=0)] = DEFAULT_TIMEOUT
    startup_timeout: Annotated[float, Limits(gt=0)] = DEFAULT_STARTUP_TIMEOUT
    enabled: bool = True


class McpHost(Protocol):
    """What the servers need of their project, which may reload at any time."""

    root: Path
    config: Config

    @property
    def config_name(self) -> str: ...

    @property
    def tool_files(self) -> ToolFiles: ...


class McpServers:
    """The project's servers, following its config. Only `start` and `ready` start any."""

    def __init__(self, project: McpHost) -> None:
        self._project = project
        self._tables: dict[str, dict[str, Any]] = {}
        self._servers: dict[str, McpServer] = {}
        self._faults: dict[str, str] = {}
        self._retired: list[McpServer] = []
        self._lock = forks.Lock()

    def start(self) -> None:
        for server in self._current():
            server.start()

    async def ready(self) -> None:
        """Wait until each server has listed its tools, or has failed to."""
        await all_of(server.check(PATIENCE_SECONDS) for server in self._current())

    def known_tools(self) -> list[Tool]:
        return [tool for server in self._current() for tool in server.known_tools]

    @property
    def have_answered(self) -> bool:
        """Whether `known_tools` is complete: no server is unasked, down or wrongly configured."""
        servers = self._current()
        return not self._faults and all(s.known_tools and not s.problem for s in servers)

    def problems(self) -> list[str]:
        left_out = [message for server in self._current() for message in server.left_out]
        return [*self.outages(), *self.clashes().values(), *left_out]

    def outages(self) -> list[str]:
        """Why tools may be missing: a message for each server that is down or wrongly set up."""
        down = [server.problem for server in self._current()]
        return [*self._faults.values(), *filter(None, down)]

    def clashes(self) -> dict[str, str]:
        """A message for each tool name that a server shares with tools/ or another server."""
        owners, found = dict.fromkeys(self._project.tool_files.tools, "tools/"), {}
        for server in self._current():
            table = f"[mcp.{server.name}]"
            for name in (tool.name for tool in server.known_tools):
                if owners.setdefault(name, table) != table:
                    found[name] = (
                        f"{table} and {owners[name]} both have a tool named {name!r}. "
                        f"Give {table} a prefix."
                    )
        return found

    def close(self) -> None:
        servers = [*self._servers.values(), *self._retired]
        for wait in (False, True):  # so that they end side by side
            for server in servers:
                server.close(wait=wait)

    def _current(self) -> list[McpServer]:
        """Return the servers, after replacing those whose tables have changed."""
        with self._lock:
            tables, before = self._project.config.mcp, self._tables
            if tables is not before:
                kept = {n: s for n, s in self._servers.items() if tables.get(n) == before[n]}
                for name in self._servers.keys() - kept.keys():
                    self._servers[name].close(wait=False)
                    self._retired.append(self._servers[name])
                servers, faults = {}, {}
                for name, table in tables.items():
                    try:
                        if server := kept.get(name) or self._build(name, table):
                            servers[name] = server
                    except ConfigError as error:
                        faults[name] = str(error)
                self._tables, self._servers, self._faults = tables, servers, faults
            return list(self._servers.values())

    def _build(self, name: str, data: dict[str, Any]) -> McpServer | None:
        file = " or ".join([self._project.config_name, *self._project.config.mcp_files])
        table = parse_table(McpConfig, data, file, "mcp", name)
        if not table.enabled:
            return None
        try:
            command = _command(table)
            folder = self._project.root / os.path.expanduser(_filled(table.cwd or ""))
            return McpServer(
                name,
                command=command,
                env={key: _filled(value) for key, value in table.env.items()},
                cwd=folder if command is not None or table.cwd else None,
                url=table.url and _filled(table.url),
                headers={key: _filled(value) for key, value in table.headers.items()},
                trust=table.trust,
                tools=table.tools,
                prefix=table.prefix,
                instructions=table.instructions,
                timeout=table.timeout,
                startup_timeout=table.startup_timeout,
            )
        except ConfigError as error:
            raise ConfigError(f"{file}: mcp.{name}: {error}") from None


def _command(table: McpConfig) -> list[str] | None:
    if table.command is None:
        if table.args:
            raise ConfigError("args go with a command.")
        return None
    # Beside args, as other clients' configs have it, the command is a path that may hold spaces.
    is_one_word = table.args is not None and isinstance(table.command, str)
    words = [str(table.command)] if is_one_word else words_of(table.command)
    return [_filled(word) for word in (*words, *(table.args or ()))]


def _filled(text: str) -> str:
    """Replace each `${NAME}`, `${env:NAME}` and `${NAME:-default}`."""

    def value(placeholder: re.Match[str]) -> str:
        if (variable := VARIABLE.fullmatch(placeholder[0])) is None:
            raise ConfigError(
                f"{placeholder[0]} cannot be filled in. "
                "Write ${NAME}, ${env:NAME} or ${NAME:-default}."
            )
        if not (found := value_of(variable)) and variable["default"] is None:
            raise ConfigError(f"the environment variable {variable['name']} is not set.")
        return found

    return _PLACEHOLDER.sub(value, text)
