"""A project: its config, its tools and prompts, its models, and its stores."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from workbench.core.errors import ConfigError, UsageError, suggest
from workbench.core.events import Listener
from workbench.models import factory
from workbench.models.protocols import ChatModel
from workbench.project.config.file import AssistantConfig, Config, load_config, mcp_paths
from workbench.project.config.keys import hide_keys
from workbench.project.config.paths import (
    CONFIG_NAME,
    find_config,
    state_folder,
)
from workbench.project.resources import code
from workbench.project.resources.tool_files import PYTHON_FILES, ToolFiles, load_tool_files
from workbench.project.state.prompt_versions import PromptVersions
from workbench.project.state.stores import memory_store_of, trace_store_of
from workbench.traces.store import TraceStore

if TYPE_CHECKING:
    from workbench.project.resources.mcp import McpServers

T = TypeVar("T")
LOCAL_MODEL = "local"


class Project:
    """Opening one reads the config. None of the project's code runs until something needs it.

    One that is not `watched` serves a user's program: it reloads no file, and unloads no module.
    """

    def __init__(self, config_path: Path | None, *, watched: bool = True) -> None:
        self.config_path = config_path
        self.root = config_path.parent if config_path else Path.cwd()
        self.config = load_config(config_path) if config_path else Config()
        hide_keys(self.config)
        self._stores = self.config.memory_store, self.config.trace_store
        self.state = state_folder(config_path)
        self.traces = self._own_traces = trace_store_of(config_path)
        self.keeps_traces = True
        self.memory_store = memory_store_of(config_path)
        self.prompt_versions = PromptVersions(self.state)
        self._built: dict[Hashable, Any] = {}
        self._models: dict[str, ChatModel] = {}
        self._added_models: dict[str | None, ChatModel] = {}
        self._mcp: McpServers | None = None
        self._config_problem: str | None = None
        self._stamps: dict[Path, tuple[int, int] | None] = {}
        self._is_watched = watched
        if watched:
            self._stamps = self._read_stamps()
            code.forget_code()

    @classmethod
    def open(cls, config: Path | None = None) -> Project:
        """Open the given config, or the one that is found from the working folder, or none."""
        return cls(find_config(config))

    @property
    def config_name(self) -> str:
        return str(self.config_path or CONFIG_NAME)

    def keep_traces_in(self, store: TraceStore | None) -> None:
        self.traces, self.keeps_traces = store or self.traces, store is not None

    def cached(self, key: Hashable, build: Callable[[], T]) -> T:
        """Return what `build` makes, made once until one of the project's files changes."""
        if key not in self._built:
            self._built.setdefault(key, build())  # of two threads, both get the first
        return cast(T, self._built[key])

    def refresh(self) -> bool:
        """Take up files that were saved since the last call, and say whether there were any.

        A config that no longer parses leaves the last good one on show; see `require_config`.
        """
        if not self._is_watched or (stamps := self._read_stamps()) == self._stamps:
            return False
        self._stamps = stamps
        if self.config_path:
            try:
                self.config, self._config_problem = load_config(self.config_path), None
                hide_keys(self.config)
                if self._stores != (self.config.memory_store, self.config.trace_store):
                    raise ConfigError(f"{self.config_name} names other stores now. Start again.")
            except UsageError as error:
                self._config_problem = str(error)
        self._built = {}
        code.forget_code()
        return True

    def require_config(self) -> None:
        """Raise if the config no longer parses, since nothing may run on an outdated one."""
        if self._config_problem:
            raise ConfigError(self._config_problem)

    def assistant(self, name: str | None = None) -> tuple[str, AssistantConfig]:
        """Return the named assistant; else `default`, the first, or one with no settings."""
        assistants = self.config.assistants or {"default": AssistantConfig()}
        if name is None:
            name = "default" if "default" in assistants else next(iter(assistants))
        if name not in assistants:
            raise ConfigError(
                f"{self.config_name} has no assistant {name!r}. {suggest(name, assistants)}"
            )
        return name, assistants[name]

    def model_names(self) -> list[str]:
        return list(dict.fromkeys([*self.config.models, LOCAL_MODEL]))

    def model_options(self, name: str) -> tuple[str, dict[str, Any]]:
        """Return the arguments of a model factory for a name in `[models]` or a built-in one.

        `NAME:MODEL` asks the server of `[models.NAME]` for another of its models.
        """
        table, _, other = name.partition(":")
        entry = self.config.models.get(name)
        if entry is None and other and table in self.config.models:
            base = self.config.models[table]
            other = factory.on_same_server(
                base.model, other, {"base_url": base.base_url, "api_key_env": base.api_key_env}
            )
            entry = base.replace(model=other)
        options = entry.as_dict() if entry else {"model": name}
        model = options.pop("model")
        if model.lower().endswith(".gguf") and ":" not in model[2:] and "base_url" not in options:
            path = Path(model).expanduser()
            return str(path if path.exists() and not entry else self.root / path), options
        if entry is None and name != LOCAL_MODEL and not other:
            raise ConfigError(
                f"There is no model {name!r} under [models] in {self.config_name}. "
                f"{suggest(name, self.model_names())} A model can also be PRESET:MODEL "
                "(such as ollama:qwen3), hf:OWNER/REPO or a .gguf file."
            )
        return model, options

    def add_model(self, model: ChatModel) -> str:
        """Take in a model that a program made, and return its name, which no trace can ask for."""
        name = f"{model.name} (given in code)"
        self._added_models[name] = model
        return name

    def chat_model(self, name: str | None = None) -> ChatModel:
        """Return a model, kept across reloads so that its weights and connections are too."""
        if name in self._added_models:
            return self._added_models[name]
        return self._chat_model(name or LOCAL_MODEL, falls_back=True)

    def _chat_model(self, name: str, *, falls_back: bool) -> ChatModel:
        """A fallback's own list is not followed, so two models may name each other."""
        model, options = self.model_options(name)
        listed = options.pop("fallback", [])
        others = listed if falls_back else []
        try:
            if name in others:
                raise ConfigError("It names the model itself.")
            if fallback := [self._chat_model(other, falls_back=False) for other in others]:
                options["fallback"] = fallback
        except ConfigError as error:
            raise ConfigError(f"models.{name}.fallback is wrong. {error}") from None
        key = repr((model, {**options, "fallback": list(map(id, fallback))}))
        if key not in self._models:
            quirks = self.state / "quirks.json"
            self._models.setdefault(key, factory.chat_model(model, quirks_file=quirks, **options))
        return self._models[key]

    def load_object(self, reference: str) -> Any:
        """Import `module:object`, with the project's folder on the path."""
        try:
            return code.load_object(self.root, reference)
        finally:
            self._watch_loaded_code()

    @property
    def tool_files(self) -> ToolFiles:
        return self.cached("tools", self._load_tools)

    @property
    def prompts_folder(self) -> Path:
        return self.root / "prompts"

    @property
    def mcp(self) -> McpServers | None:
        """The servers under `[mcp]`. Once made, they follow the config's changes themselves."""
        if self._mcp is None and self.config.mcp:
            from workbench.project.resources.mcp import McpServers

            self._mcp = McpServers(self)
        return self._mcp

    @property
    def listeners(self) -> list[Listener]:
        """What hears every invocation of the project: the trace store, and telemetry if set."""
        stored = [self.traces.record] if self.keeps_traces else []
        if self.config.telemetry is None:
            return stored
        from workbench.project.resources.telemetry import telemetry_listener

        build = partial(telemetry_listener, self.config.telemetry, self.config_name)
        return [*stored, self.cached("telemetry", build)]

    def problems(self) -> list[str]:
        """What is wrong with the project. A turn that depends on any of it fails."""
        found = [self._config_problem, *self.tool_files.problems]
        if self.mcp:
            found += self.mcp.problems()
        if failure := self.traces.failure:
            found.append(f"Turns are not being stored. {failure}")
        return [problem for problem in found if problem]

    def close(self) -> None:
        self._own_traces.close()
        self.memory_store.close()
        self.prompt_versions.close()
        if self._mcp:
            self._mcp.close()

    def _load_tools(self) -> ToolFiles:
        loaded = load_tool_files(self.root) if self.config_path else ToolFiles()
        self._watch_loaded_code()
        return loaded

    def _watch_loaded_code(self) -> None:
        self._stamps = {path: _stamp(path) for path in code.loaded_files()} | self._stamps

    def _read_stamps(self) -> dict[Path, tuple[int, int] | None]:
        paths = [*self._stamps]
        if self.config_path:
            # A module that failed to import is not among the loaded files, and may yet be fixed.
            paths += [*self.root.glob("*.py"), *(self.root / "tools").rglob(PYTHON_FILES)]
            paths += mcp_paths(self.config, self.root)
            paths += [self.config_path, *self.prompts_folder.rglob("*")]
        return {path: _stamp(path) for path in paths}


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return (0, 0) if os.path.isdir(path) else (status.st_mtime_ns, status.st_size)
