"""Steps that another program took, told as events with the times at which it took them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count, takewhile

from workbench.core.chat import ChatRequest
from workbench.core.context import DEFAULT_MEMORY_ID
from workbench.core.events import (
    Channel,
    Ended,
    Failure,
    Listener,
    Noted,
    Outcome,
    Started,
    Streamed,
)
from workbench.core.jsondata import Json, digest
from workbench.core.messages import AiMessage, Message, ToolCall, ToolMessage, UserMessage
from workbench.core.notes import Note
from workbench.core.payloads import (
    ChatInput,
    EmbeddingInput,
    Features,
    InvocationInput,
    PromptInput,
    PromptOutput,
    RetrieverInput,
    StepInput,
    StepOutput,
    ToolInput,
    ToolOutput,
)
from workbench.core.steps import step_class
from workbench.protocols.messages import parse_embedded

LATEST_TIME = 10**10
"""In seconds. A time in another program's file that is later than this is not one."""

_GATED = (ChatInput, ToolInput, EmbeddingInput, RetrieverInput)


class ImportedStep:
    """An open step. Its id follows from `seed`, so the same file gives the same trace again."""

    def __init__(
        self,
        listener: Listener,
        seed: Json,
        time: float,
        input: StepInput,
        name: str = "",
        parent: ImportedStep | None = None,
    ) -> None:
        self.id = digest(seed)[:16]
        self.time = time
        """The time of the latest event at or below this step. Its events never go back from it."""
        self._listener = listener
        self._parent = parent
        self._children = count()
        self._no_output = step_class(input).no_output
        parent_id = parent.id if parent else None
        listener(
            Started(self.id, self._at(time), parent_id, name, input, isinstance(input, _GATED))
        )

    def child(self, time: float, input: StepInput, name: str = "") -> ImportedStep:
        seed = [self.id, next(self._children)]
        return ImportedStep(self._listener, seed, time, input, name, self)

    def stream(self, time: float, channel: Channel, text: str) -> None:
        if text:
            self._listener(Streamed(self.id, self._at(time), channel, text))

    def note(self, note: Note) -> None:
        self._listener(Noted(self.id, self.time, note))

    def end(
        self,
        time: float = 0,
        output: StepOutput | None = None,
        error: Failure | None = None,
        *,
        cancelled: bool = False,
        reused: bool = False,
    ) -> None:
        status: Outcome = "cancelled" if cancelled else "failed" if error else "ok"
        self._listener(
            Ended(self.id, self._at(time), status, output or self._no_output, error, reused)
        )

    def _at(self, time: float) -> float:
        self.time = max(self.time, time)
        if self._parent:
            self._parent._at(self.time)
        return self.time


def invocation_input(
    service: str,
    model: str | None,
    request: ChatRequest | None,
    *,
    ran_tools: bool = False,
    retrieved: bool = False,
) -> InvocationInput:
    messages = request.messages if request else ()
    asked = last_question(messages)
    return InvocationInput(
        service,
        arguments={} if asked < 0 else {"message": messages[asked].text},
        memory_id=DEFAULT_MEMORY_ID,
        model=model,
        returns="text" if request else "none",
        features=Features(
            tools=ran_tools or bool(request and request.tools),
            memory=any(isinstance(message, AiMessage) for message in messages[: max(0, asked)]),
            retrieval=retrieved,
        ),
    )


def chat_input(model: str, request: ChatRequest) -> ChatInput:
    """Only a body says all that was sent. Spans and lists of messages leave some of it out."""
    sent = request.verbatim
    return ChatInput(model, 1, request, sent.api if sent else None, reconstructed=sent is None)


def emit_prompt(invocation: ImportedStep, messages: Sequence[Message]) -> None:
    """Add what our own prompt step would hold: the instructions and the user's message."""
    instructions = takewhile(lambda message: message.role == "system", messages)
    asked = last_question(messages)
    rendered = (*instructions, *([] if asked < 0 else [messages[asked]]))
    invocation.child(invocation.time, PromptInput()).end(output=PromptOutput(rendered))


def emit_tool(
    invocation: ImportedStep, call: ToolCall, result: ToolMessage, start: float, end: float
) -> None:
    step = invocation.child(start, tool_input(call), call.name)
    if result.failed:
        step.end(end, error=Failure("exception", result.text))
    else:
        step.end(end, ToolOutput(result.text))


def tool_input(call: ToolCall) -> ToolInput:
    if call.is_custom:
        return ToolInput(call.custom_arguments, call.id)
    parsed = parse_embedded(call.arguments) if call.arguments.strip() else {}
    return ToolInput(parsed if type(parsed) is dict else call.arguments, call.id)


def last_question(messages: Sequence[Message], before: int | None = None) -> int:
    """Return the position of the last user message, or -1."""
    positions = reversed(range(len(messages) if before is None else before))
    return next((at for at in positions if isinstance(messages[at], UserMessage)), -1)


def executions(messages: Sequence[Message]) -> list[tuple[ToolCall, ToolMessage]]:
    """Pair each tool result with the call that it answers."""
    paired = []
    waiting: dict[str, list[ToolCall]] = {}
    for message in messages:
        if isinstance(message, AiMessage):
            waiting = {}
            for call in reversed(message.tool_calls):
                waiting.setdefault(call.id, []).append(call)
        elif isinstance(message, ToolMessage) and (calls := waiting.get(message.call_id)):
            paired.append((calls.pop(), message))
    return paired
