"""The messages that a draft makes, shown while it is being typed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from workbench.core import gate
from workbench.core.errors import WorkbenchError
from workbench.core.events import Event, Noted
from workbench.core.messages import Message, UserMessage
from workbench.core.notes import WarningNote
from workbench.core.payloads import PromptInput
from workbench.core.steps import FunctionStep
from workbench.core.tokens import estimate_message_tokens
from workbench.experiments.lab.draft import Draft
from workbench.project.loading.assistant import (
    Assistant,
)
from workbench.project.loading.prompts import ProjectPrompt
from workbench.prompts.values import blank


@dataclass(frozen=True)
class Preview:
    """What a draft makes of its values. With a `problem` there are no messages."""

    messages: tuple[Message, ...] = ()
    warnings: tuple[str, ...] = ()
    problem: str | None = None

    @property
    def tokens(self) -> int:
        return sum(map(estimate_message_tokens, self.messages))


async def preview_of(draft: Draft) -> Preview:
    """Render with no effect on anything: no model, function or hook runs.

    An empty variable shows its name, and a function the result that it had in the last run.
    """
    events: list[Event] = []
    try:
        with gate.detached(events.append), gate.span(PromptInput()):
            opened = draft.opened()
            prompt, assistant = opened.prompt, draft.assistant
            values = {**draft.usual(assistant), **draft.given()}
            for warning in _passed_over(assistant, opened) if assistant else ():
                gate.warn(warning)
            values |= {
                item.name: blank(f"‹{item.name}›")
                for item in draft.prompt_variables
                if item.name not in values and item.default in (None, "")
            }
            if opened.model_problem:
                gate.warn(str(opened.model_problem))
            calls = prompt.template.calls_functions
            functions = {
                name: replace(function, call=partial(_last_result, draft, name))
                for name, function in (opened.functions() if calls else {}).items()
            }
            messages = await prompt.render(
                values,
                functions,
                role=opened.role,
                service_id=opened.settings.service_id,
                preview=True,
            )
            if field := draft.message_field:
                messages += (UserMessage(draft.message or f"‹{field.name}›"),)
    except WorkbenchError as error:
        return Preview(problem=str(error))
    notes = (event.note for event in events if isinstance(event, Noted))
    return Preview(messages, tuple(note.message for note in notes if isinstance(note, WarningNote)))


async def _last_result(draft: Draft, name: str, arguments: dict[str, Any]) -> object:
    steps = draft.runs[-1].steps(FunctionStep) if draft.runs else []
    for step in steps:
        if (step.name, step.input.arguments, step.status) == (name, arguments, "ok"):
            return step.output.result
    return f"‹{name}›"


def _passed_over(assistant: Assistant, opened: ProjectPrompt) -> Iterator[str]:
    """Say where the assistant's table keeps an edit of the prompt from working."""
    own = opened.settings.chat.as_json()
    for key, value in assistant.settings.as_json().items():
        if own.get(key, value) != value:
            yield f"The assistant {assistant.name} has {key} = {value}, which beats this prompt's."
    for name in assistant.variables if not assistant.config.service else ():
        if not opened.can_use(name):
            yield f"The assistant {assistant.name} has the variable {name!r}, which is unused."
