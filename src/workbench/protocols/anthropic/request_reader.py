"""Another program's request, in the neutral form."""

from __future__ import annotations

import base64
import re

from workbench.core.chat import ChatRequest, ChatSettings, ResponseFormat, ToolSpec
from workbench.core.json_fields import (
    as_count,
    as_number,
    as_object,
    as_objects,
    as_text,
    as_texts,
)
from workbench.core.jsondata import DataError, Json, JsonObject
from workbench.core.messages import (
    AiMessage,
    Attachment,
    Message,
    SystemMessage,
    ToolMessage,
    UserMessage,
)
from workbench.core.text import one_line
from workbench.protocols.anthropic import blocks
from workbench.protocols.hosted import host_of
from workbench.protocols.interface import HostedTool
from workbench.protocols.request_reader import keeping

API = "anthropic"
_RUN_BY_THE_PROGRAM = re.compile(r"(bash|text_editor|computer|memory)_\d+")
_TOOL_CHOICES = {"auto": "auto", "none": "none", "any": "required", "tool": "required"}
_OWN_BLOCKS = re.compile(r"\w*tool_(use|result)|(redacted_)?thinking|document|search_result")
_OWN_KEYS = frozenset({"system", "stop_sequences", "output_config", "anthropic_version"})
_OPENAI_KEYS = frozenset({"stop", "response_format", "stream_options", "max_completion_tokens"})


def is_request(body: JsonObject) -> bool:
    """Many bodies are valid for Chat Completions too. Those count by their model's name."""
    if "messages" not in body or body.keys() & _OPENAI_KEYS:
        return False
    items, tools = as_objects(body["messages"]), as_objects(body.get("tools"))
    roles = [item.get("role") for item in items]
    if any(role not in ("user", "assistant", "system") for role in roles):
        return False
    if any("function" in tool for tool in tools) or any("tool_calls" in item for item in items):
        return False
    parts = (part for item in items for part in as_objects(item.get("content")))
    if any(_OWN_BLOCKS.fullmatch(as_text(part.get("type"))) or "source" in part for part in parts):
        return True
    is_claude = as_text(body.get("model")).startswith("claude") and roles[:1] != ["system"]
    has_own = body.keys() & _OWN_KEYS or any("input_schema" in tool for tool in tools)
    return "max_tokens" in body and bool(is_claude or has_own)


def read_frame(frame: JsonObject) -> ChatRequest:
    system, config = _text(_blocks(frame.get("system"))), as_object(frame.get("output_config"))
    is_off = as_object(frame.get("thinking")).get("type") == "disabled"
    settings = ChatSettings(
        temperature=as_number(frame.get("temperature")),
        top_p=as_number(frame.get("top_p")),
        max_tokens=as_count(frame.get("max_tokens")),
        stop_sequences=as_texts(frame.get("stop_sequences")) or None,
        user=as_text(as_object(frame.get("metadata")).get("user_id")) or None,
        reasoning_effort=as_text(config.get("effort")) or ("none" if is_off else None),
        tool_choice=_TOOL_CHOICES.get(as_text(as_object(frame.get("tool_choice")).get("type"))),
    )
    wanted = as_object(config.get("format") or frame.get("output_format"))  # its name in the beta
    return ChatRequest(
        (SystemMessage(system),) if system else (),
        tuple(filter(None, map(_tool, as_objects(frame.get("tools"))))),
        settings,
        ResponseFormat(as_object(wanted.get("schema")) or None) if wanted else None,
    )


def is_custom(tool: JsonObject) -> bool:
    """Any other tool is defined by Anthropic, so no other provider has it."""
    return tool.get("type") in (None, "custom")


def hosted_tools(frame: JsonObject) -> list[HostedTool]:
    tools = (tool for tool in as_objects(frame.get("tools")) if not is_custom(tool))
    return [
        *(HostedTool(as_text(tool.get("name") or tool.get("type"))) for tool in tools),
        *(
            HostedTool("mcp", host_of(as_text(server.get("url"))) or "a server")
            for server in as_objects(frame.get("mcp_servers"))
        ),
    ]


