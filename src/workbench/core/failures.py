"""An exception as a trace records it, with the place in the user's code that raised it."""

from __future__ import annotations

import os
import traceback
from dataclasses import replace
from pathlib import PurePath

from workbench.core.errors import WorkbenchError
from workbench.core.events import Failure
from workbench.core.secrets import redact_error

_OURS = PurePath(__file__).parents[1]
_MOST_FRAMES = 20
_MOST_CAUSES = 5
_LONGEST_MESSAGE = 1000


class RecordedError(Exception):
    """A base of the errors that a recording raises again."""

    failure: Failure


def describe_failure(error: BaseException) -> Failure:
    code = error.code if isinstance(error, WorkbenchError) else "exception"
    name = type(error).__name__
    return Failure(code, redact_error(str(error)) or name, name)


def call_failure(error: BaseException) -> Failure:
    """Describe what a tool or a function raised, with the place in its code."""
    if isinstance(error, RecordedError):
        return error.failure
    if isinstance(error, WorkbenchError):
        return describe_failure(error)
    return replace(describe_failure(error), traceback=_traceback(error))


def _traceback(error: BaseException) -> str:
    """Return the traceback and those of its causes, with no folder outside the project named."""
    parts: list[str] = []
    current: BaseException | None = error
    while current is not None and len(parts) < _MOST_CAUSES:
        parts.insert(0, _one(current))
        context = None if current.__suppress_context__ else current.__context__
        current = current.__cause__ or context
    return "\n\nThat led to:\n".join(parts)


def _one(error: BaseException) -> str:
    frames: list[traceback.FrameSummary] = []
    for frame in traceback.extract_tb(error.__traceback__):
        frames = [] if PurePath(frame.filename).is_relative_to(_OURS) else [*frames, frame]
    lines = [
        f"{_short(frame.filename)}:{frame.lineno} in {frame.name}\n    {frame.line}".rstrip()
        for frame in frames[-_MOST_FRAMES:]
    ]
    message = redact_error(str(error))[:_LONGEST_MESSAGE]
    said = f"{type(error).__name__}: {message}" if message else type(error).__name__
    return "\n".join([*map(redact_error, lines), said])


def _short(file: str) -> str:
    path = PurePath(file)
    if path.is_relative_to(here := os.getcwd()) and "site-packages" not in path.parts:
        return path.relative_to(here).as_posix()
    return "/".join(path.parts[-2:])
