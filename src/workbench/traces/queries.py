"""Filters as people type them: a time such as `7d`, or a line such as `refund marked:bad`."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from datetime import date, datetime, timedelta
from typing import Any, get_args

from workbench.core.errors import UsageError
from workbench.core.text import one_line
from workbench.traces.listing import StoredStatus, TraceFilter

WHEN = "2026-03-31, 2026-03-31T14:00, today, yesterday, or an age such as 2h, 7d or 4w"
CHOICES: dict[str, tuple[str, ...]] = {
    "marked": ("bad", "good", "any"),
    "status": get_args(StoredStatus),
    "outcome": ("failed", "passed", "error"),
}
NAMED = ("tag", "tool", "model", "assistant", "conversation")

_UNITS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_KEYS = "|".join((*CHOICES, *NAMED, "since", "until"))
_TERM = re.compile(rf'(?:({_KEYS}):)?(?:"([^"]*)"?|(\S*))', re.IGNORECASE | re.ASCII)


def read_moment(option: str, text: str | None, *, end_of_day: bool = False) -> float | None:
    """Return a Unix time. Dates are local, and only in ISO form, which cannot be misread."""
    if text is None:
        return None
    word = text.strip().lower()
    if age := re.fullmatch(r"(\d{1,9}) ?([mhdw])", word):
        return time.time() - int(age[1]) * _UNITS[age[2]]
    if word in ("today", "yesterday"):
        word = str(date.today() - timedelta(days=word == "yesterday"))
    try:
        moment = datetime.fromisoformat(word.upper())
        is_day = len(word) <= len("2026-03-31")
        return (moment + timedelta(days=is_day and end_of_day)).timestamp()
    except (ValueError, OverflowError, OSError):
        raise UsageError(f"{option} cannot read {text!r}. Write {WHEN}.") from None


def read_query(line: str, conversation_id: Callable[[str], str]) -> TraceFilter:
    """Read words, "phrases" and KEY:VALUE filters, whose keys are the flags of `traces`."""
    words: list[str] = []
    tags: list[str] = []
    given: dict[str, Any] = {}
    for key, phrase, word in _TERM.findall(" ".join(line.split())):
        key, value = key.lower(), phrase or word
        if key and not value:
            raise UsageError(f"{key}: needs {_wanted(key)}.")
        if key in given:
            raise UsageError(f"{key}: is given twice. Keep one.")
        if key in CHOICES:
            if value.lower() not in CHOICES[key]:
                raise UsageError(f"{key}: needs {_wanted(key)}, not {one_line(value, 20)!r}.")
            given[key] = value.lower()
        elif key in ("since", "until"):
            given[key] = read_moment(f"{key}:", value, end_of_day=key == "until")
        elif key == "tag":
            tags.append(value)
        elif key:
            given[key] = conversation_id(value) if key == "conversation" else value
        elif value.strip():
            words.append(value)
    return TraceFilter(words=tuple(words), tags=tuple(tags), **given)


def _wanted(key: str) -> str:
    if key in CHOICES:
        return f"{', '.join(CHOICES[key][:-1])} or {CHOICES[key][-1]}"
    return "a name" if key in NAMED else WHEN
