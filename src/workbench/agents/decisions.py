"""Decision agents: one call to a decision model, inside a system."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, Unpack

from workbench.agents.conditions import ScopeFunction, ask_scope, check_reads_scope, summary
from workbench.agents.definition import Agent, AgentOptions, configured
from workbench.agents.functions import sole_method
from workbench.agents.inputs import AgentParameters
from workbench.agents.runner import Call
from workbench.core.chat import ChatSettings
from workbench.core.errors import DeclarationError
from workbench.core.settings_checks import settings_fault
from workbench.models.decisions import DecisionModel, as_decision_model
from workbench.models.protocols import ChatModel
from workbench.services.decisions.method import DecisionMethod, check_threshold

_NOT_FOR_DECISIONS = ("memory", "tool", "retriev", "augmentor", "guardrail")


def decision_agent(
    declared: Callable[..., Any],
    /,
    *,
    model: DecisionModel | ChatModel | None = None,
    model_provider: ScopeFunction | None = None,
    threshold: float | None = None,
    threshold_provider: ScopeFunction | None = None,
    settings: ChatSettings = ChatSettings(),
    **options: Unpack[AgentOptions],
) -> Agent:
    """Make an agent of a @decide function, or of an interface with one such method.

    Give a `model`, or a `model_provider` that picks one from the scope. A `bool` answer may have a
    `threshold`, or a `threshold_provider`. Providers are asked at each call.
    """
    function, service = _declaration(declared)
    method = DecisionMethod.of(function, service, declared if isinstance(declared, type) else None)
    name = options.get("name", method.name)
    parameters = AgentParameters.of(function, name)
    _refuse_extras(name, options, parameters)
    if (model is None) == (model_provider is None):
        raise DeclarationError(f"Give {name} exactly one of `model` and `model_provider`.")
    if threshold is not None and threshold_provider is not None:
        raise DeclarationError(f"Give {name} a `threshold` or a `threshold_provider`, not both.")
    if (threshold is not None or threshold_provider is not None) and not method.uses_threshold:
        raise DeclarationError(
            f"{name} does not answer with a bool, so a threshold would do nothing. Leave it out."
        )
    if fault := settings_fault(settings):
        raise DeclarationError(f"{name}: {fault}")
    find_model = _source(model, model_provider, as_decision_model, f"The model provider of {name}")
    find_threshold = _source(
        threshold,
        threshold_provider,
        lambda value: check_threshold(value, name),
        f"The threshold provider of {name}",
    )

    async def work(call: Call) -> Any:
        return await method.invoke(
            parameters.by_parameter(call.arguments),
            model=await find_model(call),
            threshold=await find_threshold(call),
            settings=settings,
        )

    made = Agent(
        "decision",
        name,
        work,
        parameters.inputs,
        returns=parameters.returns,
        description=summary(function) or summary(declared) or method.question,
    )
    return configured(made, options)


def _declaration(declared: Callable[..., Any]) -> tuple[Callable[..., Any], str]:
    if isinstance(declared, type):
        name = sole_method(declared, f"Give {declared.__name__}.method.")
        return getattr(declared, name), declared.__name__
    if not inspect.isfunction(declared):
        raise DeclarationError(
            f"Give decision_agent a @decide function or its interface, not {declared!r}. "
            "A service that is built already goes to agent()."
        )
    owner = declared.__qualname__.rpartition(".")[0].rpartition(".")[2]
    return declared, owner if owner.isidentifier() else ""


def _refuse_extras(name: str, options: AgentOptions, parameters: AgentParameters) -> None:
    extras = [option for option in options if any(word in option for word in _NOT_FOR_DECISIONS)]
    extras += ["a memory id" for item in parameters.inputs if item.is_memory_id]
    if extras:
        raise DeclarationError(
            f"{name} is one call to a decision model, with no memory, tools, retrieval or "
            f"guardrails, so it cannot take {extras[0]}."
        )
    if parameters.scope:
        raise DeclarationError(f"{name} cannot judge the whole scope. Give it a parameter a key.")


def _source(
    fixed: object, provider: ScopeFunction | None, check: Callable[[Any], Any], where: str
) -> Callable[[Call], Any]:
    """Return what gives the value at each call. A fixed one is checked now."""
    checked = None if fixed is None else check(fixed)
    if provider is not None:
        check_reads_scope(provider, where)

    async def find(call: Call) -> Any:
        return checked if provider is None else check(await ask_scope(provider, call.scope, where))

    return find
