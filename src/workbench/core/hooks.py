"""Hooks: functions that may replace what passes six points of an invocation."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from itertools import zip_longest
from typing import Any, TypeAlias, TypeVar, get_args

from workbench.core import gate
from workbench.core.chat import ChatRequest, ChatResponse
from workbench.core.errors import DeclarationError, suggest
from workbench.core.jsondata import to_json
from workbench.core.messages import Message
from workbench.core.notes import HookChange, HookNote
from workbench.core.running import call_user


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
    """A function is about to run: a tool, a prompt function or a service's method."""

    function: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True)
class FunctionInvoked:
    """A function gave `result`. For a tool that a model called, it is the text the model gets."""

    function: str
    arguments: Mapping[str, Any]
    result: Any


@dataclass(frozen=True)
class PreChatCompletion:
    """`request` is about to go to the model."""

    request: ChatRequest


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
)
P = TypeVar("P", bound=HookPoint)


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
        name = name or self._free_name(getattr(function, "__name__", type(function).__name__))
        others = [hook for hook in self._hooks if hook.name != name]
        self._hooks = (*others, _Hook(point, function, name, priority))
        return name

    def remove(self, name: str) -> None:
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
        point = type(given)
        hooks = [hook for hook in self._hooks if hook.point is point]
        for hook in sorted(hooks, key=lambda hook: hook.priority):
            returned = await call_user(hook.function, given)
            if returned is None:
                continue
            if not isinstance(returned, point):
                raise DeclarationError(
                    f"The hook {hook.name!r} returned a {type(returned).__name__}. "
                    f"Return a {point.__name__}, or None to change nothing."
                )
            if changes := tuple(_changes("", given, returned)):
                gate.note(HookNote(hook=hook.name, point=point.__name__, changes=changes))
            given = returned
        return given

    def _free_name(self, wanted: str) -> str:
        taken = {hook.name for hook in self._hooks}
        candidates = [wanted, *(f"{wanted}-{number}" for number in range(2, len(taken) + 2))]
        return next(name for name in candidates if name not in taken)


def _changes(path: str, before: Any, after: Any) -> Iterator[HookChange]:
    if before is after:
        return
    if is_dataclass(before) and type(before) is type(after):
        for name in (field.name for field in fields(before)):
            yield from _changes(f"{path}.{name}", getattr(before, name), getattr(after, name))
    elif isinstance(before, Mapping) and isinstance(after, Mapping):
        for key in {**before, **after}:
            yield from _changes(f"{path}.{key}", before.get(key), after.get(key))
    elif isinstance(before, tuple | list) and isinstance(after, tuple | list):
        # Leave out the common ending, so that one inserted message is one change.
        old, new = list(before), list(after)
        while old and new and old[-1] is new[-1]:
            del old[-1], new[-1]
        for index, pair in enumerate(zip_longest(old, new)):
            yield from _changes(f"{path}[{index}]", *pair)
    elif (old_json := to_json(before)) != (new_json := to_json(after)):
        yield HookChange(path.removeprefix("."), old_json, new_json)
