"""A turn in words: its question, what it waits for, what it said, and how it ended."""

from __future__ import annotations

import dataclasses
import json
from datetime import UTC, datetime

from msgspec import UNSET

from workbench.core.chat import ChatSettings, HostedCall, ToolSpec, Usage
from workbench.core.events import Channel
from workbench.core.invocation import GuardrailVerdict, Invocation, ToolExecution
from workbench.core.jsondata import Json
from workbench.core.messages import Message, SystemMessage, UserMessage
from workbench.core.notes import RetryNote
from workbench.core.sources import Source
from workbench.core.steps import (
    AgentStep,
    ApprovalStep,
    ChatStep,
    DecisionStep,
    GuardrailStep,
    HumanStep,
    InvocationStep,
    ModelStep,
    RetrievalStep,
    Step,
    ToolStep,
)
from workbench.core.text import one_line


def question(turn: Step) -> UserMessage | None:
    """Return what the user said to begin the turn, if a user began it."""
    invocation = Invocation(turn)
    if message := invocation.user_message:
        return message
    given = invocation.input
    if isinstance(text := given.message or given.arguments.get("message"), str):
        return UserMessage(text)
    for chat in invocation.chat_calls[:1]:  # imported traces have no prompt step
        messages = reversed(chat.request.messages)
        return next((message for message in messages if isinstance(message, UserMessage)), None)
    return None


def instructions(turn: Invocation) -> str:
    """Return the system messages of the turn's first request."""
    messages = (message for call in turn.chat_calls[:1] for message in call.request.messages)
    return "\n\n".join(message.text for message in messages if isinstance(message, SystemMessage))


def utc_time(step: Step) -> str:
    return f"{datetime.fromtimestamp(step.start.time, UTC):%Y-%m-%d %H:%M} UTC"


def version_words(invocation: Invocation) -> str:
    """Name the version of the prompt file that made it, as in `support@2`, if one did."""
    version = invocation.prompt_version
    return one_line(version.label, 60) if version else ""


def activity(turn: Step) -> str:
    """Return what a running turn is waiting for."""
    doing, step = "working", turn
    while running := [child for child in step.children if child.end is None]:
        step = running[-1]
        name = one_line(step.name or (step.input.model if isinstance(step, ModelStep) else ""), 40)
        match step:
            case ChatStep() if step.pieces:
                thinking = step.pieces[-1].channel == "reasoning"
                doing = f"{name} is {'thinking' if thinking else 'writing'}"
            case ChatStep() | DecisionStep():
                doing = f"waiting for {name}"
            case ToolStep() | AgentStep():
                doing = f"running {name}"
            case RetrievalStep():
                doing = "searching the documents"
            case GuardrailStep():
                doing = f"checking with {name}"
            case ApprovalStep() | HumanStep():
                doing = "waiting for you"
    return doing


def said(chat: ChatStep, channel: Channel = "text") -> str:
    """Return a model's answer or reasoning, as far as it has come."""
    if response := chat.response:
        return response.message.text if channel == "text" else response.message.reasoning or ""
    return chat.streamed(channel)


def rejection(turn: Step, chat: ChatStep) -> str | None:
    """Return why the answer of this chat step was not taken, if it was not."""
    if chat.response is None or chat.response.message.tool_calls:
        return None
    attempt = chat.input.attempt
    checks = [c for c in turn.children_of(GuardrailStep) if c.status in ("ok", "failed")]
    reasons = [
        f"{verdict.name}: {verdict.message or verdict.outcome}"
        for verdict in map(GuardrailVerdict.of, checks)
        if (verdict.stage, verdict.attempt, verdict.accepted) == ("output", attempt, False)
    ]
    retries = [str(note.reason) for note in turn.noted(RetryNote) if note.attempt == attempt]
    return "; ".join(reasons or retries) or None


def shortfall(invocation: Invocation) -> str:
    """Return why an invocation that is over, and did not fail, has less than a whole answer."""
    if invocation.error:
        return ""
    if invocation.status == "cancelled":
        return "Stopped."
    if invocation.step.runs_elsewhere:
        return "Running in another process. This is as far as it had come."
    if invocation.step.is_paused:
        return "Paused: the turn waits for a person."
    if invocation.status != "ok":
        return "Interrupted: the recording ends here."
    return invocation.incomplete.message if invocation.incomplete else ""


def gist(step: Step) -> str:
    """Return what a user who copies this step wants."""
    if isinstance(step, ChatStep) and (step.response or step.pieces):
        return said(step)
    if step.error:
        return step.error.message
    if isinstance(step, ToolStep):
        return ToolExecution.of(step).result or ""
    if isinstance(step, AgentStep) and step.output.value is not UNSET:
        return whole_text(step.output.value)
    if isinstance(step, InvocationStep):
        invocation = Invocation(step)
        if step.status != "ok":
            return "".join(chat.streamed() for chat in invocation.chat_calls[-1:])
        return whole_text(invocation.output)
    return json_text(step.output.data())


def whole_text(value: Json) -> str:
    return value if isinstance(value, str) else json_text(value)


def json_text(data: object) -> str:
    return json.dumps(data, indent=2, ensure_ascii=False, default=_stored_form)


def _stored_form(value: object) -> Json:
    """Give JSON for the typed values in a payload."""
    if isinstance(value, Message | ToolSpec):
        return value.stored
    if isinstance(value, ChatSettings | Usage | Source | HostedCall):
        return value.as_json()
    return vars(value) if dataclasses.is_dataclass(value) else repr(value)
