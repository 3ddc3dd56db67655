"""Spans as OTLP JSON holds them, with plain values for attributes. Tempo exports the same."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from workbench.core.events import Failure
from workbench.core.json_fields import as_count, as_number, as_object, as_objects, as_text
from workbench.core.jsondata import Json, JsonObject, digest
from workbench.interop.importing.steps import LATEST_TIME
from workbench.protocols.messages import parse_embedded

_SECTIONS = ("resourceSpans", "batches", "resourceLogs", "resourceMetrics")
_ATTRIBUTE_LIMIT = 128
_ERROR_CODES = (2, "2", "STATUS_CODE_ERROR")


@dataclass(eq=False)
class Span:
    key: tuple[str, str]
    """The trace's id and the span's."""
    parent_key: tuple[str, str]
    name: str
    service: str
    start: float
    end: float
    attributes: JsonObject
    error: Failure | None
    events: list[tuple[str, JsonObject]] = field(default_factory=list)
    """Its events, and the log records that point at it, each with its name."""
    scope: str = ""
    """The instrumentation that made it."""
    dropped: int = 0
    """How many attributes its SDK left out."""

    def __post_init__(self) -> None:
        self.start = self.start if 0 <= self.start < LATEST_TIME else 0
        self.end = self.end if self.start <= self.end < LATEST_TIME else self.start
        # Some backends forget the count, but a span that is exactly full was cut.
        self.dropped = self.dropped or int(len(self.attributes) == _ATTRIBUTE_LIMIT)

    def text(self, *keys: str) -> str:
        return next(filter(None, (as_text(self.attributes.get(key)) for key in keys)), "")

    def first(self, *keys: str) -> Json:
        return next((self.attributes[key] for key in keys if key in self.attributes), None)

    def nested(self, prefix: str) -> JsonObject:
        """Return the attributes below `prefix` as the objects that their dotted names spell."""
        root: JsonObject = {}
        for key, value in self.attributes.items():
            if key.startswith(f"{prefix}."):
                *path, last = key[len(prefix) + 1 :].split(".", 12)
                holder = root
                for name in path:
                    if type(holder.get(name)) is not dict:
                        holder[name] = {}
                    holder = holder[name]
                holder[last] = value
        return root


@dataclass(frozen=True)
class LogRecord:
    """An event that was sent apart from the span whose `key` it has."""

    key: tuple[str, str]
    name: str
    fields: JsonObject


def numbered(holder: Json) -> list[JsonObject]:
    """Return the objects under the keys 0, 1, 2 and so on, as a list."""
    items = [(key, item) for key, item in as_object(holder).items() if key.isdecimal()]
    return as_objects([item for _, item in sorted(items, key=lambda pair: (len(pair[0]), pair[0]))])


def is_otlp(record: Json) -> bool:
    return any(_get(_unwrapped(record), section) is not None for section in _SECTIONS)


def read_spans(document: Json) -> Iterator[Span]:
    for resource in _resources(document, "resourceSpans", "batches"):
        described = _attributes(as_object(resource.get("resource")).get("attributes"))
        for group in _listed(resource, "scopeSpans", "instrumentationLibrarySpans"):
            scope = as_object(group.get("scope") or _get(group, "instrumentationLibrary"))
            for fields in as_objects(group.get("spans")):
                yield _span(fields, as_text(described.get("service.name")), scope)


def read_log_records(document: Json) -> Iterator[LogRecord]:
    for resource in _resources(document, "resourceLogs"):
        for record in (r for g in _listed(resource, "scopeLogs") for r in _listed(g, "logRecords")):
            attributes = _attributes(record.get("attributes"))
            name = as_text(_get(record, "eventName")) or as_text(attributes.get("event.name"))
            body = as_object(parse_embedded(_value(record.get("body"))))
            yield LogRecord(
                (_id(record, "traceId"), _id(record, "spanId")), name, attributes | body
            )


def failure_of(message: str, attributes: JsonObject, raised: JsonObject) -> Failure:
    """Return the error of a failed span. `raised` is its `exception` event."""
    kind = as_text(attributes.get("error.type")) or as_text(raised.get("exception.type"))
    message = as_text(raised.get("exception.message")) or message
    return Failure("exception", message or kind or "The span ended with an error.", kind)


def _unwrapped(document: Json) -> JsonObject:
    """Tempo's API puts OTLP under `trace`, and Jaeger's under `result`."""
    fields = as_object(document)
    return fields | as_object(fields.get("trace")) | as_object(fields.get("result"))


def _resources(document: Json, *keys: str) -> list[JsonObject]:
    return _listed(_unwrapped(document), *keys)


def _listed(holder: JsonObject, *keys: str) -> list[JsonObject]:
    return [item for key in keys for item in as_objects(_get(holder, key))]


def _span(fields: JsonObject, service: str, scope: JsonObject) -> Span:
    trace = _id(fields, "traceId")
    attributes = _attributes(fields.get("attributes"))
    events = [
        (as_text(event.get("name")), _attributes(event.get("attributes")))
        for event in as_objects(fields.get("events"))
    ]
    status, error = as_object(fields.get("status")), None
    if status.get("code") in _ERROR_CODES:
        raised = dict(events).get("exception", {})
        error = failure_of(as_text(status.get("message")), attributes, raised)
    return Span(
        (trace, _id(fields, "spanId") or digest(fields)),
        (trace, _id(fields, "parentSpanId")),
        as_text(fields.get("name")),
        service,
        _seconds(_get(fields, "startTimeUnixNano")),
        _seconds(_get(fields, "endTimeUnixNano")),
        attributes,
        error,
        events,
        as_text(scope.get("name")),
        as_count(_get(fields, "droppedAttributesCount")) or 0,
    )


def _seconds(nanoseconds: Json) -> float:
    return (as_number(_number(nanoseconds)) or 0) / 1e9


def _number(value: Json) -> Json:
    """OTLP JSON writes 64-bit integers as strings."""
    return int(value) if type(value) is str and re.fullmatch(r"-?[0-9]{1,20}", value) else value


def _attributes(listed: Json) -> JsonObject:
    return {as_text(item.get("key")): _value(item.get("value")) for item in as_objects(listed)}


def _value(wrapped: Json) -> Json:
    for kind, value in as_object(wrapped).items():
        members = as_object(value).get("values")
        if kind.startswith("array"):
            return [_value(member) for member in as_objects(members)]
        if kind.startswith("kvlist"):
            return _attributes(members)
        return _number(value) if kind.startswith("int") else value
    return None


def _id(fields: JsonObject, key: str) -> str:
    id = as_text(_get(fields, key))
    if not id.strip("0") or id == "AAAAAAAAAAA=":  # how some write that there is no parent
        return ""
    return id.lower() if len(id) in (16, 32) else id  # hex, or else base64


def _get(fields: JsonObject, key: str) -> Json:
    """Protobuf's JSON may also keep the field names of the schema, as in `span_id`."""
    return fields[key] if key in fields else fields.get(snake_case(key))


@lru_cache(maxsize=256)
def snake_case(name: str) -> str:
    return re.sub("(?=[A-Z])", "_", name).lower()
