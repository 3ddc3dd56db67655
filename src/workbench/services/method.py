"""A service's method: its declaration, compiled once, and the plan of each call."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from workbench.core.annotations import LocalTypes, type_hints
from workbench.core.chat import ChatSettings
from workbench.core.context import DEFAULT_MEMORY_ID
from workbench.core.errors import ArgumentError, DeclarationError
from workbench.core.hooks import Hooks
from workbench.core.settings_checks import settings_fault
from workbench.guardrails.verdicts import Guardrail
from workbench.memory.provided import ProvidedMemories
from workbench.prompts.prompt import Prompt
from workbench.services.decorators import decorations_of
from workbench.services.guardrails import STAGES, added_up, declared_guardrails, overridden_marks
from workbench.services.options import check_count
from workbench.services.parameters import Parameters
from workbench.services.plan import Plan, text_format
from workbench.services.returns import PLAIN_TEXT, returns_of
from workbench.services.templates import MethodPrompt
from workbench.tools.execution import ToolPolicy

_POLICY = {
    "max_tool_rounds": "max_rounds",
    "concurrent_tools": "concurrent",
    "approver": "approver",
    "on_tool_error": "on_error",
    "on_bad_arguments": "on_bad_arguments",
    "on_unknown_tool": "on_unknown_tool",
}
_PLAN = (
    "model",
    "tools",
    "tool_provider",
    "augmentor",
    "remember_sources",
    "hooks",
    "listeners",
    "max_output_retries",
    *STAGES,
)


class DeclaredMethod:
    """All that follows from a method's declaration, whatever the service is built with."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        interface: type,
        local: LocalTypes,
        type_arguments: Mapping[Any, Any],
    ) -> None:
        self.service, self.name = interface.__name__, name
        self.where = where = f"{self.service}.{name}"
        own, outer = decorations_of(function), decorations_of(interface)
        nested = {key: item for key, item in vars(interface).items() if isinstance(item, type)}
        local = {**local, **outer.local, **own.local, **nested}
        hints = {k: _filled(v, type_arguments) for k, v in type_hints(function, local).items()}
        signature = inspect.signature(function)
        if not signature.parameters:
            raise DeclarationError(f"{where} needs `self` as its first parameter.")
        if "return" not in hints:
            raise DeclarationError(f"{where} has no return type. Add one, such as `-> str`.")
        signature = signature.replace(
            parameters=list(signature.parameters.values())[1:], return_annotation=hints["return"]
        )
        self.is_async = inspect.iscoroutinefunction(function)
        self.parameters = Parameters(signature, hints, where)
        self.prompt = MethodPrompt(self.parameters, own, outer, where)
        self.returns = returns_of(hints["return"], where, local)
        levels = [*overridden_marks(interface, name), outer]
        self.moderated = any(marks.moderate for marks in levels)
        retries = (marks.max_output_retries for marks in levels)
        self.max_output_retries = next((count for count in retries if count is not None), None)
        try:
            if self.max_output_retries is not None:
                check_count("max_retries", self.max_output_retries, 0)
            self.guardrails = {s: declared_guardrails(interface, name, s) for s in STAGES}
        except DeclarationError as error:
            raise DeclarationError(f"{where}: {error}") from None


