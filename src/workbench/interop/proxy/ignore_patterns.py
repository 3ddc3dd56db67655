"""Text that is left out when requests are compared, such as a time or an id."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache

from workbench.core.errors import UsageError
from workbench.core.patterns import UserPattern
from workbench.core.text import one_line
from workbench.traces.fingerprints import Mask

Patterns = tuple[str, ...]

_DAY = r"(Mon|Tue|Wed|Thu|Fri|Sat|Sun)"
_MONTH = r"(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
TIMES_AND_IDS: Patterns = (  # where two find the same text, the narrower comes first
    r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*",
    r"\d{4}-\d\d-\d\d",
    r"\d\d?[/.]\d\d?[/.]\d{4}",
    rf"\b{_MONTH} +\d\d?\b(, \d{{4}})?",
    rf"\b\d\d? {_MONTH} \d{{4}}",
    rf"\b{_DAY}([a-z]*day)?\b",
    r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?",
    r"\b1\d{9}(\d{3}){0,3}(\.\d+)?\b",
    r"(?<![0-9a-zA-Z])[0-9a-f]{8,}\b",
    r"\b(?=[\w-]*\d)(?=[\w-]*[a-zA-Z])[\w-]{20,64}\b",
)


def mask_of(patterns: Sequence[str]) -> Mask | None:
    """Return what takes out all that `patterns` find, or raise UsageError for a broken one."""
    compiled = list(map(_compiled, patterns))

    @lru_cache(maxsize=8192)  # each request repeats the texts of the last
    def mask(text: str) -> str:
        for pattern in compiled:
            text = pattern.removed_from(text)
        return text

    return mask if compiled else None


def fewest_patterns(given: Patterns, is_enough: Callable[[Patterns], bool]) -> Patterns:
    """Return the patterns for times and ids that must be added to `given`, if any would do."""
    needed = tuple(pattern for pattern in TIMES_AND_IDS if pattern not in given)
    if not is_enough(given + needed):
        return ()
    for pattern in reversed(needed):
        others = tuple(other for other in needed if other != pattern)
        needed = others if is_enough(given + others) else needed
    return needed


def _compiled(pattern: str) -> UserPattern:
    try:
        return UserPattern(pattern)
    except ValueError as error:
        shown = one_line(pattern, 80)
        raise UsageError(f"The pattern to ignore, {shown}, is not a regex: {error}.") from None
