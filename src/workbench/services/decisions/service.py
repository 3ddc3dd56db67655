"""An object that implements an interface of decision methods."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, TypeVar, cast

from workbench.core.chat import ChatSettings
from workbench.core.concurrency import run_sync
from workbench.core.errors import DeclarationError
from workbench.core.events import Listener
from workbench.core.settings_checks import settings_fault
from workbench.models.decisions import DecisionModel, as_decision_model
from workbench.models.decisions.calls import check_model_name
from workbench.models.protocols import ChatModel
from workbench.services.decisions.method import DecisionMethod, check_threshold
from workbench.services.given_model import as_chat_model

T = TypeVar("T")


def decision_service(
    interface: Callable[..., T],
    *,
    model: DecisionModel | ChatModel | str,
    model_name: str | None = None,
    threshold: float | None = None,
    settings: ChatSettings = ChatSettings(),
    listeners: Iterable[Listener] = (),
) -> T:
    """Implement `interface`, a Protocol whose methods carry `@decide("question")`.

    A `bool` answer is True when the probability of yes reaches `threshold`, by default 0.5.
    `settings` are the request parameters, and `model_name` goes into each request as `model`.
    """
    if not isinstance(interface, type):
        raise DeclarationError(f"Give decision_service a class, not {interface!r}.")
    service = interface.__name__
    if fault := settings_fault(settings):
        raise DeclarationError(f"{service}: {fault}")
    decider = as_decision_model(as_chat_model(cast(ChatModel, model)))
    check_model_name(decider, model_name)
    options: dict[str, Any] = {
        "model": decider,
        "model_name": model_name,
        "threshold": None if threshold is None else check_threshold(threshold, service),
        "settings": settings,
        "listeners": tuple(listeners),
    }
    declared = {
        name: (function, DecisionMethod.of(function, service, interface))
        for name, function in inspect.getmembers(interface, inspect.isfunction)
        if not name.startswith("_")
    }
    methods = {name: _implement(*pair, options) for name, pair in declared.items()}
    if not methods:
        raise DeclarationError(f'{service} has no methods. Add one with @decide("…?").')
    if threshold is not None and not any(method.uses_threshold for _, method in declared.values()):
        raise DeclarationError(
            f"No method of {service} answers with a bool, so a threshold would do nothing. "
            "Leave it out."
        )
    namespace = {**methods, "__module__": interface.__module__, "__doc__": interface.__doc__}
    return cast(T, object.__new__(type(service, (interface,), namespace)))


def _implement(
    declared: Callable[..., Any], method: DecisionMethod, options: dict[str, Any]
) -> Callable[..., Any]:
    def start(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Coroutine[Any, Any, Any]:
        try:
            bound = method.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{method.service}.{method.name}(): {error}") from None
        bound.apply_defaults()
        return method.invoke(bound.arguments, **options)

    async def awaited(self: object, /, *args: Any, **kwargs: Any) -> Any:
        return await start(args, kwargs)

    def blocking(self: object, /, *args: Any, **kwargs: Any) -> Any:
        return run_sync(start(args, kwargs))

    implemented = functools.wraps(declared)(awaited if method.is_async else blocking)
    implemented.__isabstractmethod__ = False  # type: ignore[attr-defined]
    return implemented
