"""Spans as OTLP JSON holds them, with plain values for attributes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from workbench.core.events import Failure
from workbench.core.json_fields import as_number, as_object, as_objects, as_text
from workbench.core.jsondata import DataError, Json, JsonObject

MAX_SPANS = 200_000
_SECTIONS = ("resourceSpans", "resourceLogs", "resourceMetrics")
_ERROR_CODES = (2, "2", "STATUS_CODE_ERROR")
_LATEST_TIME = 10**10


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


def numbered(holder: Json) -> list[JsonObject]:
    """Return the objects under the keys 0, 1, 2 and so on, as a list."""
    items = [(key, item) for key, item in as_object(holder).items() if key.isdecimal()]
    return as_objects([item for _, item in sorted(items, key=lambda pair: (len(pair[0]), pair[0]))])


def is_otlp(record: Json) -> bool:
    return any(_get(as_object(record), section) is not None for section in _SECTIONS)


def read_spans(documents: Iterable[JsonObject]) -> list[Span]:
    """Return the spans in start order. One that was exported twice counts once."""
    spans: dict[tuple[str, str], Span] = {}
    records: list[JsonObject] = []
    for document in documents:
        for service, fields in _members(document, "resourceSpans", "scopeSpans", "spans"):
            span = _span(fields, service, len(spans))
            spans[span.key] = span
            if len(spans) > MAX_SPANS:
                raise DataError(f"holds more than the limit of {MAX_SPANS:,} spans")
        records += (r for _, r in _members(document, "resourceLogs", "scopeLogs", "logRecords"))
    for record in records:
        if owner := spans.get((_id(record, "traceId"), _id(record, "spanId"))):
            attributes = _attributes(record.get("attributes"))
            name = as_text(_get(record, "eventName")) or as_text(attributes.get("event.name"))
            owner.events.append((name, attributes | as_object(_value(record.get("body")))))
    return sorted(spans.values(), key=lambda span: span.start)


def _members(document: JsonObject, *levels: str) -> Iterator[tuple[str, JsonObject]]:
    for resource in as_objects(_get(document, levels[0])):
        described = _attributes(as_object(resource.get("resource")).get("attributes"))
        for scope in as_objects(_get(resource, levels[1])):
            for member in as_objects(_get(scope, levels[2])):
                yield as_text(described.get("service.name")), member


def _span(fields: JsonObject, service: str, number: int) -> Span:
    trace = _id(fields, "traceId")
    attributes = _attributes(fields.get("attributes"))
    events = [
        (as_text(event.get("name")), _attributes(event.get("attributes")))
        for event in as_objects(fields.get("events"))
    ]
    start = _seconds(_get(fields, "startTimeUnixNano"))
    return Span(
        (trace, _id(fields, "spanId") or f"#{number}"),
        (trace, _id(fields, "parentSpanId")),
        as_text(fields.get("name")),
        service,
        start,
        max(start, _seconds(_get(fields, "endTimeUnixNano"))),
        attributes,
        _failure(as_object(fields.get("status")), attributes, dict(events).get("exception", {})),
        events,
    )


def _failure(status: JsonObject, attributes: JsonObject, raised: JsonObject) -> Failure | None:
    if status.get("code") not in _ERROR_CODES:
        return None
    kind = as_text(attributes.get("error.type")) or as_text(raised.get("exception.type"))
    message = as_text(raised.get("exception.message")) or as_text(status.get("message"))
    return Failure("exception", message or kind or "The span ended with an error.", kind)


def _seconds(nanoseconds: Json) -> float:
    seconds = (as_number(_number(nanoseconds)) or 0) / 1e9
    return seconds if 0 <= seconds < _LATEST_TIME else 0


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
    return id.lower() if len(id) in (16, 32) else id  # hex, or else base64


def _get(fields: JsonObject, key: str) -> Json:
    """Protobuf's JSON may also keep the field names of the schema, as in `span_id`."""
    return fields[key] if key in fields else fields.get(re.sub("(?=[A-Z])", "_", key).lower())
