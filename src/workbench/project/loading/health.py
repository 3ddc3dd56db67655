"""Checking a project's config, keys, servers and tools, without spending a token."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from workbench.core.concurrency import all_of
from workbench.core.errors import ConfigError, FileError, ModelError, WorkbenchError, suggest
from workbench.core.overrides import Overrides
from workbench.models import factory, local
from workbench.project.loading.assistant import open_assistant
from workbench.project.project import LOCAL_MODEL, Project
from workbench.prompts.files import find_prompts, load_prompt

_SERVER_SECONDS = 15


@dataclass(frozen=True)
class HealthCheck:
    subject: str
    status: Literal["ok", "warning", "failed"]
    message: str


async def examine(project: Project) -> list[HealthCheck]:
    config = project.config_path
    findings = [
        HealthCheck("config", "ok", str(config))
        if config
        else HealthCheck(
            "config", "warning", "There is no workbench.toml. `workbench init` writes one."
        ),
        _attempt("state", partial(_state, project)),
    ]
    if project.config.telemetry is not None:
        findings.append(_attempt("telemetry", partial(_telemetry, project)))
    if servers := project.mcp:
        await servers.ready()
        findings += [HealthCheck("mcp", "failed", problem) for problem in servers.problems()]
        if tools := servers.known_tools():
            findings.append(HealthCheck("mcp", "ok", ", ".join(tool.name for tool in tools)))
    findings.append(HealthCheck("tools", "ok", ", ".join(project.tool_files.tools) or "none"))
    findings += [HealthCheck("tools", "failed", problem) for problem in project.tool_files.problems]
    for name, path in find_prompts(project.prompts_folder).items() if config else ():
        findings.append(_attempt(f"prompt {name}", partial(_prompt, project, path)))
    assistants = project.config.assistants or dict([project.assistant()])
    for name in assistants:
        findings.append(_attempt(f"assistant {name}", partial(_assistant, project, name)))
    used = [item.model or LOCAL_MODEL for item in assistants.values() if not item.service]
    names = dict.fromkeys([*project.config.models, *used])
    return findings + await all_of(_model(project, name) for name in names)


def _attempt(subject: str, check: Callable[[], str]) -> HealthCheck:
    try:
        return HealthCheck(subject, "ok", check())
    except WorkbenchError as error:
        return HealthCheck(subject, "failed", str(error))


def _state(project: Project) -> str:
    project.traces.search(limit=1)
    project.memory_store.read("")
    if not os.access(project.state, os.W_OK):
        raise FileError(f"{project.state} is not writable. Set WORKBENCH_HOME to another folder.")
    named = {
        "memory": project.config.memory_store and project.memory_store.database.name,
        "traces": project.config.trace_store and project.traces.path,
    }
    return ", ".join([str(project.state), *(f"{k} in {at}" for k, at in named.items() if at)])


def _telemetry(project: Project) -> str:
    from workbench.project.resources.telemetry import telemetry_listener

    telemetry_listener(project.config.telemetry, project.config_name)
    return "The table is valid. Nothing was sent to its endpoint."


def _prompt(project: Project, path: Path) -> str:
    load_prompt(path)
    return str(path.relative_to(project.root))


def _assistant(project: Project, name: str) -> str:
    assistant = open_assistant(project, Overrides(assistant=name))
    assistant.check()
    documents = assistant.config.document_paths
    for path in documents:
        if not (project.root / Path(path).expanduser()).exists():
            raise ConfigError(f"Its documents, {path}, are not in {project.root}.")
    parts = [assistant.config.service, f"model {assistant.model_name}"]
    parts.append((documents and f"documents in {', '.join(documents)}") or None)
    return ", ".join(filter(None, parts))


async def _model(project: Project, name: str) -> HealthCheck:
    finding = partial(HealthCheck, f"model {name}")
    try:
        known_as, options = project.model_options(name)
        if "base_url" not in options and factory.is_embedded(known_as):
            embedders = {table.embedder for table in project.config.assistants.values()}
            if known_as != LOCAL_MODEL and name in embedders:
                factory.embedding_model(known_as, **options)
                return finding("ok", "An embedder that runs in this process.")
            return finding("ok", local.status(known_as))
        model = project.chat_model(name)
        async with asyncio.timeout(_SERVER_SECONDS):
            listed = await factory.list_models(model)
    except TimeoutError:
        return finding("failed", f"Its server did not answer within {_SERVER_SECONDS} seconds.")
    except WorkbenchError as error:
        if isinstance(error, ModelError) and error.status in (404, 405, 501):
            return finding("warning", f"The server answers, but lists no models. {error}")
        return finding("failed", str(error))
    # Servers list a model with a prefix or a tag that a request may leave out.
    if any(
        model.name in (item, item.removesuffix(":latest"), item.split("/")[-1]) for item in listed
    ):
        return finding("ok", f"The server answers, and has {model.name}.")
    hint = suggest(model.name, listed[:20])
    return finding("warning", f"The server answers, but does not list {model.name!r}. {hint}")
