"""The parameters of a service's method, and what each one is for."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from types import NoneType
from typing import Any, get_args

from workbench.core.chat import ChatSettings
from workbench.core.context import MemoryId, ToolContext
from workbench.core.errors import ArgumentError, DeclarationError
from workbench.core.hooks import Hooks
from workbench.core.messages import Attachment, Message, UserMessage
from workbench.core.parsing.kinds import alternatives, item_type, unwrapped
from workbench.services.decorators import UserTemplate


class CallError(ArgumentError, TypeError):
    """The arguments do not fit the signature. Python's own functions raise TypeError for that."""


class Parameters:
    """Each attribute names the parameter with that job. `plain` ones only fill templates."""

    def __init__(self, signature: inspect.Signature, hints: Mapping[str, Any], where: str) -> None:
        self._where = where
        every = list(signature.parameters.values())
        for item in every:
            if item.kind in (item.VAR_POSITIONAL, item.VAR_KEYWORD):
                raise DeclarationError(f"{where} takes {item}. Name each parameter.")
            if type(item.default).__module__ == "pydantic.fields":
                raise DeclarationError(
                    f"{where} has Field(…) as the default of {item.name}, which only a tool's "
                    "parameter can have. Give it a plain default."
                )
        self._hints = {item.name: hints.get(item.name, Any) for item in every}
        self.signature = signature.replace(
            parameters=[item.replace(annotation=self._hints[item.name]) for item in every]
        )
        self._declared = self.signature
        self.context = self._only("ToolContext", lambda hint: _has_mark(hint, ToolContext))
        if self.context:
            self.signature = _with_optional(self.signature, self.context)
            del self._hints[self.context]
        self.names = tuple(self._hints)
        self._all_positional = not self.context and all(
            item.kind is not item.KEYWORD_ONLY for item in every
        )
        self.memory_id = self._only("MemoryId", lambda hint: _has_mark(hint, MemoryId))
        self.message = self._only("UserMessage", lambda hint: _has_mark(hint, UserMessage))
        self.template = self._only("UserTemplate", lambda hint: _has_mark(hint, UserTemplate))
        self.settings = self._only("ChatSettings", lambda hint: _is_a(hint, ChatSettings))
        self.hooks = self._only("Hooks", lambda hint: _is_a(hint, Hooks))
        self.attachments = tuple(n for n, hint in self._hints.items() if holds_attachments(hint))
        self.conversations = tuple(n for n, hint in self._hints.items() if _holds_messages(hint))
        taken = {self.memory_id, self.template, self.settings, self.hooks, *self.attachments}
        self.plain = tuple(name for name in self.names if name not in taken)

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        if self._all_positional and not kwargs and len(args) == len(self.names):
            return dict(zip(self.names, args, strict=True))
        try:
            given = self._declared.bind_partial(*args, **kwargs) if self.context else None
            bound = (
                self.signature.bind(**given.arguments)
                if given
                else self.signature.bind(*args, **kwargs)
            )
        except TypeError as error:
            raise CallError(f"{self._where}(): {error}.") from None
        bound.apply_defaults()
        return bound.arguments

    def _only(self, job: str, has_job: Callable[[Any], bool]) -> str | None:
        names = [name for name, hint in self._hints.items() if has_job(hint)]
        if len(names) > 1:
            raise DeclarationError(
                f"{self._where} has two {job} parameters, {names[0]} and {names[1]}. Keep one."
            )
        return names[0] if names else None


def _with_optional(signature: inspect.Signature, name: str) -> inspect.Signature:
    """A rerun or an outer invocation has no argument for the tools' context."""
    parameters, is_reached = [], False
    for item in signature.parameters.values():
        if item.name == name:
            is_reached = True
            item = item.replace(default=None) if item.default is item.empty else item
        kind = item.KEYWORD_ONLY if is_reached else max(item.kind, item.POSITIONAL_OR_KEYWORD)
        parameters.append(item.replace(kind=kind))
    return signature.replace(parameters=parameters)


def _has_mark(hint: Any, mark: type) -> bool:
    marks = [item for part in (hint, *alternatives(hint)) for item in unwrapped(part)[1]]
    return hint is mark is not UserMessage or any(item is mark for item in marks)


def _kinds(hint: Any) -> list[Any]:
    return [unwrapped(member)[0] for member in alternatives(hint) if member is not NoneType]


def _is_a(hint: Any, kind: type) -> bool:
    return _kinds(hint) == [kind]


def _holds_messages(hint: Any) -> bool:
    items = [item for kind in _kinds(hint) for item in _kinds(item_type(kind))]
    return bool(items) and all(item in get_args(Message) for item in items)


def holds_attachments(hint: Any) -> bool:
    return all(Attachment in (kind, item_type(kind)) for kind in _kinds(hint) or [None])
