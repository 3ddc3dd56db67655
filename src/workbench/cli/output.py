"""What commands print for programs to read, and the status that they end with."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import TYPE_CHECKING

from workbench.core.errors import UsageError, WorkbenchError
from workbench.core.secrets import redact_error
from workbench.storage.stdin import standard_input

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
def json_on_error(
    as_json: bool,
    empty: Callable[[], dict[str, object]] = dict,
    hide: Callable[[str], str] = redact_error,
) -> Iterator[None]:
    """With `--json`, print the command's usual keys, empty, beside an error that ends it."""
    try:
        yield
    except WorkbenchError as error:
        if as_json:
            failure = {"code": error.code, "message": hide(str(error))}
            print_json(empty() | {"error": failure})
        raise


def summary_on_error(as_json: bool) -> AbstractContextManager[None]:
    """For a command that prints an invocation's summary, when none got to start."""

    def empty() -> dict[str, object]:
        from workbench.core.events import Failure
        from workbench.core.invocation import Invocation

        return Invocation.unstarted(Failure("", "")).summary() | {"id": None, "seconds": None}

    return json_on_error(as_json, empty)


def exit_status(invocation: Invocation, error: BaseException | None = None) -> int:
    if invocation.status == "cancelled":
        return 130
    if isinstance(error, UsageError):
        return 2
    return 0 if invocation.status == "ok" and not invocation.incomplete else 1
