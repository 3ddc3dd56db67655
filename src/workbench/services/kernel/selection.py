"""Which model runs a prompt, and with which of the prompt's settings."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

from workbench.core.errors import ConfigError, suggest
from workbench.models.protocols import ChatModel
from workbench.prompts.prompt import DEFAULT_SERVICE, ExecutionSettings, default_of, required_models

ModelSelector: TypeAlias = Callable[
    [Mapping[str, ChatModel], Sequence[ExecutionSettings]], tuple[ChatModel, ExecutionSettings]
]
"""Gets the kernel's models by service id, and the prompt's settings in their order."""


def select_model(
    models: Mapping[str, ChatModel], candidates: Sequence[ExecutionSettings]
) -> tuple[ChatModel, ExecutionSettings]:
    """Pick by service id, else by model id, else the model called `default`, else the first.

    Settings that name only models which do not exist are an error.
    """
    for settings in candidates:
        service_id = settings.service_id or DEFAULT_SERVICE
        if service_id != DEFAULT_SERVICE and service_id in models:
            return models[service_id], settings
    for settings in candidates:
        if settings.model_id and (found := _service_of(models, settings.model_id)):
            return models[found], settings
    if models and (wanted := required_models(candidates)):
        fix = "name a model in the call: settings=ExecutionSettings(service_id=…)"
        raise unknown_model(wanted, {*models, *(model.name for model in models.values())}, fix)
    return default_model(models), default_of(candidates)


def unknown_model(wanted: Sequence[str], known: Iterable[str], fix: str) -> ConfigError:
    return ConfigError(
        f"The prompt is for the model {' or '.join(map(repr, wanted))}, and there is no such "
        f"model. {suggest(wanted[0], known)} Correct the prompt, add that model, or {fix}.",
        code="no_model",
    )


def one_server(model_id: str, models: Mapping[str, ChatModel]) -> str | None:
    """Return the name of the first of `models`, which all have this id, unless they differ."""
    if len({getattr(model, "origin", id(model)) for model in models.values()}) > 1:
        names = " or ".join(map(repr, models))
        raise ConfigError(
            f"The model {model_id!r} may mean {names}, on different servers. Name one of those.",
            code="no_model",
        )
    return next(iter(models), None)


def _service_of(models: Mapping[str, ChatModel], model_id: str) -> str | None:
    if model_id in models:
        return model_id
    return one_server(model_id, {key: m for key, m in models.items() if m.name == model_id})


def default_model(models: Mapping[str, ChatModel]) -> ChatModel:
    if not models:
        raise ConfigError("The kernel has no model. Add one with add_model.", code="no_model")
    return models[DEFAULT_SERVICE if DEFAULT_SERVICE in models else next(iter(models))]


def model_named(models: Mapping[str, ChatModel], settings: ExecutionSettings) -> str:
    """Return the service id of the model that a caller insists on."""
    names = [name for name in (settings.service_id, settings.model_id) if name]
    wanted = settings.named_models or names
    for name in wanted:
        if found := _service_of(models, name):
            return found
    if set(wanted) == {DEFAULT_SERVICE} and models:
        return next(iter(models))
    known = {*models, *(model.name for model in models.values())}
    problem = f"There is no model {wanted[0]!r}. {suggest(wanted[0], known)}"
    raise ConfigError(problem, code="no_model")
