"""`[telemetry]` in workbench.toml."""

from __future__ import annotations

import logging
from functools import cache

from workbench.core.errors import ConfigError
from workbench.core.events import Listener
from workbench.interop.exporting.telemetry import Telemetry
from workbench.project.config.tables import Table, parse_table


class TelemetryConfig(Table):
    """Headers are not among its keys: they hold keys, and come from OTEL_EXPORTER_OTLP_HEADERS."""

    endpoint: str
    content: bool = False
    service_name: str | None = None


def telemetry_listener(data: object, file: str) -> Listener:
    table = parse_table(TelemetryConfig, data, file, "telemetry")
    try:
        return _listener(table.endpoint, table.content, table.service_name)
    except ConfigError as error:
        raise ConfigError(f"{file}: [telemetry]: {error}", code=error.code) from None


@cache
def _listener(endpoint: str, content: bool, service_name: str | None) -> Listener:
    """Each has a thread, which a reloaded config that still says the same should not double."""
    # Its retries are warnings, which would be printed across the screen; giving up is an error.
    logging.getLogger("opentelemetry").setLevel(logging.ERROR)
    return Telemetry(endpoint, content=content, service_name=service_name)
