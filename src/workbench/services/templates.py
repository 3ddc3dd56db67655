"""From a method's arguments to its messages."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeAlias

from workbench.core.concurrency import call_user
from workbench.core.context import DEFAULT_MEMORY_ID
from workbench.core.errors import ArgumentError, DeclarationError, FileError, suggest
from workbench.core.messages import Attachment, Message, SystemMessage, UserMessage
from workbench.prompts.files import load_prompt
from workbench.prompts.prompt import ExecutionSettings, Prompt, default_of, required_models
from workbench.prompts.templates import Template
from workbench.prompts.values import attachments_in, messages_in, text_of, with_spans
from workbench.services.decorators import Decorations
from workbench.services.parameters import Parameters
from workbench.services.structured import fields_of, template_of
from workbench.storage.files import read_text

SystemProvider: TypeAlias = Callable[[Any], str | Awaitable[str | None] | None]
"""Gets the memory id, and returns a system template or None."""

_PROMPT_SUFFIXES = (".md", ".markdown", ".yaml", ".yml")


class MessageTemplate:
    """A template of one role, checked against the names that a method has values for."""

    def __init__(self, given: str | Prompt | Path, role: str, where: str, names: set[str]) -> None:
        self._role = role
        origin = f"the {role} template of {where}"
        if isinstance(given, Path):
            try:
                given = _load(given)
            except FileError as error:
                raise DeclarationError(f"T{origin[1:]}: {error}", code="file") from None
        if isinstance(given, str):
            template = Template(given, origin=origin)
            self._source: Template | Prompt = template
            optional: set[str] = set()
        else:
            template, self._source = given.template, given
            optional = {v.name.casefold() for v in given.input_variables if v.fallback is not None}
            optional |= {name.casefold() for name in names}  # a prompt's names ignore case
        self.variables = template.variables
        for name in sorted(self.variables - names):
            if name.casefold() not in optional:
                alone = "{{it}} stands for a method's only parameter. " if name == "it" else ""
                raise DeclarationError(
                    f"T{origin[1:]} uses {{{{{name}}}}}, which is not a parameter. "
                    f"{alone}{suggest(name, names - {'it'})}"
                )

    def settings_for(self, model: str, *, any_model: bool) -> ExecutionSettings:
        """A prompt that is for other models is refused, unless `any_model` will do."""
        if not isinstance(self._source, Prompt):
            return ExecutionSettings()
        candidates = self._source.execution_settings
        own = [settings for settings in candidates if model in settings.named_models]
        if not own and not any_model and (wanted := required_models(candidates)):
            raise DeclarationError(
                f"{self._source.template.origin} is for the model "
                f"{' or '.join(map(repr, wanted))}, and the service has {model!r}. "
                f"Build it with that model, or write `model: {model}` in the prompt.",
                code="no_model",
            )
        settings = own[0] if own else default_of(candidates)
        for under, fault in self._source.unknown_keys:
            if under in (None, settings.service_id):
                raise DeclarationError(fault, code="unknown_key")
        return settings

    async def render(self, values: Mapping[str, Any]) -> tuple[Message, ...]:
        messages = await self._source.render(values, role=self._role)
        if self._role == "user":
            return messages
        return tuple(m for m in messages if m.text.strip() or not isinstance(m, SystemMessage))


def _load(path: Path) -> Prompt:
    if path.is_dir() or path.suffix.lower() in _PROMPT_SUFFIXES or path.name == "skprompt.txt":
        return load_prompt(path)
    return Prompt(name=path.stem, template=Template(read_text(path).strip(), origin=str(path)))


class MethodPrompt:
    """The templates of one method, parsed and checked once."""

    def __init__(
        self, parameters: Parameters, own: Decorations, outer: Decorations, where: str
    ) -> None:
        self._parameters = parameters
        self._where = where
        candidates = parameters.plain or parameters.attachments
        self._it = candidates[0] if len(candidates) == 1 and "it" not in parameters.names else None
        self._names = {*parameters.names, *(["it"] if self._it else [])} - {parameters.hooks or ""}
        self.template = lru_cache(maxsize=256)(self.parse)
        """Parses a template that is known only at the call."""
        system = outer.system if own.system is None else own.system
        self.system = None if system is None else self.parse(system, "system")
        self._user = None if own.user is None else self.parse(own.user, "user")
        ways = [self._user, parameters.message, parameters.template]
        if sum(way is not None for way in ways) > 1:
            raise DeclarationError(
                f"{where} has its user message twice. Keep one of @user_message, "
                "a parameter marked UserMessage, and one marked UserTemplate."
            )
        self._declares_message = any(ways)

    def parse(self, given: str | Prompt | Path, role: str) -> MessageTemplate:
        return MessageTemplate(given, role, self._where, self._names)

    def settings(
        self, system: MessageTemplate | SystemProvider | None, model: str, *, any_model: bool
    ) -> ExecutionSettings:
        """Return what the prompt files set. That of the user's message has the last word."""
        settings = ExecutionSettings()
        for template in (system, self._user):
            if isinstance(template, MessageTemplate):
                settings |= template.settings_for(model, any_model=any_model)
        return settings

    def message_parameter(self, system: MessageTemplate | SystemProvider | None) -> str | None:
        """Return the parameter whose argument is the user's message, where no template makes it."""
        parameters = self._parameters
        if self._declares_message:
            return parameters.message
        used = system.variables if isinstance(system, MessageTemplate) else ()
        left = [name for name in parameters.plain if name not in used] or list(parameters.plain)
        left = [name for name in left if name not in parameters.conversations] or left
        if len(left) == 1:
            return left[0]
        if not left and parameters.attachments:
            return None
        which = f"Which of {', '.join(left)} is it? " if left else ""
        raise DeclarationError(
            f"{self._where} has no user message. {which}Add @user_message(...), "
            "or mark a parameter: Annotated[str, UserMessage]."
        )

    async def render(
        self,
        system: MessageTemplate | SystemProvider | None,
        message: str | None,
        arguments: Mapping[str, Any],
    ) -> tuple[Message, ...]:
        values, attachments = await self._values(arguments)
        if self._it:
            values["it"] = values.get(self._it)
        if callable(system):
            system = await self._provided(system, arguments)
        before = await system.render(values) if system else ()
        said = await self._user_messages(message, arguments, values)
        used = {message, *(system.variables if system else ()), *self._user_variables(arguments)}
        used = {(self._it if name == "it" else name) for name in used}
        for name in self._parameters.conversations:
            if name.casefold() not in {other.casefold() for other in used if other}:
                before += self._conversation(name, arguments[name])
        if attachments:
            said = with_attachments(said, attachments)
        if not any(m.text.strip() or m.attachments for m in said if isinstance(m, UserMessage)):
            raise ArgumentError(f"The message for {self._where} is empty.", code="empty_message")
        return (*before, *said)

    def _user_variables(self, arguments: Mapping[str, Any]) -> Collection[str]:
        name = self._parameters.template
        template = self.template(arguments[name], "user") if name else self._user
        return template.variables if template else ()

    def _conversation(self, name: str, value: object) -> tuple[Message, ...]:
        """All their text is the caller's, which the guardrails that screen text must see."""
        if value and not messages_in(value):
            raise ArgumentError(f"{name} of {self._where} must hold only messages.")
        return tuple(with_spans(replace(m), [(0, len(m.text))]) for m in messages_in(value))

    async def _values(
        self, arguments: Mapping[str, Any]
    ) -> tuple[dict[str, Any], list[Attachment]]:
        """Return the arguments with structured prompts as text, and all that is attached."""
        values, attachments = dict(arguments), []
        for name, value in arguments.items():
            if name in self._parameters.attachments:
                self._check_attachments(name, value)
            if type(value) is str:
                continue
            if template := template_of(value):
                fields, attached = await self._values(fields_of(value, template))
                values[name] = await template.render_value(fields)
                attachments += attached
            elif isinstance(value, UserMessage):
                values[name] = value.text
                attachments += value.attachments
            else:
                attachments += attachments_in(value)
        return values, attachments

    def _check_attachments(self, name: str, value: object) -> None:
        items = value if isinstance(value, list | tuple) else [value]
        if value is not None and not all(isinstance(item, Attachment) for item in items):
            raise ArgumentError(
                f"{name} of {self._where} must hold attachments. "
                "Make one of a path or an address with load_attachment()."
            )

    async def _provided(
        self, provider: SystemProvider, arguments: Mapping[str, Any]
    ) -> MessageTemplate | None:
        memory_id: Hashable = arguments.get(self._parameters.memory_id or "", DEFAULT_MEMORY_ID)
        text = await call_user(provider, memory_id)
        if not isinstance(text, str | None):
            raise DeclarationError(
                f"The system message provider of {self._where} returned a {type(text).__name__}. "
                "Return a template, or None."
            )
        return self.template(text, "system") if text else None

    async def _user_messages(
        self, message: str | None, arguments: Mapping[str, Any], values: Mapping[str, Any]
    ) -> tuple[Message, ...]:
        if self._user:
            return await self._user.render(values)
        if name := self._parameters.template:
            if not isinstance(arguments[name], str):
                raise ArgumentError(f"{name} of {self._where} must be a template, as a string.")
            return await self.template(arguments[name], "user").render(values)
        if message and (message in self._parameters.conversations or messages_in(values[message])):
            return self._conversation(message, values[message])
        return (UserMessage(str(text_of(values[message])) if message else ""),)


def with_attachments(
    messages: tuple[Message, ...], attachments: Sequence[Attachment]
) -> tuple[Message, ...]:
    """Give the last user message those of `attachments` that no message has yet."""
    spoken = {index: item for index, item in enumerate(messages) if isinstance(item, UserMessage)}
    placed = {id(item) for message in spoken.values() for item in message.attachments}
    unplaced = [item for item in attachments if id(item) not in placed]
    if not unplaced:
        return messages
    index = max(spoken, default=len(messages))
    last = spoken.get(index) or UserMessage("")
    last = replace(last, attachments=(*last.attachments, *unplaced))
    return (*messages[:index], last, *messages[index + 1 :])
