"""The bytes of a reply as JSON objects, whether it is an event stream, JSON lines or one value."""

from __future__ import annotations

import json
import re

from jiter import from_json

from workbench.core.json_fields import as_objects
from workbench.core.jsondata import Json, JsonObject
from workbench.core.text import one_line
from workbench.protocols.failures import AttemptError
from workbench.storage.files import MEGABYTE

DONE: JsonObject = {"done": True}
"""Stands for `data: [DONE]`. Compare by identity."""

SECONDS_TO_CLOSE = 0.25
"""How long a reply may stay open after its last event."""

MAX_REPLY_BYTES = 128 * MEGABYTE
MAX_EVENT_BYTES = 32 * MEGABYTE
_HEAD_BYTES = 16_000
_BOM = b"\xef\xbb\xbf"
_SPACE = re.compile(r"\s*")
_LENIENT = json.JSONDecoder(strict=False)
_CONTENT_KEY = re.compile(
    "content|text|delta|arg|name|json|think|reason(?!$)|refusal|signature|data|summary|image|code",
    re.I,
)


class EventReader:
    """Takes a reply in pieces that may end anywhere, even inside a character.

    A line that is whole JSON counts at once, because some servers send no blank line after it.
    """

    def __init__(self) -> None:
        self.head = b""
        """The reply's beginning, for an error message when it turns out to hold no answer."""
        self._size = 0
        self._line = bytearray()
        self._after_return = False
        self._data = bytearray()
        self._is_error = False
        self._is_bare: bool | None = None

    def feed(self, piece: bytes) -> list[JsonObject]:
        if self._size < _HEAD_BYTES:
            self.head += piece[:_HEAD_BYTES]
        self._size += len(piece)
        if self._size > MAX_REPLY_BYTES:
            raise _too_long("The reply", MAX_REPLY_BYTES)
        if len(self._line) + len(self._data) > MAX_EVENT_BYTES:
            raise _too_long("One event of the reply", MAX_EVENT_BYTES)
        if self._after_return and piece.startswith(b"\n"):
            piece, self._after_return = piece[1:], False
        if not piece:
            return []
        self._after_return = piece.endswith(b"\r")
        lines = piece.splitlines()
        unfinished = b"" if piece.endswith((b"\n", b"\r")) else lines.pop()
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += unfinished
        events: list[JsonObject] = []
        for line in lines:
            self._read_line(line, events)
        return events

    def close(self) -> list[JsonObject]:
        """Return what the reply's last lines hold, since they need no line ending."""
        events: list[JsonObject] = []
        self._read_line(bytes(self._line), events)
        self._end_event(events)
        return events

    def _read_line(self, line: bytes, events: list[JsonObject]) -> None:
        if self._is_bare is None:
            if not (line := line.removeprefix(_BOM).lstrip()):
                return
            self._is_bare = line.startswith((b"{", b"["))
        if self._is_bare:
            self._read_data(line, events)
        elif not line:
            self._end_event(events)
        elif line.startswith(b"data:"):
            self._read_data(line[5:], events)
        elif line.startswith(b"event:"):
            self._is_error = line[6:].strip() == b"error"
        elif line.startswith(b"error:"):  # older llama.cpp
            self._is_error = True
            self._read_data(line[6:], events)
        elif line.startswith(b"{"):  # an error written into the stream without its prefix
            self._read_data(line, events)
        elif self._data and not line.startswith((b":", b"id:", b"retry:")):
            self._data += b"\n" + line

    def _read_data(self, data: bytes, events: list[JsonObject]) -> None:
        if data.strip() == b"[DONE]":
            self._end_event(events)
            events.append(DONE)
        elif self._data:
            self._data += b"\n" + data.removeprefix(b" ")
        else:
            try:
                self._emit(from_json(data, cache_mode="keys"), events)
            except ValueError:
                if self._is_error or data.lstrip().startswith((b"{", b"[")):  # else a keep-alive
                    self._data += data

    def _end_event(self, events: list[JsonObject]) -> None:
        if self._data:
            text = self._data.decode(errors="replace")
            self._data.clear()
            values = _json_values(text)
            if values is None and not self._is_error:
                message = f"The reply holds broken JSON: {one_line(text)}"
                raise AttemptError(message, code="cut_short", transient=True)
            for value in values or [text.strip()]:
                self._emit(value, events)
        self._is_error = False

    def _emit(self, value: Json, events: list[JsonObject]) -> None:
        if self._is_error and not (type(value) is dict and value.get("error")):
            events.append({"error": value or "no reason given"})
        elif type(value) is dict:
            events.append(value)
        elif self._is_bare and type(value) is list:
            events.append({"data": value})
        else:
            events.extend(as_objects(value))


def has_content(event: Json, key: str = "", depth: int = 0) -> bool:
    """Whether an event of any protocol adds to an answer. A ping or an empty delta does not."""
    if type(event) is str:
        return bool(event and _CONTENT_KEY.search(key))
    if depth > 8 or key == "response":  # Responses repeats the request in its reports of progress
        return False
    if type(event) is dict:
        return any(has_content(value, name, depth + 1) for name, value in event.items())
    return type(event) is list and any(has_content(item, key, depth + 1) for item in event)


def _json_values(text: str) -> list[Json] | None:
    """Read JSON values that follow each other, with raw line breaks and half surrogates allowed."""
    values, position = [], 0
    try:
        while (space := _SPACE.match(text, position)) and space.end() < len(text):
            value, position = _LENIENT.raw_decode(text, space.end())
            values.append(value)
    except (ValueError, RecursionError):
        return None
    return values


def _too_long(what: str, limit: int) -> AttemptError:
    message = f"{what} is longer than the limit of {limit / MEGABYTE:g} MB."
    return AttemptError(message, code="reply_too_long")
