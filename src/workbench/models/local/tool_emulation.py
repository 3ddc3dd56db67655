"""Tool calls from a small model whose chat template has no place for them.

One hard request becomes three easy ones: choose a tool, fill in its arguments, state its result.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import cast

from workbench.core import gate
from workbench.core.chat import ChatRequest, ChatResponse
from workbench.core.messages import (
    AiMessage,
    Message,
    SystemMessage,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from workbench.core.payloads import InferenceInput, InferenceOutput
from workbench.models.local.inference import few_shot, inert, prepare
from workbench.models.local.questions import read, turn_start
from workbench.models.local.runtime import Runtime
from workbench.models.local.tool_arguments import fill_arguments
from workbench.models.local.tool_choice import ToolChooser
from workbench.models.protocols import ChatModel, ChatSink
from workbench.protocols.tool_calls import new_call_id

_STATE_RESULT = "Answer the question in one sentence, copying the result exactly."
_STATED = (
    (
        "Question: How much is one Apple share?\nResult from stock_price: 187.42 USD",
        "One Apple share is 187.42 USD.",
    ),
    (
        "Question: How many unread mails do I have?\nResult from inbox: 13",
        "You have 13 unread mails.",
    ),
)

_chooser = lru_cache(maxsize=32)(ToolChooser)  # each has measured the model's taste for its names


class ToolEmulator:
    """A chat model that takes tools, made of one that does not."""

    def __init__(self, runtime: Runtime, model: ChatModel) -> None:
        self.name = model.name
        self._runtime = runtime
        self._model = model

    async def chat(self, request: ChatRequest, sink: ChatSink) -> ChatResponse:
        messages = request.messages
        if results := _last_results(messages):
            if failed := next((result for result in results if result.failed), None):
                # Shown an error, the model makes up a result.
                report = f"The tool {failed.name} gave no result. {failed.text}"
                if request.response_format is None:
                    return ChatResponse(AiMessage(report), "stop")
            else:
                if not any(isinstance(message, SystemMessage) for message in messages):
                    await prepare(self._runtime, few_shot(_STATE_RESULT, _STATED, ""))
                return await self._answer(request, _stating(messages, results), sink)
        elif call := await self._call(request):
            return call
        return await self._answer(request, _simplified(messages), sink)

    async def _call(self, request: ChatRequest) -> ChatResponse | None:
        choice, last = request.settings.tool_choice, request.messages[-1]
        if not request.tools or choice == "none" or not isinstance(last, UserMessage):
            return None
        if not (question := last.own_words):  # a reprompt asks for a better answer, not a call
            return None
        reading = read(question, request.messages[:-1])
        repeated = [t for t in request.tools if reading.repeats and t.name == reading.repeats.name]
        chooser = _chooser(self._runtime, request.tools)
        tool = await chooser.choose(
            reading.question, required=choice == "required" and not repeated
        )
        if (tool := tool or next(iter(repeated), None)) is None:
            return None
        filled = await fill_arguments(self._runtime, tool, reading)
        call = ToolCall(new_call_id(), tool.name, filled.text.strip())
        return ChatResponse(AiMessage(tool_calls=(call,)), "tool_calls", filled.usage)

    async def _answer(
        self, request: ChatRequest, messages: Sequence[Message], sink: ChatSink
    ) -> ChatResponse:
        harmless = tuple(replace(message, text=inert(message.text)) for message in messages)
        plain = replace(request, messages=harmless, tools=())
        with gate.span(InferenceInput(self.name, plain), "answer") as step:
            response = await self._model.chat(plain, sink)
            step.output = InferenceOutput(response.message.text)
        return response


def _last_results(messages: Sequence[Message]) -> list[ToolMessage]:
    results: list[ToolMessage] = []
    for message in reversed(messages):
        if not isinstance(message, ToolMessage):
            break
        results.insert(0, message)
    return results


def _stating(messages: Sequence[Message], results: Sequence[ToolMessage]) -> Sequence[Message]:
    lines, asked = [], UserMessage("")
    if (latest := turn_start(messages)) is not None:
        asked = cast(UserMessage, messages[latest])
        lines.append(f"Question: {read(asked.own_words, messages[:latest]).question}")
    lines += map(_result_line, results)
    system = [message.text for message in messages if isinstance(message, SystemMessage)]
    *opening, last = few_shot("\n\n".join([*system, _STATE_RESULT]), _STATED, "\n".join(lines))
    return [*opening, UserMessage(last.text, asked.attachments)]


def _result_line(result: ToolMessage) -> str:
    return f"{'Error' if result.failed else 'Result'} from {result.name}: {result.text}"


def _simplified(messages: Sequence[Message]) -> list[Message]:
    """Return the conversation as plain turns, with sources only for the latest question."""
    latest = turn_start(messages) or 0
    plain: list[Message] = []
    for index, message in enumerate(messages):
        match message:
            case UserMessage(question=question) if question:
                text = question if index < latest else _question_last(message.text, question)
                plain.append(replace(message, text=text))
            case AiMessage(text=text) if text:
                plain.append(AiMessage(text))
            case ToolMessage() if index > latest and plain:
                plain[-1] = replace(plain[-1], text=f"{plain[-1].text}\n{_result_line(message)}")
            case SystemMessage() | UserMessage():
                plain.append(message)
    return plain


def _question_last(text: str, question: str) -> str:
    """A small model answers what it read last."""
    added = text.removeprefix(question).strip()
    return f"{added}\n\nQuestion: {question}" if added and text.startswith(question) else text
