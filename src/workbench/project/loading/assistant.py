"""The one function that loads an assistant: for the chat, the lab, a case and a user's program."""

from __future__ import annotations

from workbench.core.overrides import Overrides
from workbench.project.loading.table_assistant import Assistant, TurnRequest
from workbench.project.overrides import assistant_table
from workbench.project.project import Project

__all__ = ["Assistant", "TurnRequest", "open_assistant"]


def open_assistant(project: Project, overrides: Overrides) -> Assistant:
    name, config = assistant_table(project, overrides)
    if config.service:
        from workbench.project.loading.service_assistant import ServiceAssistant

        return ServiceAssistant(project, name, config, overrides)
    return Assistant(project, name, config, overrides)
