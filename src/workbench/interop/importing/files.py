"""Reading a file of any known kind as a trace."""

from __future__ import annotations

import hashlib
import time
from pathlib import Path

from workbench.core.errors import FileError
from workbench.core.events import Event, Listener
from workbench.core.jsondata import DataError, Json
from workbench.core.payloads import InvocationInput
from workbench.core.steps import StepTree
from workbench.core.text import one_line
from workbench.storage.files import read_text
from workbench.traces.file import Trace, from_document
from workbench.traces.format import FORMAT, MAX_BYTES
from workbench.traces.jsontext import json_lines, read_json

MAX_RECORDS = 100_000
MAX_SPANS = 200_000


def read_any_trace(path: Path) -> Trace:
    """Read our own trace, OpenAI requests and responses, a list of messages, or spans.

    Each may be one JSON value or JSON Lines. Nothing in it is run, imported or fetched.
    """
    return trace_from_text(read_text(path, limit=MAX_BYTES), str(path), service=path.stem)


def trace_from_text(text: str, name: str, *, service: str) -> Trace:
    """Read the text of a file that errors call `name`. Its turns are named `service`."""
    try:
        records = _records(text)
    except ValueError as error:
        raise FileError(f"{name} {error}.", code="bad_trace") from None
    first = records[0][1]
    if len(records) == 1 and type(first) is dict and first.get("format") == FORMAT:
        return from_document(first, name)
    if len(records) == 1 and type(first) is list:
        records = [(f"item {number}", item) for number, item in enumerate(first, 1)]
    try:
        return _converted(records, service, _identity(text))
    except DataError as error:
        problem = error.args[0] if error.path == ("",) else str(error)
        raise FileError(
            f"Cannot read {name}: {one_line(problem, 300)}.", code="bad_trace"
        ) from None


def _records(text: str) -> list[tuple[str, Json]]:
    """Return the file's one value, or that of each line with the line's number."""
    if not text or text.isspace():
        raise ValueError("is empty, so it is not a trace")
    try:
        return [("", read_json(text))]
    except ValueError as error:
        if "Extra data" not in str(error):
            raise
    records: list[tuple[str, Json]] = []
    for number, line in json_lines(text):
        if len(records) == MAX_RECORDS:
            raise ValueError(f"has more than the limit of {MAX_RECORDS:,} lines")
        try:
            records.append((f"line {number}", read_json(line)))
        except ValueError as error:
            problem = str(error).replace("line 1,", f"line {number},")
            raise ValueError(f"{problem}. A file holds one value, or one on each line") from None
    return records


def _identity(text: str) -> str:
    return hashlib.blake2b(text.strip().encode(errors="replace"), digest_size=8).hexdigest()


def _converted(records: list[tuple[str, Json]], service: str, identity: str) -> Trace:
    from workbench.interop.importing import logs, turns  # our own traces need none

    if not records:
        raise DataError("is an empty list")
    if len(records) > MAX_RECORDS:
        raise DataError(f"holds more than the limit of {MAX_RECORDS:,} items")
    events: list[Event] = []
    details = InvocationInput(conversation=identity, recorded_by="import")
    if not _emit_spans(records, events.append, service, details):
        logs.emit_logs(
            records, turns.TurnJoiner(events.append, service, details), identity, time.time()
        )
    return Trace.of(_turn_by_turn(events))


def _emit_spans(
    records: list[tuple[str, Json]], listener: Listener, service: str, details: InvocationInput
) -> bool:
    """Tell the turns in a file of spans. Return False if it is another kind of file."""
    from workbench.interop.importing import jaeger, langfuse, otlp
    from workbench.interop.importing.spans import SpanImporter

    formats = (
        ("OTLP JSON", otlp.is_otlp, otlp.read_spans),
        ("an export of Jaeger", jaeger.is_jaeger, jaeger.read_spans),
        ("an export of Langfuse", langfuse.is_langfuse, langfuse.read_spans),
    )
    found = next((format for format in formats if format[1](records[0][1])), None)
    if found is None:
        return False
    title, is_of_format, read_spans = found
    importer, count = SpanImporter(listener, service, details), 0
    for place, record in records:
        if not is_of_format(record):
            raise DataError(f"is not {title}, as the start of the file is", place)
        spans = list(read_spans(record))
        if (count := count + len(spans)) > MAX_SPANS:
            raise DataError(f"holds more than the limit of {MAX_SPANS:,} spans")
        importer.add(spans, otlp.read_log_records(record))
    importer.close()
    if not importer.count:
        raise DataError("has no span with GenAI or OpenInference attributes, or others of a model")
    return True


def _turn_by_turn(events: list[Event]) -> list[Event]:
    """A turn whose tool calls got no result is only known to have ended when the file does."""
    tree = StepTree(events)
    order = {root: number for number, root in enumerate(tree.roots)}
    return sorted(events, key=lambda event: order[tree.steps[event.step].root])
