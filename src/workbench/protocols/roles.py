"""A request's messages, arranged for a server that takes only some roles or orders."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

from workbench.core.chat import ChatRequest
from workbench.core.errors import ArgumentError
from workbench.core.jsondata import JsonObject
from workbench.core.messages import (
    AiMessage,
    Message,
    SystemMessage,
    ToolMessage,
    UserMessage,
    attachments_of,
)
from workbench.protocols import quirks
from workbench.protocols.dialect import NO_ANSWER, Dialect, attached_name


def arranged(request: ChatRequest, dialect: Dialect) -> tuple[Message, ...]:
    messages: Sequence[Message] = request.messages
    if quirks.NO_FILES in dialect.quirks:
        _refuse_files(messages)
    if instruction := _format_instruction(request, dialect):
        if messages and isinstance(first := messages[0], SystemMessage):
            messages = [SystemMessage(f"{first.text}\n\n{instruction}"), *messages[1:]]
        else:
            messages = [SystemMessage(instruction), *messages]
    if quirks.NO_SYSTEM_ROLE in dialect.quirks:
        messages = _joined([_as_user(message) for message in messages])
    if quirks.ALTERNATING_ROLES in dialect.quirks:
        messages = list(_alternating(_joined(messages)))
    return tuple(messages)


def _format_instruction(request: ChatRequest, dialect: Dialect) -> str | None:
    """Say in the prompt what `response_format` cannot say to this server."""
    if (wanted := request.response_format) is None:
        return None
    if wanted.schema is None:  # JSON mode is refused unless the prompt has the word
        is_said = any("json" in message.text.lower() for message in request.messages)
        return None if is_said else "Answer with a JSON object and nothing else."
    if not dialect.quirks & {quirks.NO_JSON_SCHEMA, quirks.NO_JSON_MODE}:
        return None
    return schema_instruction(wanted.schema)


def schema_instruction(schema: JsonObject) -> str:
    written = json.dumps(schema, ensure_ascii=False, separators=(",", ":"))
    return f"Answer with JSON that fits this JSON Schema, and nothing else:\n{written}"


def _refuse_files(messages: Sequence[Message]) -> None:
    for message in messages:
        for item in attachments_of(message):
            if not (item.is_image or (item.is_text and item.data is not None)):
                raise ArgumentError(
                    f"This server would ignore {attached_name(item)} in Chat Completions. "
                    'Take api = "chat" out, or attach only text and images.'
                )


def _as_user(message: Message) -> Message:
    return UserMessage(message.text) if isinstance(message, SystemMessage) else message


def _joined(messages: Sequence[Message]) -> list[Message]:
    """Make one message of those in a row that have the same role."""
    joined: list[Message] = []
    for message in messages:
        match joined[-1] if joined else None, message:
            case UserMessage() as last, UserMessage(text, attachments):
                joined[-1] = UserMessage(f"{last.text}\n\n{text}", last.attachments + attachments)
            case SystemMessage() as last, SystemMessage(text):
                joined[-1] = SystemMessage(f"{last.text}\n\n{text}")
            case AiMessage(tool_calls=()) as last, AiMessage(
                text, calls, reasoning, origin, opaque
            ):
                joined[-1] = AiMessage(f"{last.text}\n\n{text}", calls, reasoning, origin, opaque)
            case _:
                joined.append(message)
    return joined


def _alternating(messages: Sequence[Message]) -> Iterator[Message]:
    """Fill the gaps, such as the one that a turn leaves when it is stopped after a tool ran."""
    last: Message | None = None
    for message in messages:
        if isinstance(last, ToolMessage) and isinstance(message, UserMessage):
            yield AiMessage(NO_ANSWER)
        elif isinstance(last, SystemMessage | None) and isinstance(message, AiMessage):
            yield UserMessage("(start)")
        yield (last := message)
