"""What an assistant adds to a run of its system prompt."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.core.errors import WorkbenchError
from workbench.core.jsondata import JsonObject
from workbench.experiments.lab.draft import Draft
from workbench.project.loading.prompts import SystemPrompt


@dataclass(frozen=True)
class AssistantFacts:
    name: str
    tools: tuple[str, ...]
    settings: JsonObject
    problem: str | None = None


def assistant_facts(draft: Draft) -> AssistantFacts | None:
    """Return None if the draft is no assistant's system prompt. This may load the tool files."""
    try:
        assistant = draft.assistant
    except WorkbenchError:  # the preview says why
        return None
    if assistant is None:
        return None
    settings = assistant.settings.as_json()
    try:
        tools = [tool.name for tool in assistant.tools() if assistant.overrides.allows(tool.name)]
        if isinstance(prompt := draft.last_good, SystemPrompt):
            chosen = prompt.chosen_tools(tools, assistant.name)
            tools = [name for name in tools if name in chosen]
    except WorkbenchError as error:
        return AssistantFacts(assistant.name, (), settings, str(error))
    return AssistantFacts(assistant.name, tuple(tools), settings)
