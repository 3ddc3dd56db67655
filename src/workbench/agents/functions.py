"""Agents made of AI services and plain functions."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, Unpack, get_args, get_origin

from workbench.agents.conditions import summary
from workbench.agents.definition import Agent, AgentOptions, configured
from workbench.agents.inputs import AgentParameters
from workbench.agents.running import Call
from workbench.core import gate
from workbench.core.annotations import local_types, type_adapter
from workbench.core.errors import DeclarationError
from workbench.core.jsondata import to_json
from workbench.core.payloads import FunctionInput, FunctionOutput
from workbench.core.running import call_user
from workbench.services.decisions.method import is_decision
from workbench.services.partial_stream import PartialStream
from workbench.services.pipeline import invoke
from workbench.services.result import Result
from workbench.services.service import refuse_idle_guards, service_method, service_methods
from workbench.services.stream import Stream, TokenStream
from workbench.tools.execution import time_limit
from workbench.tools.functions import function_tool, is_tool
from workbench.tools.running import call_once, refuse_masks


def agent(
    source: object, /, *, side_effects: bool | None = None, **options: Unpack[AgentOptions]
) -> Agent:
    """Make an agent of a function, a service's method, or a service that has only one method.

    Given an agent, return a copy with other options. A function with `side_effects`, as every
    @tool is taken to have, is recorded: a rerun gets its result and does not run it unasked.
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
            return (await invoke(method.plan(arguments))).output
        scope = {parameters.scope: call.scope} if parameters.scope else {}
        if recorded:
            refuse_masks(name, call.arguments)
        async with time_limit(name, as_tool.timeout if as_tool else None):
            if recorded:  # a retry after a time-out must not start it beside the first call
                return await _settled(await call_once(name, function, arguments, **arguments))
            return await _settled(await call_user(function, **arguments, **scope))

    recorded = is_tool(function) if side_effects is None else side_effects
    made = Agent(
        _kind(function),
        name,
        _recorded(work, name, parameters) if recorded else work,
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
    return returned.output if isinstance(returned, Result) else returned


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
    work: Callable[[Call], Any], name: str, parameters: AgentParameters
) -> Callable[..., Any]:
    if parameters.scope:
        raise DeclarationError(
            f"{name} has side effects, so a rerun takes its result from the trace and would miss "
            "what it does with the scope. Give it a parameter for each key that it reads."
        )
    try:
        adapter = type_adapter(_settled_type(parameters.returns), local_types())
    except TypeError:
        raise DeclarationError(
            f"{name} has side effects, so its result is stored. Give it a return type that has "
            "a JSON form."
        ) from None

    async def recorded(call: Call) -> Any:
        performed = []

        async def perform(step: gate.OpenStep) -> FunctionOutput:
            performed.append(await work(call))
            return FunctionOutput(to_json(performed[0]))

        output = await gate.perform(FunctionInput(to_json(call.arguments)), perform, name)
        return performed[0] if performed else adapter.validate_python(output.result)

    return recorded
