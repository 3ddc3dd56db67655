"""What the lab shows of a draft, worked out away from the screen's loop."""

from __future__ import annotations

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from workbench.core.concurrency import BackgroundTask, in_thread
from workbench.core.errors import WorkbenchError
from workbench.core.jsondata import JsonObject
from workbench.core.payloads import PromptVersion
from workbench.experiments.lab.draft import Draft
from workbench.experiments.lab.preview import Preview, preview_of
from workbench.project.loading.prompts import SystemPrompt


@dataclass(frozen=True)
class AssistantFacts:
    name: str
    tools: tuple[str, ...]
    settings: JsonObject
    problem: str | None = None


async def draft_facts(
    draft: Draft, root: Path
) -> tuple[Preview, AssistantFacts | None, PromptVersion | None]:
    """The work is shielded, so that the next key never cancels it half-way."""
    preview = await asyncio.shield(asyncio.wrap_future(BackgroundTask(preview_of(draft)).future))
    if preview.problem:  # the project's own folder would fill a small box
        preview = replace(preview, problem=preview.problem.removeprefix(f"{root}{os.sep}"))
    assistant, version = await asyncio.shield(in_thread(_assistant_facts, draft)), None
    with suppress(WorkbenchError):
        version = await asyncio.shield(in_thread(lambda: draft.version))
    return preview, assistant, version


def _assistant_facts(draft: Draft) -> AssistantFacts | None:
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
