"""A prompt: a template with its variables and its settings, from a string or a file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from workbench.core import gate
from workbench.core.chat import ChatSettings, ResponseFormat
from workbench.core.errors import ArgumentError, TemplateError
from workbench.core.jsondata import JsonObject, without_blanks
from workbench.core.messages import Message
from workbench.prompts.formats import Functions, respelled
from workbench.prompts.templates import Template
from workbench.prompts.values import authored

DEFAULT_SERVICE = "default"


@dataclass(frozen=True, kw_only=True)
class ExecutionSettings(ChatSettings):
    """Sampling settings, with the model that they are meant for and the functions that it may call.

    Functions are offered when `tool_choice` or `functions` is set. `functions` names plugins or
    `plugin.name`s; left out, it means all.
    """

    service_id: str | None = None
    model_id: str | None = None
    response_format: ResponseFormat | None = None
    functions: Sequence[str] | None = None
    max_tool_rounds: int | None = None
    chat_system_prompt: str | None = None
    """The system message, for a template that makes none."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.functions, str):
            object.__setattr__(self, "functions", (self.functions,))
        wanted: object = self.response_format
        if wanted in ("json", "json_object", {"type": "json_object"}):
            object.__setattr__(self, "response_format", ResponseFormat())
        elif not isinstance(wanted, ResponseFormat | None):
            raise ArgumentError(
                f'response_format must be "json" or ResponseFormat(schema), not {wanted!r}.'
            )

    @property
    def named_models(self) -> list[str]:
        """Its service id and its model id, where it has them."""
        service_id = None if self.service_id == DEFAULT_SERVICE else self.service_id
        return [name for name in (service_id, self.model_id) if name]

    @property
    def chat(self) -> ChatSettings:
        """The part that goes into a request."""
        return ChatSettings.from_json(vars(self))

    def as_json(self) -> JsonObject:
        own = {name: value for name, value in vars(self).items() if name not in vars(self.chat)}
        if wanted := self.response_format:
            own["response_format"] = without_blanks(name=wanted.name, schema=wanted.schema)
        if self.functions:
            own["functions"] = list(self.functions)
        return self.chat.as_json() | without_blanks(**own)


class SharedSettings(ExecutionSettings):
    """A file's top-level settings, beside those by service id. They admit no further model."""


def required_models(candidates: Sequence[ExecutionSettings]) -> list[str]:
    """Return the models of which a prompt needs one. With none, it runs on any."""
    if any(not item.named_models and not isinstance(item, SharedSettings) for item in candidates):
        return []
    return list(dict.fromkeys(name for item in candidates for name in item.named_models))


def default_of(candidates: Sequence[ExecutionSettings]) -> ExecutionSettings:
    """Return the settings for a model that none of them names: `default`, else the first."""
    general = [item for item in candidates if item.service_id in (None, DEFAULT_SERVICE)]
    general.sort(key=lambda item: item.model_id is not None)
    return next(iter(general or candidates), ExecutionSettings())


@dataclass(frozen=True)
class InputVariable:
    """A declared variable. With a default, or `is_required=False`, it may be left out."""

    name: str
    description: str = ""
    default: Any = None
    is_required: bool | None = None

    @property
    def fallback(self) -> Any:
        """Its value when it is left out, or None if it needs one."""
        if self.default is None or self.default == "":
            return {True: None, False: "", None: self.default}[self.is_required]
        return self.default


@dataclass(frozen=True, kw_only=True)
class Prompt:
    """A template with its variables and its settings, one set of those for each model."""

    name: str
    template: Template
    description: str = ""
    input_variables: Sequence[InputVariable] = ()
    execution_settings: Sequence[ExecutionSettings] = ()
    path: Path | None = None
    texts: Mapping[Path, str] = field(default_factory=dict, repr=False, compare=False)
    """What it was read from: the template's file, then any config and partials."""
    unknown_keys: Sequence[tuple[str | None, str]] = field(default=(), repr=False)
    """A message for each key of its file that has no meaning, after the service id it is under."""

    @classmethod
    def of(
        cls,
        template: str,
        *,
        name: str = "prompt",
        template_format: str = "semantic-kernel",
        description: str = "",
        input_variables: Sequence[InputVariable] = (),
        execution_settings: Sequence[ExecutionSettings] = (),
    ) -> Prompt:
        """Make a prompt of a string."""
        return cls(
            name=name,
            template=Template(template, template_format, origin=name),
            description=description,
            input_variables=input_variables,
            execution_settings=execution_settings,
        )

    @property
    def variables(self) -> list[InputVariable]:
        """The declared variables, then the others that the template reads, as they come in it."""
        declared = {variable.name.casefold() for variable in self.input_variables}
        others = [name for name in self.template.variables if name.casefold() not in declared]
        others.sort(key=lambda name: (self.template.first_use(name), name))
        return [*self.input_variables, *map(InputVariable, others)]

    async def render(
        self,
        arguments: Mapping[str, Any],
        functions: Functions | None = None,
        *,
        role: str = "user",
        service_id: str | None = None,
        preview: bool = False,
    ) -> tuple[Message, ...]:
        """Return the messages that `arguments` make. Defaults fill in for those left out.

        What keeps them from being sent is an error, but a warning in a `preview`. `service_id` is
        that of the settings in use.
        """
        faults = {f: "unknown_key" for under, f in self.unknown_keys if under in (None, service_id)}
        if role == "user" and self.path and not self.template.source.strip():
            faults[f"{self.template.origin}: The template is empty."] = "empty_message"
        for fault, code in faults.items():
            if not preview:
                raise TemplateError(fault, code=code)
            gate.warn(fault)
        values = respelled(arguments, self.template.variables)
        given = {name.casefold() for name, value in values.items() if value is not None}
        used = {name.casefold(): name for name in self.template.variables}
        for variable in self.input_variables:
            key = variable.name.casefold()
            fallback = variable.fallback
            if preview and fallback is None:
                fallback = variable.default
            if key not in given and fallback is not None:
                values[used.get(key, variable.name)] = authored(fallback)
            elif key not in given and key in used and variable.is_required:
                about = f" ({variable.description.rstrip('.')})" if variable.description else ""
                problem = f"{self.template.origin} needs a value for {variable.name!r}{about}."
                raise ArgumentError(problem, code="missing_variable")
        return await self.template.render(values, functions, role=role, strict=not preview)
