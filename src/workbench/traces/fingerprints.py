"""What is compared of a step: its input and output, less what differs in every run."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from itertools import compress, count
from operator import is_not
from typing import TypeAlias

from workbench.core.chat import ChatRequest, ChatResponse
from workbench.core.credentials import find_credentials
from workbench.core.event_fields import Payload
from workbench.core.jsondata import Json, JsonObject, digest, without_blanks
from workbench.core.messages import AiMessage, Attachment, Message, ToolMessage, UserMessage
from workbench.core.notes import ResultNote
from workbench.core.steps import (
    AgentStep,
    ChatStep,
    DecisionStep,
    FunctionStep,
    InvocationStep,
    Step,
    ToolStep,
)
from workbench.traces.jsontext import SORTED, map_strings, write_json

FINGERPRINT_VERSION = 1
_FEW_MESSAGES = 32

Mask: TypeAlias = Callable[[str], str]
"""Makes a text equal to its redacted form."""

_IGNORED_INPUT: dict[type[Step], set[str]] = {
    ChatStep: {"attempt", "api", "extra_body", "reconstructed"},
    ToolStep: {"call_id", "code"},
    FunctionStep: {"code"},
    AgentStep: {"description"},  # where a model reads it, it is in that request
    DecisionStep: {"thresholds"},  # applied to the answer, and never sent
}
_IGNORED_OUTPUT = {"usage", "cost", "model", "vectors", "search", "candidates"}


def fingerprint(step: Step, *, ignoring: Collection[str] = (), mask: Mask | None = None) -> str:
    """Return a hash that two steps share when they ask the same of the world."""
    asked = {key: value for key, value in comparable_input(step).items() if key not in ignoring}
    if "messages" in asked and not mask:
        asked["messages"] = "".join(message.digest for message in asked["messages"])
    text = canonical([step.kind, step.name, asked], mask)
    return f"{FINGERPRINT_VERSION}:{hashlib.blake2b(text.encode(), digest_size=12).hexdigest()}"


def code_changed(recorded: Step, live: Step) -> bool:
    """Say whether a call's code is known on both sides, and differs."""
    codes = [s.input.code for s in (recorded, live) if isinstance(s, ToolStep | FunctionStep)]
    return len(set(filter(None, codes))) == 2


def canonical(value: Json, mask: Mask | None = None) -> str:
    """Return a text that is the same for a live value and for that value read from a trace."""
    return write_json(map_strings(value, mask) if mask else value, SORTED)


def comparable_input(step: Step) -> JsonObject:
    if isinstance(step, InvocationStep):
        # The rest describes its set-up, whose effects the steps show.
        return {"arguments": step.input.arguments, "memory_id": step.input.memory_id}
    return _comparable(step.input, _IGNORED_INPUT.get(type(step), ()))


def comparable_output(step: Step) -> JsonObject:
    output = _comparable(step.output, _IGNORED_OUTPUT)
    if replaced := step.noted(ResultNote):
        output["result"] = replaced[-1].text
    return output


def _comparable(payload: Payload, ignored: Collection[str]) -> JsonObject:
    plain: JsonObject = {}
    for key, value in payload.data().items():
        if key == "request":
            plain |= _request(value)
        elif key == "response":
            plain |= _response(value)
        elif key == "messages":
            plain[key] = comparable_messages(value)
        elif key == "sources":  # scores are left out: their last digits depend on the processor
            plain[key] = [{"source": source.location, "text": source.text} for source in value]
        elif key not in ignored:
            plain[key] = value
    return plain


def _request(request: ChatRequest) -> JsonObject:
    wanted = request.response_format
    return without_blanks(
        messages=comparable_messages(request.messages),
        tools={
            tool.name: {"description": tool.description, "parameters": tool.parameters}
            for tool in request.tools
        },
        settings={
            name: int(value) if isinstance(value, float) and value.is_integer() else value
            for name, value in request.settings.as_json().items()
            if name != "user"  # it names who asks, and cannot change the answer
        },
        response_format=wanted and {"name": wanted.name, "schema": wanted.schema},
    )


def _response(response: ChatResponse) -> JsonObject:
    message = response.message
    return without_blanks(
        text=message.text,
        reasoning=message.reasoning,
        tool_calls=_calls(message),
        finish_reason=response.finish_reason,
    )


class _ComparableMessage(dict[str, Json]):
    @cached_property
    def digest(self) -> str:
        return digest(canonical(dict(self)))


def comparable_messages(messages: Sequence[Message]) -> list[_ComparableMessage]:
    """A call's id gives way to its position among the calls of its message.

    Each request repeats the messages of the last, so a message keeps its comparable form, and the
    first of a long request keeps those of all, for the next request to start from.
    """
    is_long = len(messages) > _FEW_MESSAGES
    before: Sequence[Message] = ()
    plain: list[_ComparableMessage] = []
    if is_long:
        before, plain = messages[0].__dict__.get("request", (before, plain))
    same = next(compress(count(), map(is_not, before, messages)), min(len(before), len(messages)))
    ids: list[str] | None = None
    plain = plain[:same]
    for message in messages[same:]:
        position = None
        if type(message) is AiMessage and message.tool_calls:
            ids = [call.id for call in message.tool_calls]
        elif type(message) is ToolMessage:
            ids = _latest_call_ids(messages[:same]) if ids is None else ids
            position = ids.index(message.call_id) if message.call_id in ids else None
        kept = message.__dict__.get("comparable")
        if kept is None or kept[0] != position:
            kept = message.__dict__["comparable"] = position, _message(message, position)
        plain.append(kept[1])
    if is_long:
        messages[0].__dict__["request"] = tuple(messages), plain[:]
    return plain


def _latest_call_ids(messages: Sequence[Message]) -> list[str]:
    calling = (m.tool_calls for m in reversed(messages) if type(m) is AiMessage and m.tool_calls)
    return [call.id for call in next(calling, ())]


def _message(message: Message, position: int | None) -> _ComparableMessage:
    entry = _ComparableMessage(role=message.role, text=message.text)
    if isinstance(message, AiMessage) and message.tool_calls:
        entry["tool_calls"] = _calls(message)
    elif isinstance(message, ToolMessage):
        entry.update(call=position, name=message.name)
    if isinstance(message, UserMessage | ToolMessage) and message.attachments:
        entry["attachments"] = [_attachment(item) for item in message.attachments]
    return entry


def _calls(message: AiMessage) -> list[str]:
    return [f"{call.name}({_arguments(call.arguments)})" for call in message.tool_calls]


def _arguments(text: str) -> str:
    try:
        return json.dumps(json.loads(text), sort_keys=True, ensure_ascii=False)
    except (ValueError, RecursionError):
        return text


def _attachment(attachment: Attachment) -> str:
    url, _ = find_credentials(attachment.url)  # a link may be signed anew for each run
    content = url or hashlib.blake2b(attachment.data or b"", digest_size=8).hexdigest()
    return f"{attachment.name or attachment.media_type} {content}"
