"""Running a target: on a plain terminal, in a pipe, or with the panes."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TextIO

from workbench.core.concurrency import run_sync
from workbench.core.events import Event, Listener, Progressed
from workbench.core.human_input import answered_by
from workbench.core.invocation import Invocation
from workbench.core.overrides import Overrides
from workbench.project.consent import AskConsent, approver_asking
from workbench.project.conversation import Conversation
from workbench.project.loading.targets import run_target
from workbench.project.prints import diverted_prints
from workbench.project.project import Project
from workbench.repl.turns import ask_consent, person_at_terminal
from workbench.reports.live import LiveDisplay
from workbench.reports.plain import answer_text, closing_lines
from workbench.reports.printer import Printer
from workbench.storage.stdin import can_ask_at_terminal
from workbench.tools.execution import Approver


@dataclass
class TargetRun:
    """One run of a target, and what came of it."""

    project: Project
    target: str
    variables: dict[str, str]
    overrides: Overrides
    events: list[Event] = field(default_factory=list)
    error: Exception | None = None

    @property
    def invocation(self) -> Invocation:
        if not self.events:  # it was stopped before it began
            raise KeyboardInterrupt
        return Invocation.following(self.events)

    async def start(
        self,
        listener: Listener,
        ask: AskConsent | None,
        on_text: Callable[[str], None] | None = None,
    ) -> None:
        """A fault that keeps it from starting is raised, and a later one kept in `error`."""
        try:
            await run_target(
                self.project,
                self.target,
                self.variables,
                self.overrides,
                listeners=[self._keep, *self.project.listeners, listener],
                approver=approver_asking(ask),
                on_text=on_text,
            )
        except Exception as error:
            self.error = error
            if not self.events:
                raise

    def _keep(self, event: Event) -> None:
        if not isinstance(event, Progressed):
            self.events.append(event)


def run_plainly(run: TargetRun, answer_to: TextIO | None) -> None:
    """Progress goes to standard error, and so does whatever the user's code prints."""
    display = LiveDisplay(sys.stderr, answer_to)
    # Before a tool call a model may say something that is not the answer: keep that out of pipes.
    streams = answer_to is not None and answer_to.isatty()
    work = run.start(display, _consent_at_terminal(display), display.write if streams else None)
    with closing(display), diverted_prints(), answered_by(person_at_terminal(display)):
        with suppress(KeyboardInterrupt, asyncio.CancelledError):
            run_sync(work)
        if not display.wrote_answer:
            display.write(answer_text(run.invocation) or "")
    display.printer.print(*closing_lines(run.invocation))


def run_with_panes(run: TargetRun) -> None:
    """Show the run in the TUI, and leave its answer on the terminal afterwards."""
    from workbench.tui.launch import run_live

    run_live(run.target, run.start, lambda: Conversation(run.project))
    if answer := answer_text(run.invocation):
        Printer(sys.stdout).say(answer)
    Printer(sys.stderr).print(*closing_lines(run.invocation))


def terminal_approver(display: LiveDisplay) -> Approver:
    return approver_asking(_consent_at_terminal(display))


def _consent_at_terminal(display: LiveDisplay) -> AskConsent | None:
    return partial(ask_consent, display) if can_ask_at_terminal() else None
