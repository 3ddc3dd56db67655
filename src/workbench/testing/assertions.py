"""One captured invocation. Asking for what it does not have fails the test, and says why."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NoReturn, Self

from workbench.core.chat import ChatRequest, ChatResponse, Usage
from workbench.core.context import InvocationContext
from workbench.core.gate import OpenStep
from workbench.core.invocation import GuardrailVerdict, Invocation, ToolExecution
from workbench.core.jsondata import to_json
from workbench.core.patterns import user_pattern
from workbench.core.sources import Source
from workbench.core.steps import (
    ChatStep,
    DecisionStep,
    EmbeddingStep,
    InvocationStep,
    ModelStep,
    ModerationStep,
    ScoringStep,
    Status,
    Step,
    ToolStep,
)
from workbench.testing.tree import shown, tree_text

_ANY: Any = object()


class CapturedInvocation:
    """What one invocation did. Its `assert_` methods chain, and print its tree when they fail."""

    def __init__(self, step: Step, live: Mapping[str, OpenStep], checked: set[str]) -> None:
        self._step = step
        self._view = Invocation(step)
        self._live = live
        self._checked = checked

    def __repr__(self) -> str:
        return f"<CapturedInvocation {self.name} {self.status}>"

    def __str__(self) -> str:
        return tree_text(self._step)

    @property
    def name(self) -> str:
        """`Service.method`."""
        return self._step.name

    @property
    def context(self) -> InvocationContext:
        """Its id and its arguments."""
        context = self._live[self._step.id].context
        assert context is not None
        return context

    @property
    def status(self) -> Status:
        """`running`, `ok`, `failed` or `cancelled`."""
        return self._step.status

    @property
    def error(self) -> BaseException | None:
        """The exception that it failed with."""
        return self._live[self._step.id].error if self.status == "failed" else None

    @property
    def cancelled(self) -> bool:
        """Whether it was cancelled."""
        return self.status == "cancelled"

    @property
    def output(self) -> Any:
        """The value that the caller got: that of a Result, or the final text of a stream."""
        __tracebackhide__ = True
        self._require_success("output")
        if self._view.input.returns == "none":
            self._fail("has no output: its method returns None")
        return getattr(self._live[self._step.id], "value", self._view.output)

    @property
    def text(self) -> str:
        """The output of a method that returns text."""
        __tracebackhide__ = True
        output = self.output
        if self._view.input.returns == "text":
            return self._view.text or ""
        if not isinstance(output, str):
            self._fail(f"returned a {type(output).__name__}, not text. Ask for its output")
        return output

    @property
    def output_text(self) -> str | None:
        """What the final response said, before guardrails. None if it only called tools."""
        __tracebackhide__ = True
        message = self.last_response.message
        return None if message.tool_calls and not message.text else message.text

    @property
    def first_request(self) -> ChatRequest:
        """The first of its own requests that was answered."""
        __tracebackhide__ = True
        return self._answered("request")[0][0]

    @property
    def last_request(self) -> ChatRequest:
        """The last of its own requests that was answered."""
        __tracebackhide__ = True
        return self._answered("request")[-1][0]

    @property
    def last_response(self) -> ChatResponse:
        """The answer to that request."""
        __tracebackhide__ = True
        return self._answered("response")[-1][1]

    @property
    def finish_reason(self) -> str | None:
        """Why the model's last reply ended."""
        return self._view.finish_reason

    @property
    def tool_executions(self) -> list[ToolExecution]:
        """Its tool calls, in start order."""
        return self._view.tool_executions

    @property
    def sources(self) -> tuple[Source, ...]:
        """The sources that were retrieved. Reading this fails if it had no retrieval."""
        __tracebackhide__ = True
        if not ((features := self._view.input.features) and features.retrieval):
            self._fail("has no sources: it was set up without a retriever or an augmentor")
        return self._view.sources

    @property
    def verdicts(self) -> list[GuardrailVerdict]:
        """What each guardrail said."""
        return self._view.verdicts

    @property
    def nested(self) -> list[CapturedInvocation]:
        """The invocations that its tools, guardrails and retrievers started."""
        steps = self._view.steps(InvocationStep)
        return [CapturedInvocation(step, self._live, self._checked) for step in steps]

    @property
    def model_calls(self) -> list[ModelStep]:
        """Its calls to models of any kind in start order, failed ones too."""
        return self._view.model_calls

    @property
    def own_chat_calls(self) -> list[ChatStep]:
        """The chat calls of the service itself, without those of a judge or a query rewriter."""
        return self._view.chat_calls

    @property
    def chat_calls(self) -> list[ChatStep]:
        """Its calls to chat models, also those of a judge or a query rewriter."""
        return self._view.steps(ChatStep)

    @property
    def embedding_calls(self) -> list[EmbeddingStep]:
        """Its calls to embedding models."""
        return self._view.steps(EmbeddingStep)

    @property
    def scoring_calls(self) -> list[ScoringStep]:
        """Its calls to re-ranking models."""
        return self._view.steps(ScoringStep)

    @property
    def moderation_calls(self) -> list[ModerationStep]:
        """Its calls to moderation models."""
        return self._view.steps(ModerationStep)

    @property
    def decision_calls(self) -> list[DecisionStep]:
        """Its calls to decision models."""
        return self._view.steps(DecisionStep)

    @property
    def usage(self) -> Usage | None:
        """The tokens of its own chat calls, or None if none were reported."""
        return self._view.usage

    @property
    def total_usage(self) -> Usage | None:
        """The tokens of all model calls, also those of components and nested invocations."""
        return self._view.total_usage

    def assert_succeeded(self) -> Self:
        """It ended without an error."""
        __tracebackhide__ = True
        self._require_success("answer")
        return self

    def assert_failed(
        self, kind: type[BaseException] = Exception, *, code: str | None = None
    ) -> Self:
        """It failed with an exception of this `kind`, and with this `code` if one is given."""
        __tracebackhide__ = True
        failure = self._step.error
        if failure is None or not isinstance(self.error, kind) or code not in (None, failure.code):
            with_code = f" and the code {code!r}" if code else ""
            self._fail(f"should have failed with {kind.__name__}{with_code}, but {self._ending()}")
        return self

    def assert_cancelled(self) -> Self:
        """It was cancelled."""
        __tracebackhide__ = True
        return self._expect(self.cancelled, f"should have been cancelled, but {self._ending()}")

    def assert_output(self, expected: object) -> Self:
        """The caller got a value equal to `expected`."""
        __tracebackhide__ = True
        output = self.output
        return self._expect(output == expected, f"returned {shown(output)}, not {shown(expected)}")

    def assert_text_contains(self, *parts: str) -> Self:
        """Its text holds every one of `parts`, in the same letter case."""
        __tracebackhide__ = True
        text = self.text
        for part in parts:
            self._expect(part in text, f"answered {shown(text)}, which lacks {shown(part)}")
        return self

    def assert_text_matches(self, pattern: str | re.Pattern[str]) -> Self:
        """The regular expression is found somewhere in its text."""
        __tracebackhide__ = True
        text = self.text
        problem = f"answered {shown(text)}, in which {shown(pattern)} is not found"
        given = re.compile(pattern)
        return self._expect(user_pattern(given.pattern, given.flags).is_found_in(text), problem)

    def assert_request_contains(self, part: str) -> Self:
        """Some message of the last answered request holds `part`."""
        __tracebackhide__ = True
        texts = [message.text for message in self.last_request.messages]
        problem = f"sent no message with {shown(part)}. It sent {', '.join(map(shown, texts))}"
        return self._expect(any(part in text for text in texts), problem)

    def assert_tool_executed(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        result: str = _ANY,
        failed: bool = False,
    ) -> Self:
        """Mark the first unchecked execution that fits. Arguments that are not named may be any."""
        __tracebackhide__ = True
        wanted = to_json(dict(arguments or {}))
        for step in self._unchecked():
            done = ToolExecution.of(step)
            given = done.arguments if isinstance(done.arguments, dict) else {}
            fits = all(given.get(key, _ANY) == value for key, value in wanted.items())
            if (
                fits
                and (done.name, done.failed) == (name, failed)
                and result in (_ANY, done.result)
            ):
                self._checked.add(step.id)
                return self
        further = "further " if any(s.name == name for s in self._tools(checked=True)) else ""
        return self._expect(
            False,
            f"has no {further}{'failed' if failed else 'successful'} execution of {name}"
            + (f" with {shown(wanted)}" if wanted else "")
            + ("" if result is _ANY else f" that gave {shown(result)}"),
        )

    def assert_tools_executed(self, *names: str) -> Self:
        """Exactly these tools were called, in this order. All are marked."""
        __tracebackhide__ = True
        steps = self._view.steps(ToolStep)
        called = [step.name for step in steps]
        self._expect(called == list(names), f"called the tools {called}, not {list(names)}")
        self._checked.update(step.id for step in steps)
        return self

    def assert_no_more_tool_executions(self) -> Self:
        """Every tool execution has been marked by an earlier assertion."""
        __tracebackhide__ = True
        left = [step.name for step in self._unchecked()]
        return self._expect(not left, f"has unchecked tool executions: {', '.join(left)}")

    def assert_source(self, source: str | None = None, *, containing: str = "") -> Self:
        """Some source comes from the document `source`, and holds the text `containing`."""
        __tracebackhide__ = True
        found = any(source in (None, s.source) and containing in s.text for s in self.sources)
        origin = f" from {shown(source)}" if source else ""
        holding = f" with {shown(containing)}" if containing else ""
        return self._expect(found, f"has no source{origin}{holding}")

    def assert_verdict(self, guardrail: str, outcome: str) -> Self:
        """The guardrail of this name gave this `outcome` at least once."""
        __tracebackhide__ = True
        found = any((v.name, v.outcome) == (guardrail, outcome) for v in self.verdicts)
        return self._expect(found, f"has no verdict {outcome!r} of the guardrail {guardrail!r}")

    def assert_finish_reason(self, reason: str) -> Self:
        """The model's last reply ended for this `reason`."""
        __tracebackhide__ = True
        problem = f"finished with {self.finish_reason!r}, not {reason!r}"
        return self._expect(self.finish_reason == reason, problem)

    def assert_chat_calls(self, count: int) -> Self:
        """The service itself asked its model this many times."""
        __tracebackhide__ = True
        made = len(self.own_chat_calls)
        return self._expect(made == count, f"made {made} chat calls, not {count}")

    def assert_tokens_at_most(self, limit: int) -> Self:
        """All model calls, nested ones too, used at most `limit` tokens. Unknown usage fails."""
        __tracebackhide__ = True
        if (usage := self.total_usage) is None:
            self._fail("has no usage: a model call reported none")
        problem = f"used {usage.total_tokens:,} tokens, more than {limit:,}"
        return self._expect(usage.total_tokens <= limit, problem)

    def _tools(self, *, checked: bool) -> list[ToolStep]:
        return [
            step for step in self._view.steps(ToolStep) if (step.id in self._checked) == checked
        ]

    def _unchecked(self) -> list[ToolStep]:
        __tracebackhide__ = True
        if self.status == "running":
            self._fail(f"may call more tools: {self._ending()}")
        return self._tools(checked=False)

    def _answered(self, what: str) -> list[tuple[ChatRequest, ChatResponse]]:
        __tracebackhide__ = True
        calls = self.own_chat_calls
        answered = [(c.request, c.response) for c in calls if c.response]
        self._expect(
            bool(answered), f"has no {what}: the model answered none, and {self._ending()}"
        )
        return answered

    def _require_success(self, what: str) -> None:
        __tracebackhide__ = True
        self._expect(self.status == "ok", f"has no {what}: {self._ending()}")

    def _ending(self) -> str:
        if failure := self._step.error:
            return f"it failed with {failure.type}: {failure.message.rstrip('.')}"
        return {
            "running": "it is still running. Read its stream to the end, or await it",
            "cancelled": "it was cancelled",
        }.get(self.status, "it succeeded")

    def _expect(self, holds: bool, problem: str) -> Self:
        __tracebackhide__ = True
        if not holds:
            self._fail(problem)
        return self

    def _fail(self, problem: str) -> NoReturn:
        __tracebackhide__ = True
        raise AssertionError(f"{self.name} {problem}.\n\n{tree_text(self._step, self._checked)}")