class ServiceMethod:
    """A declared method with a service's options.

    Those in `overridden` win over decorators, and the guardrails in `added` run before theirs.
    """

    def __init__(
        self,
        declared: DeclaredMethod,
        options: Mapping[str, Any],
        overridden: Collection[str],
        added: Mapping[str, Sequence[Guardrail]],
    ) -> None:
        self.declared = declared
        self.options = options = dict(options)
        if declared.max_output_retries is not None and "max_output_retries" not in overridden:
            options["max_output_retries"] = declared.max_output_retries
        for stage, marked in declared.guardrails.items():
            nearer = () if stage in overridden else marked.guardrails
            outer = (
                () if marked.replaces_service and stage not in overridden else options.get(stage)
            )
            options[stage] = added_up(added.get(stage, ()), nearer, outer or ())
        self._memory = options.get("memory")
        self._check(options, overridden)
        prompt = declared.prompt
        system: Any = options.get("system_message")
        if prompt.system and "system_message" not in overridden:
            system = prompt.system
        elif isinstance(system, str):
            system = prompt.template(system, "system")
        elif isinstance(system, Prompt):
            system = prompt.parse(system, "system")
        self.message_parameter = prompt.message_parameter(system)
        settings = prompt.settings(system, options["model"].name, any_model="model" in overridden)
        output = declared.returns.output
        if output is PLAIN_TEXT:
            output = text_format(settings.response_format)
        for key in ("functions", "max_tool_rounds", "chat_system_prompt", "response_format"):
            is_met = key == "response_format" and (
                output.response_format or output.returns != "text"
            )
            if getattr(settings, key) is not None and not is_met:
                raise DeclarationError(
                    f"A prompt of {declared.where} sets {key}. In a service, the options, the "
                    "decorators and the return type say that. Take it out of the prompt."
                )
        given = {name: value for name, value in options.items() if value is not None}
        self.base = Plan(
            service=declared.service,
            method=declared.name,
            render=partial(prompt.render, system, self.message_parameter),
            settings=settings.chat | given.get("settings", ChatSettings()),
            output=declared.returns.format_for(output),
            tool_policy=ToolPolicy(**{to: given[of] for of, to in _POLICY.items() if of in given}),
            moderator=options["moderation_model"] if declared.moderated else None,
            **{name: given[name] for name in _PLAN if name in given},
        )

    def _check(self, options: Mapping[str, Any], overridden: Collection[str]) -> None:
        declared = self.declared
        marked = declared.parameters.memory_id
        switched_off = self._memory is None and "memory" in overridden
        if marked and not isinstance(self._memory, ProvidedMemories) and not switched_off:
            raise DeclarationError(
                f"{declared.where} takes the memory id {marked!r}, so the service needs "
                "memory_provider=, such as lambda id: ChatMemory(max_messages=20)."
            )
        if declared.moderated and options.get("moderation_model") is None:
            raise DeclarationError(
                f"{declared.where} is marked @moderate, so the service needs moderation_model=."
            )

    def plan(self, arguments: dict[str, Any]) -> Plan:
        """Return the plan of one call. `arguments` has every parameter, by name."""
        parameters, base, memory = self.declared.parameters, self.base, self._memory
        memory_id = arguments[parameters.memory_id] if parameters.memory_id else DEFAULT_MEMORY_ID
        settings, hooks = base.settings, base.hooks
        if parameters.settings:
            given = self._special(arguments, parameters.settings, ChatSettings)
            if given and (fault := settings_fault(given)):
                raise ArgumentError(f"{self.declared.where}: {fault}")
            settings = settings | given if given else settings
        if parameters.hooks:
            hooks = hooks | self._special(arguments, parameters.hooks, Hooks)
            arguments = {k: v for k, v in arguments.items() if k != parameters.hooks}
        context = None
        if parameters.context:
            arguments = dict(arguments)
            context = arguments.pop(parameters.context, None)
        return replace(
            base,
            tool_context=context,
            arguments=arguments,
            memory_id=memory_id,
            memory=memory.of(memory_id) if isinstance(memory, ProvidedMemories) else memory,
            settings=settings,
            hooks=hooks,
        )

    def _special(self, arguments: Mapping[str, Any], name: str, kind: type) -> Any:
        if not isinstance(arguments[name], kind | None):
            raise ArgumentError(f"{name} of {self.declared.where} must be a {kind.__name__}.")
        return arguments[name]


def _filled(hint: Any, type_arguments: Mapping[Any, Any]) -> Any:
    """Put the arguments of a generic interface in place of its type variables."""
    if not type_arguments or isinstance(hint, type):
        return hint
    if variables := getattr(hint, "__parameters__", ()):
        return hint[tuple(type_arguments.get(variable, variable) for variable in variables)]
    return next((given for variable, given in type_arguments.items() if variable is hint), hint)
