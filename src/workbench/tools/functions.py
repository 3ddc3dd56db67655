"""Tools made from Python functions and from the methods of objects."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, NotRequired, TypeVar, cast, get_args, overload

from workbench.core.annotations import (
    LocalTypes,
    describe_invalid,
    json_schema,
    local_types,
    portable,
    split_annotated,
    type_adapter,
    type_hints,
)
from workbench.core.chat import ToolSpec
from workbench.core.context import InvocationContext, MemoryId
from workbench.core.errors import DeclarationError
from workbench.core.jsondata import to_json
from workbench.tools.code import code_fingerprint
from workbench.tools.running import call_once
from workbench.tools.tool import Tool, by_name

F = TypeVar("F", bound=Callable[..., Any])
_MARK = "__workbench_tool__"


@dataclass(frozen=True)
class _Declared:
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
        declared = _Declared(name, description, immediate, approval, timeout, local_types())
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


def _declaration(function: object) -> _Declared | None:
    """An override inherits the mark, or a subclass would drop its base's need for approval."""
    candidates = [function]
    if inspect.ismethod(function):
        owner = function.__self__
        bases = (owner if isinstance(owner, type) else type(owner)).__mro__
        candidates += [vars(base).get(function.__name__) for base in bases]
    marks = (getattr(getattr(item, "__func__", item), _MARK, None) for item in candidates)
    return next((mark for mark in marks if isinstance(mark, _Declared)), None)


def function_tool(function: Callable[..., Any], declared: _Declared | None = None) -> Tool:
    """Make a tool of a function, marked or not."""
    import docstring_parser

    original = function.func if isinstance(function, functools.partial) else function
    declared = declared or _declaration(function) or _declaration(original)
    declared = declared or _Declared(local=local_types())
    name = declared.name or original.__name__
    docstring = docstring_parser.parse(inspect.getdoc(original) or "")
    described = {parameter.arg_name: parameter.description for parameter in docstring.params}
    signature = _Signature(name, function, type_hints(original, declared.local), described)
    schema, convert = signature.visible(declared.local)

    async def execute(arguments: dict[str, Any], context: InvocationContext) -> Any:
        positional, named = signature.bind(arguments, context)
        return await call_once(name, function, signature.defaults | arguments, *positional, **named)

    description = declared.description or (docstring.description or "").strip()
    return Tool(
        ToolSpec(name, description, schema),
        execute,
        immediate=declared.immediate,
        approval=declared.approval,
        timeout=declared.timeout,
        convert=convert,
        code=code_fingerprint(function),
    )


class _Signature:
    """A function's parameters, split into those that the model fills and those that we do."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        hints: Mapping[str, Any],
        described: Mapping[str, str | None],
    ) -> None:
        self._name = name
        self._hints = hints
        self._described = described
        self._parameters = inspect.signature(function).parameters
        self._hidden: dict[str, Callable[[InvocationContext], object]] = {}
        for parameter in self._parameters.values():
            bare, marks = split_annotated(hints.get(parameter.name, Any))
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise DeclarationError(
                    f"The tool {name!r} takes {parameter}, which a model cannot fill. "
                    "Name each parameter."
                )
            if InvocationContext in (bare, *get_args(bare)):
                self._hidden[parameter.name] = lambda context: context
            elif any(mark is MemoryId for mark in (bare, *marks)):
                self._hidden[parameter.name] = lambda context: context.memory_id
        if isinstance(function, functools.partial):
            for fixed in function.keywords:
                self._hidden[fixed] = functools.partial(_default, self._parameters[fixed])
        self.defaults = {
            item.name: item.default
            for item in self._parameters.values()
            if item.name not in self._hidden and item.default is not item.empty
        }

    def visible(
        self, local: LocalTypes
    ) -> tuple[dict[str, Any], Callable[[Mapping[str, Any]], dict[str, Any]]]:
        """Return the schema that the model sees, and the converter of its arguments."""
        import pydantic
        import typing_extensions

        shown = [item for item in self._parameters.values() if item.name not in self._hidden]
        fields = {parameter.name: self._field(parameter, local) for parameter in shown}
        arguments_type = cast(Any, typing_extensions.TypedDict)("Arguments", fields)
        adapter = type_adapter(arguments_type, local)
        schema = json_schema(adapter)
        defaults = self.defaults
        for name, default in defaults.items():
            if default is not None:
                schema["properties"][name]["default"] = to_json(default)
        never_none = {name for name in defaults if not _admits_none(self._hints.get(name, Any))}

        def convert(arguments: Mapping[str, Any]) -> dict[str, Any]:
            if unknown := sorted(set(arguments) - set(fields)):
                known = ", ".join(fields) or "none"
                raise ValueError(f"there is no parameter {unknown[0]!r}. Parameters: {known}.")
            # Models write null for a parameter that they mean to leave out.
            given = {k: v for k, v in arguments.items() if v is not None or k not in never_none}
            try:
                return dict(adapter.validate_python(given))
            except pydantic.ValidationError as error:
                raise ValueError(describe_invalid(error)) from None

        return schema, convert

    def bind(
        self, arguments: Mapping[str, Any], context: InvocationContext
    ) -> tuple[list[Any], dict[str, Any]]:
        named = {**arguments, **{name: get(context) for name, get in self._hidden.items()}}
        only_positional = [p for p in self._parameters.values() if p.kind is p.POSITIONAL_ONLY]
        return [named.pop(item.name, item.default) for item in only_positional], named

    def _field(self, parameter: inspect.Parameter, local: LocalTypes) -> Any:
        import pydantic

        bare, marks = split_annotated(self._hints.get(parameter.name, Any))
        try:
            bare = portable(bare, local)
            type_adapter(bare, local)
        except TypeError as error:
            raise DeclarationError(
                f"The parameter {parameter.name!r} of the tool {self._name!r} has a type that a "
                f"model cannot write as JSON: {error}."
            ) from None
        texts = [mark for mark in marks if isinstance(mark, str)]
        others = [mark for mark in marks if not isinstance(mark, str)]
        if description := texts[-1] if texts else self._described.get(parameter.name):
            others.insert(0, pydantic.Field(description=description))
        annotation = cast(Any, Annotated)[(bare, *others)] if others else bare
        return annotation if parameter.default is parameter.empty else NotRequired[annotation]


def _default(parameter: inspect.Parameter, context: InvocationContext) -> object:
    return parameter.default


def _admits_none(annotation: Any) -> bool:
    bare, _ = split_annotated(annotation)
    return bare is Any or types.NoneType in get_args(bare)
