"""The one pipeline. Every call of a service, prompt function or chat runs through `invoke`."""

from __future__ import annotations

import asyncio
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from workbench.core import gate, masks, threads
from workbench.core.concurrency import call_user, in_thread
from workbench.core.context import InvocationContext
from workbench.core.errors import OutputError, ReplayError
from workbench.core.hooks import (
    NO_RESULT,
    FunctionInvoked,
    FunctionInvoking,
    PromptRendered,
    PromptRendering,
)
from workbench.core.jsondata import to_json
from workbench.core.messages import AiMessage, Message, ToolMessage, UserMessage
from workbench.core.notes import RetryNote
from workbench.core.payloads import (
    Features,
    InvocationInput,
    InvocationOutput,
    PromptInput,
    PromptOutput,
    RetrievalInput,
    RetrievalOutput,
)
from workbench.core.sources import Source
from workbench.guardrails.chain import GuardrailChain
from workbench.guardrails.parts import Rendered, Span
from workbench.guardrails.verdicts import GuardrailRequest, Verdict
from workbench.memory.window import TurnMemory
from workbench.models.enforcement import require_whole
from workbench.prompts.values import spans_of
from workbench.services.plan import Plan
from workbench.services.plan_overrides import overridden
from workbench.services.result import Result
from workbench.services.tool_loop import ToolLoop
from workbench.tools.functions import collect_tools
from workbench.tools.tool import Tool, ToolRequest


async def invoke(plan: Plan) -> Result[Any]:
    """Run one invocation."""
    plan = overridden(plan)
    features = Features(
        tools=bool(plan.tools or plan.tool_provider),
        memory=plan.memory is not None,
        retrieval=plan.augmentor is not None,
    )
    details = InvocationInput(model=plan.model.name, returns=plan.output.returns, features=features)
    for count_run in plan.versions:
        details |= InvocationInput(prompt_version=await in_thread(count_run))
    with (
        gate.providing(plan.tool_context),
        gate.invocation(
            plan.service,
            plan.method,
            plan.arguments,
            memory_id=plan.memory_id,
            details=details | plan.details,
            listeners=plan.listeners,
        ) as (step, view),
    ):
        memory = TurnMemory(plan.memory) if plan.memory else None
        async with memory.held() if memory else nullcontext():
            step.value = await _Pipeline(plan, step, memory).run()
    return Result(step.value, view)


