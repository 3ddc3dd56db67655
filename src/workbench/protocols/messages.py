"""Messages as other programs write them, made neutral.

One reader serves Chat Completions, the items of Responses, and the parts of the GenAI conventions,
because programs mix them. What cannot be a message raises DataError.
"""

from __future__ import annotations

import base64
import json
import mimetypes
from dataclasses import replace
from itertools import pairwise

from workbench.core.credentials import hide_credentials
from workbench.core.json_fields import as_object, as_objects, as_text
from workbench.core.jsondata import DataError, Json, JsonObject, is_deeper, refuse_constant
from workbench.core.messages import (
    AiMessage,
    Attachment,
    Message,
    SystemMessage,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from workbench.core.text import one_line
from workbench.protocols.request_reader import keeping

_DEEPEST = 100
_ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "ai": "assistant",
    "model": "assistant",
    "tool": "tool",
    "function": "tool",
}
_CALLS = ("function_call", "custom_tool_call", "tool_call", "tool_use")
_RESULTS = ("function_call_output", "custom_tool_call_output", "tool_call_response", "tool_result")
_THOUGHTS = ("reasoning", "thinking", "redacted_thinking")
_TEXTS = ("", "text", "input_text", "output_text", "refusal", "summary_text", "reasoning_text")
_IMAGES = ("image_url", "input_image", "image")
_FILES = ("file", "input_file", "document", "blob", "uri")


def is_message(item: Json) -> bool:
    fields = as_object(item)
    if "role" in fields:
        return True
    kind = as_text(fields.get("type"))
    return kind in (*_CALLS, *_RESULTS, *_THOUGHTS) or (kind in _ROLES and "content" in fields)


def read_messages(
    items: Json, *, after: tuple[Message, ...] = (), origin: str | None = None, api: str = ""
) -> tuple[Message, ...]:
    """Return `after`, followed by the messages in `items`. With `api`, they keep their items."""
    if type(items) is not list:
        raise DataError("must be a list")
    history = _History(after, origin)
    starts: list[tuple[int, int]] = []  # of each run of items, and of the messages that it gave
    for index, item in enumerate(items):
        count = len(history.messages)
        try:
            history.add(item)
        except DataError as error:
            raise error.within(index) from None
        if len(history.messages) > count:
            starts.append((index, count))
    messages = history.messages
    if not api or not items:
        return tuple(messages)
    if not starts:  # such as the approval of a hosted tool's call
        starts.append((0, len(messages)))
        messages.append(UserMessage(f"[{one_line(as_text(items[0].get('type')), 40)}]"))
    runs = [(_with_lead(items, index, messages[at]), at) for index, at in starts]
    runs = [(0, len(after)), *runs[1:], (len(items), len(messages))]
    for (start, first), (end, last) in pairwise(runs):
        messages[first:last] = keeping(api, items[start:end], messages[first:last])
    return tuple(messages)


def _with_lead(items: list[JsonObject], index: int, message: Message) -> int:
    """The work of a server's own tools belongs to the answer that it led to."""
    while index and isinstance(message, AiMessage) and not is_message(items[index - 1]):
        index -= 1
    return index


def text_of(content: Json) -> str:
    """Return a string as it is, the text of content parts, and other data as JSON."""
    if content is None or type(content) is str:
        return content or ""
    parts = as_objects(content) if type(content) is list else []
    if parts and len(parts) == len(content) and all(map(_is_part, parts)):
        return "\n".join(_part_text(part) for part in parts)
    return json.dumps(content, ensure_ascii=False)


def parse_embedded(value: Json) -> Json:
    """Return the data in a string of JSON, and anything else as it is."""
    if type(value) is not str or not value.lstrip().startswith(("{", "[")):
        return value
    try:
        data = json.loads(value, parse_constant=refuse_constant)
    except (ValueError, RecursionError):
        return value
    return value if is_deeper(data, _DEEPEST) else data


