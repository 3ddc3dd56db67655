"""An assistant of workbench.toml, made ready to answer one message."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from workbench.core import gate
from workbench.core.chat import ChatSettings
from workbench.core.context import DEFAULT_MEMORY_ID
from workbench.core.errors import ConfigError, ToolError, UsageError, suggest
from workbench.core.events import Listener
from workbench.core.hooks import Hooks
from workbench.core.messages import Message, UserMessage
from workbench.core.overrides import Overrides
from workbench.core.payloads import InvocationInput, ToolInstructions
from workbench.core.sources import Augmentor
from workbench.core.tokens import estimate_message_tokens
from workbench.guardrails.verdicts import Guardrail, Stage
from workbench.memory.stores import MemoryStore
from workbench.memory.window import ChatMemory
from workbench.models.factory import learn_key
from workbench.models.protocols import ChatModel
from workbench.project.config.file import AssistantConfig
from workbench.project.loading.applier import Applier
from workbench.project.loading.retrieval import build_retrieval
from workbench.project.overrides import refuse_overrides, refuse_unread_drafts
from workbench.project.project import LOCAL_MODEL, Project
from workbench.services.pipeline import invoke
from workbench.services.plan import Plan
from workbench.services.result import Result
from workbench.tools.execution import Approver, ToolPolicy
from workbench.tools.tool import Tool

DEFAULT_MEMORY_TOKENS = 16_000
_FITS_ANY_MODEL = 2000  # tokens; half of the smallest context in the price catalogue


@dataclass(frozen=True, kw_only=True)
class TurnRequest:
    """One message to an assistant, and who takes part in answering it."""

    message: UserMessage
    memory: ChatMemory | None = None
    """The earlier turns. It is left alone when the overrides switch memory off."""
    memory_id: Hashable = DEFAULT_MEMORY_ID
    approver: Approver | None = None
    listeners: Sequence[Listener] = ()
    on_text: Callable[[str], None] | None = None
    details: InvocationInput = InvocationInput()
    model: ChatModel | None = None
    """Answers in place of the assistant's own model."""


