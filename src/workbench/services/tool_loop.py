"""The exchange with the model within one turn: ask, run its tool calls, and ask again."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from workbench.core import gate, masks
from workbench.core.chat import ChatRequest, ChatResponse
from workbench.core.concurrency import all_of
from workbench.core.context import InvocationContext
from workbench.core.errors import ModelError, ModerationError, ReplayError, ToolError
from workbench.core.finish_reasons import PAUSED
from workbench.core.hooks import (
    ChatCompletionFailed,
    FunctionInvoked,
    PostChatCompletion,
    PreChatCompletion,
)
from workbench.core.jsondata import digest
from workbench.core.messages import AiMessage, Message, SystemMessage, ToolMessage, UserMessage
from workbench.core.notes import TrimmedNote
from workbench.guardrails.parts import text_in
from workbench.memory.summary import split_summary
from workbench.memory.trimming import halved, shortened_tools, tokens_of, turns_of
from workbench.models.calls import call_chat, call_moderation, record_supplied
from workbench.models.enforcement import require_whole
from workbench.models.protocols import ModerationModel, default_settings
from workbench.services.plan import Plan
from workbench.tools.execution import ToolRound
from workbench.tools.tool import Tool, by_name

_LATE_HOOKS = (PostChatCompletion, FunctionInvoked)


class ToolLoop:
    """Holds the turn's messages across attempts, so that a retry sees what the tools gave."""

    def __init__(
        self,
        plan: Plan,
        context: InvocationContext,
        messages: Sequence[Message],
        history: slice,
        tools: Sequence[Tool],
        tools_now: Callable[[], Awaitable[Sequence[Tool]]],
        checkpoint: Callable[..., Awaitable[None]],
    ) -> None:
        self._plan = plan
        self._context = context
        self._checkpoint = checkpoint
        self._messages = list(messages)
        self._history = history
        """Where the earlier turns are among the messages."""
        self._tools = by_name(tools)
        self._tools_now = tools_now
        self._withheld: set[str] = set()
        """What the model called without being offered it, as when a hook took a tool away."""
        self._rounds = 0
        self._moderator = plan.moderator
        self.is_released = False
        """Whether the caller has text of the latest reply, which cannot be taken back."""
        self._held: list[str] = []
        self._reader: Callable[[str], None] | None = None
        self.traffic: list[Message] = []
        """The tool calls so far, each with its result."""
        self.tools_ran = False
        self.last_response: ChatResponse | None = None
        """The reply that is the answer, as the hooks left it. None if a tool gave the answer."""
        self._may_change = bool(plan.output_guardrails) or any(map(plan.hooks.watches, _LATE_HOOKS))
        self.streams = not (self._may_change or plan.output.returns == "structured")
        """Whether text is released as it comes, since nothing can reject or change it later."""

    def reprompt(self, rejected: AiMessage, instruction: str) -> None:
        self._messages += [rejected, UserMessage(instruction, question="")]

    async def answer(self, attempt: int) -> AiMessage:
        """Return the model's next answer that calls no tool."""
        while True:
            self.last_response = response = await self._ask_moderated(attempt)
            message = response.message
            if response.finish_reason == PAUSED and not message.tool_calls:
                self._count_round()
                self.last_response = None
                self.traffic.append(message)
                self._messages.append(message)
                continue
            if self._plan.output.is_answer(message):
                return message
            # Half a call may still parse, and would run with defaults for what is missing.
            if not self._plan.output.follows_cut_calls:
                require_whole(response, f"The reply that calls {message.tool_calls[-1].name}")
            self.last_response = None
            tool_round = await self._run_tools(_with_distinct_ids(message, len(self._messages)))
            if tool_round.is_immediate:
                text = "\n".join(result.text for result in tool_round.results)
                if self.streams and self._plan.on_text:
                    self._plan.on_text(text)
                return AiMessage(text)
            if any(tool.is_outdated and tool.is_outdated() for tool in self._tools.values()):
                self._tools = by_name(await self._tools_now())

    async def _ask_moderated(self, attempt: int) -> ChatResponse:
        if self._moderator is None:
            return await self._ask(attempt)
        _, response = await all_of([self._moderate(self._moderator), self._ask(attempt)])
        assert response is not None
        return response

    async def _moderate(self, moderator: ModerationModel) -> None:
        spoken = [
            message.text
            for message in self._messages
            if not isinstance(message, ToolMessage)
            and not (isinstance(message, AiMessage) and message.tool_calls)
        ]
        attached = [
            text_in(attachment)
            for message in self._messages
            if isinstance(message, UserMessage)
            for attachment in message.attachments
        ]
        moderation = await call_moderation(moderator, list(filter(None, [*spoken, *attached])))
        if moderation.flagged:
            reasons = f" ({', '.join(moderation.categories)})" if moderation.categories else ""
            message = f"Moderation flagged the conversation{reasons}."
            raise ModerationError(message, categories=moderation.categories)
        self._moderator = None
        if self._held:
            self._release("".join(self._held))

    def _release(self, piece: str) -> None:
        if self._moderator is not None:
            self._held.append(piece)
        elif self._reader:
            self.is_released = self.streams
            self._reader(piece)

    async def _ask(self, attempt: int) -> ChatResponse:
        """While the request is too long for the model, ask again with less of the history."""
        sent = tuple(self._messages[self._history])
        try:
            while (response := await self._ask_once(attempt)) is None:
                self._trim_history()
        finally:
            if (kept := tuple(self._messages[self._history])) != sent:
                results = tuple(shortened_tools(m for m in kept if m not in sent))
                gate.note(
                    TrimmedNote("context", len(turns_of(sent)) - len(turns_of(kept)), results)
                )
        return response

    def _trim_history(self) -> None:
        history = tuple(self._messages[self._history])
        # Halving a history that is a small part of the request would only waste calls.
        matters = 8 * tokens_of(history) > tokens_of(self._messages)
        kept = halved(history, spare_first=bool(split_summary(history)[0])) if matters else ()
        self._messages[self._history] = kept
        self._history = slice(self._history.start, self._history.start + len(kept))

    async def _ask_once(self, attempt: int) -> ChatResponse | None:
        """Return None if the request is too long, and has earlier turns that can give way."""
        plan, settings = self._plan, self._plan.settings
        defaults = default_settings(plan.model)
        # After the first round the choice is free, or the model could never answer.
        if self._rounds and (settings.tool_choice or defaults.tool_choice) == "required":
            settings = replace(settings, tool_choice="auto")
        tools = self._tools.values()
        request = ChatRequest(
            _with_instructions(self._messages, [tool.instructions for tool in tools]),
            tuple(tool.spec for tool in tools),
            settings,
            plan.output.response_format,
        )
        pre = await plan.hooks.fire(PreChatCompletion(request))
        request = pre.request
        masks.given_to_model(request.messages)
        self.is_released = False
        if self.streams:
            self._reader = plan.on_text
        elif plan.output.drafts and not self._may_change:
            self._reader = plan.output.drafts()
        response = await self._respond(request, pre.response, attempt)
        if response is None:
            return None
        called = {call.name for call in response.message.tool_calls}
        self._withheld = called - {*(spec.name for spec in request.tools), *plan.unlisted_tools}
        response = (await plan.hooks.fire(PostChatCompletion(request, response))).response
        masks.written_now([response.message])
        return response

    async def _respond(
        self, request: ChatRequest, supplied: ChatResponse | str | None, attempt: int
    ) -> ChatResponse | None:
        plan, on_text = self._plan, self._release if self._reader else None
        if supplied is None:
            try:
                return await call_chat(plan.model, request, attempt=attempt, on_text=on_text)
            except Exception as error:
                if self.is_released or isinstance(error, ReplayError):
                    raise
                is_too_long = isinstance(error, ModelError) and error.code == "context_length"
                if is_too_long and self._messages[self._history]:
                    self._held.clear()
                    return None
                if is_too_long:
                    _blame_result(request.messages)
                supplied = (await plan.hooks.fire(ChatCompletionFailed(request, error))).response
                if supplied is None:
                    raise
                self._held.clear()
                if self._reader and plan.output.drafts:
                    self._reader = plan.output.drafts()
        return record_supplied(plan.model, request, supplied, attempt=attempt, on_text=on_text)

    def _count_round(self) -> None:
        if self._rounds >= self._plan.tool_policy.max_rounds:
            raise ToolError(
                f"The model still calls tools after {self._rounds} rounds. "
                "Raise max_tool_rounds if it needs more.",
                code="too_many_rounds",
            )
        self._rounds += 1

    async def _run_tools(self, message: AiMessage) -> ToolRound:
        plan = self._plan
        self._count_round()
        tools = {name: tool for name, tool in self._tools.items() if name not in self._withheld}
        tool_round = ToolRound(
            message.tool_calls,
            tools,
            plan.tool_policy,
            plan.hooks,
            self._context,
            lambda results: self._checkpoint(*self.traffic, message, *results),
        )
        try:
            await tool_round.run()
        finally:
            self.traffic += [message, *tool_round.results]
            self._messages += [message, *tool_round.results]
            self.tools_ran = self.tools_ran or tool_round.ran
        return tool_round