class _History:
    def __init__(self, earlier: tuple[Message, ...], origin: str | None) -> None:
        self.messages = list(earlier)
        self._origin = origin
        self._own_start = len(earlier)
        last = earlier[-1] if earlier else None
        self._unanswered = list(last.tool_calls) if isinstance(last, AiMessage) else []
        self._is_piecemeal = False

    def add(self, item: Json) -> None:
        if type(item) is not dict:
            raise DataError("must be an object with a role and a content")
        kind = as_text(item.get("type"))
        if "role" in item or kind in _ROLES:
            self._add_message(item, as_text(item.get("role", kind)))
        elif kind in _RESULTS:
            self._add_result(item)
        elif kind in (*_CALLS, *_THOUGHTS):  # Responses spreads one answer over several items
            self._add_answer({}, [item], joins=True)
            self._is_piecemeal = True
        elif kind in ("", "message"):
            raise DataError("is missing", "role")
        # What is left is the work of a server's own tools, which has no neutral form.

    def _add_message(self, item: JsonObject, named: str) -> None:
        role = _ROLES.get(named.strip().lower())
        if role is None:
            problem = f"is {one_line(named, 40)!r}, not one of system, user, assistant and tool"
            raise DataError(problem, "role")
        content = item.get("content", item.get("parts", item.get("text")))
        parts = _parts(content)
        results = [part for part in parts if part.get("type") in _RESULTS]
        if role == "assistant":
            self._add_answer(item, parts, joins=self._is_piecemeal)
        elif results:
            for result in results:
                self._add_result(result)
            if rest := [part for part in parts if part.get("type") not in _RESULTS]:
                self.messages.append(_user_message(rest))
        elif role == "tool":
            self._add_result({**item, "content": content})
        elif role == "system":
            self.messages.append(SystemMessage(_joined(parts)))
        else:
            self.messages.append(_user_message(parts))
        self._is_piecemeal = False

    def _add_answer(self, item: JsonObject, parts: list[JsonObject], *, joins: bool) -> None:
        listed = as_objects(item.get("tool_calls") or item.get("function_call"))
        calls = tuple(map(_call, listed or [p for p in parts if p.get("type") in _CALLS]))
        spoken = [
            part for part in parts if part.get("type") not in (*_CALLS, *_THOUGHTS, *_RESULTS)
        ]
        text = "".join(map(_part_text, spoken)) or as_text(item.get("refusal"))
        thoughts = [_thought(part) for part in parts if part.get("type") in _THOUGHTS]
        reasoning = as_text(item.get("reasoning_content")) or as_text(item.get("reasoning"))
        reasoning = reasoning or "\n\n".join(filter(None, thoughts))
        last = self.messages[-1] if len(self.messages) > self._own_start else None
        if joins and isinstance(last, AiMessage):
            self.messages[-1] = replace(
                last,
                text=last.text + text,
                tool_calls=last.tool_calls + calls,
                reasoning=last.reasoning or reasoning or None,
            )
            self._unanswered += calls
        else:
            self.messages.append(AiMessage(text, calls, reasoning or None, self._origin))
            self._unanswered = list(calls)

    def _add_result(self, item: JsonObject) -> None:
        id = _first_text(item, "tool_call_id", "call_id", "tool_use_id", "id")
        name = as_text(item.get("name"))
        waiting = self._unanswered
        call = next((call for call in waiting if call.id == id), None)
        if call is None and not id:
            call = next((call for call in waiting if name in ("", call.name)), None)
        if call:
            waiting.remove(call)
            id, name = call.id, call.name
        values = (item[key] for key in ("output", "response", "result", "content") if key in item)
        failed = item.get("is_error") is True or item.get("status") == "error"
        value = next(values, None)
        files = map(_attachment, as_objects(value) if type(value) is list else ())
        self.messages.append(
            ToolMessage(id, name, text_of(value), failed, tuple(filter(None, files)))
        )
        self._is_piecemeal = False


def _parts(content: Json) -> list[JsonObject]:
    items = content if type(content) is list else [] if content is None else [content]
    return [item if _is_part(item) else {"text": text_of(item)} for item in items]


def _is_part(item: Json) -> bool:
    if type(item) is not dict:
        return False
    if "type" not in item:
        return list(item) == ["text"]
    return item["type"] in (
        *_TEXTS,
        *_CALLS,
        *_RESULTS,
        *_THOUGHTS,
        *_IMAGES,
        *_FILES,
        "input_audio",
    )


def _part_text(part: JsonObject) -> str:
    kind = part.get("type", "")
    return _first_text(part, "text", "content", "refusal") if kind in _TEXTS else f"[{kind}]"


def _joined(parts: list[JsonObject]) -> str:
    return "\n\n".join(filter(None, map(_part_text, parts)))


def _thought(part: JsonObject) -> str:
    listed = as_objects(part.get("summary")) or as_objects(part.get("content"))
    inner = "\n\n".join(as_text(item.get("text")) for item in listed)
    return inner or _first_text(part, "content", "thinking", "text")


def _call(item: JsonObject) -> ToolCall:
    function = as_object(item.get("function")) or as_object(item.get("custom")) or item
    if item.get("type") == "custom":  # a blank `function` may stand beside it
        function = as_object(item.get("custom")) or function
    given = (function[key] for key in ("arguments", "input", "args") if key in function)
    arguments = next(given, None)
    if type(arguments) is not str:
        arguments = json.dumps({} if arguments is None else arguments, ensure_ascii=False)
    is_custom = item.get("type") in ("custom", "custom_tool_call")
    id, name = _first_text(item, "call_id", "id"), as_text(function.get("name"))
    return ToolCall(id, name, arguments, {"custom": True} if is_custom else {})


def _user_message(parts: list[JsonObject]) -> UserMessage:
    read = [(part, _attachment(part)) for part in parts]
    text = _joined([part for part, attachment in read if attachment is None])
    return UserMessage(text, tuple(attachment for _, attachment in read if attachment))


def _attachment(part: JsonObject) -> Attachment | None:
    kind = part.get("type")
    if kind not in (*_IMAGES, *_FILES, "input_audio"):
        return None
    fields = {**part, **as_object(part.get(kind)), **as_object(part.get("source"))}
    name = as_text(fields.get("filename")) or None
    media_type = _first_text(fields, "mime_type", "media_type")
    if kind == "input_audio":
        media_type = f"audio/{as_text(fields.get('format')) or 'wav'}"
    encoded = _first_text(fields, "data", "file_data", "content")
    url = _first_text(fields, "url", "image_url", "file_url", "uri", "file_id")
    if (inline := url or encoded).startswith("data:"):
        head, _, encoded = inline.partition(",")
        media_type, url = head[5:].partition(";")[0], ""
    is_image = kind in _IMAGES or part.get("modality") == "image"
    media_type = media_type or (name and mimetypes.guess_type(name)[0]) or ""
    media_type = media_type or ("image/*" if is_image else "application/octet-stream")
    if url:
        return Attachment(media_type, url=hide_credentials(url), name=name)
    try:
        return Attachment(media_type, base64.b64decode(encoded), name=name) if encoded else None
    except ValueError:  # logs often cut the data short
        return None


def _first_text(fields: JsonObject, *keys: str) -> str:
    return next(filter(None, (as_text(fields.get(key)) for key in keys)), "")
