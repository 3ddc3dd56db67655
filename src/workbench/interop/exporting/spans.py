"""Events as spans. Importing this needs the `otel` extra."""

from __future__ import annotations

from dataclasses import dataclass

from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context

from workbench.core import forks
from workbench.core.events import Ended, Event, Noted, Started, Streamed
from workbench.core.jsondata import Json, JsonObject
from workbench.core.secrets import redact
from workbench.core.steps import HttpStep, ModelStep, Step
from workbench.interop.exporting import genai

_LARGEST_INTEGER = 2**63 - 1


@dataclass
class _Open:
    step: Step
    span: Span


class SpanWriter:
    """A listener that makes a span of each step, at the step's own times."""

    def __init__(self, tracer: Tracer, *, content: bool) -> None:
        self._tracer = tracer
        self._content = content
        self._open: dict[str, _Open] = {}
        self._inherited: dict[str, _Open] = {}
        """Spans that were open at a fork. They have children here, but the parent ends them."""
        self._latest = 0.0
        self._lock = forks.Lock()
        forks.reset_in_child(self._leave_to_parent)

    def _leave_to_parent(self) -> None:
        self._inherited = {**self._inherited, **self._open}
        self._open = {}

    def __call__(self, event: Event) -> None:
        with self._lock:
            self._latest = max(self._latest, event.time)
            if isinstance(event, Started):
                self._start(event)
            elif current := self._open.get(event.step):
                self._continue(current, event)

    def interrupt(self) -> None:
        """End the spans of the steps that never ended."""
        with self._lock:
            while self._open:
                self._end(self._open.popitem()[1], self._latest)

    def _start(self, event: Started) -> None:
        parent = self._open.get(event.parent or "") or self._inherited.get(event.parent or "")
        step = Step.of(event, parent.step if parent else None)
        if parent:
            parent.step.children.append(step)
        is_call = isinstance(step, ModelStep | HttpStep)
        span = self._tracer.start_span(
            _clean(genai.span_name(event)),
            set_span_in_context(parent.span) if parent else None,  # else the program's own span
            SpanKind.CLIENT if is_call else SpanKind.INTERNAL,
            start_time=_nanoseconds(event.time),
        )
        self._open[event.step] = _Open(step, span)

    def _continue(self, current: _Open, event: Event) -> None:
        if isinstance(event, Streamed) and not current.step.pieces:
            current.step.pieces.append(event)
        elif isinstance(event, Noted):
            told = event.note.data().items() if self._content else ()
            data = {f"workbench.{key}": genai.as_attribute_text(value) for key, value in told}
            name = _clean(f"workbench.{event.note.kind}")
            current.span.add_event(name, _values(data), _nanoseconds(event.time))
        elif isinstance(event, Ended):
            current.step.finish(event)
            self._end(self._open.pop(event.step), event.time)

    def _end(self, current: _Open, time: float) -> None:
        step, span = current.step, current.span
        span.set_attributes(_values(genai.attributes(step)))
        if self._content and span.is_recording():
            span.set_attributes(_values(genai.content_attributes(step)))
        if step.error:  # its message may quote what was said
            said = step.error.message if self._content else step.error.code
            span.set_status(StatusCode.ERROR, _clean(said))
        elif step.end is None:
            span.set_status(StatusCode.ERROR, "interrupted")
        span.end(_nanoseconds(max(time, step.start.time)))


def _values(attributes: JsonObject) -> JsonObject:
    return {_clean(key): _value(value) for key, value in attributes.items()}


def _value(value: Json) -> Json:
    if isinstance(value, list):
        return [_clean(str(item)) for item in value]
    if isinstance(value, float) or (isinstance(value, int) and abs(value) <= _LARGEST_INTEGER):
        return value
    return _clean(genai.as_attribute_text(value))


def _clean(text: str) -> str:
    """Return `text` without secrets, and without the lone surrogates that protobuf refuses."""
    return redact(text).encode(errors="replace").decode()


def _nanoseconds(time: float) -> int:
    return min(round(time * 1e6) * 1000, _LARGEST_INTEGER)
