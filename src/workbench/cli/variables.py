"""The `--var NAME=VALUE` option of `render` and `run`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Annotated

from workbench.cli.parameters import Option
from workbench.core.errors import ArgumentError
from workbench.core.text import one_line

VariablesOption = Annotated[
    list[str] | None,
    Option(
        "--var",
        metavar="NAME=VALUE",
        help="A variable or argument. Write a list or an object as JSON. Repeatable.",
    ),
]


def read_variables(
    pairs: Sequence[str] | None, flag: str = "--var", taken: Collection[str] = ()
) -> dict[str, str]:
    """`taken` are the names that `--set variables.NAME=…` has given."""
    variables: dict[str, str] = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        name = name.strip().removeprefix("$")
        if not (name and equals):
            raise ArgumentError(f"{flag} {one_line(pair, 40)!r} must have the form NAME=VALUE.")
        if name in variables or name in taken:
            raise ArgumentError(f"{flag} {name} is given twice.")
        variables[name] = value
    return variables
