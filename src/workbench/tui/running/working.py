"""A screen that runs invocations."""

from __future__ import annotations

from collections.abc import Coroutine
from typing import Any, ClassVar, TypeVar

from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.worker import Worker

from workbench.core.events import Event
from workbench.tui.running.runner import Runner
from workbench.tui.running.session import Session
from workbench.tui.widgets.activity import Activity

T = TypeVar("T")


class WorkingScreen(Screen[T]):
    """One piece of work at a time, with the spinner going, until it ends or Esc stops it."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "escape")]

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.activity = Activity()
        self._work: Worker[None] | None = None

    def on_mount(self) -> None:
        self.runner = Runner(self, self.absorb)

    @property
    def busy(self) -> bool:
        return self._work is not None and not self._work.is_finished

    def absorb(self, events: list[Event]) -> None:
        """Show a batch of live events."""
        raise NotImplementedError

    def go_back(self) -> None:
        """Do what Esc means while nothing runs."""
        self.minimize()

    def begin(self, work: Coroutine[Any, Any, None]) -> None:
        self._work = self.run_worker(work)
        self.activity.say("starting")

    def on_worker_state_changed(self) -> None:
        if self._work and not self.busy:
            self._work = None
            self.activity.say("")
            self.activity.drop_bars()

    def action_escape(self) -> None:
        if self.runner.busy:
            self.activity.say("stopping")
            self.runner.stop()
        elif self._work and self.busy:
            self._work.cancel()
        else:
            self.go_back()