def _with_instructions(messages: Sequence[Message], texts: Sequence[str]) -> tuple[Message, ...]:
    """They join the system message, since many chat templates allow only one."""
    if not (added := "\n\n".join(dict.fromkeys(filter(None, texts)))):
        return tuple(messages)
    match messages:
        case [SystemMessage() as first, *rest]:
            return (replace(first, text=f"{first.text}\n\n{added}"), *rest)
    return (SystemMessage(added), *messages)


def _blame_result(messages: Sequence[Message]) -> None:
    """The server's error cannot know which tool filled the context."""
    longest = max(messages, key=lambda message: len(message.text), default=None)
    if isinstance(longest, ToolMessage) and 2 * tokens_of([longest]) > tokens_of(messages):
        gate.warn(
            f"The result of {longest.name} has {len(longest.text):,} characters, most of the "
            "request. Have that tool return less."
        )


def _with_distinct_ids(message: AiMessage, position: int) -> AiMessage:
    """Servers refuse a history with blank or repeated call ids, whichever model made them."""
    ids = {call.id for call in message.tool_calls if call.id}
    if len(ids) == len(message.tool_calls):
        return message
    calls = enumerate(message.tool_calls)
    renamed = tuple(replace(call, id=digest([position, index])[:9]) for index, call in calls)
    return replace(message, tool_calls=renamed)
