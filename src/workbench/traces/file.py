"""A trace, and its JSON file."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path

from workbench.core.errors import FileError
from workbench.core.events import Event, Progressed
from workbench.core.invocation import Invocation
from workbench.core.jsondata import DataError, Json, JsonObject
from workbench.core.steps import Step, StepTree
from workbench.core.text import one_line
from workbench.storage.files import MEGABYTE, read_text, write_atomically
from workbench.traces.decoding import Decoder
from workbench.traces.encoding import Encoder, stored_message
from workbench.traces.format import FORMAT, MAX_BYTES, VERSION
from workbench.traces.jsontext import READABLE, read_json, write_json
from workbench.traces.upgrading import upgraded

_BEYOND_ASCII = re.compile(r"[^\x00-\x7e]+")
_SECTIONS = ("messages", "tools", "lists", "events")
_STREAM_KEYS = ("time", "text", "message", "offsets", "microseconds")


@dataclass(frozen=True)
class Trace:
    """The events of one invocation, or of several, such as the turns of a conversation."""

    events: tuple[Event, ...]
    stored: JsonObject | None = field(default=None, compare=False, repr=False)
    """The document as it was read, so that writing it again keeps unknown keys."""

    @classmethod
    def of(cls, events: Iterable[Event]) -> Trace:
        return cls(tuple(event for event in events if type(event) is not Progressed))

    @cached_property
    def tree(self) -> StepTree:
        return StepTree(self.events)

    @property
    def turns(self) -> list[Invocation]:
        """The outermost invocations, in start order."""
        return [Invocation(root) for root in self.tree.roots]

    def only(self, *steps: Step) -> Trace:
        """Return the trace of `steps` and what lies below them."""
        ids = {below.id for step in steps for below in (step, *step.walk())}
        return Trace(tuple(event for event in self.events if event.step in ids))


def load_trace(path: str | PathLike[str]) -> Trace:
    """Read a trace file. Nothing in it is run, imported or fetched."""
    text = read_text(Path(path), limit=MAX_BYTES)
    if not text or text.isspace():
        raise FileError(f"{path} is empty, so it is not a trace.", code="bad_trace")
    try:
        document = read_json(text)
    except ValueError as error:
        raise FileError(f"{path} {error}.", code="bad_trace") from None
    return from_document(document, str(path))


def save_trace(trace: Trace, path: str | PathLike[str]) -> None:
    """Write `trace` whole or not at all, and without the secrets that this process knows."""
    data = trace_text(trace).encode(errors="backslashreplace")
    if len(data) > MAX_BYTES:
        raise FileError(
            f"Cannot write {path}: the trace is larger than the limit of "
            f"{MAX_BYTES // MEGABYTE} MB. Export its turns one by one."
        )
    write_atomically(Path(path), data)


def trace_text(trace: Trace, *, ascii_only: bool = False) -> str:
    """Return the text of a trace file, which has a line for each message, list and event.

    `ascii_only` is for a terminal or a pipe, whose encoding is unknown and which obeys controls.
    """
    document = to_document(trace)
    sections = [f'  "format": "{FORMAT}"', f'  "version": {VERSION}']
    sections += [
        f"  {_line(key)}: {_lines(value) if key in _SECTIONS else _line(value)}"
        for key, value in document.items()
        if key not in ("format", "version")
    ]
    text = "{\n" + ",\n".join(sections) + "\n}\n"
    return _BEYOND_ASCII.sub(lambda hit: json.dumps(hit[0])[1:-1], text) if ascii_only else text


def from_document(document: Json, name: str) -> Trace:
    """Check and read the parsed JSON of a trace, which errors call `name`."""
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise FileError(
            f'{name} is not a workbench trace: it lacks "format": "{FORMAT}".', code="bad_trace"
        )
    version = document.get("version")
    if type(version) is int and version > VERSION:
        raise FileError(
            f"{name} is a trace of version {one_line(str(version), 20)}, and this workbench reads "
            f"up to version {VERSION}. Upgrade workbench.",
            code="newer_version",
        )
    try:
        return Trace(upgraded(Decoder(document).events(), document["version"]), document)
    except DataError as error:
        problem = one_line(str(error), 300)
        raise FileError(f"{name} is a damaged trace: {problem}.", code="bad_trace") from None


def to_document(trace: Trace) -> JsonObject:
    """Return the JSON data of a trace. Secrets are only taken out when it becomes text."""
    encoder, read = Encoder(), trace.stored or {}
    if read:
        decoder = Decoder(read)
        encoder.adopt(read, decoder.messages, decoder.lists)
    events = encoder.encode(trace.events)
    _keep_unknown_stream_keys(read.get("events", ()), events)
    return {
        "format": FORMAT,
        **read,
        "version": VERSION,
        "messages": {name: stored_message(message) for name, message in encoder.messages.items()},
        "tools": encoder.tools,
        "lists": encoder.lists,
        "events": events,
    }


def _keep_unknown_stream_keys(read: Iterable[JsonObject], written: list[JsonObject]) -> None:
    """Pieces are too many to each carry their stored form, as the other events do."""
    streams = {(e["step"], e["channel"]): e for e in written if e["event"] == "streamed"}
    for old in read:
        if old["event"] == "streamed" and (new := streams.get((old["step"], old["channel"]))):
            new.update((key, value) for key, value in old.items() if key not in _STREAM_KEYS)


def _lines(section: JsonObject | list[Json]) -> str:
    if isinstance(section, dict):
        brackets, lines = "{}", [f"{_line(key)}: {_line(item)}" for key, item in section.items()]
    else:
        brackets, lines = "[]", [_line(item) for item in section]
    inside = "\n    " + ",\n    ".join(lines) + "\n  " if lines else ""
    return brackets[0] + inside + brackets[1]


def _line(value: Json) -> str:
    return write_json(value, READABLE)
