"""Spans in OTLP: sent over HTTP, or written as JSON. Importing this needs the `otel` extra."""

from __future__ import annotations

import base64
import json
import logging
import multiprocessing.util
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from urllib.parse import urlsplit

from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import (
    BatchSpanProcessor,
    SimpleSpanProcessor,
    SpanExporter,
    SpanExportResult,
)
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from workbench.core import forks
from workbench.core.errors import ConfigError, WorkbenchError
from workbench.core.events import Event
from workbench.core.steps import Step
from workbench.core.text import one_line
from workbench.interop.exporting.spans import SpanWriter
from workbench.traces.file import Trace
from workbench.transport.address import Address, checked_headers
from workbench.transport.sessions import new_session

SCOPE = "workbench"
_PATH = "/v1/traces"
_SECONDS = 5.0
_BATCH_SPANS = 256
_BATCH_CHARACTERS = 2_000_000


def sending(
    endpoint: str, service_name: str | None, headers: Mapping[str, str] | None
) -> TracerProvider:
    """Return a provider that sends its spans from a thread of its own."""
    provider = TracerProvider(resource=_resource(service_name))
    provider.add_span_processor(BatchSpanProcessor(_ExporterOfProcess(endpoint, headers)))
    _flush_when_worker_ends(provider)
    multiprocessing.util.register_after_fork(provider, _flush_when_worker_ends)
    return provider


def _flush_when_worker_ends(provider: TracerProvider) -> None:
    """A worker of `multiprocessing` ends without running `atexit`, which the SDK relies on."""
    if multiprocessing.parent_process():
        multiprocessing.util.Finalize(provider, provider.shutdown, exitpriority=0)


class _ExporterOfProcess(SpanExporter):
    """The SDK restarts its thread after a fork, but would go on using the parent's connection."""

    def __init__(self, endpoint: str, headers: Mapping[str, str] | None) -> None:
        self._target = endpoint, headers
        self._exporter: OTLPSpanExporter | None = _exporter(endpoint, headers)
        forks.reset_in_child(self._leave_to_parent)

    def _leave_to_parent(self) -> None:
        forks.abandon(self._exporter)
        self._exporter = None

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self._exporter = self._exporter or _exporter(*self._target)
        return self._exporter.export(spans)

    def shutdown(self) -> None:
        if self._exporter:
            self._exporter.shutdown()  # type: ignore[no-untyped-call]


def send_trace(trace: Trace, endpoint: str, *, content: bool) -> int:
    """Send the spans of `trace`, and return how many there were."""
    exporter, count = _exporter(endpoint, None), 0
    try:
        for batch in _batches(_spans_of(trace, content)):
            count += len(batch)
            with _complaints() as complaints:
                result = exporter.export(batch)
            if result is not SpanExportResult.SUCCESS:
                reason = one_line(" ".join(dict.fromkeys(complaints[:1] + complaints[-1:])), 400)
                message = f"{Address(endpoint).url} did not take the spans. {reason}"
                raise WorkbenchError(message, code="export_failed")
    finally:
        exporter.shutdown()  # type: ignore[no-untyped-call]
    return count


def otlp_pieces(trace: Trace, *, content: bool) -> Iterator[str]:
    """Yield one line of OTLP JSON, as a collector's file exporter writes it.

    It comes in pieces because each span repeats the history, so the whole can be very large.
    """
    opening = '{"resourceSpans": ['
    before = opening
    for batch in _batches(_spans_of(trace, content)):
        document = MessageToDict(encode_spans(batch), use_integers_for_enums=True)
        for resource in document["resourceSpans"]:
            for span in (span for scope in resource["scopeSpans"] for span in scope["spans"]):
                for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
                    span[key] = base64.b64decode(span[key]).hex()  # where OTLP is not protobuf
            yield before + json.dumps(resource)
            before = ", "
    yield (opening if before is opening else "") + "]}\n"


def _spans_of(trace: Trace, content: bool) -> Iterator[ReadableSpan]:
    """Yield each span as it ends, and keep none."""
    kept, count = InMemorySpanExporter(), 0
    provider = TracerProvider(ALWAYS_ON, _resource(None), shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(kept))
    for root in trace.tree.roots:  # one by one, so that an interrupted turn ends at its own time
        writer = SpanWriter(provider.get_tracer(SCOPE), content=content)
        for event in (*_events_of(root), None):
            if event:
                writer(event)
            else:
                writer.interrupt()
            ended = kept.get_finished_spans()
            kept.clear()
            count += len(ended)
            yield from ended
        if not count:
            raise ConfigError("OTEL_SDK_DISABLED switches OpenTelemetry off. Unset it to export.")


def _events_of(step: Step) -> Iterator[Event]:
    yield step.start
    yield from step.pieces[:1]
    yield from step.notes
    for child in step.children:
        yield from _events_of(child)
    if step.end:
        yield step.end


def _resource(service_name: str | None) -> Resource:
    name = service_name or os.environ.get("OTEL_SERVICE_NAME") or "workbench"
    return Resource.create({"service.name": name})


def _exporter(endpoint: str, headers: Mapping[str, str] | None) -> OTLPSpanExporter:
    try:
        address = Address(endpoint)
    except ConfigError:
        raise ConfigError(
            "The endpoint is not an address. Write it as in http://127.0.0.1:4318."
        ) from None
    parts = urlsplit(endpoint.strip())
    if not parts.path.rstrip("/").endswith(_PATH):
        parts = parts._replace(path=parts.path.rstrip("/") + _PATH)
    given = checked_headers(headers) if headers else None
    session = new_session(address)
    return OTLPSpanExporter(parts.geturl(), headers=given, timeout=_SECONDS, session=session)


def _batches(spans: Iterable[ReadableSpan]) -> Iterator[list[ReadableSpan]]:
    batch: list[ReadableSpan] = []
    size = 0
    for span in spans:
        length = sum(len(str(value)) for value in (span.attributes or {}).values())
        if batch and (len(batch) >= _BATCH_SPANS or size + length > _BATCH_CHARACTERS):
            yield batch
            batch, size = [], 0
        batch.append(span)
        size += length
    if batch:
        yield batch


class _Keeper(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


@contextmanager
def _complaints() -> Iterator[list[str]]:
    """The exporter says why it failed only to its log."""
    log, keeper = logging.getLogger("opentelemetry"), _Keeper()
    log.addHandler(keeper)
    try:
        yield keeper.messages
    finally:
        log.removeHandler(keeper)
