"""A server's tools and results, in the form that a model takes."""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING

from workbench.core.chat import ToolSpec
from workbench.core.errors import ToolError
from workbench.core.jsondata import digest
from workbench.core.secrets import redact_error

if TYPE_CHECKING:
    from mcp import types

_LONGEST_NAME = 64


def tool_specs(listed: list[types.Tool], prefix: str) -> dict[str, ToolSpec]:
    """Return each tool's specification, by the name that the server knows it under."""
    names = {tool.name for tool in listed}
    specs: dict[str, ToolSpec] = {}
    for tool in listed:
        # MCP allows dots and 128 characters, which model servers refuse.
        plain = re.sub(r"[^A-Za-z0-9_-]", "_", tool.name)
        name = prefix + plain
        is_taken = plain != tool.name and plain in names
        if is_taken or not 0 < len(name) <= _LONGEST_NAME:
            name = f"{name[: _LONGEST_NAME - 7]}_{digest(tool.name)[:6]}"
        names.add(plain)
        schema = {"type": "object", "properties": {}, **tool.input_schema}
        specs[tool.name] = ToolSpec(name, (tool.description or tool.title or "").strip(), schema)
    return specs


def result_text(result: types.CallToolResult) -> str | None:
    """Return what the model reads, or raise it where the server marks it as an error."""
    parts = [_part_text(part) for part in result.content]
    has_text = any(part.type == "text" for part in result.content)
    if result.structured_content is not None and not has_text:  # text would repeat it
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    if result.is_error:
        raise ToolError(redact_error("\n".join(parts)) or "The tool failed, and gave no reason.")
    return "\n".join(parts) if parts else None


def _part_text(part: types.ContentBlock) -> str:
    if part.type == "text":
        return part.text
    if part.type == "resource_link":
        return f"[link: {part.name}, {part.uri}]"
    if part.type == "resource":
        text: str = getattr(part.resource, "text", f"[file left out: {part.resource.uri}]")
        return text
    return f"[{part.type} left out: {part.mime_type}]"
