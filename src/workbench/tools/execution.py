"""Running the tool calls that a model makes."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeAlias

from workbench.core import gate, masks
from workbench.core.concurrency import all_of, call_user
from workbench.core.context import InvocationContext
from workbench.core.errors import ReplayError, ToolError, WorkbenchError, suggest
from workbench.core.failures import call_failure
from workbench.core.hooks import NO_RESULT, FunctionInvoked, FunctionInvoking, Hooks
from workbench.core.invocation import CANCELLED_RESULT
from workbench.core.jsondata import Json, JsonObject, to_json
from workbench.core.messages import ToolCall, ToolMessage, UserMessage
from workbench.core.notes import ResultNote, StubbedNote
from workbench.core.parsing.json_search import decode
from workbench.core.payloads import ApprovalInput, ApprovalOutput, ToolInput, ToolOutput
from workbench.core.secrets import redact, redact_error
from workbench.tools.context import BAD_CONTEXT
from workbench.tools.results import drained_async, readable, still_named
from workbench.tools.safeguards import OUTCOME_UNKNOWN, call_once, refuse_masks
from workbench.tools.tool import Tool

UNKNOWN_RESULT = (
    "The program stopped while this call was running. Its outcome is not known: it may have taken "
    "effect. Check before you call it again."
)
NOT_RUN_RESULT = "The program stopped before this call began. It did not run."
NOT_STARTED_RESULT = "The call was cancelled before it began. It did not run."
_NO_CONTEXT = "The program was not set up for this call. It did not run."
_NOT_STARTED = ("masked_argument", "still_running")  # the model has to learn why


@dataclass(frozen=True)
class Approval:
    """An answer to a tool that asks to run. The model is told the `reason` for a no."""

    approved: bool
    reason: str | None = None


Approver: TypeAlias = Callable[
    [str, JsonObject], Approval | bool | Awaitable[Approval | bool | None] | None
]
"""Gets the tool's name and its full arguments. None is a no, unless the turn can pause."""

ToolErrorHandler: TypeAlias = Callable[[Exception, ToolCall], str | Awaitable[str]]
"""Returns the text that the model gets, or raises to end the invocation."""


@dataclass(frozen=True, kw_only=True)
class ToolPolicy:
    """How tool calls run. With no `approver`, a tool that needs approval is refused."""

    max_rounds: int = 25
    concurrent: bool = False
    approver: Approver | None = None
    on_error: ToolErrorHandler | None = None
    on_bad_arguments: ToolErrorHandler | None = None
    on_unknown_tool: ToolErrorHandler | None = None


def result_text(value: object) -> str:
    """Return a tool's result as the model reads it."""
    return redact(readable(value).text)


async def execute(tool: Tool, arguments: dict[str, Any], context: InvocationContext) -> Any:
    """Run `tool` on checked arguments, within its time-out, and return its raw result."""
    refuse_masks(tool.name, arguments)
    return await _timed(tool, arguments, context)


async def _timed(tool: Tool, arguments: dict[str, Any], context: InvocationContext) -> Any:
    async with time_limit(tool.name, tool.timeout) if tool.timeout else nullcontext():
        given = (arguments, context)
        result = await call_once(tool.name, tool.executor, arguments, given, {}, drains=True)
        return await drained_async(result)


@asynccontextmanager
async def time_limit(name: str, seconds: float | None) -> AsyncIterator[None]:
    limit = asyncio.timeout(seconds)
    try:
        async with limit:
            yield
    except TimeoutError:
        if not limit.expired():
            raise
        message = f"{name} did not finish within {seconds:g} seconds. {OUTCOME_UNKNOWN}"
        raise ToolError(message, code="tool_timeout") from None


async def require_approval(name: str, arguments: JsonObject, approver: Approver | None) -> None:
    """Ask whether a tool may run, and raise a ToolError with the code `denied` if not."""

    async def ask(step: gate.OpenStep) -> ApprovalOutput:
        if approver is None:
            return ApprovalOutput(False, "Nobody is there to approve it.")
        answer = await call_user(approver, name, arguments)
        approval = answer if isinstance(answer, Approval) else Approval(answer)
        return ApprovalOutput(approval.approved is True, approval.reason)

    answer = await gate.perform(ApprovalInput(arguments), ask, name)
    if not answer.approved:
        reason = answer.reason or ""
        raise ToolError(f"The user did not allow {name} to run. {reason}".rstrip(), code="denied")


