"""The pickers of a chat: models and assistants."""

from __future__ import annotations

import asyncio
from functools import partial
from typing import TYPE_CHECKING

from workbench.core.concurrency import BackgroundTask, in_thread
from workbench.core.errors import ModelError, WorkbenchError
from workbench.models import factory
from workbench.models.local.weights import LARGER_MODELS, size_summary
from workbench.tui.background.session import Session
from workbench.tui.dialogs.picker import Picker, PickerOption

if TYPE_CHECKING:
    from workbench.project.conversation import Conversation
    from workbench.project.project import Project

_LISTING_SECONDS = 8


async def picker_for(command: str, session: Session) -> Picker:
    """Return the picker for the argument of /model or /assistant."""
    if command == "model":
        return _model_picker((await session.conversation()).project, session.setup.model)
    return Picker("Assistant", await session.call(_assistants))


def _model_picker(project: Project, current: str) -> Picker:
    models = project.config.models
    choices = [
        PickerOption(
            name,
            aside=models[name].model if name in models else "tiny demo model",
            current=name == current,
        )
        for name in project.model_names()
    ]
    choices += (
        PickerOption(name, name.rpartition("/")[2], size_summary(name), current=name == current)
        for name in LARGER_MODELS
    )
    if not any(choice.current for choice in choices):
        choices.insert(0, PickerOption(current, current=True))
    servers = [name for name, entry in models.items() if not factory.is_embedded(entry.model)]
    if current not in models and not factory.is_embedded(current):
        servers.append(current)
    return Picker(
        "Model",
        choices,
        placeholder="Pick one, or type a name: ollama:qwen3, hf:OWNER/REPO, FILE.gguf",
        more=[partial(_served, project, name) for name in servers],
        other=True,
    )


def _assistants(conversation: Conversation) -> list[PickerOption]:
    current = conversation.assistant.name
    return [
        PickerOption(
            name,
            aside=entry.description or entry.service or entry.model or "",
            current=name == current,
        )
        for name, entry in conversation.project.config.assistants.items()
    ] or [PickerOption(current, current=True)]


async def _served(project: Project, name: str) -> list[PickerOption]:
    """Return the other models on the server of a configured one."""
    prefix = name if name in project.config.models else name.partition(":")[0]
    try:
        model = await in_thread(project.chat_model, name)
        listing = BackgroundTask(asyncio.wait_for(factory.list_models(model), _LISTING_SECONDS))
        served = await asyncio.shield(asyncio.wrap_future(listing.future))
    except (WorkbenchError, TimeoutError) as error:
        reason = str(error) or "It did not answer."
        raise ModelError(f"The server of {name} lists no models. {reason}") from None
    return [PickerOption(f"{prefix}:{other}", aside="on its server") for other in served]
