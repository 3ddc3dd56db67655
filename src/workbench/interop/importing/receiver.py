"""A receiver of a running program's OpenTelemetry spans: OTLP over HTTP, protobuf or JSON."""

from __future__ import annotations

import asyncio
import hmac
import os
import secrets
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from functools import cache

from workbench.core.events import Listener
from workbench.core.jsondata import DataError, Json
from workbench.core.payloads import InvocationInput
from workbench.core.text import one_line
from workbench.interop.importing import otlp
from workbench.interop.importing.spans import SpanImporter
from workbench.interop.incoming import Incoming
from workbench.interop.loopback import listening
from workbench.storage.files import MEGABYTE
from workbench.traces.jsontext import read_json
from workbench.transport.errors import NetworkError

MAX_BATCH_BYTES = 128 * MEGABYTE
_PROTOBUF, _JSON = "application/x-protobuf", "application/json"
_SIGNALS = ("traces", "logs", "metrics")
_LOG_SECONDS = 0.6  # a call's messages may follow its span, in log records of their own
_LAST_SECONDS = 2
_UNLESS_SET = {
    "OTEL_BSP_SCHEDULE_DELAY": "200",  # the default would show each turn five seconds late
    "OTEL_BLRP_SCHEDULE_DELAY": "100",
    "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT": "100000",  # the default cuts a long conversation
}


class SpanReceiver:
    """Tells `listener` each turn of one run of `program`, once its outermost span has come."""

    def __init__(self, listener: Listener, program: str, report: Callable[[str], None]) -> None:
        self.id = os.urandom(8).hex()
        self.spans = 0
        self.faults = 0
        """The batches that could not be read."""
        details = InvocationInput(conversation=self.id, recorded_by="record")
        self._importer = SpanImporter(listener, program, details)
        self._report = cache(report)  # each thing is said once
        self._base = ""
        self._timer: asyncio.TimerHandle | None = None

    @property
    def why_empty(self) -> str:
        """What to say of a run without a turn."""
        if self.spans:
            return (
                f"Of the {self.spans:,} spans that came, none is of a model, an agent or a tool. "
                "The program needs an instrumentation for its model's client."
            )
        return (
            "No span came. The program must export OTLP over HTTP, not gRPC, take the address "
            "from OTEL_EXPORTER_OTLP_ENDPOINT, and flush its spans before it exits."
        )

    @asynccontextmanager
    async def serving(
        self, environment: Mapping[str, str] = os.environ, *, port: int = 0, secret: str = ""
    ) -> AsyncIterator[dict[str, str]]:
        """Serve on loopback, and give the variables that point a program's exporters here."""
        self._base = f"/{secret or secrets.token_hex(16)}"
        try:
            async with listening(self._handle, port, _LAST_SECONDS) as bound:
                yield exporter_variables(f"http://127.0.0.1:{bound}{self._base}", environment)
        finally:
            if self._timer:
                self._timer.cancel()
            with self._reporting():
                self._importer.close()

    async def _handle(self, incoming: Incoming) -> None:
        target = incoming.target.partition("?")[0]
        given, path = target[: len(self._base)], target[len(self._base) :]
        signal = path.rstrip("/").removeprefix("/v1/")
        is_ours = hmac.compare_digest(given.encode(errors="replace"), self._base.encode())
        form = incoming.named.get("content-type", "").partition(";")[0].strip().lower()
        if not is_ours or signal not in _SIGNALS or "origin" in incoming.named:
            await incoming.respond(404)
        elif incoming.method != "POST":
            await incoming.respond(405)
        elif refusal := await self._read(incoming, form, signal):
            await incoming.respond(refusal[0], self._fault(refusal[1]).encode(errors="replace"))
        else:
            await incoming.respond(200, b"{}" if form == _JSON else b"", form)

    async def _read(self, incoming: Incoming, form: str, signal: str) -> tuple[int, str] | None:
        """Take a batch, or return the status of its refusal and the reason."""
        if form not in (_PROTOBUF, _JSON):
            return 415, f"its type is {one_line(form, 60) or 'not given'}, and not protobuf or JSON"
        try:
            if (data := await incoming.read(MAX_BATCH_BYTES)) is None:
                return 413, f"it is over {MAX_BATCH_BYTES // MEGABYTE} MB"
            if signal != "metrics":
                self._take(_decoded(data, form, signal))
        except NetworkError:
            return 400, "it is not compressed as its Content-Encoding says"
        except ValueError as error:
            return 400, f"it {error}"
        return None

    def _take(self, batch: Json) -> None:
        spans = list(otlp.read_spans(batch))
        self.spans += len(spans)
        self._importer.add(spans, otlp.read_log_records(batch))
        if spans and self._timer is None:
            self._wait_for_logs()

    def _wait_for_logs(self) -> None:
        """Only the traces that had finished when the wait began are told at its end."""
        finished = self._importer.finished

        def tell() -> None:
            self._timer = None
            with self._reporting():
                self._importer.emit_finished(finished)
            if self._importer.finished:
                self._wait_for_logs()

        self._timer = asyncio.get_running_loop().call_later(_LOG_SECONDS, tell)

    def _fault(self, why: str) -> str:
        self.faults += 1
        self._report(message := f"A batch of spans was not read: {one_line(why, 300)}.")
        return message

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            self._fault(str(error))


def _decoded(data: bytes, form: str, signal: str) -> Json:
    """Return a batch as OTLP JSON holds it, or raise ValueError."""
    if form == _JSON:
        batch = read_json(data.decode("utf-8-sig", errors="replace"))
        if batch != {} and not otlp.is_otlp(batch):
            raise ValueError("is not OTLP JSON")
        return batch
    from google.protobuf.json_format import MessageToDict
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    try:  # each has the fields of its export request
        return MessageToDict((TracesData if signal == "traces" else LogsData).FromString(data))
    except DecodeError:
        raise ValueError("is not OTLP protobuf") from None


def exporter_variables(endpoint: str, environment: Mapping[str, str]) -> dict[str, str]:
    """A signal's own variable outranks the general one, also if a `.env` file sets it later."""
    variables = {name: value for name, value in _UNLESS_SET.items() if not environment.get(name)}
    for signal in ("", "traces", "logs"):
        prefix = f"OTEL_EXPORTER_OTLP_{signal.upper()}".rstrip("_")
        variables[f"{prefix}_ENDPOINT"] = f"{endpoint}/v1/{signal}" if signal else endpoint
        held = environment.get(f"{prefix}_PROTOCOL") or variables.get("OTEL_EXPORTER_OTLP_PROTOCOL")
        variables[f"{prefix}_PROTOCOL"] = held if held == "http/json" else "http/protobuf"
    return variables
