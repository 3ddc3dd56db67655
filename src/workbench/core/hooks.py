"""Hooks: functions that may replace what passes a point of an invocation, or answer there."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeAlias, TypeVar, get_args

from workbench.core import gate
from workbench.core.chat import ChatRequest, ChatResponse
from workbench.core.concurrency import call_user
from workbench.core.errors import (
    DeclarationError,
    GuardrailError,
    ModerationError,
    ReplayError,
    suggest,
)
from workbench.core.hook_changes import changes, snapshot
from workbench.core.messages import Message
from workbench.core.notes import HookNote
from workbench.core.text import one_line


class _NoResult(Enum):
    NO_RESULT = "(no result)"


NO_RESULT: Any = _NoResult.NO_RESULT
"""No hook has answered. It cannot be None, since a function may return None."""
_VERDICTS = (ReplayError, GuardrailError, ModerationError)


@dataclass(frozen=True)
class PromptRendering:
    """The templates of `function` are about to be rendered with `arguments`."""

    function: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True)
class PromptRendered:
    """The templates of `function` gave `messages`."""

    function: str
    messages: tuple[Message, ...]


@dataclass(frozen=True)
class FunctionInvoking:
    """A function is about to run: a tool, a prompt function or a service's method.

    A hook that sets `result` answers in its place.
    """

    function: str
    arguments: Mapping[str, Any]
    result: Any = NO_RESULT


@dataclass(frozen=True)
class FunctionInvoked:
    """A function gave `result`. For a tool that a model called, it is the text the model gets."""

    function: str
    arguments: Mapping[str, Any]
    result: Any
    completion_id: str | None = None
    """The provider's id for the reply that gave the result."""


@dataclass(frozen=True)
class FunctionFailed:
    """A function raised `error`. A hook that sets `result` answers in its place."""

    function: str
    arguments: Mapping[str, Any]
    error: Exception
    result: Any = NO_RESULT


@dataclass(frozen=True)
class PreChatCompletion:
    """`request` is about to go to the model. A hook that sets `response` answers in its place."""

    request: ChatRequest
    response: ChatResponse | str | None = None


@dataclass(frozen=True)
class ChatCompletionFailed:
    """The model raised `error`. A hook that sets `response` answers in its place."""

    request: ChatRequest
    error: Exception
    response: ChatResponse | str | None = None


@dataclass(frozen=True)
class PostChatCompletion:
    """The model answered `request` with `response`."""

    request: ChatRequest
    response: ChatResponse


HookPoint: TypeAlias = (
    PromptRendering
    | PromptRendered
    | FunctionInvoking
    | FunctionInvoked
    | PreChatCompletion
    | PostChatCompletion
    | ChatCompletionFailed
    | FunctionFailed
)
P = TypeVar("P", bound=HookPoint)
_FIELDS: dict[str, type] = {
    "arguments": Mapping,
    "messages": Sequence,
    "request": ChatRequest,
    "response": ChatResponse,
}


@dataclass(frozen=True)
class _Hook:
    point: type
    function: Callable[[Any], Any]
    name: str
    priority: int


class Hooks:
    """A set of hooks. The lower priority runs first; equal ones run in the order of adding."""

    def __init__(self) -> None:
        self._hooks: tuple[_Hook, ...] = ()

    def add(
        self,
        point: type[P],
        function: Callable[[P], P | None] | Callable[[P], Awaitable[P | None]],
        *,
        name: str | None = None,
        priority: int = 50,
    ) -> str:
        """Call `function` at `point`, and return the name that removes it.

        It returns a changed copy of what it got (`dataclasses.replace`), or None to change nothing.
        Adding under a name that is in use replaces that hook.
        """
        if point not in get_args(HookPoint):
            known = ", ".join(kind.__name__ for kind in get_args(HookPoint))
            raise DeclarationError(f"{point!r} is not a hook point. Use one of {known}.")
        if not callable(function):
            raise DeclarationError(f"A hook is a function, and {function!r} is not.")
        name = name or self._free_name(getattr(function, "__name__", type(function).__name__))
        others = [hook for hook in self._hooks if hook.name != name]
        self._hooks = (*others, _Hook(point, function, name, priority))
        return name

    def remove(self, name: str) -> None:
        """Remove the hook with this name."""
        names = [hook.name for hook in self._hooks]
        if name not in names:
            raise DeclarationError(f"There is no hook named {name!r}. {suggest(name, names)}")
        self._hooks = tuple(hook for hook in self._hooks if hook.name != name)

    def __or__(self, other: Hooks | None) -> Hooks:
        """Return the hooks of both sets as they are now."""
        both = Hooks()
        both._hooks = self._hooks + (other._hooks if other else ())
        return both

    def watches(self, point: type) -> bool:
        return any(hook.point is point for hook in self._hooks)

    async def fire(self, given: P) -> P:
        """Pass `given` through its hooks, and note each change on the current step."""
        if not self._hooks:
            return given
        point = type(given)
        hooks = [hook for hook in self._hooks if hook.point is point]
        for hook in sorted(hooks, key=lambda hook: hook.priority):
            before = snapshot(given)
            returned = await call_user(hook.function, given)
            given = given if returned is None else returned
            _check(hook.name, point, given)
            if made := tuple(changes(before, snapshot(given))):
                gate.note(HookNote(hook=hook.name, point=point.__name__, changes=made))
        return given

    async def recover(self, function: str, arguments: Mapping[str, Any], error: Exception) -> Any:
        """Return the result that a hook gives for a function that failed, or NO_RESULT.

        What a guardrail, moderation or a recording has refused stays refused.
        """
        if isinstance(error, _VERDICTS):
            return NO_RESULT
        return (await self.fire(FunctionFailed(function, arguments, error))).result

    def _free_name(self, wanted: str) -> str:
        taken = {hook.name for hook in self._hooks}
        candidates = [wanted, *(f"{wanted}-{number}" for number in range(2, len(taken) + 2))]
        return next(name for name in candidates if name not in taken)


def _check(hook: str, point: type, returned: object) -> None:
    if not isinstance(returned, point):
        raise DeclarationError(
            f"The hook {hook!r} returned a {type(returned).__name__}. "
            f"Return a {point.__name__}, or None to change nothing."
        )
    for name, value in vars(returned).items():
        if name == "response" and point is not PostChatCompletion and isinstance(value, str | None):
            continue
        is_right = isinstance(value, _FIELDS.get(name, object))
        if name == "messages":
            is_right = is_right and all(isinstance(item, Message) for item in value)
        if not is_right:
            wanted = "a tuple of messages" if name == "messages" else f"a {_FIELDS[name].__name__}"
            raise DeclarationError(
                f"The hook {hook!r} set {name} to {one_line(repr(value))}. It must be {wanted}."
            )
