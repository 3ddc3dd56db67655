"""The one function that loads an assistant: for the chat, the lab, a case and a user's program."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from workbench.core.errors import FileError
from workbench.core.overrides import Overrides
from workbench.project.loading.table_assistant import Assistant, TurnRequest
from workbench.project.overrides import assistant_table
from workbench.project.project import Project

__all__ = ["Assistant", "TurnRequest", "assistant_of_prompt", "open_assistant"]


def open_assistant(project: Project, overrides: Overrides) -> Assistant:
    name, config = assistant_table(project, overrides)
    if config.prompt and "@" in config.prompt:
        from workbench.project.prompt_files import refuse_version

        refuse_version(project, config.prompt, f"{project.config_name}: assistants.{name}.prompt")
    if config.service:
        from workbench.project.loading.service_assistant import ServiceAssistant

        return ServiceAssistant(project, name, config, overrides)
    return Assistant(project, name, config, overrides)


def assistant_of_prompt(project: Project, prompt: str, overrides: Overrides) -> Assistant | None:
    """Return the assistant whose system prompt this file is: that of `overrides`, or another."""
    from workbench.project.prompt_files import draft_names

    def is_this(name: str | None) -> bool:
        with suppress(FileError):  # another assistant's missing prompt is no fault of this one
            return name is not None and set(draft_names(project, name).values()) == files
        return False

    files = set(draft_names(project, prompt).values())
    present = open_assistant(project, overrides)
    if is_this(present.prompt_name):
        return present
    if is_this(present.config.prompt):
        return open_assistant(project, replace(overrides, system=None, prompt=None))
    for name, config in project.config.assistants.items():
        if is_this(config.prompt):
            return open_assistant(project, Overrides(assistant=name, model=overrides.model))
    return None
