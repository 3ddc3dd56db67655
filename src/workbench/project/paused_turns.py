"""Running a turn so that it is stored when it waits for a person, and goes on anywhere later."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from workbench.core import gate
from workbench.core.concurrency import call_user, in_thread
from workbench.core.errors import ArgumentError, ReplayError, UsageError, WorkbenchError
from workbench.core.events import Event, Listener
from workbench.core.human_input import answered_by
from workbench.core.invocation import Invocation
from workbench.core.jsondata import JsonObject
from workbench.core.messages import UserMessage
from workbench.core.payloads import ApprovalOutput, HumanOutput, StepOutput
from workbench.core.steps import ApprovalStep, HumanStep, Step
from workbench.memory.pauses import Pause, Paused, PausedTurn, Pauses, no_such_pause
from workbench.project.conversation import Conversation
from workbench.project.state.stores import trace_of
from workbench.services.result import Result
from workbench.tools.execution import Approval, Approver
from workbench.traces.continuation import POLL_SECONDS, Continuation, as_cancelled
from workbench.traces.file import Trace, trace_text
from workbench.traces.store import TraceStore

Answer: TypeAlias = bool | Approval | str


class PausingTurns:
    """The turns of one assistant. `approver` is asked first, and leaves a call open with None."""

    def __init__(
        self, assistant: str, pauses: Pauses, traces: TraceStore | None, approver: Approver | None
    ) -> None:
        self.pauses = pauses
        self._assistant, self._traces, self._approver = assistant, traces, approver

    async def start(
        self,
        conversation: Conversation,
        message: str,
        listeners: list[Listener],
        on_text: Callable[[str], None] | None,
    ) -> Result[Any]:
        source = Continuation(self._traces, _watchers(conversation))
        return await self._run(source, conversation, message, listeners, on_text)

    async def resume(
        self, conversation: Conversation, turn: PausedTurn, answer: Answer
    ) -> Result[Any]:
        output = _as_output(turn.pause, answer)
        if turn.had_context and conversation.context is None:
            raise ArgumentError(
                "This turn began with a context for its tools, which is never stored. Give "
                "context= again."
            )

        async def take(events: Sequence[Event]) -> StepOutput:
            await in_thread(self._take, turn.pause, events, goes_on=True)
            return output

        earlier = await in_thread(trace_of, turn)
        source = Continuation(self._traces, _watchers(conversation), earlier, take)
        try:
            result = await self._run(source, conversation, turn.message.text, [], None)
        except Exception as error:
            if source.is_live:
                if isinstance(error, WorkbenchError):
                    error.invocation = Invocation.following(source.events)
                raise
            if not source.errors:
                raise
        if source.is_live:
            return replace(result, invocation=Invocation.following(source.events))
        stop = next(iter(source.errors.values()), None)
        if stop and stop.__cause__:
            raise stop.__cause__
        raise ReplayError(
            f"The paused turn does not fit the assistant as it is now. "
            f"{stop or 'It no longer asks.'} Nothing was run, and the pause still waits: resume it "
            "with the earlier code, or abandon it.",
            code="pause_outdated",
        )

    def abandon(self, id: str) -> None:
        turn = self.pauses.load(id, self._assistant)
        self._take(turn.pause, as_cancelled(trace_of(turn)), goes_on=False)

    def waiting(self, conversation: str | None) -> list[Pause]:
        """List the pauses, and mark as paused the traces that a killed worker left unmarked."""
        pauses = [p for p in self.pauses.waiting(conversation) if p.assistant == self._assistant]
        if pauses and self._traces:
            with suppress(WorkbenchError):  # one may be taken meanwhile, or the trace store be down
                found = self._traces.search(status="paused", conversation=conversation, limit=None)
                marked = {summary.id for summary in found}
                for pause in pauses:
                    if pause.trace not in marked and self._traces.has(pause.trace):
                        self._mark(pause, trace_of(self.pauses.load(pause.id, self._assistant)))
        return pauses

    def _mark(self, pause: Pause, trace: Trace) -> None:
        self.pauses.while_waiting(pause, partial(self._write, trace.events, is_paused=True))

    def _take(self, pause: Pause, events: Sequence[Event], *, goes_on: bool) -> None:
        if not self.pauses.take(pause, partial(self._write, events), goes_on=goes_on):
            raise no_such_pause(pause.id)

    def _write(self, events: Sequence[Event], *, is_paused: bool = False) -> None:
        if self._traces:
            self._traces.replace(events, is_paused=is_paused)

    async def _run(
        self,
        source: Continuation,
        conversation: Conversation,
        text: str,
        listeners: list[Listener],
        on_text: Callable[[str], None] | None,
    ) -> Result[Any]:
        if gate.current_step():
            raise UsageError(
                "An assistant with pause=True cannot be called from inside another invocation, "
                "which would not pause with it.",
                code="cannot_pause",
            )

        async def approve(name: str, arguments: JsonObject) -> Approval | bool:
            given: Approval | bool | None = None
            if self._approver:
                given = await call_user(self._approver, name, arguments)
            return await source.wait_for_person() if given is None else given

        message, id = UserMessage(text, tuple(conversation.attachments)), os.urandom(12).hex()
        with gate.answering_from(source), answered_by(lambda *_: source.wait_for_person()):
            task = asyncio.ensure_future(
                conversation.answer(
                    text, approver=approve, listeners=listeners, on_text=on_text, traced=False
                )
            )
        try:
            asked: asyncio.Future[Any] = asyncio.wrap_future(source.asked)
            await asyncio.wait([task, asked], return_when=asyncio.FIRST_COMPLETED)
            while not task.done() and (waiting := source.freeze(id)) is None:
                await asyncio.sleep(POLL_SECONDS)
            if task.done():
                return task.result()
            assert waiting is not None
            pause = _asking(
                Pause(id, self._assistant, conversation.id, source.turn_id, time.time()), waiting
            )
            # It is stored while the turn still holds its conversation, so no other slips in.
            storing = asyncio.ensure_future(
                in_thread(self._store, source, pause, message, conversation.context is not None)
            )
            try:
                await asyncio.shield(storing)
            finally:
                await asyncio.wait([storing])
            paused = Paused(pause)
            paused.invocation = Invocation.following(source.events)
            raise paused
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    def _store(
        self, source: Continuation, pause: Pause, message: UserMessage, had_context: bool
    ) -> None:
        trace = Trace.of(source.events)
        with self._traces.setting_aside(pause.trace) if self._traces else nullcontext():
            try:
                text = trace_text(trace, ascii_only=True)
                self.pauses.add(PausedTurn(pause, message, text, had_context))
            except Exception:
                self._write(as_cancelled(Trace(trace.events[:-1])))
                raise
            source.is_paused = True
            with suppress(WorkbenchError):  # it does wait, and the next listing marks it
                self._mark(pause, trace)


def abandon_pauses(conversation: Conversation) -> None:
    """End its waiting turns as cancelled, whichever assistant began them."""
    project = conversation.project
    if not project.memory_store.database.exists():
        return
    pauses = Pauses(project.memory_store.database)
    traces = project.traces if project.keeps_traces else None
    for pause in pauses.waiting(conversation.id):
        try:
            PausingTurns(pause.assistant, pauses, traces, None).abandon(pause.id)
        except UsageError as error:
            if error.code != "no_pause":  # which says that it was answered meanwhile
                raise


def _watchers(conversation: Conversation) -> list[Listener]:
    project = conversation.project
    return [listener for listener in project.listeners if listener is not project.traces.record]


def _asking(pause: Pause, waiting: Step) -> Pause:
    if isinstance(waiting, HumanStep):
        return replace(pause, question=waiting.input.question)
    assert isinstance(waiting, ApprovalStep)
    return replace(pause, tool=waiting.name, arguments=waiting.input.arguments)


def _as_output(pause: Pause, answer: Answer) -> StepOutput:
    match pause.tool, answer:
        case None, str(text):
            return HumanOutput(text)
        case None, _:
            raise ArgumentError("This pause waits for the answer to a question. Give it as text.")
        case _, bool(approved):
            return ApprovalOutput(approved)
        case _, Approval(bool(approved), reason):
            return ApprovalOutput(approved, reason)
    raise ArgumentError("This pause waits for an approval. Give True, False or an Approval.")
