"""A tool call that is the answer. Some frameworks get structured output so, and run no tool."""

from __future__ import annotations

import re

from workbench.core.chat import ChatRequest
from workbench.core.jsondata import Json
from workbench.core.messages import AiMessage, ToolCall, ToolMessage
from workbench.core.payloads import InvocationOutput
from workbench.protocols.messages import parse_embedded

_FINAL_NAME = re.compile(r"final_(result|answer|output)(_\w+)?")
_ACKNOWLEDGED = "Final result processed."  # pydantic-ai's, whatever the tool's name


def final_calls(request: ChatRequest, answer: AiMessage) -> tuple[ToolCall, ...]:
    """Of a turn's last calls, which got no result, return those that are its answer.

    They are if their names say so, or if the model was left no other way to answer.
    """
    named = tuple(call for call in answer.tool_calls if _FINAL_NAME.fullmatch(call.name))
    return named or (answer.tool_calls if request.settings.tool_choice == "required" else ())


def is_acknowledgement(call: ToolCall, result: ToolMessage) -> bool:
    """Whether a result only closes a final call, so that the conversation can go on."""
    return result.text == _ACKNOWLEDGED or bool(_FINAL_NAME.fullmatch(call.name))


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
