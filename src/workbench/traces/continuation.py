"""What stands behind the gate while a turn may pause for a person, or goes on after a pause.

To go on, the turn runs again from its start, and its own recording answers all that had happened.
Nothing is performed until the person's answer has been taken, which only one process can do.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

from workbench.core import gate
from workbench.core.errors import ReplayError, UsageError
from workbench.core.events import Ended, Event, Listener, Noted, Progressed, Started
from workbench.core.notes import Note, PausedNote
from workbench.core.payloads import StepOutput
from workbench.core.steps import ApprovalStep, CallStep, ChatStep, ClockStep, HumanStep, Step
from workbench.traces.file import Trace
from workbench.traces.fingerprints import fingerprint
from workbench.traces.recording import Recording, has_company, is_repeatable
from workbench.traces.store import TraceStore

POLL_SECONDS = 0.005
_PATIENCE_SECONDS = 60  # for the other branches of a workflow to get back to where they were


class Continuation(Recording, gate.Resumption):
    """`events` is the turn's one trace: those up to the pause, and then only what is new.

    `take` gets the events to store, and returns the output of the step that waited, or raises if
    somebody else was first. An open step with a PausedNote means that a pause waits, so the store
    does not get that note from here until its step has ended.
    `watchers`, such as telemetry, hear each stretch between pauses as a turn, and no call twice.
    """

    offline = False

    def __init__(
        self,
        store: TraceStore | None,
        watchers: Sequence[Listener],
        earlier: Trace | None = None,
        take: Callable[[Sequence[Event]], Awaitable[StepOutput]] | None = None,
    ) -> None:
        super().__init__(earlier or Trace(()))
        self.turn_id = earlier.tree.roots[0].id if earlier else os.urandom(8).hex()
        self.is_live = earlier is None
        self.is_paused = False
        self.events: list[Event] = list(earlier.events) if earlier else []
        self.asked: concurrent.futures.Future[None] = concurrent.futures.Future()
        """Settles when a step first waits for a person."""
        self.asked.set_running_or_notify_cancel()  # so that no waiter can cancel it
        self._store, self._take_answer = store, take
        self._watchers = watchers
        self._is_frozen = False
        self._waiting: list[Step] = []
        self._performing: set[Step] = set()
        self._repeated: set[Step] = set()
        self._notes: dict[Step, list[Note]] = {}
        self._question = next((e.step for e in self.events[::-1] if _is_pause(e)), None)
        self._to_repeat = {
            step
            for step in (earlier.tree.steps.values() if earlier else ())
            if isinstance(step, CallStep | ChatStep) and step.start.gated and step.end
            if not _gated_above(step)
        }

    def observe(self, event: Event) -> None:
        is_new_part = isinstance(event, Started) and event.parent in self._tree.steps
        if isinstance(event, Progressed) or not (
            is_new_part or event.step == self.turn_id or event.step in self._tree.steps
        ):
            return
        with self._lock:
            super().observe(event)
            live = self._tree.steps[event.step]
            if isinstance(event, Ended):
                self._performing.discard(live)
            if not self._is_frozen and (new := self._spliced(event, live)):
                self.events.append(new)
                if self.is_live:
                    self._keep(new)
                    self._watch(new)

    async def wait_for_person(self) -> NoReturn:
        """Have the current step wait. The turn is stored and then cancelled."""
        step = gate.current_step()
        live = self._tree.steps.get(step.id if step else "")
        if live is None or (outer := _gated_above(live)):
            inside = f"inside {outer.name}" if live and outer else "here"
            raise UsageError(
                f"The turn cannot pause {inside}, which would have to run again from its start. "
                "Ask the person before that call, or have `approver` or `ask=` answer.",
                code="cannot_pause",
            )
        with self._lock:
            self._performing.discard(live)
            self._waiting.append(live)
            if not self.asked.done():
                self.asked.set_result(None)
        try:
            while True:
                await asyncio.sleep(3600)
        finally:
            with self._lock:
                self._waiting.remove(live)

    def freeze(self, pause: str) -> Step | None:
        """Once all work in flight has ended, end `events` and return the step that waits."""
        with self._lock:
            if self._performing or not self._waiting:
                return None
            for step in self._tree.steps.values():
                if isinstance(step, CallStep) and step.start.gated and not is_repeatable(step):
                    if _gated_above(step):
                        continue
                    raise UsageError(
                        f"The turn cannot pause after {step.name}, whose result cannot be stored. "
                        "Give it a return type with a JSON form, or side_effects=False.",
                        code="cannot_pause",
                    )
            waiting, self._is_frozen = self._waiting[0], True
            self.events.append(Noted(self._id_of(waiting), time.time(), PausedNote(pause)))
            self._watch(self.events[-1])
            for end in as_cancelled(Trace(tuple(self.events)))[len(self.events) :]:
                self._watch(end)
            return waiting

    async def answer(self, step: gate.OpenStep) -> StepOutput | None:
        live = self._tree.steps.get(step.id)
        if live is None or _gated_above(live):
            return None  # it is no part of the turn, or a part of a call in flight
        return await super().answer(step)

    async def _answer(self, step: gate.OpenStep, live: Step) -> StepOutput | None:
        if self.is_paused:
            raise asyncio.CancelledError  # such as the memory's write of a cancelled turn
        recorded = self._matcher.counterpart(live)
        if recorded is not None:
            # A model's answer stands even if the prompt has changed since. A yes does not.
            is_exact = isinstance(live, CallStep | ApprovalStep | HumanStep)
            if recorded in self._repeated or (
                is_exact and fingerprint(recorded) != fingerprint(live)
            ):
                raise self._leave(live, "is not what it was before the pause")
            self._repeated.add(recorded)
            if recorded.end:
                return await self._repeat(step, live, recorded)
            if recorded.id == self._question:
                await self._until(live, lambda: self._to_repeat <= self._repeated)
                return await self._answer_question()
        if not isinstance(live, ClockStep):
            await self._until(live, lambda: self.is_live)
        while True:
            with self._lock:
                if not self._waiting and not self.is_paused:
                    self._performing.add(live)
                    return None
            await asyncio.sleep(POLL_SECONDS)

    async def _answer_question(self) -> StepOutput:
        async def go_on() -> StepOutput:
            assert self._take_answer is not None
            with self._lock:
                known = len(self.events)
                events = [e for e in self.events if not (_is_pause(e) and e.step == self._question)]
            try:
                output = await self._take_answer(events)
            except Exception as error:  # as a ReplayError, no handler swallows it
                stop = self._stop(self._tree.roots[0], ReplayError(str(error)))
                raise stop from error
            with self._lock:
                self.is_live = True
                for event in self.events[known:]:
                    self._keep(event)
                for step in Trace(tuple(self.events)).tree.steps.values():
                    if step.end is None:
                        self._watch(replace(step.start, time=time.time()))
            return output

        task = asyncio.ensure_future(go_on())
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            await asyncio.wait([task])  # if the answer was taken, the turn ends as cancelled
            raise

    async def _until(self, live: Step, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        await asyncio.sleep(0)  # so that the work beside it has begun
        while not is_ready():
            if error := self._errors.get(live.root):
                raise error
            if not has_company(live) or time.monotonic() > deadline:
                raise self._leave(live, "does not follow from what happened before the pause")
            await asyncio.sleep(POLL_SECONDS)

    async def _cut_off(self, recorded: Step) -> None:
        await self._pacer.wait_to_be_cancelled(recorded)  # the turn itself was not cancelled

    def _keep(self, event: Event) -> None:
        if self._store and isinstance(event, Ended) and event.step == self._question:
            self._store.replace(tuple(self.events), wait=False)
        elif self._store:
            self._store.record(event)

    def _watch(self, event: Event) -> None:
        for watcher in self._watchers:
            with suppress(Exception):  # it only watches, so it never fails the turn
                watcher(event)

    def _spliced(self, event: Event, live: Step) -> Event | None:
        """Return the event as a part of the first run's trace, or None if that has it."""
        around = self._matcher.counterpart(live) or self._matcher.surrounding(live)
        if around is not None and around.end:
            return None
        if (recorded := self._matcher.counterpart(live)) is None:
            if isinstance(event, Started) and live.parent:
                return replace(event, parent=self._id_of(live.parent))
            return event
        if isinstance(event, Noted):
            known = self._notes.setdefault(recorded, [noted.note for noted in recorded.notes])
            if event.note in known:
                known.remove(event.note)
                return None
        return None if isinstance(event, Started) else replace(event, step=recorded.id)

    def _id_of(self, live: Step) -> str:
        return (self._matcher.counterpart(live) or live).id


def as_cancelled(trace: Trace) -> list[Event]:
    """Return the events of a paused turn, with an end for each step that is open."""
    waiting = [step for step in trace.tree.steps.values() if step.end is None]
    ends = (Ended(step.id, time.time(), "cancelled", step.no_output) for step in waiting[::-1])
    return [*trace.events, *ends]


def _is_pause(event: Event) -> bool:
    return isinstance(event, Noted) and isinstance(event.note, PausedNote)


def _gated_above(step: Step) -> Step | None:
    parent = step.parent
    return parent and (parent if parent.start.gated else _gated_above(parent))
