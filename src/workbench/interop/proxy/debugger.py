"""What `workbench debug` does behind its screen: the proxy, and each run of the program."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from workbench.core.errors import UsageError
from workbench.core.events import Event, Listener
from workbench.core.secrets import redact_error
from workbench.interop.importing.receiver import SpanReceiver
from workbench.interop.proxy.calls import Prices
from workbench.interop.proxy.captured_program import CapturedProgram, OnOutput
from workbench.interop.proxy.env_files import find_env_files
from workbench.interop.proxy.held_call import HoldingRecorder
from workbench.interop.proxy.hold_router import HoldingRouter
from workbench.interop.proxy.holds import Holds
from workbench.interop.proxy.playback import RecordedServer
from workbench.interop.proxy.program import pointed_at, program_name
from workbench.interop.proxy.redirect import no_call_message, redirected
from workbench.interop.proxy.server import serving_at
from workbench.interop.proxy.standing_address import StandingAddress
from workbench.traces.file import Trace

Report = Callable[[str], None]


@dataclass(frozen=True)
class Restart:
    """`playback` has the `answers` that come before the chosen step."""

    playback: RecordedServer | None = None
    answers: int = 0


class Debugger:
    """Runs `command`, or with none stands at `address`. `keep` gets the events of every run.

    Each run has a thread of its own, so that neither the screen nor a rerun holds up a call.
    `on_settled` is that of `Recorder`.
    """

    def __init__(
        self,
        command: Sequence[str],
        holds: Holds,
        keep: Listener,
        *,
        upstream: str | None = None,
        address: StandingAddress | None = None,
        prices: Prices | None = None,
        has_spans: bool = False,
        on_settled: Callable[[], None] = lambda: None,
    ) -> None:
        self.command, self.holds, self.has_spans = command, holds, has_spans
        self.name = f"127.0.0.1:{address.port}" if address else program_name(command)
        self.events: list[Event] = []
        """Those of the latest run, as are the attributes below."""
        self.status: int | None = None
        self.was_stopped = False
        self.refused = 0
        self._keep, self._upstream, self._address, self._prices = keep, upstream, address, prices
        self._on_settled = on_settled
        self._report: Report = lambda words: None
        self._stop_asked: Future[None] = Future()
        self._ended: Future[None] = Future()
        self._ended.set_result(None)

    @property
    def shown_command(self) -> list[str]:
        return list(map(redact_error, self.command))

    @property
    def is_running(self) -> bool:
        return not self._ended.done()

    @property
    def is_stopping(self) -> bool:
        return self.is_running and self._stop_asked.done()

    def start(
        self,
        listener: Listener,
        on_output: OnOutput,
        report: Report,
        restart: Restart | None = None,
    ) -> Future[None]:
        """Begin a run. The callbacks are called on other threads."""
        self.events, self.status, self.was_stopped, self._report = [], None, False, report
        self._stop_asked, self._ended = Future(), Future()
        self.holds.is_closing = False

        def hear(event: Event) -> None:
            self.events.append(event)
            self._keep(event)
            listener(event)

        ended, self.refused = self._ended, 0
        ended.set_running_or_notify_cancel()  # whoever stops waiting for it does not end it

        def run() -> None:
            try:
                asyncio.run(self._run(hear, on_output, restart or Restart()))
                ended.set_result(None)
            except BaseException as error:
                ended.set_exception(error)

        threading.Thread(target=run, name="workbench debug", daemon=True).start()
        return ended

    def stop(self) -> Future[None]:
        """Return what settles once the program has ended and its last events are told."""
        self.holds.is_closing = True
        with suppress(InvalidStateError):
            self._stop_asked.set_result(None)
        return self._ended

    def restart_from(self, step_id: str | None) -> Restart:
        trace = Trace.of(self.events[:])
        if (step := trace.tree.steps.get(step_id or "")) is None:
            return Restart()
        try:
            playback = RecordedServer(trace, "The run", self._report, is_partial=True, before=step)
        except UsageError:  # no call has been answered
            return Restart()
        return Restart(playback, playback.available)

    def remarks(self) -> list[str]:
        """Say what a run that has ended left wanting."""
        if not self.command or self.was_stopped or self.status is None:
            return []
        if not self.events and self.has_spans:
            return ["No span of a model call came. The program must export spans over OTLP."]
        if not self.events:
            return [] if self.refused else [no_call_message(find_env_files(self.command))]
        unmet = [str(point) for point in self.holds.breakpoints if point not in self.holds.met]
        return [f"No call met the breakpoint {' or '.join(unmet)}."] if unmet else []

    async def _run(self, listener: Listener, on_output: OnOutput, restart: Restart) -> None:
        async with self._serving(listener, restart) as variables:
            stop_asked: asyncio.Future[Any] = asyncio.wrap_future(self._stop_asked)
            if not self.command:
                await stop_asked
                return
            program = CapturedProgram(self.command, pointed_at(variables, os.environ), on_output)
            ending = asyncio.create_task(program.wait())
            try:
                await asyncio.wait([ending, stop_asked], return_when=asyncio.FIRST_COMPLETED)
            finally:
                await program.stop()  # also what it has left running
            status = await ending
        self.was_stopped, self.status = program.was_stopped, status

    @asynccontextmanager
    async def _serving(self, listener: Listener, restart: Restart) -> AsyncIterator[dict[str, str]]:
        """Give the variables for a program that we start."""
        address, report = self._address, self._report
        name = program_name(self.command) if self.command else "app"
        if self.has_spans:
            port, secret = (address.port, address.secret) if address else (0, "")
            receiver = SpanReceiver(listener, name, report)
            async with receiver.serving(port=port, secret=secret) as variables:
                if address:
                    address.announce({}, has_spans=True)
                yield variables
            self.refused = receiver.faults
            return
        recorder = HoldingRecorder(
            listener, name, prices=self._prices, by_user=bool(address), on_settled=self._on_settled
        )
        if address:
            routers, upstreams = address.routers(self._upstream, report)
            held = {path: HoldingRouter(router, self.holds) for path, router in routers.items()}
            async with serving_at(address.port, held, recorder, report):
                address.announce(upstreams)
                yield {}
            return
        async with redirected(
            recorder,
            report,
            files=find_env_files(self.command),
            upstream=self._upstream,
            playback=restart.playback,
            wrap=lambda router: HoldingRouter(router, self.holds),
        ) as redirection:
            yield redirection.variables
        self.refused = redirection.refused
