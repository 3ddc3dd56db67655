"""A server's tools and results, in the form that a model takes."""

from __future__ import annotations

import base64
import json
import re
from typing import TYPE_CHECKING

from workbench.core.chat import ToolSpec
from workbench.core.errors import ToolError
from workbench.core.jsondata import Json, digest
from workbench.core.messages import Attachment
from workbench.core.secrets import redact_error
from workbench.tools.results import ReadableResult, readable_parts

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
        description = (tool.description or tool.title or "").strip()
        specs[tool.name] = ToolSpec(name, description, tool.input_schema)
    return specs


def read_result(result: types.CallToolResult) -> ReadableResult:
    """Return what the model reads, or raise it where the server marks it as an error."""
    parts = [_part(part) for part in result.content]
    texts = [part.text for part in result.content if part.type == "text"]
    if (data := result.structured_content) is not None and not _repeats(texts, data):
        parts.append(json.dumps(data, ensure_ascii=False))
    if result.is_error:
        words = "\n".join(part for part in parts if isinstance(part, str))
        raise ToolError(redact_error(words) or "The tool failed, and gave no reason.")
    return readable_parts(parts)


def _repeats(texts: list[str], data: Json) -> bool:
    """The specification asks for a copy as text, but many servers give only a summary there."""
    if isinstance(data, dict) and list(data) == ["result"]:  # how the SDKs wrap any other value
        items = data["result"] if isinstance(data["result"], list) else [data["result"]]
        if texts and len(texts) == len(items) and all(map(_spells, texts, items)):
            return True
    return any(_spells(text, data) for text in texts)


def _spells(text: str, data: Json) -> bool:
    try:
        return bool(text == data or json.loads(text) == data)
    except (ValueError, RecursionError):
        return False


def _part(part: types.ContentBlock) -> str | Attachment:
    from mcp import types

    match part:
        case types.TextContent(text=text):
            return text
        case types.ResourceLink(name=name, uri=uri, description=description):
            return f"[link: {', '.join(filter(None, (name, uri, description)))}]"
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.EmbeddedResource(resource=types.BlobResourceContents() as file):
            return _file(file.mime_type or "", file.blob, file.uri.rpartition("/")[2])
        case types.ImageContent() | types.AudioContent():
            return _file(part.mime_type, part.data, None)
    return f"[{part.type} left out]"


def _file(media_type: str, encoded: str, name: str | None) -> str | Attachment:
    try:
        file = Attachment(media_type, base64.b64decode(encoded), name=name)
    except ValueError:
        return f"[{name or media_type} left out: it is not valid base64]"
    if file.is_image or file.is_text or media_type == "application/pdf":
        return file
    return f"[{name or media_type} left out: a model cannot be sent such a file]"
