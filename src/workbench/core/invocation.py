"""The view of one invocation: what panes, summaries and assertions ask of its steps."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec import UNSET

from workbench.core.chat import ChatResponse, HostedCall, Usage
from workbench.core.events import Ended, Event, Failure, Started
from workbench.core.finish_reasons import incomplete
from workbench.core.jsondata import Json, JsonObject
from workbench.core.messages import UserMessage
from workbench.core.notes import HookNote, ResultNote
from workbench.core.overrides import Overrides
from workbench.core.payloads import InvocationInput, InvocationOutput, PromptVersion
from workbench.core.sources import Source
from workbench.core.steps import (
    AgentStep,
    ChatStep,
    DecisionStep,
    GuardrailStep,
    InvocationStep,
    ModelStep,
    PromptStep,
    RetrievalStep,
    Status,
    Step,
    StepTree,
    ToolStep,
)
from workbench.core.totals import Spent

S = TypeVar("S", bound=Step)

CANCELLED_RESULT = (
    "The call was cancelled before it answered. It may have taken effect, or may still do so."
)


@dataclass(frozen=True)
class ToolExecution:
    """One tool call. Broken `arguments` are their raw text; `result` is what the model got."""

    name: str
    arguments: Json
    result: str | None
    failed: bool
    seconds: float | None = field(default=None, compare=False)

    @classmethod
    def of(cls, step: ToolStep) -> ToolExecution:
        result = step.output.result
        if replaced := step.noted(ResultNote):
            result = replaced[-1].text
        elif step.error:
            result = step.error.described
        elif step.status == "cancelled":
            result = CANCELLED_RESULT
        failed = step.status in ("failed", "cancelled")
        return cls(step.name, step.input.arguments, result, failed, step.seconds)


@dataclass(frozen=True)
class GuardrailVerdict:
    """What one guardrail said of `text`. Attempts count from 1."""

    name: str
    stage: str
    attempt: int
    outcome: str
    message: str | None = None
    text: str = ""

    @property
    def accepted(self) -> bool:
        return self.outcome in ("pass", "rewrite", "unknown")  # the last, only from spans

    @classmethod
    def of(cls, step: GuardrailStep) -> GuardrailVerdict:
        checked = step.input.messages
        return cls(
            step.name,
            step.input.stage,
            step.input.attempt,
            step.output.outcome or ("fatal" if step.error else "unknown"),
            step.error.message if step.error else step.output.message,
            checked[0].text if checked else "",
        )


class Invocation:
    """One invocation, running or ended. What it does not have is None or empty."""

    def __init__(self, step: Step | Callable[[], Step]) -> None:
        self._step = step

    @classmethod
    def following(cls, events: Sequence[Event]) -> Invocation:
        """Return a view of a growing list of events, which folds them only when it is read."""
        tree, lock, folded = StepTree(), threading.Lock(), 0

        def catch_up() -> Step:
            nonlocal folded
            with lock:
                for event in events[folded:]:
                    tree.add(event)
                    folded += 1
            return tree.roots[0]

        return cls(catch_up)

    @classmethod
    def unstarted(cls, failure: Failure) -> Invocation:
        """Return an empty invocation that failed before it could start."""
        return cls.following(
            [
                Started("", 0, None, "", InvocationInput()),
                Ended("", 0, "failed", InvocationOutput(), failure),
            ]
        )

    def __repr__(self) -> str:
        return f"<Invocation {self.name} {self.id} {self.status}>"

    @property
    def step(self) -> Step:
        return self._step if isinstance(self._step, Step) else self._step()

    @property
    def input(self) -> InvocationInput:
        """Its arguments and setup. Empty for an agent's listener, whose root is that agent."""
        step = self.step
        return step.input if isinstance(step, InvocationStep) else InvocationInput()

    @property
    def overrides(self) -> Overrides:
        return self.input.overrides or Overrides()

    @property
    def prompt_version(self) -> PromptVersion | None:
        """That of its prompt file. Code that only calls a service has the version of that call."""
        if self.input.prompt_version or self.chat_calls:
            return self.input.prompt_version
        return next(filter(None, (inner.prompt_version for inner in self.nested)), None)

    @property
    def id(self) -> str:
        """The id that `workbench replay` takes."""
        return self.step.id

    @property
    def name(self) -> str:
        """`Service.method`, or the assistant's name."""
        return self.step.name

    @property
    def status(self) -> Status:
        """`running`, `ok`, `failed` or `cancelled`."""
        return self.step.status

    @property
    def error(self) -> Failure | None:
        """The `code` and `message` of its failure."""
        return self.step.error

    @property
    def seconds(self) -> float | None:
        """The time that it took."""
        return self.step.seconds

    @property
    def output(self) -> Json:
        """The returned value, as JSON data."""
        match self.step:
            case InvocationStep() | AgentStep() as step if step.output.value is not UNSET:
                return step.output.value
        return self.text

    @property
    def text(self) -> str | None:
        """The accepted answer."""
        if not isinstance(output := self.step.output, InvocationOutput):
            return None
        return output.messages[0].text if output.messages else output.text

    @property
    def user_message(self) -> UserMessage | None:
        """The rendered user message, before guardrails and retrieval."""
        for prompt in self.steps(PromptStep):
            for message in reversed(prompt.output.messages):
                if isinstance(message, UserMessage):
                    return message
        return None

    def steps(self, kind: type[S]) -> list[S]:
        """Its own steps of one kind in start order, without those of nested invocations."""
        own = (step for step in self.step.walk(nested=False) if isinstance(step, kind))
        return sorted(own, key=lambda step: step.start.time)

    @property
    def chat_calls(self) -> list[ChatStep]:
        """The service's own chat calls. Those of components, such as a judge, have a name."""
        return [step for step in self.step.children_of(ChatStep) if not step.name]

    @property
    def model_calls(self) -> list[ModelStep]:
        return self.steps(ModelStep)

    @property
    def last_response(self) -> ChatResponse | None:
        """The last response to one of its own chat calls."""
        return next((call.response for call in reversed(self.chat_calls) if call.response), None)

    @property
    def finish_reason(self) -> str | None:
        """Why its last reply ended, as the hooks left it."""
        if (response := self.last_response) is None:
            return None
        reason, since = response.finish_reason, self.chat_calls[-1].start.time
        for noted in self.step.notes:
            if isinstance(noted.note, HookNote) and noted.time >= since:
                changed = {change.path: change.after for change in noted.note.changes}
                reason = changed.get("response.finish_reason", reason)
                if noted.note.point == "FunctionFailed" and "result" in changed:
                    reason = None  # the answer is the hook's own
        return reason

    @property
    def incomplete(self) -> Failure | None:
        """Why the answer is not whole although the call succeeded: cut off, refused or filtered."""
        if self.status != "ok":
            return None
        if self.chat_calls:
            return incomplete(self.finish_reason)
        last = self.nested[-1:]  # a function may hand on what a service gave it
        return last[0].incomplete if last and last[0].text == self.output else None

    @property
    def model(self) -> str | None:
        """The model of its last call, or the fallback that took over."""
        call = self._last_call
        return call.last_asked if call else self.input.model

    @property
    def chosen_model(self) -> str | None:
        """The model that its last call was meant for, which is the one that a rerun asks."""
        return call.input.model if (call := self._last_call) else self.input.model

    @property
    def _last_call(self) -> ModelStep | None:
        below = (s for s in self.step.walk() if isinstance(s, ChatStep | DecisionStep))
        calls: Sequence[ModelStep] = self.chat_calls or list(below)
        return calls[-1] if calls else None

    @property
    def tool_executions(self) -> list[ToolExecution]:
        """Its tool calls, in start order."""
        return [ToolExecution.of(step) for step in self.steps(ToolStep)]

    @property
    def sources(self) -> tuple[Source, ...]:
        """The sources that were retrieved for it."""
        return tuple(s for step in self.steps(RetrievalStep) for s in step.output.sources)

    @property
    def hosted_calls(self) -> list[HostedCall]:
        """The calls of tools that the provider ran itself, such as a web search."""
        return [call for chat in self.chat_calls for call in chat.hosted_calls]

    @property
    def citations(self) -> tuple[Source, ...]:
        """What the provider says that the answers rest on. `sources` are those that we sent."""
        return tuple(dict.fromkeys(cited for chat in self.chat_calls for cited in chat.citations))

    @property
    def verdicts(self) -> list[GuardrailVerdict]:
        """What each guardrail said."""
        judged = [step for step in self.steps(GuardrailStep) if step.status in ("ok", "failed")]
        return [GuardrailVerdict.of(step) for step in judged]

    @property
    def nested(self) -> list[Invocation]:
        """The invocations that its tools, guardrails and retrievers started."""
        return [Invocation(step) for step in self.steps(InvocationStep)]

    @property
    def usage(self) -> Usage | None:
        """The tokens of its own chat calls, or None if one of them did not report any."""
        return sum(map(Spent.by, self.chat_calls), Spent()).usage

    @property
    def spent(self) -> Spent:
        """What all model calls took, those of components and nested invocations too."""
        return Spent.on(self.step)

    @property
    def total_usage(self) -> Usage | None:
        """The tokens of all model calls, or None if one of them did not report any."""
        return self.spent.usage

    @property
    def cost(self) -> float | None:
        """The cost in US dollars of all model calls, or None if one of them has no price."""
        return self.spent.cost

    def summary(self) -> JsonObject:
        """Return the object that commands print with `--json`."""
        response, error, usage, total = self.last_response, self.error, self.usage, self.total_usage
        return {
            "id": self.id,
            "status": self.status,
            "output": self.output,
            "text": self.text,
            "reasoning": response.message.reasoning if response else None,
            "finish_reason": self.finish_reason,
            "model": self.model,
            "prompt_version": version.label if (version := self.prompt_version) else None,
            "seconds": None if self.seconds is None else round(self.seconds, 3),
            "cost": self.cost,
            "usage": usage and usage.as_json(),
            "total_usage": total and total.as_json(),
            "tool_executions": [
                _fields(execution, "name", "arguments", "result", "failed")
                for execution in self.tool_executions
            ],
            "sources": [source.as_json() for source in self.sources],
            "hosted_calls": [call.as_json() for call in self.hosted_calls],
            "citations": [source.as_json() for source in self.citations],
            "guardrails": [
                _fields(verdict, "name", "stage", "attempt", "outcome", "message")
                for verdict in self.verdicts
            ],
            "error": error and _fields(error, "code", "message"),
        }


def _fields(value: object, *names: str) -> JsonObject:
    return {name: getattr(value, name) for name in names}
