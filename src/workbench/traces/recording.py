"""The recording that stands behind the gate during a rerun."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain

from workbench.core import forks, masks
from workbench.core.errors import ModelError, ReplayError, ToolError
from workbench.core.events import Ended, Event, Noted, Progressed, Started
from workbench.core.gate import OpenStep
from workbench.core.jsondata import JsonObject
from workbench.core.notes import EditedNote, LiteralNote
from workbench.core.payloads import ClockOutput, FunctionOutput, StepOutput, ToolOutput
from workbench.core.steps import (
    ApprovalStep,
    CallStep,
    ChatStep,
    ClockStep,
    DecisionStep,
    EmbeddingStep,
    FunctionStep,
    HumanStep,
    MemoryStep,
    ModelStep,
    RetrieverStep,
    Step,
    StepTree,
    ToolStep,
)
from workbench.core.text import one_line
from workbench.traces.changes import input_changes
from workbench.traces.failures import recorded_error
from workbench.traces.file import Trace
from workbench.traces.fingerprints import canonical
from workbench.traces.matching import Matcher
from workbench.traces.pacing import Pacer, cut_with_turn, was_cut
from workbench.traces.redaction import mask_for
from workbench.traces.scratch import ScratchMemory

_HARMLESS = (ModelStep, RetrieverStep, ApprovalStep, HumanStep)


async def refuse_to_run(name: str, arguments: JsonObject) -> None:
    raise ReplayError(
        f"The trace has no result for {one_line(f'{name}({canonical(arguments)})', 200)}, and a "
        "rerun runs no tool unasked. Pass --run-tools, or rerun at a terminal and answer yes.",
        code="tool_not_allowed",
    )


@dataclass(frozen=True, kw_only=True)
class Live:
    """Lets a rerun go on for real where the recording has no answer.

    Models are asked again from the recorded step `start` on. Before it, their answers stand even if
    their requests differ in what `ignored` names (`model`, `settings`). A tool or a template
    function runs only if `permit` returns: its ToolError goes to the model, and its ReplayError
    ends the turn. `results` gives recorded tool calls, by the id of their step, another result.
    `no_model` says why no chat model may be asked.
    """

    start: Step | None = None
    ignored: frozenset[str] = frozenset()
    permit: Callable[[str, JsonObject], Awaitable[None]] = refuse_to_run
    approve: Callable[[str, JsonObject], Awaitable[None]] = refuse_to_run
    """Takes the place of `permit` for a call whose approval came from the recording."""
    results: Mapping[str, str] = field(default_factory=dict)
    no_model: str | None = None


class Recording:
    """Answers a rerun's gated steps from the `turns` of a trace, or else from all of them.

    Unless it is `live`, only a retriever whose documents have changed is ever performed, and any
    other step that the trace cannot answer raises ReplayError. Memory is never read or written.
    """

    def __init__(
        self,
        trace: Trace,
        turns: Sequence[Step] | None = None,
        *,
        live: Live | None = None,
        compare_models: bool = False,
    ) -> None:
        self._turns = trace.tree.roots if turns is None else turns
        self._live = live
        self.offline = live is None
        self._ignored = frozenset(() if live or compare_models else ("model",))
        self._mask = mask_for(self._turns)
        self._matcher = Matcher(self._turns, self._mask)
        self._pacer = Pacer(trace.events)
        self._memory = ScratchMemory(follows_writes=live is not None)
        self._lock = forks.Lock()
        self._events: list[Event] = []
        self._tree = StepTree()
        self._errors: dict[Step, ReplayError] = {}
        self._approved: set[str] = set()
        self._approved_before: set[str] = set()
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
                elif isinstance(step, ApprovalStep) and step.output.approved:
                    (self._approved_before if step.reused else self._approved).add(_call_key(step))
                self._pacer.observe(event, self._matcher.counterpart(step))

    async def answer(self, step: OpenStep) -> StepOutput | None:
        live = self._tree.steps[step.id]
        if live.root in self._errors:  # some code caught it, and still the turn must not go on
            raise ReplayError(str(self._errors[live.root]), code=self._errors[live.root].code)
        if isinstance(live, ClockStep | MemoryStep):
            return await self._answer_always(step, live)
        if self._live:
            return await self._answer_live(step, live, self._live)
        around = self._matcher.surrounding(live)
        if around and was_cut(around) and not self._matcher.counterpart(live):
            await self._pacer.wait_for_turn(around)  # the recording ends before this step
            await self._cut_off(around)
        with self._lock:
            recorded = self._matcher.take(live, self._ignored, again=False)
        if recorded is not None and _is_repeatable(recorded):
            return await self._repeat(step, live, recorded)
        if _repeats_query(live, self._matcher.counterpart(live)):
            return None
        raise await self._unanswered(live)

    async def _answer_always(self, step: OpenStep, live: Step) -> StepOutput:
        step.reused = True
        recorded = self._matcher.counterpart(live)
        if recorded is not None and not self._live:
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
        step.reused = True
        _stream(step, recorded)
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
        if recorded := self._matcher.counterpart(live):
            changes = input_changes(recorded, live, self._mask)
            reasons = [str(change) for change in changes if change.field not in self._ignored]
            if reasons:
                return self._leave(live, f"differs from the recording: {'; '.join(reasons[:3])}")
            return self._leave(live, "has no answer in the recording")
        around = self._matcher.surrounding(live)
        if around and around.status == "failed" and _has_company(live):
            await self._pacer.wait_to_be_cancelled(around)  # in the recording it never got this far
        return self._leave(live, "is not in the recording")

    async def _answer_live(self, step: OpenStep, live: Step, rules: Live) -> StepOutput | None:
        asks_model = isinstance(live, ModelStep)
        with self._lock:
            ignored = rules.ignored if asks_model else frozenset()
            recorded = self._matcher.take(live, ignored, again=isinstance(live, CallStep))
        if recorded and recorded.id in rules.results:
            step.reused = True
            step.note(EditedNote("result"))
            result = rules.results[recorded.id]
            return ToolOutput(result) if isinstance(live, ToolStep) else FunctionOutput(result)
        start = rules.start
        # A failure of a tool is its answer, whereas that of a model is the lack of one.
        answered = ("ok",) if isinstance(live, _HARMLESS) else ("ok", "failed")
        if recorded and (recorded.status not in answered or not _is_repeatable(recorded)):
            recorded = None
        if isinstance(live, ApprovalStep) and isinstance(live.parent, FunctionStep):
            recorded = None  # that function is really running, so an old yes does not count
        if recorded and asks_model and start and recorded.start.time >= start.start.time:
            recorded = None
        wanted_again = recorded and start and (start is recorded or start in recorded.walk())
        if recorded is None or wanted_again:
            if rules.no_model and isinstance(live, ChatStep | DecisionStep):
                error = ReplayError(rules.no_model, code="no_model")
                raise self._errors.setdefault(live.root, error)
            if not isinstance(live, CallStep):
                return None
            try:
                await self._ask_to_run(live, rules)
                return None
            except (ReplayError, ToolError) as refusal:
                if recorded is None or start is not recorded:
                    if isinstance(refusal, ReplayError):
                        self._errors.setdefault(live.root, refusal)
                    raise
        step.reused = True
        _stream(step, recorded)
        if recorded.error is not None:
            raise recorded_error(recorded.error)
        return recorded.output

    async def _ask_to_run(self, live: CallStep, rules: Live) -> None:
        if _call_key(live) in self._approved:  # a person has just said yes to this very call
            self._approved.remove(_call_key(live))
        else:
            ask = rules.approve if _call_key(live) in self._approved_before else rules.permit
            await ask(live.name, live.input.arguments)

    def _leave(self, live: Step, problem: str) -> ReplayError:
        error = ReplayError(f"{one_line(self._address(live), 200)} {problem}.")
        self._errors.setdefault(live.root, error)
        return error

    def _address(self, live: Step) -> str:
        if recorded := self._matcher.counterpart(live):
            return recorded.address
        return f"{self._address(live.parent)}/{live.place}" if live.parent else live.place


def _is_repeatable(recorded: Step) -> bool:
    if recorded.error is not None:
        return recorded.error.type != ReplayError.__name__
    return recorded.status != "ok" or recorded.output.is_answer


def _has_company(live: Step) -> bool:
    """Say whether other work of the turn runs beside this step."""
    parent = live.parent
    return parent is not None and (
        any(step is not live and step.end is None for step in parent.children)
        or _has_company(parent)
    )


def _repeats_query(live: Step, recorded: Step | None) -> bool:
    match live, recorded:
        case RetrieverStep(input=asked), RetrieverStep(input=before):
            return asked.query == before.query
    return False


def _stream(step: OpenStep, recorded: Step) -> None:
    for piece in recorded.pieces:
        (step.text if piece.channel == "text" else step.reasoning)(piece.text)
    if isinstance(recorded, ChatStep) and recorded.response and not step.has_streamed("text"):
        step.text(recorded.response.message.text)


def _call_key(step: CallStep | ApprovalStep) -> str:
    return canonical([step.name, step.input.arguments])