class _Pipeline:
    def __init__(self, plan: Plan, step: gate.OpenStep, memory: TurnMemory | None) -> None:
        assert step.context is not None
        self._plan = plan
        self._step = step
        self._memory = memory
        self._context: InvocationContext = step.context
        self._user: UserMessage | None = None
        self._history: tuple[Message, ...] = ()
        self._sources: tuple[Source, ...] = ()
        self._answered = False

    async def run(self) -> Any:
        plan = self._plan
        rendered, prompt = await self._render()
        before, self._user, after = _around_user_message(prompt)
        invoking = await plan.hooks.fire(FunctionInvoking(plan.name, self._context.arguments))
        self._use(invoking.arguments)

        if self._user and self._memory:
            self._history = await self._memory.history_before(self._user)
        if plan.input_guardrails:
            asked = len(before) if self._user else None
            guarded = await GuardrailChain(plan.input_guardrails).check_prompt(
                self._request(self._user or UserMessage("")),
                _with_spans(prompt, rendered, asked),
                asked,
            )
            before, self._user, after = _around_user_message(tuple(g.message for g in guarded))
        if invoking.result is not NO_RESULT:
            return await self._finish(invoking.result, None, self._user, None)

        loop: ToolLoop | None = None
        remembered = self._user
        try:
            try:
                sent = self._user and await self._retrieve(self._user)
                remembered = sent if plan.remember_sources else self._user
                messages = (*before, *self._history, *self._asking_for_format(sent), *after)
                checkpoint = partial(self._checkpoint, remembered)
                history = slice(len(before), len(before) + len(self._history))
                tools = await self._tools()
                loop = ToolLoop(
                    plan, self._context, messages, history, tools, self._tools, checkpoint
                )
                with threads.reusing() if tools else nullcontext():
                    answer, output = await self._accepted_answer(loop)
            except Exception as error:
                if loop and loop.is_released:
                    raise
                output = await plan.hooks.recover(plan.name, invoking.arguments, error)
                if output is NO_RESULT:
                    raise
                return await self._finish(output, None, remembered, loop)
            return await self._finish(output, answer, remembered, loop)
        except (Exception, asyncio.CancelledError) as error:
            # The model must know what its tools did, even though the turn has no answer.
            if loop and loop.tools_ran and not (self._answered or isinstance(error, ReplayError)):
                await self._commit(remembered, *map(_without_files, loop.traffic))
            raise

    async def _finish(
        self, output: Any, answer: AiMessage | None, user: UserMessage | None, loop: ToolLoop | None
    ) -> Any:
        """Hand `output` over, and remember the turn. With no `answer`, a hook gave the output."""
        plan = self._plan
        response = loop.last_response if loop and answer else None
        was_streamed = loop is not None and answer is not None and loop.streams
        completion_id = response.id if response else None
        invoked = FunctionInvoked(plan.name, self._context.arguments, output, completion_id)
        output = (await plan.hooks.fire(invoked)).result
        if answer is None:
            answer = output if isinstance(output, AiMessage) else AiMessage(_written(output))
            masks.written_now([answer])
        elif plan.output.returns == "text" and isinstance(output, str) and output != answer.text:
            answer = replace(answer, text=output)
        self._step.output = InvocationOutput((answer,))
        if plan.output.returns != "text" or not isinstance(output, str | AiMessage):
            self._step.output = InvocationOutput((answer,), value=to_json(output))
        self._answered = True
        # After the output is set, so that a full disk does not take the answer with it.
        await self._commit(user, *(loop.traffic if loop else ()), answer)
        if plan.on_text and not was_streamed and answer.text:
            plan.on_text(answer.text)
        return output

    async def _render(self) -> tuple[tuple[Message, ...], tuple[Message, ...]]:
        """Return the messages as they were rendered, and as the hooks left them."""
        plan = self._plan
        with gate.span(PromptInput()) as step:
            arguments = (
                await plan.hooks.fire(PromptRendering(plan.name, plan.arguments))
            ).arguments
            self._use(arguments)
            rendered = PromptRendered(plan.name, tuple(await plan.render(arguments)))
            messages = tuple((await plan.hooks.fire(rendered)).messages)
            masks.written_now(messages)
            step.output = PromptOutput(messages)
        return tuple(rendered.messages), messages

    def _use(self, arguments: Mapping[str, Any]) -> None:
        if arguments is not self._context.arguments:  # a hook gave others
            self._context = replace(self._context, arguments=arguments)

    async def _retrieve(self, message: UserMessage) -> UserMessage:
        if self._plan.augmentor is None:
            return message
        with gate.span(RetrievalInput(message.text)) as step:
            augmented = await self._plan.augmentor.augment(message, self._history)
            masks.retrieved(message, augmented)
            self._sources = tuple(augmented.sources)
            step.output = RetrievalOutput(self._sources)
        return augmented.message

    def _asking_for_format(self, message: UserMessage | None) -> list[UserMessage]:
        """Give the instructions with a schema too: many servers enforce one but do not show it."""
        instructions = self._plan.output.instructions
        if message is None:
            return [UserMessage(instructions, question="")] if instructions else []
        return [message.with_text(f"{message.text}\n\n{instructions}") if instructions else message]

    async def _tools(self) -> list[Tool]:
        tools = list(self._plan.tools)
        if provider := self._plan.tool_provider:
            messages = (*self._history, self._user) if self._user else self._history
            request = ToolRequest(self._user, messages, self._plan.memory_id)
            tools += collect_tools(await call_user(provider, request) or ())
        return tools

    async def _accepted_answer(self, loop: ToolLoop) -> tuple[AiMessage, Any]:
        """Ask until the guardrails and the parser take an answer, or the retries run out."""
        plan = self._plan
        chain = GuardrailChain(plan.output_guardrails)
        attempt = 1
        while True:
            answer = await loop.answer(attempt)
            is_released = loop.streams and plan.on_text is not None
            may_retry = attempt <= plan.max_output_retries and not is_released
            checked = await chain.check(self._request(answer, attempt), may_retry=may_retry)
            if checked.text != answer.text:
                answer = replace(answer, text=checked.text)
            again = checked.again
            if again is None:
                if plan.output.needs_whole and loop.last_response:
                    # Asking again would only meet the same limit, or the same refusal.
                    require_whole(replace(loop.last_response, message=answer))
                try:
                    return answer, plan.output.parse(answer)
                except OutputError as error:
                    error.text = answer.text
                    if not may_retry:
                        raise
                    again = Verdict.reprompt(str(error), f"{error}\nAnswer again, in that format.")
            self._step.note(RetryNote(attempt=attempt, reason=again.message))
            if again.instruction:
                loop.reprompt(answer, again.instruction)
            attempt += 1

    def _request(self, message: UserMessage | AiMessage, attempt: int = 1) -> GuardrailRequest:
        return GuardrailRequest(
            message=message,
            context=self._context,
            user_message=self._user,
            memory=self._history,
            sources=self._sources,
            attempt=attempt,
        )

    async def _checkpoint(self, user: UserMessage | None, *rest: Message) -> None:
        if self._memory and user:
            await self._memory.checkpoint((user, *rest))

    async def _commit(self, user: UserMessage | None, *rest: Message) -> None:
        if self._memory and user:
            await self._memory.commit((user, *rest))


def _written(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(to_json(value), ensure_ascii=False)


def _with_spans(
    prompt: tuple[Message, ...], rendered: tuple[Message, ...], asked: int | None
) -> list[Rendered]:
    """Say where the caller's text stands in each message but the user's own, the one at `asked`."""

    def spans(message: Message) -> Sequence[Span]:
        whole = [(0, len(message.text))] if isinstance(message, UserMessage) else []
        return whole if (known := spans_of(message)) is None else known

    def located(message: Message) -> Sequence[Span]:
        if isinstance(message, UserMessage) or any(message is own for own in rendered):
            return spans(message)
        # A hook made this message, perhaps of the caller's text.
        values = {own.text[start:end] for own in rendered for start, end in spans(own)}
        patterns = (re.escape(value.strip()) for value in values if value.strip())
        return [
            found.span()
            for pattern in patterns
            for found in re.finditer(rf"(?<!\w){pattern}(?!\w)", message.text)
        ]

    return [Rendered(m, () if place == asked else located(m)) for place, m in enumerate(prompt)]


def _without_files(message: Message) -> Message:
    """The model may have refused a tool's image, and would then refuse every later turn too."""
    return replace(message, attachments=()) if isinstance(message, ToolMessage) else message


def _around_user_message(
    messages: tuple[Message, ...],
) -> tuple[tuple[Message, ...], UserMessage | None, tuple[Message, ...]]:
    for index in reversed(range(len(messages))):
        if isinstance(message := messages[index], UserMessage):
            return messages[:index], message, messages[index + 1 :]
    return messages, None, ()
