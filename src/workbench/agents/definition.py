"""An agent: some work, and the options that place it in a system."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypedDict

from workbench.agents.conditions import Condition, ScopeFunction, as_condition
from workbench.agents.inputs import signature_of
from workbench.agents.monitor import AgentRun
from workbench.agents.recovery import ErrorHandler
from workbench.agents.runner import AgentSpec, run_outermost
from workbench.agents.scope import Key, Scope, type_name
from workbench.core import gate
from workbench.core.concurrency import run_sync
from workbench.core.context import DEFAULT_MEMORY_ID
from workbench.core.errors import DeclarationError, suggest
from workbench.core.events import Listener
from workbench.core.payloads import InvocationInput, InvocationOutput
from workbench.services.result import Result


class AgentOptions(TypedDict, total=False):
    """What every agent and workflow takes."""

    name: str
    description: str
    output: str | Key[Any] | None
    optional: bool
    background: bool
    when: Condition | ScopeFunction | None
    listeners: Iterable[Listener]
    on_error: ErrorHandler | None


@dataclass(frozen=True)
class AgentResult(Result[Any]):
    """A run's `output`, with the scope as it ended."""

    scope: Scope

    @property
    def tree(self) -> AgentRun:
        """The outermost agent's run, with the others as its `children`."""
        return AgentRun.below(self.invocation.step)[-1]


@dataclass(frozen=True, eq=False, repr=False)
class Agent(AgentSpec):
    """An agent or a workflow. Call it for its answer, or put it in another workflow.

    Functions such as `agent` and `sequence` make one.
    """

    def __repr__(self) -> str:
        return f"<Agent {self.name} ({self.kind})>"

    def __call__(self, /, *args: Any, **values: Any) -> Any:
        """Run it on a new scope that holds the arguments, and return its answer."""
        return self.run(*args, **values).output

    def run(self, /, *args: Any, **values: Any) -> AgentResult:
        """As a call, but return the scope and the tree of agents too."""
        return run_sync(self.run_async(*args, **values))

    async def run_async(self, /, *args: Any, **values: Any) -> AgentResult:
        """Like `run`, for async code."""
        try:
            bound = self.__signature__.bind_partial(*args, **values)
        except TypeError as error:
            raise TypeError(f"{self.name}(): {error}") from None
        others = bound.arguments.pop("_others", {})
        return await self.invoke({**bound.arguments, **others})

    def with_context(self, context: object) -> Agent:
        """Return a copy whose tools and functions get `context` for a ToolContext parameter."""
        return replace(self, tool_context=context)

    async def invoke(
        self,
        arguments: Mapping[str, Any],
        *,
        memory_id: Hashable = DEFAULT_MEMORY_ID,
        details: InvocationInput | None = None,
        listeners: Iterable[Listener] = (),
    ) -> AgentResult:
        """Run it as one invocation."""
        scope = Scope(arguments)
        with gate.invocation(
            self.name,
            arguments=arguments,
            memory_id=memory_id,
            details=InvocationInput(returns="structured") | (details or InvocationInput()),
            listeners=listeners,
        ) as (step, view):
            value = await run_outermost(self, scope)
            step.value = value
            step.output = InvocationOutput.of(value)
        return AgentResult(value, view, scope)

    @cached_property
    def __signature__(self) -> inspect.Signature:
        return signature_of(self.inputs)


def configured(agent: Agent, options: AgentOptions) -> Agent:
    """Return a copy with `options`, which are checked."""
    given: dict[str, Any] = dict(options)
    name = given.get("name", agent.name)
    if not isinstance(name, str) or not name.strip() or "/" in name:
        raise DeclarationError(f"{name!r} is not a name for an agent. Give a text without a slash.")
    for option in given.keys() - AgentOptions.__annotations__.keys():
        offer = suggest(option, AgentOptions.__annotations__)
        raise DeclarationError(f"The agent {name} has no option {option!r}. {offer}")
    if given.get("when") is not None:
        given["when"] = as_condition(given["when"], f"The condition of {name}")
    if "listeners" in given:
        listeners = given["listeners"]
        if not isinstance(listeners, Iterable):
            raise DeclarationError(f"Give the listeners of {name} as a list.")
        given["listeners"] = tuple(listeners)
    if not (given.get("on_error") is None or callable(given["on_error"])):
        raise DeclarationError(f"Give {name} a function of one AgentFailure as `on_error`.")
    made = replace(agent, **given)
    _check_output(made)
    return made


def _check_output(agent: Agent) -> None:
    output = agent.output
    if isinstance(output, Key):
        if not output.admits(agent.returns):
            raise DeclarationError(
                f"{agent.name} answers {type_name(agent.returns)}, and its key {output.name!r} "
                f"holds {type_name(output.type)}."
            )
    elif output is not None and not (isinstance(output, str) and output.strip()):
        raise DeclarationError(f"The output of {agent.name} is {output!r}. Give a name or a Key.")
