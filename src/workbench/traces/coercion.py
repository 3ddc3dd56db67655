"""Making odd values fit the format, so that whatever is written can be read again.

A user's own retriever, model or guardrail may give a line number as text, or an exception as a
message. That should not cost them the whole trace.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from workbench.core.jsondata import DataError, Json
from workbench.traces.format import MistypedError, checked
from workbench.traces.jsontext import write_json

_CONVERSIONS: dict[str, Callable[[Json], Json]] = {
    "str": lambda value: json.dumps(value) if isinstance(value, dict | list) else str(value),
    "int": int,
    "float": float,
    "bool": bool,
}


def readable(value: Json, kind: Any) -> Json:
    """Return `value`, or a copy in which each part that does not fit is converted or left out."""
    if _fault(value, kind):
        value = json.loads(write_json(value))
        while (fault := _fault(value, kind)) and _coerce(value, fault):
            pass
    return value


def _fault(value: Json, kind: Any) -> DataError | None:
    try:
        checked(value, kind)
    except DataError as error:
        return error
    return None


def _coerce(whole: Json, fault: DataError) -> bool:
    """Change one part. When a required key is missing, that is the object which lacks it."""
    holder: Json = None
    key: str | int = ""
    part = whole
    for name in fault.path:
        if isinstance(part, dict) and name not in part:
            break
        holder, key, part = part, name, part[name]
    else:
        if holder is not None and part is not None and isinstance(fault, MistypedError):
            with suppress(KeyError, TypeError, ValueError, OverflowError):
                holder[key] = _CONVERSIONS[fault.wanted](part)
                return True
    if holder is not None:
        del holder[key]
    return holder is not None