class Assistant:
    """Cheap to make: the project keeps what is costly, until its files change."""

    def __init__(
        self, project: Project, name: str, config: AssistantConfig, overrides: Overrides
    ) -> None:
        self.project = project
        self.name = name
        self.config = config
        self.overrides = overrides

    @property
    def variables(self) -> dict[str, Any]:
        return {**self.config.variables, **self.overrides.variables}

    @property
    def settings(self) -> ChatSettings:
        """Those of its table and its overrides, which beat its prompt file's."""
        return self._applier().overrides.settings

    @property
    def prompt_name(self) -> str | None:
        """The prompt file that gives its system message."""
        own = self._applier().overrides
        return own.prompt if own.system is None else None

    @property
    def model_name(self) -> str:
        """The model as a flag, its prompt or the config names it."""
        with suppress(UsageError):  # a prompt that does not load is reported by `plan`
            if name := self._applier().model_name:
                return name
        return self.config.model or LOCAL_MODEL

    @property
    def model(self) -> ChatModel:
        return self._applier().chosen_model() or self.project.chat_model(self.config.model)

    @property
    def has_documents(self) -> bool:
        return bool(self.config.documents)

    @property
    def augmentor(self) -> Augmentor | None:
        project, config, model = self.project, self.config, self.model_name
        key = "retrieval", self.name, model, repr(self.overrides.keys)
        return project.cached(key, lambda: build_retrieval(project, config, model))

    def tools(self) -> list[Tool]:
        """Its tools, switched on or not. Those of an MCP server appear once it has listed them."""
        files, servers = self.project.tool_files, self.project.mcp
        known = {
            tool.name: tool for tool in (servers.known_tools() if servers else ())
        } | files.tools
        if self.config.tools is None:
            return list(known.values())
        missing = [name for name in self.config.tools if name not in known]
        # A broken file or server may hold the missing tool, and a turn fails for that.
        if missing and not files.problems and (not servers or servers.have_answered):
            places = "tools/ or on an MCP server" if servers else "tools/"
            raise ConfigError(
                f"{self.project.config_name}: assistants.{self.name}.tools names {missing[0]!r}, "
                f"which is not a @tool in {places}. {suggest(missing[0], known)}"
            )
        return [known[name] for name in dict.fromkeys(self.config.tools) if name in known]

    def new_memory(self, id: Hashable = None, store: MemoryStore | None = None) -> ChatMemory:
        """Return a memory with this assistant's window: a scratch one, unless a store is given.

        With a store, this blocks.
        """
        messages, tokens = self.config.max_messages, self.config.max_memory_tokens
        memory = ChatMemory(
            id,
            max_messages=messages,
            max_tokens=tokens if messages or tokens else DEFAULT_MEMORY_TOKENS,
            store=store,
            summary_model=self._summary_model(),
        )
        if messages or tokens:
            return memory
        with suppress(UsageError):  # a model that cannot be made fails the turn, with its reason
            if not self.config.service and (context := _context_of(self.model, memory)):
                memory.max_tokens = min(DEFAULT_MEMORY_TOKENS, max(1, context // 2))
        return memory

    def _summary_model(self) -> ChatModel | None:
        if not self.config.summarize_memory:
            return None
        name = self.config.summary_model
        return self.project.chat_model(name) if name else self.model

    def window_on(self, memory: ChatMemory) -> ChatMemory:
        """Return a memory of `new_memory` as the next turn will see it."""
        return memory

    def check(self, *, with_tools: bool = False) -> None:
        """Raise what is wrong with its config, without calling a model or starting a server."""
        # A tool file that is broken fails each turn, but the chat stays open while it is fixed.
        overrides = self.overrides if with_tools else replace(self.overrides, tools=False)
        checked = type(self)(self.project, self.name, self.config, overrides)
        checked.plan(TurnRequest(message=UserMessage("")))
        self._summary_model()

    async def answer(self, request: TurnRequest) -> Result[Any]:
        self.project.require_config()
        if self.overrides.tools_on and (servers := self.project.mcp):
            await servers.ready()
            self._require_tools(servers.outages(), servers.clashes())
        plan = self.plan(request)
        if not gate.is_offline():
            await learn_key(plan.model)
        if self.project.mcp and plan.tools:  # a call may change a server's list
            plan = replace(plan, tools=(), tool_provider=lambda _: self.plan(request).tools)
        return await invoke(plan)

    def _require_tools(self, outages: Sequence[str], clashes: Mapping[str, str]) -> None:
        """Raise unless every tool that it is to offer is there, and is the only one of its name."""
        files, named = self.project.tool_files, self.config.tools
        for name, clash in {**files.clashes, **clashes}.items():
            if self.overrides.allows(name) and (named is None or name in named):
                raise ConfigError(clash, code="duplicate_tool")
        known = {tool.name for tool in self.tools()}
        missing = [
            name for name in named or () if self.overrides.allows(name) and name not in known
        ]
        reasons = " ".join([*files.broken, *outages])
        if missing:
            message = f"The assistant {self.name} needs the tool {missing[0]!r}, which is missing. "
            message += reasons or suggest(missing[0], known)
        elif reasons and named is None:
            message = (
                f"{reasons} The assistant {self.name} offers every tool, so it cannot answer. "
                "Fix that, list the tools that it needs under `tools`, or use --no-tools."
            )
        else:
            return
        if outages and not files.broken:
            raise ToolError(message, code="mcp_unavailable")
        raise ConfigError(message, code="missing_tool")

    def plan(self, request: TurnRequest) -> Plan:
        config, overrides = self.config, self.overrides
        # Only `answer` starts the servers, so until then one of them may have a named tool.
        if overrides.tools_on and (config.tools is None or not self.project.config.mcp):
            self._require_tools((), {})
        self._check_overrides()

        async def render(arguments: Mapping[str, Any]) -> Sequence[Message]:
            return (UserMessage(str(arguments["message"]), request.message.attachments),)

        applier = self._applier(request)
        plan = Plan(
            service=self.name,
            arguments={"message": self._text(request)},
            render=render,
            model=applier.chosen_model() or self.project.chat_model(config.model),
            tools=self.tools(),
            tool_policy=ToolPolicy(
                max_rounds=config.max_tool_rounds,
                concurrent=config.concurrent_tools,
            ),
            memory=request.memory,
            memory_id=request.memory_id,
            augmentor=self.augmentor if overrides.retrieval_on else None,
            input_guardrails=self._guardrails("input", config.input_guardrails),
            output_guardrails=self._guardrails("output", config.output_guardrails),
            max_output_retries=config.max_output_retries,
            hooks=self._hooks(),
            listeners=request.listeners,
            on_text=request.on_text,
            details=self.details(request),
        )
        return applier.plan(plan)

    def details(self, request: TurnRequest) -> InvocationInput:
        servers = self.project.mcp
        served = servers.known_tools() if servers else []
        own = InvocationInput(
            assistant=self.name,
            overrides=self._recorded_overrides(),
            tools={tool.name: self.overrides.allows(tool.name) for tool in self.tools()},
            mcp_tools=tuple(tool.name for tool in served),
            mcp_instructions=tuple(
                ToolInstructions(text, tuple(tool.name for tool in tools))
                for text, tools in groupby(served, lambda tool: tool.instructions)
                if text
            ),
        )
        return own | request.details

    def _applier(self, request: TurnRequest | None = None) -> Applier:
        """The table's own prompt, settings and variables are the lowest layer of overrides."""
        config = self.config
        own = Overrides(
            assistant=self.name,
            system=config.system,
            prompt=config.prompt,
            settings=config.settings,
            variables=config.variables,
        )
        overrides = own | replace(self.overrides, keys={})  # those are in the table already
        if request is None:
            return Applier(self.project, overrides)
        return Applier(self.project, overrides, request.approver, request.model)

    def _text(self, request: TurnRequest) -> str:
        return request.message.text if self.overrides.message is None else self.overrides.message

    def _recorded_overrides(self) -> Overrides:
        fills_nothing = self.overrides.system is not None and not self.config.service
        return (
            replace(self.overrides, variables={}) if fills_nothing else self.overrides
        ).recorded()

    def _check_overrides(self) -> None:
        overrides, subject = self.overrides, f"the assistant {self.name}"
        refuse_unread_drafts(self.project, overrides, subject, [self.prompt_name])
        if overrides.system is not None:
            given = overrides.variables.items()
            idle = {name: item for name, item in given if name not in overrides.replaced_variables}
            subject = "a system prompt of literal text"
            refuse_overrides(Overrides(variables=idle), subject, "variables")
        elif variables := self.variables:
            from workbench.project.loading.prompts import refuse_unused_variables

            prompts = list(filter(None, (overrides.prompt, self.config.prompt)))
            refuse_unused_variables(self.project, self.name, prompts, variables, overrides)

    def _guardrails(self, stage: Stage, entries: Sequence[str | dict[str, Any]]) -> list[Guardrail]:
        if not entries:
            return []
        from workbench.project.loading.guardrails import build_guardrail

        key = f"assistants.{self.name}.{stage}_guardrails"
        return self.project.cached(
            (key, repr(entries)),
            lambda: [
                build_guardrail(self.project, entry, stage, f"{key}[{number}]")
                for number, entry in enumerate(entries, 1)
            ],
        )

    def _hooks(self) -> Hooks:
        if not self.project.config.hooks:
            return Hooks()
        from workbench.project.loading.hooks import project_hooks

        return self.project.cached("hooks", lambda: project_hooks(self.project))


def _context_of(model: ChatModel, memory: ChatMemory) -> int | None:
    """Return how many tokens the model reads, if that is known and may matter for `memory`."""
    from workbench.models.wire.chat import ServerChatModel

    if not isinstance(model, ServerChatModel):
        from workbench.models.local.model import EmbeddedModel
        from workbench.models.local.runtime import DEFAULT_WINDOW

        return model.context_window or DEFAULT_WINDOW if isinstance(model, EmbeddedModel) else None
    if model.context_window:
        return model.context_window
    prices = model.prices
    # The catalogue takes long to load, which a short conversation need not wait for.
    if prices.is_listed and sum(map(estimate_message_tokens, memory.messages)) > _FITS_ANY_MODEL:
        return prices.context_window()
    return None
