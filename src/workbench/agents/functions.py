"""Agents made of AI services and plain functions."""

from __future__ import annotations

import inspect
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, Unpack, get_args, get_origin

from workbench.agents.conditions import summary
from workbench.agents.definition import Agent, AgentOptions, configured
from workbench.agents.inputs import AgentParameters
from workbench.agents.runner import Call
from workbench.core import gate
from workbench.core.annotations import local_types, type_adapter
from workbench.core.concurrency import call_user
from workbench.core.errors import DeclarationError, ReplayError
from workbench.core.jsondata import Json, to_json
from workbench.core.payloads import FunctionInput, FunctionOutput
from workbench.services.decisions.method import is_decision
from workbench.services.partial_stream import PartialStream
from workbench.services.pipeline import invoke
from workbench.services.result import Result, whole_output
from workbench.services.service import refuse_idle_guards, service_method, service_methods
from workbench.services.stream import Stream, TokenStream
from workbench.tools.execution import time_limit
from workbench.tools.fingerprint import code_fingerprint
from workbench.tools.functions import function_tool, is_tool
from workbench.tools.safeguards import call_once, refuse_masks

_IF_PURE = "changes nothing outside, give its agent side_effects=False, and it runs in a rerun."


def agent(
    source: object, /, *, side_effects: bool | None = None, **options: Unpack[AgentOptions]
) -> Agent:
    """Make an agent of a function, a service's method, or a service that has only one method.

    Given an agent, return a copy with other options. A function is recorded like a tool: a rerun
    gets its result and does not run it unasked. With `side_effects=False` it always runs.
    """
    if isinstance(source, Agent):
        if side_effects is not None:
            raise DeclarationError(f"Set side_effects where {source.name} is made of its function.")
        return configured(source, options)
    function = _function(source)
    refuse_idle_guards(function)
    own_name = getattr(function, "__name__", type(function).__name__)
    name = options.get("name", own_name if own_name.isidentifier() else "function")
    parameters = AgentParameters.of(function, name)
    as_tool = function_tool(function) if is_tool(function) else None
    if as_tool and as_tool.approval:
        raise DeclarationError(
            f"The tool {name} needs approval, which an agent would not ask for. Give it to an AI "
            "service, or put a human agent before a plain function."
        )

    async def work(call: Call) -> Any:
        arguments = parameters.by_parameter(call.arguments)
        if method := service_method(function):
            return whole_output(await invoke(method.plan(arguments)))
        supplied = {name: get() for name, get in parameters.supplied.items()}
        given = arguments | supplied | ({parameters.scope: call.scope} if parameters.scope else {})
        if recorded:
            refuse_masks(name, call.arguments)
        async with time_limit(name, as_tool.timeout if as_tool else None):
            if recorded:  # a retry after a time-out must not start it beside the first call
                return await _settled(await call_once(name, function, arguments, (), given))
            return await _settled(await call_user(function, **given))

    kind = _kind(function)
    recorded = kind == "function" if side_effects is None else side_effects
    is_declared = bool(side_effects or as_tool)
    made = Agent(
        kind,
        name,
        _recorded(work, name, parameters, code_fingerprint(function), is_declared=is_declared)
        if recorded
        else work,
        parameters.inputs,
        returns=_settled_type(parameters.returns),
        description=summary(function)
        or (summary(type(function.__self__)) if inspect.ismethod(function) else ""),
    )
    return configured(made, options)


def as_agent(source: object) -> Agent:
    return source if isinstance(source, Agent) else agent(source)


def sole_method(owner: type, advice: str) -> str:
    found = inspect.getmembers(owner, inspect.isfunction)
    names = [name for name, _ in found if not name.startswith("_")]
    if len(names) != 1:
        have = f"the methods {', '.join(names)}" if names else "no method"
        raise DeclarationError(f"{owner.__name__} has {have}, and an agent is one. {advice}")
    return names[0]


def _function(source: object) -> Callable[..., Any]:
    if isinstance(source, type):
        raise DeclarationError(
            f"{source.__name__} is a class. Give agent() an instance, such as "
            f"ai_service({source.__name__}, model=…), or use decision_agent()."
        )
    if is_decision(source) and not inspect.ismethod(source):
        raise DeclarationError("A @decide function needs a model: use decision_agent(…, model=…).")
    if callable(source):
        return source
    if type(source).__module__ == "builtins":
        raise DeclarationError(
            f"{source!r} is not an agent. Give functions, services or agents, each as an argument."
        )
    names = list(service_methods(source))
    name = names[0] if len(names) == 1 else sole_method(type(source), "Give service.method.")
    method: Callable[..., Any] = getattr(source, name)
    return method


async def _settled(returned: object) -> object:
    """Wait for a stream, and take a Result's output."""
    if isinstance(returned, Stream):
        async with returned:
            returned = await returned
    return whole_output(returned) if isinstance(returned, Result) else returned


def _settled_type(annotation: Any) -> Any:
    if Result in (annotation, get_origin(annotation)):
        return next(iter(get_args(annotation)), Any)
    if get_origin(annotation) is PartialStream:
        return get_args(annotation)[0]
    return str if annotation in (TokenStream, Iterator[str], AsyncIterator[str]) else annotation


def _kind(function: Callable[..., Any]) -> str:
    if is_decision(function):
        return "decision"
    return "service" if service_method(function) else "function"


def _recorded(
    work: Callable[[Call], Awaitable[Any]],
    name: str,
    parameters: AgentParameters,
    code: str | None,
    *,
    is_declared: bool,
) -> Callable[[Call], Awaitable[Any]]:
    """Put `work` behind the gate. A result is stored only if it can stand in for the call.

    It cannot if JSON does not restore it, or if the function may have changed the scope or its
    arguments. A function that `is_declared` to have side effects must always be storable.
    """
    if parameters.scope and is_declared:
        raise DeclarationError(
            f"{name} has side effects, so a rerun takes its result from the trace and would miss "
            "what it does with the scope. Give it a parameter for each key that it reads."
        )
    adapter = None
    try:
        adapter = type_adapter(_settled_type(parameters.returns), local_types())
    except TypeError:
        if is_declared:
            raise DeclarationError(
                f"{name} has side effects, so its result is stored. Give it a return type that "
                "has a JSON form."
            ) from None

    def restored(data: Json) -> Any:
        assert adapter is not None
        return adapter.validate_json(json.dumps(data))

    def is_restorable(value: object) -> bool:
        if adapter is None or parameters.scope:
            return False
        try:
            again = restored(to_json(value))
            return bool(again == value) and isinstance(again, type(value))
        except (ValueError, TypeError):
            return False

    async def recorded(call: Call) -> Any:
        performed, arguments = [], to_json(call.arguments)

        async def perform(step: gate.OpenStep) -> FunctionOutput:
            performed.append(value := await work(call))
            if is_declared or (to_json(call.arguments) == arguments and is_restorable(value)):
                return FunctionOutput(to_json(value))
            return FunctionOutput()

        try:
            output = await gate.perform(FunctionInput(arguments, code), perform, name)
        except ReplayError as error:
            if not is_declared and _IF_PURE not in str(error):
                error.args = (f"{error} If {name} {_IF_PURE}",)
            raise
        if performed:
            return performed[0]
        return restored(output.result) if adapter else output.result

    return recorded
