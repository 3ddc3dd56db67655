"""Spans as Jaeger's "Download JSON" and its `/api/traces` give them."""

from __future__ import annotations

from collections.abc import Iterator

from workbench.core.json_fields import as_count, as_number, as_object, as_objects, as_text
from workbench.core.jsondata import Json, JsonObject
from workbench.interop.importing.otlp import Span, failure_of

# Jaeger keeps these fields of a span among its tags.
_NOT_ATTRIBUTES = ("otel.", "span.kind", "internal.span.format", "w3c.tracestate")


def is_jaeger(record: Json) -> bool:
    return any("traceID" in trace and "spans" in trace for trace in _traces(record))


def read_spans(record: Json) -> Iterator[Span]:
    for trace in _traces(record):
        processes = as_object(trace.get("processes"))
        for fields in as_objects(trace.get("spans")):
            process = fields.get("process") or processes.get(as_text(fields.get("processID")))
            yield _span(fields, as_text(as_object(process).get("serviceName")))


def _traces(record: Json) -> list[JsonObject]:
    return as_objects(as_object(record).get("data", record))


def _span(fields: JsonObject, service: str) -> Span:
    trace, tags = as_text(fields.get("traceID")), _tags(fields.get("tags"))
    logs = [_tags(log.get("fields")) for log in as_objects(fields.get("logs"))]
    events = [(as_text(log.pop("event", "")), log) for log in logs]
    references = [r for r in as_objects(fields.get("references")) if r.get("traceID") == trace]
    references.sort(key=lambda reference: reference.get("refType") != "CHILD_OF")
    parent = references[0].get("spanID") if references else fields.get("parentSpanID")
    error = None
    if tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR":
        said = as_text(tags.get("otel.status_description"))
        error = failure_of(said, tags, dict(events).get("exception", {}))
    start = _microseconds(fields.get("startTime"))
    return Span(
        (trace, as_text(fields.get("spanID"))),
        (trace, as_text(parent)),
        as_text(fields.get("operationName")),
        service,
        start / 1e6,
        (start + _microseconds(fields.get("duration"))) / 1e6,
        {key: value for key, value in tags.items() if not key.startswith(_NOT_ATTRIBUTES)},
        error,
        events,
        as_text(tags.get("otel.scope.name") or tags.get("otel.library.name")),
        as_count(tags.get("otel.dropped_attributes_count")) or 0,
    )


def _microseconds(value: Json) -> float:
    is_digits = as_text(value).isdecimal() and len(value) < 20
    return as_number(int(value) if is_digits else value) or 0


def _tags(listed: Json) -> JsonObject:
    return {as_text(tag.get("key")): tag.get("value") for tag in as_objects(listed)}
