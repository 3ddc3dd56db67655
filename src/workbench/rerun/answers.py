"""What stands behind the gate during a rerun: its recording, with the tool policy applied."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from workbench.core.errors import ReplayError, ToolError
from workbench.core.gate import OpenStep
from workbench.core.messages import Message
from workbench.core.notes import EditedNote, StubbedNote
from workbench.core.payloads import ApprovalOutput, FunctionOutput, StepOutput, ToolOutput
from workbench.core.steps import (
    AgentStep,
    ApprovalStep,
    CallStep,
    ChatStep,
    ClockStep,
    DecisionStep,
    FunctionStep,
    MemoryStep,
    ModelStep,
    Step,
    ToolStep,
)
from workbench.core.text import one_line
from workbench.rerun.policy import RerunPolicy
from workbench.tools.execution import result_text
from workbench.traces.failures import recorded_error
from workbench.traces.file import Trace
from workbench.traces.fingerprints import canonical, code_changed
from workbench.traces.matching import Matcher
from workbench.traces.recording import Recording, is_repeatable, reuse
from workbench.traces.scratch import ScratchMemory

_OTHER_CALLER = "was recorded with another context or conversation"


@dataclass(frozen=True, kw_only=True)
class Reuse:
    """What a rerun takes from its recording.

    Models are asked again from the recorded step `start` on. Before it, their answers stand even if
    their requests differ in what `ignored` names (`model`, `settings`).
    """

    start: Step | None = None
    ignored: frozenset[str] = frozenset()
    results: Mapping[str, str] = field(default_factory=dict)
    """Other results for recorded calls, by the id of their step."""
    history: tuple[Message, ...] | None = None
    """Set for a new turn, which has its own history. Live, it reuses only its tools' results."""
    memory: ScratchMemory | None = None
    """Holds what the earlier turns of this same run have said."""
    other_turns: Sequence[Step] = ()
    """Of the recorded conversation. A live call that its own turn lacks may get a result there."""
    other_caller: bool = False
    """The recorded tools saw another context or conversation, so their results do not count."""
    is_case: bool = False
    no_model: str | None = None
    """Why no chat model may be asked."""
    codeless_tools: Collection[str] = ()
    guarded_tools: Collection[str] = ()
    """They need approval, and the rerun has no step that would ask for it."""


class OfflineAnswers(Recording):
    """Performs nothing. A step that neither a stub nor the recording answers ends the run."""

    def __init__(self, trace: Trace, turn: Step | None, policy: RerunPolicy, rules: Reuse) -> None:
        turns = [turn] if turn else []
        super().__init__(trace, turns, compare_models="model" not in rules.ignored)
        self._policy = policy
        self._rules = rules
        self._own_memory = rules.memory or ScratchMemory(first_history=rules.history or ())
        self._memory = rules.memory or self._memory
        self.denied: list[str] = []
        """The calls that a person kept from running, though they need no approval."""

    async def _answer(self, step: OpenStep, live: Step) -> StepOutput | None:
        if (given := self._given(step, live)) is not None:
            return given
        if self._rules.other_caller and isinstance(live, CallStep):
            raise self._leave(live, _OTHER_CALLER)
        return await super()._answer(step, live)

    def _given(self, step: OpenStep, live: Step) -> StepOutput | None:
        """Return what the run itself sets: its history, its stubs and its approvals."""
        if isinstance(live, MemoryStep) and self._rules.history is not None:
            step.reused = True
            return self._own_memory.answer(live, None)
        if not isinstance(live, CallStep | ApprovalStep):
            return None
        if isinstance(live, ApprovalStep) and self._policy.approve is not None:
            return _set_approval(step, self._policy.approve)
        if (stub := self._policy.stub_for(live.name, live.input.arguments)) is None:
            return None
        step.reused = True
        if isinstance(live, ApprovalStep):
            return ApprovalOutput(True, "A stub answers, so nothing runs.")
        step.note(StubbedNote())
        if stub.error is not None:
            raise ToolError(stub.error, code="stub")
        if isinstance(live, ToolStep):
            return ToolOutput(result_text(stub.result))
        # A template takes text, and an agent hands its value on to others.
        return FunctionOutput(stub.result if _is_agent(live) else result_text(stub.result))


