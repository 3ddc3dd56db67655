"""The `contents` of another program's request, as messages."""

from __future__ import annotations

import base64
import json
import mimetypes
from collections.abc import Sequence
from dataclasses import replace

from workbench.core.credentials import hide_credentials
from workbench.core.json_fields import as_objects, as_text
from workbench.core.jsondata import DataError, Json, JsonObject
from workbench.core.messages import (
    AiMessage,
    Attachment,
    Message,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from workbench.core.text import one_line
from workbench.protocols.gemini.answer_parts import read_call
from workbench.protocols.gemini.fields import fields
from workbench.protocols.request_reader import keeping
from workbench.protocols.tool_calls import call_ids_in

_USER_ROLES = ("", "user", "function", "tool", "system")
_MODEL_ROLES = ("model", "assistant")
# Under which Google's docs, its SDKs and the frameworks put a result that is not an object.
_WRAPPERS = ("output", "result", "content", "return_value", "error")


def read_contents(
    api: str, contents: Json, after: tuple[Message, ...], origin: str | None
) -> tuple[Message, ...]:
    """The model's contents in a row are one answer, since the SDK keeps one for each chunk."""
    runs: list[tuple[bool, list[JsonObject], list[JsonObject]]] = []
    for index, given in enumerate(contents if type(contents) is list else [contents]):
        item = {"role": "user", "parts": [{"text": given}]} if type(given) is str else given
        try:
            is_answer, parts = _read_item(item)
        except DataError as error:
            raise error.within(index) from None
        if not (is_answer and runs and runs[-1][0]):
            runs.append((is_answer, [], []))
        runs[-1][1].append(item)
        runs[-1][2].extend(parts)
    messages = list(after)
    taken = call_ids_in(after)
    unanswered: list[ToolCall] = []
    for is_answer, items, parts in runs:
        if is_answer:
            answer = _answer(parts, origin, taken)
            unanswered = list(answer.tool_calls)
            messages += keeping(api, items, [answer])
        else:
            messages += keeping(api, items, _said(parts, unanswered))
    return tuple(messages)


def parts_of(content: Json) -> list[JsonObject]:
    given = content.get("parts") if type(content) is dict else content
    listed = given if type(given) is list else [] if given is None else [given]
    return [{"text": part} if type(part) is str else fields(part) for part in listed]


def text_in(parts: Sequence[JsonObject], between: str = "\n\n") -> str:
    return between.join(filter(None, (as_text(part.get("text")) for part in parts)))


def _read_item(item: Json) -> tuple[bool, list[JsonObject]]:
    if type(item) is not dict or not item.keys() & {"role", "parts"}:
        raise DataError("must be an object with a role and parts")
    role = as_text(item.get("role")).strip().lower()
    if role not in (*_USER_ROLES, *_MODEL_ROLES):
        raise DataError(f"is {one_line(role, 40)!r}, not user or model", "role")
    parts = parts_of(item)
    has_results = any("functionResponse" in part for part in parts)
    return role in _MODEL_ROLES and not has_results, parts


def _answer(parts: list[JsonObject], origin: str | None, taken: set[str]) -> AiMessage:
    calls = []
    for part in parts:
        if "functionCall" in part:
            id = as_text(fields(part["functionCall"]).get("id"))
            taken.discard(id)  # a program may use an id again, and its results then do too
            calls.append(replace(read_call(part, taken), opaque={}))  # its items keep the signature
    text = text_in([part for part in parts if not part.get("thought")], "")
    thoughts = text_in([part for part in parts if part.get("thought")], "")
    return AiMessage(text, tuple(calls), thoughts or None, origin)


def _said(parts: list[JsonObject], unanswered: list[ToolCall]) -> list[Message]:
    results = [fields(part["functionResponse"]) for part in parts if "functionResponse" in part]
    messages: list[Message] = [_result(result, unanswered) for result in results]
    text, files = text_in(parts), _attachments(parts)
    if text or files or not messages:
        messages.append(UserMessage(text, files))
    return messages


def _result(result: JsonObject, unanswered: list[ToolCall]) -> ToolMessage:
    """The SDK leaves a result's id out even where the call has one, so the name decides then."""
    id, name = as_text(result.get("id")), as_text(result.get("name"))
    call = next((call for call in unanswered if call.id == id), None)
    if call := call or next((call for call in unanswered if call.name == name), None):
        unanswered.remove(call)
        id, name = call.id, call.name
    value, failed = result.get("response", ""), False
    if type(value) is dict and len(value) == 1 and (key := next(iter(value))) in _WRAPPERS:
        value, failed = value[key], key == "error"
    text = value if type(value) is str else json.dumps(value, ensure_ascii=False)
    files = _attachments([fields(part) for part in as_objects(result.get("parts"))])
    return ToolMessage(id, name, text, failed, files)


def _attachments(parts: list[JsonObject]) -> tuple[Attachment, ...]:
    files = (fields(part.get("inlineData") or part.get("fileData")) for part in parts)
    return tuple(filter(None, map(_attachment, files)))


def _attachment(file: JsonObject) -> Attachment | None:
    url, name = as_text(file.get("fileUri")), as_text(file.get("displayName")) or None
    kind = as_text(file.get("mimeType")) or mimetypes.guess_type(url.partition("?")[0])[0]
    kind = kind or "application/octet-stream"
    if url:
        return Attachment(kind, url=hide_credentials(url), name=name)
    try:  # either alphabet is allowed, with or without its padding
        data = base64.urlsafe_b64decode(as_text(file.get("data")) + "==")
    except ValueError:  # logs often cut the data short
        return None
    return Attachment(kind, data, name=name) if data else None
