"""An empty option is refused: it is an unset shell variable, and must not mean the default."""

from __future__ import annotations

from typing import Any

from workbench.core.errors import UsageError


def refuse_empty_options(command: Any) -> None:
    """Add the check to `command` and to those below it. An option that takes TEXT may be empty."""
    for parameter in command.params:
        if parameter.param_type_name == "option" and parameter.metavar not in (None, "TEXT"):
            parameter.callback = parameter.callback or _checked
    for below in getattr(command, "commands", {}).values():
        refuse_empty_options(below)


def _checked(context: Any, option: Any, value: Any) -> Any:
    if value == "" or (isinstance(value, list | tuple) and "" in value):
        raise UsageError(f"{option.opts[0]} is empty. Give its {option.metavar}, or leave it out.")
    return value
