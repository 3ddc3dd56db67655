"""The keys of workbench.toml."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from workbench.core.chat import ChatSettings
from workbench.core.errors import suggest
from workbench.project.config.retrieval import RetrievalConfig
from workbench.project.config.tables import After, Filled, Limits, Table, parse_table
from workbench.project.config.toml import read_versioned

FORMAT_VERSION = 1
Positive = Annotated[int, Limits(gt=0, strict=True)]
Finite = Annotated[float, Limits(finite=True)]


def _known_api(api: str) -> str:
    from workbench.protocols.registry import PROTOCOLS

    if api not in PROTOCOLS:
        raise ValueError(f"There is no api {api!r}. {suggest(api, PROTOCOLS)}")
    return api


def _names_a_variable(name: str) -> str:
    looks_like_a_key = len(name) > 24 and name != name.upper() and re.search(r"\d", name)
    if looks_like_a_key or not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError("give the name of an environment variable, such as WORK_KEY, not a key.")
    return name


class SettingsTable(Table):
    """Sampling settings, which a model or an assistant may set."""

    temperature: Annotated[Finite, Limits(ge=0)] | None = None
    top_p: Annotated[float, Limits(ge=0, le=1)] | None = None
    max_tokens: Positive | None = None
    presence_penalty: Finite | None = None
    frequency_penalty: Finite | None = None
    stop_sequences: list[str] | None = None
    seed: int | None = None
    reasoning_effort: str | None = None

    @property
    def settings(self) -> ChatSettings:
        return ChatSettings.from_json({key: vars(self)[key] for key in SettingsTable.DEFAULTS})


class ModelConfig(SettingsTable):
    """`[models.NAME]`. Its keys but `model` are keywords of `chat_model` or `embedding_model`."""

    model: str
    base_url: str | None = None
    api_key_env: Annotated[str, After(_names_a_variable)] | None = None
    api_key_cmd: str | list[str] | None = None
    api: Annotated[str, After(_known_api)] | None = None
    stream: bool | None = None
    prompt_cache: Literal["5m", "1h", "off"] | None = None
    timeout: Annotated[float, Limits(gt=0)] | None = None
    context_window: Positive | None = None
    headers: dict[str, str] | None = None
    extra_body: dict[str, Any] | None = None
    prices: dict[str, float] | None = None
    fallback: list[str] | None = None
    query_prefix: str | None = None
    passage_prefix: str | None = None
    pooling: Literal["mean", "cls"] | None = None

    @classmethod
    def check_written(cls, data: Mapping[str, Any]) -> None:
        if "api_key" in data:
            raise ValueError(
                "api_key does not belong in a file. Put the key in an environment variable, "
                'and name that: api_key_env = "WORK_KEY".'
            )


class AssistantConfig(SettingsTable, RetrievalConfig):
    """`[assistants.NAME]`."""

    description: str = ""
    suggestions: list[str] = []
    service: str | None = None
    model: Filled | None = None
    system: str | None = None
    prompt: str | None = None
    variables: dict[str, Any] = {}
    tools: list[str] | None = None
    max_tool_rounds: Positive = 25
    concurrent_tools: bool = False
    max_messages: Positive | None = None
    max_memory_tokens: Positive | None = None
    summarize_memory: bool = False
    summary_model: Filled | None = None
    input_guardrails: list[str | dict[str, Any]] = []
    output_guardrails: list[str | dict[str, Any]] = []
    max_output_retries: Annotated[int, Limits(ge=0, strict=True)] = 2

    def check(self) -> None:
        super().check()
        if self.system is not None and self.prompt is not None:
            raise ValueError("give either system or prompt, not both.")
        if self.summary_model and "summarize_memory" not in self.given:
            raise ValueError("summary_model has no effect without summarize_memory = true.")
        beside_service = {"description", "suggestions", "service", "model", "system", "variables"}
        if self.service and (others := sorted(self.given - beside_service)):
            raise ValueError(
                f"{others[0]} has no effect beside service. Set it in the service's code."
            )


class Config(Table):
    """The whole file."""

    version: Positive = FORMAT_VERSION
    memory_store: str | None = None
    trace_store: str | None = None
    models: dict[str, ModelConfig] = {}
    assistants: dict[str, AssistantConfig] = {}
    hooks: list[str | dict[str, Any]] = []
    mcp: dict[str, dict[str, Any]] = {}
    mcp_files: list[str] = []
    telemetry: dict[str, Any] | None = None


def load_config(path: Path) -> Config:
    data = read_versioned(path, FORMAT_VERSION)
    config = parse_table(Config, data, path)
    return _with_mcp_files(config, path) if config.mcp_files else config


def mcp_paths(config: Config, root: Path) -> list[Path]:
    return [root / os.path.expanduser(name) for name in config.mcp_files]


def _with_mcp_files(config: Config, path: Path) -> Config:
    """A table adds to the server of its name, and a later file replaces an earlier one's."""
    from workbench.project.config.mcp_files import read_servers

    servers: dict[str, dict[str, Any]] = {}
    for file in mcp_paths(config, path.parent):
        servers |= read_servers(file, path.parent.absolute())
    for name, table in config.mcp.items():
        servers[name] = servers.get(name, {}) | table
    return config.replace(mcp=servers)
