"""The `mcpServers` JSON files of other clients, read as `[mcp.NAME]` tables."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from workbench.core.errors import ConfigError
from workbench.storage.files import read_text
from workbench.traces.jsontext import read_json

_RENAMED = {"serverUrl": "url", "httpUrl": "url", "includeTools": "tools"}
# Approvals given to another client are not ours, and each client has its own unit of time.
_OTHER_CLIENTS_OWN = {"autoApprove", "alwaysAllow", "trust", "timeout", "description", "type"}
_OTHER_CLIENTS_OWN |= {"transport", "transportType", "gallery", "version", "dev"}


def read_servers(path: Path, project: Path) -> dict[str, dict[str, Any]]:
    """A key that we do not know stays, so that the table is refused and not half obeyed."""
    try:
        data = read_json(read_text(path), is_typed=True)
    except ValueError as error:
        raise ConfigError(f"{path} {error}.") from None
    if isinstance(data, dict) and data.keys() >= {"mcpServers", "servers"}:
        raise ConfigError(f"{path} has both mcpServers and servers. Put them under one.")
    servers = data.get("mcpServers", data.get("servers")) if isinstance(data, dict) else None
    if not isinstance(servers, dict) or not all(isinstance(s, dict) for s in servers.values()):
        raise ConfigError(
            f'{path} needs an object of servers, as in {{"mcpServers": {{"shop": {{…}}}}}}.'
        )
    for name, server in servers.items():
        if isinstance(server.get("disabled"), str):  # "false" would count as true
            raise ConfigError(f"{path}: disabled of {name!r} must be true or false, not text.")
    places = {"workspaceFolder": project, "userHome": Path.home(), "pathSeparator": os.sep}
    return {name: _with_places(_table(server), places) for name, server in servers.items()}


def _table(server: dict[str, Any]) -> dict[str, Any]:
    table = {_RENAMED.get(k, k): v for k, v in server.items() if k not in _OTHER_CLIENTS_OWN}
    if table.pop("disabled", False):
        table["enabled"] = False
    if "command" in table:  # there it is one path, which may hold spaces
        table.setdefault("args", [])
    if isinstance(env := table.get("env"), dict):
        table["env"] = {k: v if isinstance(v, str) else json.dumps(v) for k, v in env.items()}
    return {key: value for key, value in table.items() if value is not None}


def _with_places(value: Any, places: dict[str, Any]) -> Any:
    match value:
        case str():
            for name, place in places.items():
                value = value.replace(f"${{{name}}}", str(place))
        case list():
            return [_with_places(item, places) for item in value]
        case dict():
            return {key: _with_places(item, places) for key, item in value.items()}
    return value
