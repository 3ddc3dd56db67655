"""A server's list of tools: every page of it, less the entries that cannot be used."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from workbench.core.jsondata import Json

if TYPE_CHECKING:
    from mcp import Client, types

MAX_TOOLS = 1_000


@dataclass(frozen=True)
class ToolListing:
    tools: list[types.Tool] = field(default_factory=list)
    unusable: dict[str, str] = field(default_factory=dict)
    """Why each of the other tools cannot be offered to a model, by its name."""
    instructions: str = ""
    may_change: bool = False


class Lister:
    """Also the client's middleware, since the SDK refuses a whole page for one wrong entry."""

    def __init__(self) -> None:
        self._unusable: dict[str, str] = {}

    async def __call__(self, message: Any, send: Callable[[Any], Awaitable[Any]]) -> Any:
        result = await send(message)
        if message.method != "tools/list" or not isinstance(result.get("tools"), list):
            return result
        return {**result, "tools": list(filter(None, map(self._usable, result["tools"])))}

    async def listing(self, client: Client) -> ToolListing:
        if (capability := client.server_capabilities.tools) is None:
            return ToolListing()
        self._unusable = {}
        tools = await _all_pages(client)
        instructions = (client.instructions or "").strip()
        return ToolListing(tools, dict(self._unusable), instructions, bool(capability.list_changed))

    def _usable(self, entry: Json) -> dict[str, Json] | None:
        """Keep just what we read, so that a fault in any other field does no harm."""
        name = entry.get("name") if isinstance(entry, dict) else None
        if not isinstance(name, str) or not name:
            self._unusable[""] = "it has no name"
        elif not _is_for_model(entry):
            return None
        elif fault := _schema_fault(schema := entry.get("inputSchema") or {}):
            self._unusable[name] = fault
        else:
            texts = {k: entry[k] for k in ("title", "description") if isinstance(entry.get(k), str)}
            given = {key: value for key, value in schema.items() if key != "required" or value}
            parameters = {"type": "object", **given, "properties": schema.get("properties") or {}}
            return {"name": name, **texts, "inputSchema": parameters}
        return None


def _is_for_model(entry: dict[str, Json]) -> bool:
    match entry:
        case {"_meta": {"ui": {"visibility": list(audience)}}}:
            return "model" in audience
    return True


def _schema_fault(schema: Json) -> str | None:
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        return "its inputSchema does not describe an object"
    properties, required = schema.get("properties") or {}, schema.get("required") or []
    if not isinstance(properties, dict) or not all(
        isinstance(item, dict | bool) for item in properties.values()
    ):
        return "the properties of its inputSchema are not schemas"
    if not isinstance(required, list) or not all(isinstance(name, str) for name in required):
        return "required in its inputSchema is not a list of names"
    return None


async def _all_pages(client: Client) -> list[types.Tool]:
    from mcp.shared.exceptions import MCPError
    from mcp.types import INVALID_PARAMS

    tools: dict[str, types.Tool] = {}
    cursor = None
    for _ in range(MAX_TOOLS):
        # An empty cursor is a cursor. Servers that mean "no more" by it refuse it or start over.
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            if cursor != "" or error.error.code != INVALID_PARAMS:
                raise
            return list(tools.values())
        starts_over = cursor == "" and all(tool.name in tools for tool in page.tools)
        tools |= {tool.name: tool for tool in page.tools}
        if len(tools) > MAX_TOOLS:
            break
        if page.next_cursor is None or (starts_over and (page.tools or page.next_cursor == "")):
            return list(tools.values())
        cursor = page.next_cursor
    raise ValueError(f"its list of tools runs past the limit of {MAX_TOOLS:,}")