class LiveAnswers(OfflineAnswers):
    """Goes on for real where the recording has no answer, as far as the tool policy lets it."""

    offline = False

    def __init__(self, trace: Trace, turn: Step | None, policy: RerunPolicy, rules: Reuse) -> None:
        super().__init__(trace, turn, policy, rules)
        self._just_approved: Counter[str] = Counter()
        self._approved_before: set[str] = set()
        self._elsewhere = Matcher(rules.other_turns, self._mask)

    async def _answer(self, step: OpenStep, live: Step) -> StepOutput | None:
        if (given := self._given(step, live)) is not None:
            return given
        match live:
            case CallStep():
                return await self._answer_call(step, live)
            case ApprovalStep():
                return await self._answer_approval(step, live)
            case _ if self._rules.history is not None:
                return None
            case ClockStep() | MemoryStep():
                return await self._answer_always(step, live)
        return self._answer_harmless(step, live)

    def _answer_harmless(self, step: OpenStep, live: Step) -> StepOutput | None:
        rules, asks_model = self._rules, isinstance(live, ModelStep)
        recorded = self._take(live, rules.ignored if asks_model else frozenset())
        # A failure of a tool is its answer, whereas that of a model is the lack of one.
        if recorded and recorded.status == "ok" and is_repeatable(recorded):
            is_late = rules.start and recorded.start.time >= rules.start.start.time
            if not (asks_model and is_late) and not self._starts_in(recorded):
                return _repeated(step, recorded)
        if rules.no_model and isinstance(live, ChatStep | DecisionStep):
            raise self._stop(live, ReplayError(rules.no_model, code="no_model"))
        return None

    async def _answer_call(self, step: OpenStep, live: CallStep) -> StepOutput | None:
        recorded, why = self._take(live, again=True), "has no recorded result"
        recorded = recorded or self._elsewhere.take(live, frozenset(), again=True)
        if recorded and (result := self._rules.results.get(recorded.id)) is not None:
            step.reused = True
            step.note(EditedNote("result"))
            return ToolOutput(result) if isinstance(live, ToolStep) else FunctionOutput(result)
        if recorded and self._is_real_answer(recorded):
            if code_changed(recorded, live):
                why = "was recorded before its code changed"
            elif self._rules.other_caller:
                why = _OTHER_CALLER
            elif self._starts_in(recorded):
                why = "is to run again"
            elif not (self._wants_afresh(live.name) or self._just_approved[_call(live)]):
                return _repeated(step, recorded)
        if self._policy.forbids(live.name, live.input.arguments):
            step.note(StubbedNote())
            raise ToolError(f"The user did not allow {live.name} to run.", code="denied")
        await self._require_permission(live, why)
        return None

    async def _answer_approval(self, step: OpenStep, live: ApprovalStep) -> StepOutput:
        # Inside a function that is really running, an old yes does not count.
        will_run = isinstance(live.parent, FunctionStep) or self._wants_afresh(live.name)
        recorded = None if will_run else self._take(live, again=True)
        is_answer = recorded and recorded.status == "ok" and self._is_real_answer(recorded)
        if isinstance(recorded, ApprovalStep) and is_answer and not self._starts_in(recorded):
            if recorded.output.approved:
                self._approved_before.add(_call(live))
            return _repeated(step, recorded)
        if self._policy.forbids(live.name, live.input.arguments):
            return _set_approval(step, False)
        if self._policy.asker is None:
            raise self._refusal(live, "has no recorded result", needs_approval=True)
        answer = await self._policy.asker(live.name, live.input.arguments)
        if answer.approved and not isinstance(live.parent, FunctionStep):
            self._just_approved[_call(live)] += 1
        return ApprovalOutput(answer.approved, answer.reason)

    async def _require_permission(self, live: CallStep, why: str) -> None:
        """A ToolError goes to the model, and a ReplayError ends the turn."""
        name, call = live.name, _call(live)
        if name in self._rules.codeless_tools:
            stub = " Add a stub." * self._rules.is_case
            message = f"{one_line(call, 200)} {why}, and tools/ has no {one_line(name)} to run."
            raise self._stop(live, ReplayError(message + stub, code="no_tool_code"))
        if self._just_approved[call]:
            self._just_approved[call] -= 1
            return
        needs_approval = name in self._rules.guarded_tools or call in self._approved_before
        if self._policy.allows(name) and not needs_approval:
            return
        if self._policy.asker is None:
            raise self._refusal(live, why, needs_approval=needs_approval)
        answer = await self._policy.asker(name, live.input.arguments)
        if not answer.approved:
            self.denied += [] if needs_approval else [one_line(call, 200)]
            message = f"The user did not allow {name} to run. {answer.reason or ''}"
            raise ToolError(message.rstrip(), code="denied")

    def _refusal(
        self, live: CallStep | ApprovalStep, why: str, *, needs_approval: bool
    ) -> ReplayError:
        ways = ["run at a terminal and answer yes"]
        if not needs_approval:
            ways.insert(0, "pass --run-tools")
        if self._rules.is_case:
            allow = [] if needs_approval else [f'set run_tools = ["{one_line(live.name)}"]']
            allow += ["set approve"] * isinstance(live, ApprovalStep)
            ways = ["add a stub", *allow, *ways]
        rule = "it needs approval" if needs_approval else "no tool runs unasked"
        fix = ", or ".join(filter(None, (", ".join(ways[:-1]), ways[-1])))
        message = f"{one_line(_call(live), 200)} {why}, and {rule}. {fix[0].upper()}{fix[1:]}."
        return self._stop(live, ReplayError(message, code="tool_not_allowed"))

    def _is_real_answer(self, recorded: Step) -> bool:
        """A case says itself which calls it stubs, so a stub that it has lost counts no more."""
        was_stubbed = self._rules.is_case and recorded.noted(StubbedNote)
        return recorded.status in ("ok", "failed") and is_repeatable(recorded) and not was_stubbed

    def _starts_in(self, recorded: Step) -> bool:
        start = self._rules.start
        return start is not None and (start is recorded or start in recorded.walk())

    def _wants_afresh(self, name: str) -> bool:
        rules = self._rules
        can_run = name not in rules.codeless_tools and name not in rules.guarded_tools
        return self._policy.afresh and self._policy.allows(name) and can_run


def _repeated(step: OpenStep, recorded: Step) -> StepOutput:
    reuse(step, recorded)
    if recorded.error is not None:
        raise recorded_error(recorded.error)
    return recorded.output


def _set_approval(step: OpenStep, approved: bool) -> ApprovalOutput:
    """The note keeps a later run from taking this for a person's answer."""
    step.reused = True
    step.note(StubbedNote())
    return ApprovalOutput(approved)


def _is_agent(function: Step) -> bool:
    return isinstance(function.parent, AgentStep)


def _call(step: CallStep | ApprovalStep) -> str:
    return f"{step.name}({canonical(step.input.arguments)})"
