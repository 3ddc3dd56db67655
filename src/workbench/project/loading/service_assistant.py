"""An assistant that is a developer's own code: `service = "module:object[.method]"`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any
from uuid import UUID

from workbench.core.concurrency import in_thread
from workbench.core.errors import ArgumentError, ConfigError, UsageError, suggest
from workbench.core.jsondata import digest
from workbench.core.messages import Message, UserMessage
from workbench.core.parsing.kinds import alternatives, item_type, unwrapped
from workbench.core.payloads import InvocationInput
from workbench.memory.window import ChatMemory
from workbench.models.protocols import ChatModel
from workbench.project.loading.arguments import bind_arguments, parameter_hints
from workbench.project.loading.entry_points import call_as_invocation, entry_point
from workbench.project.loading.table_assistant import Assistant, TurnRequest
from workbench.project.overrides import refuse_unread_drafts
from workbench.services.parameters import Parameters
from workbench.services.pipeline import invoke
from workbench.services.plan import Plan
from workbench.services.plan_overrides import overriding_plans
from workbench.services.result import Result
from workbench.services.service import service_method, service_methods
from workbench.services.templates import with_attachments
from workbench.tools.tool import Tool


class ServiceAssistant(Assistant):
    """The message becomes one argument, and the config's `variables` give the others."""

    @property
    def model_name(self) -> str:
        if named := self.overrides.model or self.config.model:
            return named
        with suppress(UsageError):  # code that does not import is reported by `tools` and `check`
            return ", ".join(dict.fromkeys(plan.model.name for plan in self._plans())) or "its own"
        return "its own"

    @property
    def model(self) -> ChatModel:
        plans = self._plans()
        if other := self._other_model():
            return other
        return plans[0].model if plans else _NoModel()

    @property
    def has_documents(self) -> bool:
        return any(plan.augmentor for plan in self._plans())

    def tools(self) -> list[Tool]:
        return list({tool.name: tool for plan in self._plans() for tool in plan.tools}.values())

    def window_on(self, memory: ChatMemory) -> ChatMemory:
        with suppress(UsageError):  # code that does not import is reported by `tools` and `check`
            if service_method(self._function()):
                request = TurnRequest(message=UserMessage(""), memory=memory, memory_id=memory.id)
                return self.plan(request).memory or memory
        return memory

    def check(self, *, with_tools: bool = False) -> None:
        self._other_model()
        self._bound(TurnRequest(message=UserMessage("")), checking=True)

    def details(self, request: TurnRequest) -> InvocationInput:
        return super().details(request) | InvocationInput(message=self._text(request))

    async def answer(self, request: TurnRequest) -> Result[Any]:
        self.project.require_config()
        # The project's code is imported on a thread, where it may make sync calls of its own.
        function = await in_thread(self._function)
        self._check_overrides()
        applier = self._applier(request)
        # The table's model gives way to one that a flag or a prompt names.
        applier = replace(applier, model=applier.chosen_model() or self._other_model())
        with overriding_plans(applier.plan_of_code):
            if service_method(function):
                return await invoke(self.plan(request))
            call, arguments = self._bound(request)
            return await call_as_invocation(
                function,
                self._target,
                call,
                arguments,
                memory_id=request.memory_id,
                details=self.details(request),
                listeners=request.listeners,
            )

    def plan(self, request: TurnRequest) -> Plan:
        """The conversation's memory stands in for the service's own, which is left untouched."""
        method = service_method(self._function())
        assert method is not None
        parameters = method.declared.parameters
        call, _ = self._bound(request)
        own = method.plan(parameters.bind(call.args, call.kwargs))
        loose = () if parameters.attachments else request.message.attachments

        async def render(arguments: Mapping[str, Any]) -> Sequence[Message]:
            return with_attachments(tuple(await own.render(arguments)), loose)

        return replace(
            own,
            render=render,
            memory=own.memory and request.memory and request.memory.with_window_of(own.memory),
            listeners=(*own.listeners, *request.listeners),
            on_text=request.on_text,
            details=self.details(request),
        )

    def _check_overrides(self) -> None:
        """Its variables are arguments, which are checked as they are bound."""
        subject = f"the assistant {self.name}"
        refuse_unread_drafts(self.project, self.overrides, subject, [self.prompt_name])

    @property
    def _target(self) -> str:
        return self.config.service or ""

    def _function(self) -> Callable[..., Any]:
        target = self._target
        return self.project.cached(
            ("service", target), lambda: entry_point(self.project.load_object(target), target)
        )

    def _other_model(self) -> ChatModel | None:
        name = self.overrides.model or self.config.model
        return self.project.chat_model(name) if name else None

    def _plans(self) -> list[Plan]:
        """Those of the service; for other code, of the services that stand in its module."""
        function = self._function()
        if method := service_method(function):
            return [method.base]
        members = self.project.load_object(f"{self._target.rpartition(':')[0]}:__dict__")
        held = [*([function.__self__] if inspect.ismethod(function) else []), *members.values()]
        return [method.base for item in held for method in service_methods(item).values()]

    def _bound(
        self, request: TurnRequest, *, checking: bool = False
    ) -> tuple[inspect.BoundArguments, dict[str, Any]]:
        function, where = self._function(), f"{self.project.config_name}: assistants.{self.name}"
        signature, hints = inspect.signature(function), parameter_hints(function)
        named = [p for p in signature.parameters.values() if p.kind not in _ANY_NUMBER]
        parameters = Parameters(signature.replace(parameters=named), hints, self._target)
        values = self.variables
        if len(named) == len(signature.parameters):
            for unknown in values.keys() - set(parameters.names):
                raise ConfigError(
                    f"{where}.variables has {unknown!r}, which is not a parameter of "
                    f"{self._target}. {suggest(unknown, parameters.names)}"
                )
        if name := parameters.memory_id:
            values.setdefault(name, _memory_id(request.memory_id, hints[name]))
        message = self._message_parameter(parameters, values, where)
        if checking:
            return signature.bind_partial(), {}
        values[message] = self._text(request)
        if attached := request.message.attachments:
            if parameters.attachments:
                name = parameters.attachments[0]
                values[name] = _attached(attached, hints[name], self._target)
            elif not service_method(function):
                raise ArgumentError(f"{self._target} has no parameter for an attachment.")
        for name in parameters.attachments:
            if name not in values and signature.parameters[name].default is signature.empty:
                raise ArgumentError(f"{self._target} needs {name}. Attach a file to the message.")
        return bind_arguments(function, self._target, values)

    def _message_parameter(
        self, parameters: Parameters, values: Mapping[str, Any], where: str
    ) -> str:
        method, every = service_method(self._function()), parameters.signature.parameters
        free = [name for name in parameters.plain if name not in values]
        needed = [name for name in free if every[name].default is inspect.Parameter.empty]
        declared = method.message_parameter if method else parameters.message
        message = declared or next(iter(needed or free), None)
        if message is None:
            raise ConfigError(f"{where}: {self._target} has no parameter left for the message.")
        if others := [name for name in needed if name != message]:
            example = ", ".join(f'{name} = "…"' for name in others)
            raise ConfigError(
                f"{where}: {self._target} takes {', '.join(needed)}, and a message fills one. "
                f"Give the others, as in variables = {{ {example} }}."
            )
        return message


_ANY_NUMBER = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def _memory_id(conversation: Hashable, hint: Any) -> object:
    """Return the conversation's id in the type that the parameter has."""
    text, kind = str(conversation), unwrapped(hint)[0]
    if kind is int and not text.isdecimal():
        return int(digest(text)[:12], 16)
    if kind is UUID and len(text) != 36:
        return digest(text).ljust(32, "0")
    return text


def _attached(attachments: Sequence[object], hint: Any, target: str) -> object:
    if any(item_type(member) is not None for member in alternatives(hint)):
        return list(attachments)
    if len(attachments) > 1:
        raise ArgumentError(f"{target} takes one attachment, not {len(attachments)}.")
    return attachments[0]


class _NoModel:
    """Stands for the models of code in which no service is in sight."""

    name = "its own"

    async def chat(self, request: object, sink: object) -> Any:
        raise ConfigError("This assistant's code chooses its own models.")
