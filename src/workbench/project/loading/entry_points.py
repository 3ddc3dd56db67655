"""Running a developer's own code, a service, an agent or a function, as one invocation."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterable, Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

from workbench.core import gate
from workbench.core.concurrency import call_user, in_thread
from workbench.core.context import DEFAULT_MEMORY_ID
from workbench.core.errors import ConfigError
from workbench.core.events import Listener
from workbench.core.payloads import InvocationInput, InvocationOutput
from workbench.services.result import Result
from workbench.services.service import service_methods
from workbench.services.stream import Stream


def entry_point(found: object, target: str) -> Callable[..., Any]:
    """Return what to call: the object itself, its only method, or the one with a usual name."""
    if isinstance(found, type):
        raise ConfigError(f"{target} is a class. Name an instance of it, such as a built service.")
    if callable(found):
        return found
    public = [name for name in dir(type(found)) if not name.startswith("_")]
    methods = [name for name in public if inspect.isfunction(getattr(type(found), name))]
    declared = [name for name in methods if name in service_methods(found)]
    for choices in (methods, [n for n in ("chat", "invoke", "run") if n in methods][:1], declared):
        if len(choices) == 1:
            method: Callable[..., Any] = getattr(found, choices[0])
            return method
    if methods:
        named = ", ".join(f"{target}.{name}" for name in methods)
        raise ConfigError(f"{target} has several methods. Name one: {named}.")
    raise ConfigError(f"{target} is a {type(found).__name__}, which cannot be called.")


async def call_as_invocation(
    function: Callable[..., Any],
    target: str,
    call: inspect.BoundArguments,
    arguments: Mapping[str, Any],
    *,
    memory_id: Hashable = DEFAULT_MEMORY_ID,
    details: InvocationInput,
    listeners: Sequence[Listener],
) -> Result[Any]:
    """Run code that is not an AI service inside an invocation. Those that it starts nest there."""
    from workbench.agents import Agent

    if isinstance(function, Agent):
        return await function.invoke(
            arguments, memory_id=memory_id, details=details, listeners=listeners
        )
    owner, _, method = target.rpartition(":")[2].partition(".")
    details = InvocationInput(returns="structured") | details
    with gate.invocation(
        owner, method, arguments, memory_id=memory_id, details=details, listeners=listeners
    ) as (step, view):
        step.value = output = await _finished(await call_user(function, *call.args, **call.kwargs))
        step.output = InvocationOutput.of(output)
    return Result(output, view)


async def _finished(returned: object) -> object:
    """Wait for a stream or a generator to end, and take a Result's output."""
    if isinstance(returned, Stream):
        returned = await returned
    if isinstance(returned, Result):
        return returned.output
    if isinstance(returned, AsyncIterable):
        items = [item async for item in returned]
    elif isinstance(returned, Iterator):
        items = await in_thread(list, returned)
    else:
        return returned
    return "".join(items) if all(isinstance(item, str) for item in items) else items