def read_history(
    items: Json, after: tuple[Message, ...] = (), origin: str | None = None
) -> tuple[Message, ...]:
    if type(items) is not list:
        raise DataError("must be a list")
    messages, names = list(after), dict[str, str]()
    for index, item in enumerate(items):
        try:
            messages += keeping(API, [item], _messages(item, names, origin))
        except DataError as error:
            raise error.within(index) from None
    return tuple(messages)


def _messages(item: Json, names: dict[str, str], origin: str | None) -> list[Message]:
    """`names` gathers the tool of each call, which its result does not repeat."""
    if type(item) is not dict:
        raise DataError("must be an object with a role and a content")
    content = _blocks(item.get("content"))
    match as_text(item.get("role")).strip().lower():
        case "assistant":
            calls = tuple(blocks.call_of(b) for b in content if b.get("type") == "tool_use")
            names.update((call.id, call.name) for call in calls)
            return [AiMessage(blocks.text_of(content), calls, blocks.reasoning_of(content), origin)]
        case "system":
            return [SystemMessage(_text(content))]
        case "user":
            results = [_result(b, names) for b in content if b.get("type") == "tool_result"]
            rest = [block for block in content if block.get("type") != "tool_result"]
            said = [UserMessage(_text(rest), _attachments(rest))] if rest or not results else []
            return [*results, *said]
        case "":
            raise DataError("is missing", "role")
        case role:
            problem = f"is {one_line(role, 40)!r}, not one of user, assistant and system"
            raise DataError(problem, "role")


def _result(block: JsonObject, names: dict[str, str]) -> ToolMessage:
    id, content = as_text(block.get("tool_use_id")), _blocks(block.get("content"))
    failed = block.get("is_error") is True or block.get("status") == "failed"
    return ToolMessage(id, names.get(id, ""), _text(content), failed, _attachments(content))


def _blocks(content: Json) -> list[JsonObject]:
    return [{"type": "text", "text": content}] if type(content) is str else as_objects(content)


def _text(content: list[JsonObject]) -> str:
    """Blocks that have no neutral form are named, where there is nothing else to show."""
    texts = [as_text(block.get("text")) for block in content if block.get("type") == "text"]
    if not texts and not _attachments(content):
        labels = (f"{b.get('type')} {as_text(b.get('tool_name'))}".strip() for b in content)
        texts = [f"[{one_line(label, 80)}]" for label in labels]
    return blocks.BETWEEN_PARTS.join(filter(None, texts))


def _attachments(content: list[JsonObject]) -> tuple[Attachment, ...]:
    files = (b for b in content if b.get("type") in ("image", "document", "search_result"))
    return tuple(filter(None, map(_attachment, files)))


def _attachment(block: JsonObject) -> Attachment | None:
    source, name = as_object(block.get("source")) or block, as_text(block.get("title")) or None
    if source.get("type") in ("text", "content", "search_result"):
        text = as_text(source.get("data")) or blocks.text_of(_blocks(source.get("content")))
        return Attachment("text/plain", text.encode(errors="replace"), name=name)
    usual = "image/*" if block["type"] == "image" else "application/pdf"
    media_type = as_text(source.get("media_type")) or usual
    if link := as_text(source.get("url") or source.get("file_id")):
        return Attachment(media_type, url=link, name=name)
    try:
        data = base64.b64decode(as_text(source.get("data")))
    except ValueError:  # logs often cut the data short
        return None
    return Attachment(media_type, data, name=name) if data else None


def _tool(tool: JsonObject) -> ToolSpec | None:
    is_called = is_custom(tool) or _RUN_BY_THE_PROGRAM.fullmatch(as_text(tool.get("type")))
    if not (is_called and (name := as_text(tool.get("name")))):
        return None
    spec, schema = (name, as_text(tool.get("description"))), as_object(tool.get("input_schema"))
    return ToolSpec(*spec, schema) if schema else ToolSpec(*spec)
