"""OpenTelemetry spans for invocations as they run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Self

from workbench.core import gate
from workbench.core.errors import ArgumentError, ConfigError
from workbench.core.events import Event
from workbench.storage.packages import needs_extra

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider


@contextmanager
def needing_otel() -> Iterator[None]:
    """Explain a failed import of OpenTelemetry inside the block."""
    try:
        yield
    except ImportError as error:
        raise ConfigError(
            f"OpenTelemetry {needs_extra('otel')}",
            code="missing_extra",
        ) from error


class Telemetry:
    """A listener that makes spans by the GenAI conventions. As a `with` block it hears all threads.

    Spans go to the OTLP/HTTP `endpoint`, or to `tracer_provider`, or else to the global provider.
    Messages, arguments, results, sources and the texts of errors are left out unless `content`.
    """

    def __init__(
        self,
        endpoint: str | None = None,
        *,
        content: bool = False,
        service_name: str | None = None,
        headers: Mapping[str, str] | None = None,
        tracer_provider: TracerProvider | None = None,
    ) -> None:
        with needing_otel():
            from opentelemetry.trace import get_tracer

            from workbench.interop.exporting import otlp
            from workbench.interop.exporting.spans import SpanWriter

        if endpoint is None and (service_name or headers):
            raise ArgumentError("service_name and headers need an endpoint.")
        if endpoint is not None and tracer_provider is not None:
            raise ArgumentError("Give either an endpoint or a tracer_provider, not both.")
        self._own = None if endpoint is None else otlp.sending(endpoint, service_name, headers)
        tracer = get_tracer(otlp.SCOPE, tracer_provider=self._own or tracer_provider)
        self._writer = SpanWriter(tracer, content=content)
        self._listening = ExitStack()

    def __call__(self, event: Event) -> None:
        self._writer(event)

    def __enter__(self) -> Self:
        self._listening.enter_context(gate.listening(self, all_threads=True))
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Send what still waits. The end of the process does that too."""
        self._listening.close()
        self._writer.interrupt()
        if self._own:
            self._own.shutdown()
            self._own = None
