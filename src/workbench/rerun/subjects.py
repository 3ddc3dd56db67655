"""What a rerun runs: a recorded turn, or the input of a case or of the lab."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from workbench.core.context import DEFAULT_MEMORY_ID
from workbench.core.invocation import Invocation
from workbench.core.jsondata import JsonObject, digest, to_json
from workbench.core.messages import Attachment, Message, SystemMessage, UserMessage
from workbench.core.steps import GuardrailStep, PromptStep, RetrievalStep, Step
from workbench.project.overrides import has_prompt
from workbench.project.project import Project
from workbench.services.service import service_methods
from workbench.traces.addresses import find_step
from workbench.traces.file import Trace


@dataclass(frozen=True)
class RecordedTurn:
    """A turn of a trace, to be run again on its recorded history.

    Models are asked again from `start` on. `target` names the code of a turn that was no chat.
    `as_recorded` reruns the recorded messages and tool schemas, though the project has the turn's
    assistant. `case` names the case that the turn is the recording of.
    """

    trace: Trace
    turn: Step
    start: Step | None = None
    target: str | None = None
    as_recorded: bool = False
    case: str | None = None
    agent_calls: Collection[Step] | None = None
    """The calls of one agent of a recorded program, if the overrides are for those alone."""

    @classmethod
    def at(
        cls,
        trace: Trace,
        turn: str,
        *,
        start: str | None = None,
        target: str | None = None,
        as_recorded: bool = False,
    ) -> RecordedTurn:
        """Name the steps by their ids or addresses."""
        root = step_at(trace, turn).root
        return cls(trace, root, step_at(trace, start, root) if start else None, target, as_recorded)


@dataclass(frozen=True, kw_only=True)
class NewTurn:
    """A message to the assistant, or a call of `target` with the overrides' variables.

    `recording` is an earlier run of it, which gives its tools' results, and offline every answer.
    """

    message: str = ""
    attachments: tuple[Attachment, ...] = ()
    history: tuple[Message, ...] = ()
    memory_id: Hashable = DEFAULT_MEMORY_ID
    target: str | None = None
    case: str | None = None
    recording: RecordedTurn | None = None
    recorded_turns: Sequence[Step] = ()
    """All of the recorded conversation, in which a tool's result is also looked for."""
    context: JsonObject | None = None
    """What the tools get as their context."""

    @property
    def context_digest(self) -> str | None:
        return digest(to_json(self.context)) if self.context else None


Subject: TypeAlias = RecordedTurn | NewTurn


def is_own_turn(root: Step) -> bool:
    """Say whether it is the assistant's, and not that of a case's judge or simulated user."""
    input = Invocation(root).input
    return input.judging is None and not input.simulated_user


def step_at(trace: Trace, reference: str, near: Step | None = None) -> Step:
    """Find a step by its id or address. An address without a turn is looked for in `near` first."""
    turns: Sequence[Step] = sorted(trace.tree.roots, key=lambda turn: turn is near)
    return trace.tree.steps.get(reference) or find_step(turns, reference)


def typed_message(turn: Step) -> str | None:
    """Return the message that an override of it replaces: the user's words, before any template.

    A turn of a target may have none, if a template made its message from the variables.
    """
    invocation = Invocation(turn)
    input, asked = invocation.input, invocation.user_message
    if input.assistant:
        return user_input(turn).text
    if input.target and message_variable(turn) is None:
        return None
    return (asked.question or asked.text) if asked else None


def message_variable(turn: Step) -> str | None:
    """Return the one argument that was sent as the user's message, just as it was."""
    invocation = Invocation(turn)
    if (asked := invocation.user_message) is None:
        return None
    names = [name for name, value in invocation.input.arguments.items() if value == asked.text]
    # If it also stands in another message, there is no telling which of the two it made.
    rendered = (m for step in invocation.steps(PromptStep) for m in step.output.messages)
    words = re.compile(rf"(?<!\w){re.escape(asked.text)}(?!\w)")
    is_elsewhere = any(words.search(m.text) for m in rendered if m is not asked)
    return names[0] if len(names) == 1 and not is_elsewhere else None


def variables_of(turn: Step) -> JsonObject:
    """Return the variables that a turn was given: a target's arguments, or those of its flags."""
    invocation = Invocation(turn)
    given = invocation.input.arguments if invocation.input.target else {}
    return {**invocation.overrides.variables, **given}


def user_input(turn: Step) -> UserMessage:
    """Return what an assistant is sent to repeat the turn."""
    invocation = Invocation(turn)
    asked = invocation.user_message or UserMessage("")
    texts = [value for value in invocation.input.arguments.values() if isinstance(value, str)]
    given = invocation.input.arguments.get("message", texts[0] if len(texts) == 1 else None)
    if invocation.input.message is not None:
        given = invocation.input.message
    text = given if isinstance(given, str) else asked.question or asked.text
    return UserMessage(text, asked.attachments)


def has_assistant(project: Project, turn: Step) -> bool:
    invocation = Invocation(turn)
    name = invocation.input.assistant
    if project.config.assistants or name != "default":
        return name in project.config.assistants
    # The assistant of an empty config has no prompt, documents or guardrails of its own.
    rendered = [m for step in invocation.steps(PromptStep) for m in step.output.messages]
    has_system = any(isinstance(message, SystemMessage) for message in rendered)
    flags = invocation.overrides
    return not (
        (has_system and flags.system is None and flags.prompt is None)
        or (invocation.input.tools and not project.config_path)
        or any(invocation.steps(kind) for kind in (RetrievalStep, GuardrailStep))
    )


def allowed_target(project: Project, turn: Step) -> str | None:
    """A trace never causes an import: its target counts only if the project names it too."""
    target: str | None = Invocation(turn).input.target
    if target is None or (":" not in target and has_prompt(project, target)):
        return target
    services = [config.service for config in project.config.assistants.values()]
    if target in services:
        return target
    # Only a method that asks a model: any other is plain code, and the trace gives its arguments.
    service, _, method = target.rpartition(".")
    is_declared = service in services and method in service_methods(project.load_object(service))
    return target if is_declared else None
