"""The messages of a request, whichever model the earlier answers came from."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from workbench.core.errors import ArgumentError
from workbench.core.json_fields import as_objects, as_text
from workbench.core.jsondata import DataError, JsonObject, digest, without_blanks
from workbench.core.messages import (
    AiMessage,
    Attachment,
    Message,
    SystemMessage,
    ToolMessage,
    UserMessage,
)
from workbench.core.verbatim import VerbatimItems
from workbench.protocols import quirks
from workbench.protocols.anthropic import blocks, refusals
from workbench.protocols.anthropic.request_reader import API, read_history
from workbench.protocols.dialect import (
    NO_ANSWER,
    Dialect,
    attached_name,
    attached_text,
    attached_url,
    call_id,
    valid_arguments,
    valid_name,
)
from workbench.protocols.patches import patched_items

_VALID_ID = re.compile(r"[A-Za-z0-9_-]{1,128}")
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_PDF = "application/pdf"
_NO_TEXT = "(empty)"


def is_as_sent(message: Message) -> bool:
    """Whether it was read from another program's request in this protocol."""
    return message.verbatim is not None and message.verbatim.api == API


def prepared(messages: Sequence[Message], dialect: Dialect, *, is_ours: bool) -> list[Message]:
    """Make the changes that depend on a message's place in the history."""
    if not is_ours:
        is_refused = quirks.NO_ECHO in dialect.quirks
        return [_without_thoughts(m) if is_refused else m for m in messages]
    result = list(messages)
    taken: set[str] = set()
    renamed: dict[str, str] = {}
    for at, message in enumerate(messages):
        if type(message) is AiMessage and message.tool_calls:
            # Some servers number each answer's calls anew. Here, an id may occur only once.
            ids = [call.id for call in message.tool_calls]
            renamed = {id: digest([id, at])[:9] for id in ids if id in taken}
            taken.update(ids)
            if renamed:
                calls = (replace(c, id=renamed.get(c.id, c.id)) for c in message.tool_calls)
                result[at] = replace(message, tool_calls=tuple(calls), verbatim=None)
        elif renamed and type(message) is ToolMessage and message.call_id in renamed:
            result[at] = replace(message, call_id=renamed[message.call_id], verbatim=None)
    if not result or type(result[0]) is AiMessage:
        result.insert(0, UserMessage("(start)"))
    return result


def items(run: Sequence[Message], dialect: Dialect) -> list[JsonObject]:
    """Items of one role in a row are left so, since the server takes them as one."""
    first, known = run[0], dialect.quirks
    is_demoted = type(first) is SystemMessage and refusals.NO_LATE_SYSTEM in known
    if not is_demoted and (sent := _as_sent(run)):
        return sent
    content: list[JsonObject]
    match first:
        case SystemMessage(text):
            role = "user" if is_demoted else "system"
            return [{"role": role, "content": text}] if text.strip() else []
        case UserMessage():
            role, content = "user", _content(first) or blocks.text_blocks(_NO_TEXT)
        case AiMessage():
            role, content = "assistant", _answer(first, dialect) or blocks.text_blocks(NO_ANSWER)
        case ToolMessage():
            role, content = "user", [_result(m) for m in run if type(m) is ToolMessage]
    return [{"role": role, "content": content}]


def _as_sent(run: Sequence[Message]) -> list[JsonObject] | None:
    """Another model takes all of a recorded message but its thinking, which is signed."""
    if not is_as_sent(run[0]) or not (sent := _without_thoughts(run[0]).verbatim):
        return None
    try:
        return patched_items(sent.items, read_history(sent.items), run)
    except DataError:  # a redacted copy may have lost a role
        return None


def _without_thoughts(message: Message) -> Message:
    if type(message) is not AiMessage or not (message.verbatim and is_as_sent(message)):
        return message
    kept = []
    for item in message.verbatim.items:
        content = item.get("content")
        if type(content) is list:
            content = [b for b in as_objects(content) if b.get("type") not in blocks.THOUGHTS]
        kept.append({**item, "content": content or NO_ANSWER})
    return replace(message, verbatim=VerbatimItems(API, kept))


def _answer(message: AiMessage, dialect: Dialect) -> list[JsonObject]:
    calls = [
        {
            "type": "tool_use",
            "id": _id(call.id),
            "name": valid_name(call.name),
            "input": json.loads(valid_arguments(call)),
        }
        for call in message.tool_calls
    ]
    is_own = message.origin == dialect.origin
    content = blocks.filled(message.opaque.get("blocks") if is_own else None, message.text, calls)
    if not dialect.echoes(message):
        content = [block for block in content if block.get("type") not in blocks.THOUGHTS]
    if refusals.NO_HOSTED_HISTORY in dialect.quirks:
        thoughts = [block for block in content if block.get("type") in blocks.THOUGHTS]
        content = [*thoughts, *blocks.text_blocks(message.text), *calls]
    if not calls and not message.text.strip():  # thinking alone is refused
        content = [b for b in content if b.get("type") != "text"]
        return content if any(b.get("type") not in blocks.THOUGHTS for b in content) else []
    return _without_blank_texts(content)


def _without_blank_texts(content: list[JsonObject]) -> list[JsonObject]:
    """The white space between two citations comes as a block, but is refused as one."""
    kept: list[JsonObject] = []
    for block in content:
        if block.get("type") != "text" or as_text(block.get("text")).strip():
            kept.append(block)
        elif kept and kept[-1].get("type") == "text":
            kept[-1] = {**kept[-1], "text": kept[-1]["text"] + block["text"]}
    return kept


def _result(result: ToolMessage) -> JsonObject:
    content = _content(result) or (blocks.text_blocks(_NO_TEXT) if result.failed else None)
    return without_blanks(
        type="tool_result",
        tool_use_id=_id(result.call_id),
        content=content,
        is_error=result.failed or None,
    )


def _id(id: str) -> str:
    return call_id(id, keep=_VALID_ID.fullmatch(id) is not None)


def _content(message: UserMessage | ToolMessage) -> list[JsonObject]:
    """Claude does best with the files before the question."""
    return [*map(_block, message.attachments), *blocks.text_blocks(message.text)]


def _block(attachment: Attachment) -> JsonObject:
    if (text := attached_text(attachment)) is not None:
        return {"type": "text", "text": text}
    url, media_type = attached_url(attachment), attachment.media_type
    source: JsonObject
    if attachment.data is not None and media_type in (*_IMAGE_TYPES, _PDF):
        source = {"type": "base64", "media_type": media_type, "data": attachment.base64}
    elif attachment.data is None and url.startswith("file_"):
        source = {"type": "file", "file_id": url}
    elif attachment.data is None and not media_type.startswith(("audio/", "video/")):
        source = {"type": "url", "url": url}
    else:
        raise ArgumentError(
            f"{attached_name(attachment)} is {media_type}, which Anthropic Messages does not take. "
            "Attach text, a PDF, or a JPEG, PNG, GIF or WebP image."
        )
    if attachment.is_image:
        return {"type": "image", "source": source}
    return without_blanks(type="document", source=source, title=attachment.name)
