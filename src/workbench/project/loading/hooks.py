"""The hooks that workbench.toml registers."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, get_args

from workbench.core.annotations import type_hints
from workbench.core.errors import ConfigError, suggest
from workbench.core.hooks import HookPoint, Hooks
from workbench.project.config.tables import Table, parse_table
from workbench.project.project import Project

_POINTS = {point.__name__: point for point in get_args(HookPoint)}


class HookEntry(Table):
    """One of `hooks`. Left out, `on` is read from the function's annotation."""

    function: str
    on: str | None = None
    priority: int = 50


def project_hooks(project: Project) -> Hooks:
    hooks = Hooks()
    for number, written in enumerate(project.config.hooks, 1):
        data = {"function": written} if isinstance(written, str) else written
        entry = parse_table(HookEntry, data, project.config_name, f"hooks[{number}]")
        function = project.load_object(entry.function)
        at = f"{project.config_name}: hooks[{number}]"
        if isinstance(function, Hooks):
            hooks |= function
            continue
        if not callable(function):
            raise ConfigError(f"{at}: {entry.function} is neither a function nor a Hooks.")
        points = [_named(entry.on, at)] if entry.on else _annotated(function)
        if not points:
            raise ConfigError(
                f"{at}: {entry.function} does not say where it runs. Annotate its parameter with "
                f'one of {", ".join(_POINTS)}; or write {{ function = "…", on = "…" }}.'
            )
        for point in points:
            hooks.add(point, function, priority=entry.priority)
    return hooks


def _named(name: str, at: str) -> Any:
    wanted = name.replace("_", "").replace("-", "").casefold()
    for known, point in _POINTS.items():
        if known.casefold() == wanted:
            return point
    raise ConfigError(f"{at}: there is no hook point {name!r}. {suggest(name, _POINTS)}")


def _annotated(function: Callable[..., Any]) -> list[Any]:
    first = next(iter(inspect.signature(function).parameters), "")
    described = function if inspect.isroutine(function) else type(function).__call__
    annotation = type_hints(described, _POINTS).get(first)
    return [point for point in get_args(annotation) or [annotation] if point in _POINTS.values()]
