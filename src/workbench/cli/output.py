"""What commands print for programs to read, and the status that they end with."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from workbench.core.errors import UsageError, WorkbenchError
from workbench.core.human_input import standard_input

if TYPE_CHECKING:
    from workbench.core.invocation import Invocation


def print_json(data: object) -> None:
    """Print in ASCII, so that no control character reaches a terminal."""
    from workbench.traces.jsontext import write_json

    print(write_json(data, partial(json.dumps, indent=2 if sys.stdout.isatty() else None)))


def print_json_list(key: str, items: Iterable[object]) -> None:
    """Print `{key: items}`, an item a line as each comes, so that none need be kept."""
    from workbench.traces.jsontext import write_json

    print(f"{{{json.dumps(key)}: [", end="")
    line_end = "\n" if sys.stdout.isatty() else ""
    for number, item in enumerate(items):
        print(", " * bool(number) + line_end + write_json(item, json.dumps), end="")
    print("]}")


def at_terminal() -> bool:
    return standard_input().isatty() and sys.stdout.isatty()


@contextmanager
def summary_on_error(as_json: bool) -> Iterator[None]:
    """With `--json`, print the usual object also when no invocation got to start."""
    try:
        yield
    except WorkbenchError as error:
        if as_json:
            from workbench.core.events import Failure
            from workbench.core.invocation import Invocation

            print_json(
                Invocation.unstarted(Failure(error.code, str(error))).summary()
                | {"id": None, "seconds": None}
            )
        raise


def exit_status(invocation: Invocation, error: BaseException | None = None) -> int:
    if invocation.status == "cancelled":
        return 130
    if isinstance(error, UsageError):
        return 2
    return 0 if invocation.status == "ok" and not invocation.incomplete else 1
