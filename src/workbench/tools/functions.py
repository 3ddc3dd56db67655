"""Tools made from Python functions and from the methods of objects."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast, overload

from workbench.core.annotations import (
    LocalTypes,
    local_types,
    type_hints,
)
from workbench.core.chat import ToolSpec
from workbench.core.context import InvocationContext
from workbench.core.errors import DeclarationError
from workbench.tools.fingerprint import code_fingerprint
from workbench.tools.safeguards import call_once
from workbench.tools.tool import Tool, by_name

F = TypeVar("F", bound=Callable[..., Any])
_MARK = "__workbench_tool__"


@dataclass(frozen=True)
class _ToolMark:
    name: str | None = None
    description: str | None = None
    immediate: bool = False
    approval: bool = False
    timeout: float | None = None
    local: LocalTypes = field(default_factory=dict)


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    immediate: bool = False,
    approval: bool = False,
    timeout: float | None = None,
) -> Callable[[F], F]: ...
def tool(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    immediate: bool = False,
    approval: bool = False,
    timeout: float | None = None,
) -> F | Callable[[F], F]:
    """Mark a function or method as a tool. It can still be called as before.

    The model sees its name, docstring and annotations. An `immediate` tool's result goes to the
    caller without another model call. One that needs `approval` runs only after a yes. `timeout`
    is in seconds.
    """

    def mark(function: F) -> F:
        target = getattr(function, "__func__", function)
        if not callable(target):
            raise DeclarationError(
                f"@tool was given {function!r}. Write @tool(description=...) or @tool(name=...)."
            )
        declared = _ToolMark(name, description, immediate, approval, timeout, local_types())
        setattr(target, _MARK, declared)
        return function

    return mark if function is None else mark(function)


def is_tool(thing: object) -> bool:
    """Say whether `thing` is a Tool, or a function or method that @tool marked."""
    return isinstance(thing, Tool) or _declaration(thing) is not None


def collect_tools(things: Iterable[object]) -> tuple[Tool, ...]:
    """Return the tools in a list of Tools, functions, and objects or modules that hold some."""
    if isinstance(things, str) or not isinstance(things, Iterable):
        raise DeclarationError(f"Give tools as a list, as in tools=[{things!r}].")
    return tuple(by_name(made for thing in things for made in _tools_in(thing)).values())


def _tools_in(thing: object) -> list[Tool]:
    if isinstance(thing, Tool):
        return [thing]
    if is_tool(thing) or inspect.isroutine(thing) or isinstance(thing, functools.partial):
        return [function_tool(cast(Callable[..., Any], thing))]
    if isinstance(thing, type):
        raise DeclarationError(f"Give an instance as a tool, {thing.__name__}(), not the class.")
    if held := tools_held_by(thing):
        return held
    raise DeclarationError(f"{thing!r} holds no tools. Mark its methods with @tool.")


def tools_held_by(holder: object) -> list[Tool]:
    """Return the marked members of an object or module. An override inherits the mark."""
    namespaces: list[Mapping[str, Any]] = [vars(kind) for kind in reversed(type(holder).__mro__)]
    namespaces.append(getattr(holder, "__dict__", {}))
    marked = {name: item for names in namespaces for name, item in names.items() if is_tool(item)}
    tools = []
    for name, original in marked.items():
        member = getattr(holder, name)
        if isinstance(member, Tool):
            tools.append(member)
        elif callable(member):
            tools.append(function_tool(member, _declaration(original)))
    return tools


def _declaration(function: object) -> _ToolMark | None:
    """An override inherits the mark, or a subclass would drop its base's need for approval."""
    candidates = [function]
    if inspect.ismethod(function):
        owner = function.__self__
        bases = (owner if isinstance(owner, type) else type(owner)).__mro__
        candidates += [vars(base).get(function.__name__) for base in bases]
    marks = (getattr(getattr(item, "__func__", item), _MARK, None) for item in candidates)
    return next((mark for mark in marks if isinstance(mark, _ToolMark)), None)


def function_tool(function: Callable[..., Any], declared: _ToolMark | None = None) -> Tool:
    """Make a tool of a function, marked or not."""
    import docstring_parser

    from workbench.tools.signatures import ToolSignature

    original = function.func if isinstance(function, functools.partial) else function
    declared = declared or _declaration(function) or _declaration(original)
    declared = declared or _ToolMark(local=local_types())
    name = declared.name or original.__name__
    docstring = docstring_parser.parse(inspect.getdoc(original) or "")
    described = {parameter.arg_name: parameter.description for parameter in docstring.params}
    hints = type_hints(original, declared.local)
    signature = ToolSignature(name, function, hints, described, declared.local)

    async def execute(arguments: dict[str, Any], context: InvocationContext) -> Any:
        positional, named = signature.bind(arguments, context)
        every = signature.defaults | arguments
        return await call_once(name, function, every, positional, named, drains=True)

    description = declared.description or (docstring.description or "").strip()
    return Tool(
        ToolSpec(name, description, signature.schema),
        execute,
        immediate=declared.immediate,
        approval=declared.approval,
        timeout=declared.timeout,
        convert=signature.convert,
        code=code_fingerprint(function),
    )