class ToolRound:
    """The calls of one model response. However it ends, `results` answers every one of them."""

    def __init__(
        self,
        calls: Sequence[ToolCall],
        tools: Mapping[str, Tool],
        policy: ToolPolicy,
        hooks: Hooks,
        context: InvocationContext,
        checkpoint: Callable[[Sequence[ToolMessage]], Awaitable[None]] | None = None,
    ) -> None:
        self._calls = calls
        self._tools = tools
        self._policy = policy
        self._hooks = hooks
        self._context = context
        self._approvals = asyncio.Lock()  # a person answers one question at a time
        self._checkpoint = checkpoint
        self._if_killed = [ToolMessage(c.id, c.name, NOT_RUN_RESULT, failed=True) for c in calls]
        self.results = [ToolMessage(c.id, c.name, NOT_STARTED_RESULT, failed=True) for c in calls]
        self.ran = False
        """Whether any tool was started."""

    @property
    def is_immediate(self) -> bool:
        return all(not item.failed and self._tools[item.name].immediate for item in self.results)

    async def run(self) -> None:
        if self._policy.concurrent:
            await all_of(self._settle(index) for index in range(len(self._calls)))
        else:
            for index in range(len(self._calls)):
                await self._settle(index)

    async def _settle(self, index: int) -> None:
        await self._answer(index)
        await self._save(index, self.results[index])

    async def _save(self, index: int, result: ToolMessage) -> None:
        """Say what the model is to be told of this round, should the process be killed now."""
        self._if_killed[index] = result
        if self._checkpoint and self.ran:
            await self._checkpoint(tuple(self._if_killed))

    async def _answer(self, index: int) -> None:
        call = self._calls[index]
        arguments = call.custom_arguments if call.is_custom else _parse_arguments(call.arguments)
        try:
            tool, arguments, checked, supplied = await self._admit(call, arguments)
        except ToolError as refusal:
            step = gate.span(ToolInput(arguments, call.id), call.name)
            step.fail(refusal)
            handlers = {
                "unknown_tool": self._policy.on_unknown_tool,
                "bad_arguments": self._policy.on_bad_arguments,
            }
            await self._report(index, step, refusal, handlers.get(refusal.code))
            return

        async def run(step: gate.OpenStep) -> ToolOutput:
            refuse_masks(call.name, arguments)  # as written: a parameter's type may conceal one
            return as_output(await _timed(tool, checked, self._context))

        def as_output(returned: object) -> ToolOutput:
            result = readable(returned)
            text = masks.masked_result(result.text)
            files = (UserMessage("", result.attachments),) if result.attachments else ()
            return ToolOutput(text, files)

        given = ToolInput(to_json(arguments), call.id, tool.code)
        step = gate.OpenStep(given, call.name, gated=True)
        self.ran = True
        await self._save(index, ToolMessage(call.id, call.name, UNKNOWN_RESULT, failed=True))
        self.results[index] = ToolMessage(call.id, call.name, CANCELLED_RESULT, failed=True)
        try:
            if supplied is NO_RESULT:
                output = await step.perform(run)
            else:
                with step:  # no recording is asked, since the hook is today's code
                    step.note(StubbedNote())
                    step.output = output = as_output(supplied)
        except ReplayError:
            raise
        except Exception as error:
            if isinstance(error, WorkbenchError) and error.code == BAD_CONTEXT:
                self.results[index] = ToolMessage(call.id, call.name, _NO_CONTEXT, failed=True)
                raise
            is_refusal = isinstance(error, ToolError) and error.code in _NOT_STARTED
            if not is_refusal:
                supplied = await self._hooks.recover(call.name, arguments, error)
            if supplied is NO_RESULT:
                handler = None if is_refusal else self._policy.on_error
                await self._report(index, step, error, handler)
                return
            output = as_output(supplied)
            step.note(ResultNote(text=output.result or ""))
        text = output.result or ""
        self.results[index] = ToolMessage(call.id, call.name, text, attachments=output.attachments)
        masks.given_to_model([self.results[index]])
        invoked = await self._hooks.fire(FunctionInvoked(call.name, arguments, text))
        if invoked.result is not text:
            edited = readable(invoked.result)
            files = edited.attachments or still_named(output.attachments, edited.text)
            text = masks.masked_result(edited.text)
            self._replace(index, step, ToolMessage(call.id, call.name, text, attachments=files))

    async def _admit(
        self, call: ToolCall, arguments: Json
    ) -> tuple[Tool, JsonObject, dict[str, Any], Any]:
        """Return the tool, its arguments after hooks, those converted, and a hook's own result.

        Raises a ToolError to refuse the call.
        """
        tool = self._tools.get(call.name)
        if tool is None:
            message = f"There is no tool named {call.name!r}. {suggest(call.name, self._tools)}"
            raise ToolError(message, code="unknown_tool")
        if not isinstance(arguments, dict):
            message = (
                f"The arguments for {call.name} are not a valid JSON object. Write them again."
            )
            raise ToolError(message, code="bad_arguments")
        invoking = await self._hooks.fire(FunctionInvoking(call.name, arguments))
        arguments = dict(invoking.arguments)
        if invoking.result is not NO_RESULT:
            return tool, arguments, {}, invoking.result
        checked = tool.checked(arguments)
        if tool.approval:
            async with self._approvals:
                await require_approval(call.name, to_json(arguments), self._policy.approver)
        return tool, arguments, checked, NO_RESULT

    async def _report(
        self, index: int, step: gate.OpenStep, error: Exception, handler: ToolErrorHandler | None
    ) -> None:
        call = self._calls[index]
        text = call_failure(error).described
        self.results[index] = ToolMessage(call.id, call.name, text, failed=True)
        if text.endswith(str(error)) and not isinstance(error, WorkbenchError):  # ours come masked
            masks.written_now([self.results[index]])
        if handler is not None:
            text = redact_error(readable(await call_user(handler, error, call)).text)
            self._replace(index, step, ToolMessage(call.id, call.name, text, failed=True))

    def _replace(self, index: int, step: gate.OpenStep, result: ToolMessage) -> None:
        self.results[index] = result
        step.note(ResultNote(text=result.text))


def _parse_arguments(text: str) -> Json:
    """Return the arguments as an object, or the text itself when it is none."""
    if text.strip() in ("", "null"):
        return {}
    try:
        parsed = decode(text)
        parsed = decode(parsed) if isinstance(parsed, str) else parsed  # quoted once too often
    except ValueError:
        return text
    return parsed if isinstance(parsed, dict) else text
