"""The recording that stands behind the gate during a check or a replay."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import chain

from workbench.core import forks, masks
from workbench.core.errors import ModelError, ReplayError
from workbench.core.events import Ended, Event, Noted, Progressed, Started
from workbench.core.gate import OpenStep
from workbench.core.notes import FallbackNote, LiteralNote
from workbench.core.payloads import ClockOutput, StepOutput
from workbench.core.steps import (
    ChatStep,
    ClockStep,
    EmbeddingStep,
    GuardrailStep,
    MemoryStep,
    ModelStep,
    RetrievalStep,
    RetrieverStep,
    ScoringStep,
    Step,
    StepTree,
)
from workbench.core.text import one_line
from workbench.traces.changes import input_changes
from workbench.traces.diff import diff_turn
from workbench.traces.failures import recorded_error
from workbench.traces.file import Trace
from workbench.traces.fingerprints import code_changed
from workbench.traces.matching import Matcher
from workbench.traces.pacing import Pacer, cut_with_turn, was_cut
from workbench.traces.redaction import mask_for
from workbench.traces.scratch import ScratchMemory


class Recording:
    """Answers a rerun's gated steps from the `turns` of a trace, or else from all of them.

    Only a retriever whose documents have changed is ever performed, and any other step that the
    trace cannot answer raises ReplayError. Memory is never read or written.
    """

    offline = True

    def __init__(
        self, trace: Trace, turns: Sequence[Step] | None = None, *, compare_models: bool = False
    ) -> None:
        self._turns = trace.tree.roots if turns is None else turns
        self._ignored = frozenset(() if compare_models else ("model",))
        self._mask = mask_for(self._turns)
        self._matcher = Matcher(self._turns, self._mask)
        self._pacer = Pacer(trace.events)
        self._memory = ScratchMemory(follows_writes=not self.offline)
        self._lock = forks.Lock()
        self._events: list[Event] = []
        self._tree = StepTree()
        self._errors: dict[Step, ReplayError] = {}
        for event in trace.events:
            if isinstance(event, Noted) and isinstance(event.note, LiteralNote):
                masks.remember(event.note.marks)

    @property
    def rerun(self) -> Trace:
        """The trace of the rerun so far."""
        return Trace(tuple(self._events))

    @property
    def errors(self) -> dict[Step, ReplayError]:
        """For each turn of the rerun that left the recording, how it first did."""
        return dict(self._errors)

    def observe(self, event: Event) -> None:
        if type(event) is Progressed:
            return
        with self._lock:
            self._events.append(event)
            step = self._tree.add(event)
            if step is not None and isinstance(event, Started | Ended):
                if isinstance(event, Started):
                    self._matcher.pair(step)
                self._pacer.observe(event, self._matcher.counterpart(step))

    def review(self, step: OpenStep) -> None:
        """Fail a turn that returns without one of its recorded calls or verdicts."""
        live = self._tree.steps[step.id]
        if (recorded := self._matcher.counterpart(live)) is None or live in self._errors:
            return
        with self._lock:
            pairs = list(diff_turn(recorded, live).walk())
        for pair in pairs:
            match pair.before, pair.after:
                case Step() as lost, None if any(map(_must_repeat, (lost, *lost.walk()))):
                    problem = "is in the recording, and did not happen now"
                case GuardrailStep(output=was), GuardrailStep(output=now) if (
                    now.outcome == "pass" and was.outcome not in ("pass", "")
                ):
                    problem = f"passes now, and its recorded verdict is {one_line(was.outcome)}"
                case _:
                    continue
            raise self._stop(live, ReplayError(f"{one_line(pair.address, 200)} {problem}."))

    async def answer(self, step: OpenStep) -> StepOutput | None:
        live = self._tree.steps[step.id]
        if live.root in self._errors:  # some code caught it, and still the turn must not go on
            raise ReplayError(str(self._errors[live.root]), code=self._errors[live.root].code)
        return await self._answer(step, live)

    async def _answer(self, step: OpenStep, live: Step) -> StepOutput | None:
        if isinstance(live, ClockStep | MemoryStep):
            return await self._answer_always(step, live)
        around = self._matcher.surrounding(live)
        if around and was_cut(around) and not self._matcher.counterpart(live):
            await self._pacer.wait_for_turn(around)  # the recording ends before this step
            await self._cut_off(around)
        recorded = self._take(live, self._ignored)
        if recorded is not None and code_changed(recorded, live):
            raise self._leave(live, "was recorded before its code changed")
        if recorded is not None and is_repeatable(recorded):
            return await self._repeat(step, live, recorded)
        if _repeats_query(live, self._matcher.counterpart(live)):
            return None
        raise await self._unanswered(live)

    def _take(
        self, live: Step, ignored: frozenset[str] = frozenset(), *, again: bool = False
    ) -> Step | None:
        if isinstance(live, EmbeddingStep) and isinstance(live.parent, RetrieverStep):
            ignored = frozenset()  # another model's vector means nothing to today's index
        with self._lock:
            return self._matcher.take(live, ignored, again=again)

    async def _answer_always(self, step: OpenStep, live: Step) -> StepOutput:
        step.reused = True
        recorded = self._matcher.counterpart(live)
        if recorded is not None and self.offline:
            await self._repeat(step, live, recorded)
        if isinstance(live, MemoryStep):
            with self._lock:
                return self._memory.answer(live, recorded)
        return ClockOutput(self._recorded_time(live, recorded))

    def _recorded_time(self, live: Step, recorded: Step | None) -> str:
        turn = self._matcher.counterpart(live.root) or live.root
        for step in chain([recorded] if recorded else (), turn.walk()):
            if isinstance(step, ClockStep) and step.output.now:
                return step.output.now
        return datetime.fromtimestamp(turn.start.time, UTC).astimezone().isoformat()

    async def _repeat(self, step: OpenStep, live: Step, recorded: Step) -> StepOutput:
        """Do again what the recorded step did, be it to fail or to be cancelled."""
        reuse(step, recorded)
        await self._pacer.wait_for_turn(recorded)
        if recorded.status == "ok":
            return recorded.output
        if recorded.error is not None:
            raise recorded_error(recorded.error)
        await self._cut_off(recorded)
        raise self._leave(live, "was cancelled in the recording, and nothing cancels it now")

    async def _cut_off(self, recorded: Step) -> None:
        if cut_with_turn(recorded):
            raise asyncio.CancelledError
        await self._pacer.wait_to_be_cancelled(recorded)

    async def _unanswered(self, live: Step) -> BaseException:
        if isinstance(live, EmbeddingStep) and isinstance(live.parent, RetrieverStep):
            return ModelError("The recording has no vector for the query.", code="not_recorded")
        if isinstance(live, ScoringStep) and isinstance(live.parent, RetrievalStep):
            return ModelError("The recording has no scores for the passages.", code="not_recorded")
        if recorded := self._matcher.counterpart(live):
            changes = input_changes(
                recorded, live, self._mask, of_models="model" not in self._ignored
            )
            reasons = [str(change) for change in changes if change.field not in self._ignored]
            if reasons:
                return self._leave(live, f"differs from the recording: {'; '.join(reasons[:3])}")
            return self._leave(live, "has no answer in the recording")
        around = self._matcher.surrounding(live)
        if around and around.status == "failed" and has_company(live):
            await self._pacer.wait_to_be_cancelled(around)  # in the recording it never got this far
        return self._leave(live, "is not in the recording")

    def _leave(self, live: Step, problem: str) -> ReplayError:
        return self._stop(live, ReplayError(f"{one_line(self._address(live), 200)} {problem}."))

    def _stop(self, live: Step, error: ReplayError) -> ReplayError:
        self._errors.setdefault(live.root, error)
        return error

    def _address(self, live: Step) -> str:
        if recorded := self._matcher.counterpart(live):
            return recorded.address
        return f"{self._address(live.parent)}/{live.place}" if live.parent else live.place


def _must_repeat(recorded: Step) -> bool:
    if was_cut(recorded) or isinstance(recorded, ClockStep | MemoryStep):
        return False
    return recorded.start.gated or isinstance(recorded, GuardrailStep)


def is_repeatable(recorded: Step) -> bool:
    if recorded.error is not None:
        return recorded.error.type != ReplayError.__name__
    return recorded.status != "ok" or recorded.output.is_answer


def has_company(live: Step) -> bool:
    """Say whether other work of the turn runs beside this step."""
    parent = live.parent
    return parent is not None and (
        any(step is not live and step.end is None for step in parent.children)
        or has_company(parent)
    )


def _repeats_query(live: Step, recorded: Step | None) -> bool:
    match live, recorded:
        case RetrieverStep(input=asked), RetrieverStep(input=before):
            return asked.query == before.query
    return False


def reuse(step: OpenStep, recorded: Step) -> None:
    """Show in `step` what happened inside the recorded one: its text, and its model calls."""
    step.reused = True
    _count_model_calls(recorded)
    # Without these, the answer would pass for the first model's.
    for note in (*recorded.noted(FallbackNote), *recorded.edits):
        step.note(note)
    for piece in recorded.pieces:
        (step.text if piece.channel == "text" else step.reasoning)(piece.text)
    if isinstance(recorded, ChatStep) and recorded.response and not step.has_streamed("text"):
        step.text(recorded.response.message.text)


def _count_model_calls(recorded: Step) -> None:
    """Repeat the calls that went into an answer, or an identical rerun would look cheaper."""
    for child in recorded.children:
        if not isinstance(child, ModelStep):
            _count_model_calls(child)
        elif child.status == "ok":
            with OpenStep(child.input, child.name, gated=True) as copy:
                copy.reused, copy.output = True, child.output
                _count_model_calls(child)
