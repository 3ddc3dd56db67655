"""A tool call that is the answer. Some frameworks get structured output so, and run no tool."""

from __future__ import annotations

import re

from workbench.core.chat import ChatRequest
from workbench.core.events import Ended, Event, Started
from workbench.core.jsondata import Json
from workbench.core.messages import AiMessage, ToolCall, ToolMessage
from workbench.core.payloads import ChatOutput, InvocationOutput, ToolInput
from workbench.protocols.messages import parse_embedded

_FINAL_NAME = re.compile(r"final_(result|answer|output)(_\w+)?")
_ACKNOWLEDGED = "Final result processed."  # pydantic-ai's, whatever the tool's name


def final_calls(request: ChatRequest, answer: AiMessage) -> tuple[ToolCall, ...]:
    """Of a turn's last calls, which got no result, return those that are its answer.

    They are if their names say so, or if the model was left no other way to answer.
    """
    named = tuple(call for call in answer.tool_calls if is_named_final(call))
    return named or (answer.tool_calls if request.settings.tool_choice == "required" else ())


def is_acknowledgement(call: ToolCall, result: ToolMessage) -> bool:
    """Whether a result only closes a final call, so that the conversation can go on."""
    return result.text == _ACKNOWLEDGED or is_named_final(call)


def is_named_final(call: ToolCall) -> bool:
    return bool(_FINAL_NAME.fullmatch(call.name))


def calls_to_run(answer: AiMessage) -> list[ToolCall]:
    return [call for call in answer.tool_calls if not is_named_final(call)]


def tools_in(event: Event) -> list[str]:
    """Return the tools that a program runs at this event, or is asked to."""
    match event:
        case Ended(output=ChatOutput(response=response)) if response:
            return [call.name for call in calls_to_run(response.message)]
        case Started(input=ToolInput()):
            return [event.name]
    return []


def final_value(calls: tuple[ToolCall, ...]) -> Json:
    values = [parse_embedded(call.arguments) for call in calls]
    return values[0] if len(values) == 1 else values


def turn_output(request: ChatRequest, answer: AiMessage) -> InvocationOutput:
    """Return the output of a turn that ended with `answer`."""
    calls = final_calls(request, answer)
    return (
        InvocationOutput((answer,), value=final_value(calls))
        if calls
        else InvocationOutput((answer,))
    )
