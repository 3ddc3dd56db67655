"""Langfuse's observations, as spans with the attributes that its SDK would have sent.

A download, the API and the tables' export use camelCase; the export to blob storage, snake_case.
"""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime

from workbench.core.json_fields import as_count, as_object, as_objects, as_text
from workbench.core.jsondata import DataError, Json, JsonObject, without_blanks
from workbench.interop.importing.otlp import Span, failure_of, snake_case
from workbench.protocols.messages import parse_embedded


def is_langfuse(record: Json) -> bool:
    return next(_observations(record, {}), None) is not None


def read_spans(record: Json) -> Iterator[Span]:
    for fields, trace in _observations(record, {}):
        yield _span(fields, trace)


def _observations(record: Json, trace: JsonObject) -> Iterator[tuple[JsonObject, JsonObject]]:
    """Yield each observation, with what the file says of its trace."""
    fields = {snake_case(k): v for k, v in as_object(record).items()}
    if {"id", "trace_id", "type", "start_time"} <= fields.keys():
        yield fields, trace
        return
    if "observations" in fields:
        trace = as_object(fields.get("trace")) or record
    keys = ("observations",) if fields.get("observations") else ("data", "traces", "trace")
    for key in keys:
        for item in as_objects(fields.get(key)):
            yield from _observations(item, trace)


def _span(fields: JsonObject, trace: JsonObject) -> Span:
    def first(*keys: str) -> Json:
        return next(filter(None, (parse_embedded(fields.get(key)) for key in keys)), None)

    metadata = as_object(first("metadata"))
    usage = as_object(first("usage_details", "usage"))
    cost = as_object(first("cost_details")).get("total")
    told = {
        "type": as_text(fields["type"]).lower(),
        "input": fields.get("input"),
        "output": fields.get("output"),
        "model.name": first("model", "provided_model_name"),
        "model.parameters": first("model_parameters"),
        "usage_details": usage if any(map(as_count, usage.values())) else None,
        "cost_details": {"total": cost or first("total_cost", "calculated_total_cost")},
    }
    attributes = {
        **as_object(parse_embedded(metadata.get("attributes"))),  # of a span that came as OTLP
        **without_blanks(**{f"langfuse.observation.{key}": value for key, value in told.items()}),
        **without_blanks(**{"session.id": fields.get("session_id") or trace.get("sessionId")}),
    }
    id, said = as_text(fields["trace_id"]), as_text(fields.get("status_message"))
    return Span(
        (id, as_text(fields["id"])),
        (id, as_text(fields.get("parent_observation_id"))),
        as_text(fields.get("name")),
        "",
        _seconds(fields["start_time"]),
        _seconds(fields.get("end_time") or fields["start_time"]),
        attributes,
        failure_of(said, {}, {}) if fields.get("level") == "ERROR" else None,
        scope=as_text(as_object(parse_embedded(metadata.get("scope"))).get("name")) or "langfuse",
    )


def _seconds(written: Json) -> float:
    try:
        time = datetime.fromisoformat(as_text(written))
        return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        raise DataError(f"has the time {written!r}, which is not in ISO 8601") from None
