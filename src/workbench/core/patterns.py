"""The user's regular expressions. They are written as for `re`, whose searches nothing can stop."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from workbench.core.errors import UsageError
from workbench.core.text import one_line

if TYPE_CHECKING:
    import regex

SECONDS = 2
_MOST_REPEATS = 100_000  # `regex` writes a fixed count out in memory
# To `regex`, {e} asks for a fuzzy match and [:alpha:] names a class. To `re` both are plain text.
_READ_OTHERWISE = r"\\N\{[^}]*\}|\\.|\{(?P<least>\d*),?\d*\}|(?P<sign>\{|(?<=\[):)"


class UserPattern:
    """Raises ValueError for what is not a regular expression."""

    def __init__(self, text: str, flags: int = 0) -> None:
        try:
            re.compile(text, flags)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(str(error)) from None
        self.text, self._flags = text, re.RegexFlag(flags)
        self._plain = re.sub(_READ_OTHERWISE, _as_re_reads_it, text, flags=re.DOTALL)

    def is_found_in(self, text: str) -> bool:
        with self._in_time():
            return self._compiled.search(text, concurrent=True, timeout=SECONDS) is not None

    def removed_from(self, text: str) -> str:
        with self._in_time():
            return self._compiled.sub("", text, concurrent=True, timeout=SECONDS)

    @cached_property
    def _compiled(self) -> regex.Pattern[str]:
        import regex

        flags = sum(getattr(regex, str(flag.name)) for flag in self._flags)
        return regex.compile(self._plain, flags | regex.VERSION0)

    @contextmanager
    def _in_time(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise UsageError(
                f"The regular expression {one_line(self.text)} was stopped after {SECONDS} "
                "seconds. A repeat of something that can match in several ways, as in (\\w+\\s?)+, "
                "can take for ever. Write it so that each character matches in one way only.",
                code="slow_regex",
            ) from None


def _as_re_reads_it(found: re.Match[str]) -> str:
    if int(found["least"] or 0) > _MOST_REPEATS:
        raise ValueError(f"a repeat may ask for at most {_MOST_REPEATS:,}")
    return f"\\{found[0]}" if found["sign"] else found[0]


user_pattern = lru_cache(maxsize=512)(UserPattern)
