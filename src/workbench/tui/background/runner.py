"""Runs one invocation away from the screen's loop, where it can be stopped and can ask the user."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

from textual.screen import Screen
from textual.widget import Widget
from textual.worker import Worker

from workbench.core.concurrency import BackgroundTask
from workbench.core.human_input import answered_by
from workbench.tui.background.feed import Feed
from workbench.tui.dialogs.frame import close
from workbench.tui.widgets.activity import Activity

if TYPE_CHECKING:
    from workbench.core.events import Event
    from workbench.core.jsondata import JsonObject
    from workbench.project.consent import Consent
    from workbench.tui.turns import Turn

T = TypeVar("T")
_CLEAN_UP_SECONDS = 2


class Runner:
    """One piece of work at a time, with the spinner going, until it ends or is stopped.

    User code may block the loop that it runs on, so that is never the one that paints.
    """

    def __init__(self, owner: Widget, line: Activity, show: Callable[[list[Event]], None]) -> None:
        """Make it once `owner` is mounted. `show` gets the events, in batches."""
        self.listener = Feed(owner, self._absorb)
        self._owner, self._app, self._line, self._show_events = owner, owner.app, line, show
        line.escape_does = lambda: "searches by keyword now" if self.offers_keywords else "stops"
        self._work: Worker[None] | None = None
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()
        self._one_dialog = asyncio.Lock()
        self._task: BackgroundTask[Any] | None = None
        self._keywords: concurrent.futures.Future[None] | None = None

    @property
    def busy(self) -> bool:
        return self._work is not None

    def begin(self, work: Coroutine[Any, Any, None]) -> None:
        """Start `work` on the screen's loop. It hands its invocations to `run`."""

        async def until_done() -> None:
            try:
                await work
            finally:
                self._work = None
                self._line.say("")
                self._line.drop_bars()

        self._work = self._owner.run_worker(until_done())
        self._line.say("starting")

    def report(self, turn: Turn) -> None:
        """Say what a turn that is running waits for."""
        from workbench.view.turns import activity

        if turn.running and self.busy:
            self._line.say(activity(turn.root))

    def _absorb(self, events: list[Event]) -> None:
        from workbench.core.events import Progressed

        for event in events:
            if isinstance(event, Progressed):
                self._line.progress(event)
        self._show_events(events)

    async def run(self, work: Coroutine[Any, Any, T]) -> T | None:
        """Return what `work` gives, or None if it was stopped. Its events are shown by then."""

        async def until_stopped() -> T | None:
            try:
                with answered_by(self.ask_human):
                    return await work
            except asyncio.CancelledError:
                return None

        self._task = task = BackgroundTask(until_stopped())
        outcome = asyncio.wrap_future(task.future)
        try:
            await asyncio.wait([outcome])
        except asyncio.CancelledError:  # the screen is closing: let the stop be recorded
            task.cancel()
            await asyncio.wait([outcome], timeout=_CLEAN_UP_SECONDS)
            raise
        finally:
            self._task = None
        self.listener.flush()
        return outcome.result()

    def stop(self) -> None:
        if self._task:
            self._line.say("stopping")
            self._task.cancel()
        elif self._work:
            self._work.cancel()

    @property
    def offers_keywords(self) -> bool:
        return self._keywords is not None and not self._keywords.done()

    async def offer_keywords(self) -> None:
        """Return once `choose_keywords` is called. A turn runs this while it waits to embed."""
        self._keywords = concurrent.futures.Future()
        await asyncio.wrap_future(self._keywords)

    def choose_keywords(self) -> None:
        if self._keywords:
            with contextlib.suppress(concurrent.futures.InvalidStateError):  # it has just ended
                self._keywords.set_result(None)

    async def ask_consent(self, tool: str, arguments: JsonObject, case: str = "") -> Consent:
        from workbench.tui.dialogs.approval import ApprovalDialog

        return await self._ask(lambda: ApprovalDialog(tool, arguments, case))

    async def ask_human(self, asker: str, question: str) -> str:
        from workbench.tui.dialogs.question import QuestionDialog

        return await self._ask(lambda: QuestionDialog(f"{asker} asks", question, verb="answer"))

    async def _ask(self, make_dialog: Callable[[], Screen[T | None]]) -> T:
        """Show a dialog from any loop. Closing it unanswered stops the invocation."""
        showing = self._context.copy().run(
            asyncio.run_coroutine_threadsafe, self._show(make_dialog), self._loop
        )
        answer = await asyncio.wrap_future(showing)
        if answer is None:
            if self._task:
                self._task.cancel()
            await asyncio.Event().wait()  # until that stop arrives here
        assert answer is not None
        return answer

    async def _show(self, make_dialog: Callable[[], Screen[T | None]]) -> T | None:
        async with self._one_dialog:
            self.listener.flush()
            answers: asyncio.Queue[T | None] = asyncio.Queue()
            dialog = make_dialog()
            self._app.push_screen(dialog, answers.put_nowait)
            try:
                return await answers.get()
            finally:
                close(dialog, None)
