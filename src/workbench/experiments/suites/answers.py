"""What stands behind the gate while a case runs: its stubs, its history, and its recording."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Mapping, Sequence

from workbench.core.errors import ReplayError, ToolError
from workbench.core.events import Event, Progressed
from workbench.core.gate import OpenStep
from workbench.core.jsondata import JsonObject
from workbench.core.messages import Message
from workbench.core.notes import StubbedNote
from workbench.core.payloads import (
    ApprovalOutput,
    CallInput,
    FunctionOutput,
    StepOutput,
    ToolOutput,
)
from workbench.core.running import call_user
from workbench.core.steps import (
    ApprovalStep,
    CallStep,
    FunctionStep,
    MemoryStep,
    Step,
    StepTree,
    ToolStep,
)
from workbench.core.text import one_line
from workbench.experiments.suites.case import Case
from workbench.experiments.suites.format import Stub
from workbench.experiments.suites.values import has_values
from workbench.project.consent import AskConsent, approver_asking
from workbench.tools.execution import Approval, result_text
from workbench.traces.failures import recorded_error
from workbench.traces.file import Trace
from workbench.traces.fingerprints import canonical
from workbench.traces.recording import Recording
from workbench.traces.scratch import ScratchMemory


class _Staged:
    """Answers the steps that a case sets itself. No memory is ever read or written."""

    def __init__(self, stubs: Mapping[str, Sequence[Stub]], history: tuple[Message, ...]) -> None:
        self._stubs = stubs
        self._memory = ScratchMemory(follows_writes=False, first_history=history)

    def answer(self, step: OpenStep, live: Step) -> StepOutput | None:
        if isinstance(live, MemoryStep):
            step.reused = True
            return self._memory.answer(live, None)
        if not isinstance(live, CallStep | ApprovalStep):
            return None
        arguments = live.input.arguments
        stubs = self._stubs.get(step.name, ())
        stub = next((stub for stub in stubs if has_values(arguments, stub.arguments)), None)
        if stub is None:
            return None
        step.reused = True
        if isinstance(live, ApprovalStep):
            return ApprovalOutput(True, "A stub answers, so nothing runs.")
        step.note(StubbedNote())
        if stub.error is not None:
            raise ToolError(stub.error, code="stub")
        text = result_text(stub.result)
        return ToolOutput(text) if isinstance(live, ToolStep) else FunctionOutput(text)


class OfflineAnswers(Recording):
    """Performs nothing. A step that neither the case nor its recording answers ends the run."""

    def __init__(self, case: Case, trace: Trace, turn: Step, *, compare_models: bool) -> None:
        super().__init__(trace, [turn], compare_models=compare_models)
        self._staged = _Staged(case.table.stubs, case.history)

    @property
    def turn(self) -> Step | None:
        """Today's invocation, once it has started."""
        return next(iter(self._tree.roots), None)

    async def answer(self, step: OpenStep) -> StepOutput | None:
        staged = self._staged.answer(step, self._tree.steps[step.id])
        return await super().answer(step) if staged is None else staged


class ToolPermit:
    """Who may let a tool run: `--run-tools`, the case's `run_tools`, or a person who is asked."""

    def __init__(self, *, run_tools: bool = False, ask: AskConsent | None = None) -> None:
        self._run_tools = run_tools
        self.can_ask = ask is not None
        self._approver = approver_asking(ask)
        self._one_at_a_time = asyncio.Lock()

    def allows(self, case: Case, tool: str) -> bool:
        allowed = case.table.run_tools
        return self._run_tools or allowed is True or tool in (allowed or ())

    async def ask(self, tool: str, arguments: JsonObject) -> Approval:
        async with self._one_at_a_time:
            answer: Approval = await call_user(self._approver, tool, arguments)
        return answer


class LiveAnswers:
    """Lets models and retrievers work. A tool call gets a stub, a permit or its recorded result."""

    offline = False

    def __init__(self, case: Case, recorded: Step | None, permit: ToolPermit) -> None:
        self.events: list[Event] = []
        self.tree = StepTree()
        self.refusal: ReplayError | None = None
        self.codeless_tools: frozenset[str] = frozenset()
        self.guarded_tools: frozenset[str] = frozenset()
        self._case = case
        self._permit = permit
        self._staged = _Staged(case.table.stubs, case.history)
        self._lock = threading.Lock()
        self._approved: list[str] = []
        self._recorded: dict[tuple[str, str], list[Step]] = {}
        for step in recorded.walk() if recorded else ():
            if isinstance(step, CallStep | ApprovalStep) and _is_real_answer(step):
                key = step.kind, _call(step.name, step.input)
                self._recorded.setdefault(key, []).append(step)

    @property
    def trace(self) -> Trace:
        return Trace(tuple(self.events))

    def observe(self, event: Event) -> None:
        if type(event) is not Progressed:
            with self._lock:
                self.events.append(event)
                self.tree.add(event)

    async def answer(self, step: OpenStep) -> StepOutput | None:
        if self.refusal:  # some code caught it, and still the case must not go on
            raise self.refusal
        live = self.tree.steps[step.id]
        if (staged := self._staged.answer(step, live)) is not None:
            return staged
        if not isinstance(live, CallStep | ApprovalStep):
            return None
        call = _call(live.name, live.input)
        has_code = step.name not in self.codeless_tools
        is_guarded = step.name in self.guarded_tools
        allowed = has_code and not is_guarded and self._permit.allows(self._case, step.name)
        if not isinstance(live, ApprovalStep) and (allowed or call in self._approved):
            if call in self._approved:  # a person has just said yes to this very call
                self._approved.remove(call)
            return None
        # An old yes must not let a tool run again: it counts only if the result is reused too.
        will_run = allowed or (
            isinstance(live.parent, FunctionStep) and isinstance(live, ApprovalStep)
        )
        if not will_run and (recorded := self._recorded.get((live.kind, call))):
            earlier = recorded.pop(0) if len(recorded) > 1 else recorded[0]
            step.reused = True
            if earlier.error:
                raise recorded_error(earlier.error)
            return earlier.output
        if not (has_code and self._permit.can_ask):
            self.refusal = _refusal(live, call, has_code)
            raise self.refusal
        answer = await self._permit.ask(step.name, live.input.arguments)
        if isinstance(live, ApprovalStep):
            self._approved += [call] * answer.approved
            return ApprovalOutput(answer.approved, answer.reason)
        if not answer.approved:
            self.refusal = _refusal(live, call, has_code)
            raise self.refusal
        return None


def _is_real_answer(step: Step) -> bool:
    if not step.start.gated or step.noted(StubbedNote):
        return False
    if step.error:
        return step.error.type != ReplayError.__name__
    return step.output.is_answer


def _call(name: str, input: CallInput) -> str:
    return f"{name}({canonical(input.arguments)})"


def _refusal(step: Step, call: str, has_code: bool) -> ReplayError:
    name = one_line(step.name)
    if not has_code:
        fix = f"tools/ has no {name} to run. Add a stub."
    elif isinstance(step, ApprovalStep):
        fix = "it needs approval. Add a stub, or run at a terminal and answer yes."
    else:
        fix = f'no tool runs unasked. Add one, set run_tools = ["{name}"], or pass --run-tools.'
    return ReplayError(
        f"{one_line(call, 200)} has no stub, and {fix}",
        code="tool_not_allowed",
    )
