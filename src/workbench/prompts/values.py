"""Values in a rendered template: kept apart from the author's text, and how they are written."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Iterator, Mapping, Sequence, Set, ValuesView
from dataclasses import dataclass, is_dataclass
from enum import Enum
from typing import TypeAlias

from workbench.core.errors import ArgumentError
from workbench.core.jsondata import to_json
from workbench.core.messages import Attachment, Message


@dataclass(frozen=True, slots=True)
class Inserted:
    """A value that a template of your own format put in. It is never searched for role tags."""

    value: object


Piece: TypeAlias = str | Inserted
"""A part of a rendered template. A plain string is the author's own text."""


Span: TypeAlias = tuple[int, int]


class RenderedText(str):
    """A value that is the author's own text, but for the `spans` that were inserted into it."""

    spans: Sequence[Span] = ()


def joined(pieces: Sequence[Piece]) -> tuple[str, list[Span]]:
    """Return the text of the pieces, and where the values stand in it."""
    texts, spans, at = [], [], 0
    for piece in pieces:
        text = piece if isinstance(piece, str) else text_of(piece.value)
        if isinstance(piece, Inserted):
            inner = text.spans if isinstance(text, RenderedText) else [(0, len(text))]
            spans += [(at + start, at + end) for start, end in inner]
        texts.append(text)
        at += len(text)
    return "".join(texts), spans


def with_spans(message: Message, spans: Sequence[Span]) -> Message:
    """Have a new message keep where its values stand, for the guardrails that screen them."""
    vars(message)["spans"] = spans
    return message


def spans_of(message: Message) -> Sequence[Span] | None:
    """None means that no template made this very message."""
    return vars(message).get("spans")


def authored(value: object) -> object:
    """Mark a value that no caller gave, such as a default."""
    return RenderedText(value) if type(value) is str else value


class JsonText(str):
    """Typed text that is also JSON. It prints as it was typed, and a template can walk its data."""

    data: object


def typed(text: str) -> str:
    """Return a value from a command line or a form, where a list or `false` can only be text."""
    if text != "false" and not text.lstrip().startswith(("[", "{")):
        return text
    marked = JsonText(text)
    try:
        marked.data = json.loads(text)
    except (ValueError, RecursionError):
        return text
    return marked


def blank(label: str) -> str:
    """Return a value that prints as `label`, and counts as empty in conditions and loops."""
    marked = JsonText(label)
    marked.data = None
    return marked


def text_of(value: object) -> str:
    """Write a value for a model: text as it is, a flat list with commas, a structure as JSON."""
    if isinstance(value, Enum):
        return value.value if isinstance(value.value, str) else value.name
    if isinstance(value, str):
        return value
    if value is None or isinstance(value, Attachment):
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, Iterator):  # it could be read only once, and may have no end
        raise ArgumentError(f"A {type(value).__name__} cannot be written in a prompt. Give a list.")
    if isinstance(value, ValuesView | deque | range):
        value = list(value)
    if messages := messages_in(value):
        return "\n".join(f"{message.role}: {message.text}" for message in messages)
    if not is_structure(value):
        return str(value)
    if isinstance(value, list | tuple | Set):
        items = [item for item in value if not isinstance(item, Attachment)]
        if not any(map(is_structure, items)):
            texts = map(text_of, items)
            return ", ".join(sorted(texts) if isinstance(value, Set) else texts)
        if len(items) < len(value):
            value = items
    if _holds_attachment(value):  # the model would get its bytes as text
        raise ArgumentError(
            f"An attachment inside a {type(value).__name__} cannot be sent. Give it as an "
            "argument of its own, or name it in the template, as in {{order.photo}}."
        )
    return json_of(value)


def _holds_attachment(value: object) -> bool:
    waiting, seen = [value], set()
    while waiting:
        if isinstance(item := waiting.pop(), Attachment):
            return True
        if type(item) in (str, int, float) or id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, Mapping):
            waiting += item.values()
        elif isinstance(item, list | tuple | Set):
            waiting += item
        elif is_structure(item):
            waiting += getattr(item, "__dict__", {}).values()
    return False


def json_of(value: object) -> str:
    data = value.data if isinstance(value, JsonText) else to_json(value)
    return json.dumps(data, ensure_ascii=False)


def is_structure(value: object) -> bool:
    """Whether a value is a collection, or a record whose class does not say how to write it."""
    if isinstance(value, Mapping | list | tuple | Set):
        return True
    if isinstance(value, type) or not (is_dataclass(value) or hasattr(value, "model_dump")):
        return False
    writer = next(kind for kind in type(value).__mro__ if "__str__" in vars(kind))
    return writer is object or writer.__module__.startswith("pydantic.")


def messages_in(value: object) -> tuple[Message, ...]:
    """Return a value's messages, if it is a message object or a list of nothing else."""
    items = value if isinstance(value, list | tuple) else (value,)
    return tuple(items) if all(isinstance(item, Message) for item in items) else ()


def attachments_in(value: object) -> list[Attachment]:
    items = value if isinstance(value, list | tuple) else (value,)
    return [item for item in items if isinstance(item, Attachment)]
