"""Typed reading of a document's values. Whatever is wrong is reported at its place."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

from workbench.core.errors import TemplateError, suggest
from workbench.core.jsondata import Json
from workbench.core.text import one_line
from workbench.prompts.documents import KeyPath, PromptDocument
from workbench.prompts.source import place

TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(frozen=True)
class Field:
    """One value of a document."""

    document: PromptDocument
    path: KeyPath
    value: Json

    def error(self, problem: str, *, code: str | None = None) -> TemplateError:
        return self.document.error_at(self.document.offset(self.path), problem, code=code)

    def must_be(self, kind: str) -> TemplateError:
        name = next((step for step in reversed(self.path) if isinstance(step, str)), "The file")
        kinds: dict[type, str] = {dict: "a group of keys", list: "a list"}
        found = kinds.get(type(self.value))
        return self.error(f"{name} must be {kind}, not {found or one_line(repr(self.value), 40)}.")

    def entries(self) -> dict[str, Field]:
        """Return the entries that have a value, by their keys as written."""
        if not isinstance(self.value, dict):
            raise self.must_be("keys with values")
        return {
            str(key): Field(self.document, (*self.path, str(key)), value)
            for key, value in self.value.items()
            if value is not None
        }

    def keys(self) -> dict[str, Field]:
        """Return the entries in snake case, since .NET and Java also write `maxTokens`."""
        return {_snake_case(key): field for key, field in self.entries().items()}

    def items(self) -> list[Field]:
        if not isinstance(self.value, list):
            raise self.must_be("a list")
        return [Field(self.document, (*self.path, n), item) for n, item in enumerate(self.value)]

    def text(self) -> str:
        if isinstance(self.value, str):
            return self.value
        if isinstance(self.value, dict | list) or self.value is None:
            raise self.must_be("text (put it in quotes)")
        return self.document.as_written(self.path) or str(self.value)

    def map(self, read: Callable[[Field], Json]) -> Json:
        """Return a list or a group with each value put through `read`, nulls included."""
        if isinstance(self.value, list):
            return [read(item) for item in self.items()]
        entries = self.entries()
        return {key: read(entries[key]) if key in entries else None for key in self.value}

    def texts(self) -> tuple[str, ...]:
        listed = self.items() if isinstance(self.value, list) else [self]
        return tuple(item.text() for item in listed)

    def truth(self) -> bool:
        if (truth := TRUTHS.get(str(self.value).lower())) is None:
            raise self.must_be("true or false")
        return truth

    def number(self, lowest: float = -math.inf, highest: float = math.inf) -> float:
        try:
            number = math.nan if isinstance(self.value, bool) else float(self.value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not math.isfinite(number):
            raise self.must_be("a number")
        if not lowest <= number <= highest:
            limit = f"at least {lowest:g}" if number < lowest else f"at most {highest:g}"
            raise self.must_be(limit)
        return number

    def whole_number(self, lowest: float = -math.inf) -> int:
        written = self.document.as_written(self.path) or str(self.value)
        if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}|0\d+|\d+(:\d+)+", written):
            # Other readers take 2.000 as 2 or 2,000, 0100 as 64, and 1:30 as 90.
            raise self.error(f"{written} can be read in two ways. Write it like 1500.")
        if not (number := self.number(lowest)).is_integer():
            raise self.must_be("a whole number")
        return self.value if isinstance(self.value, int) else int(number)

    def choice(self, *known: str) -> str:
        if self.text().lower() not in known:
            raise self.must_be(f"one of {', '.join(known)}")
        return self.text().lower()

    def unknown_key(self, known: Collection[str]) -> str:
        """Say, with its place, that this field's key is none of `known`."""
        document, key = self.document, str(self.path[-1])
        at = place(document.origin, document.text, document.offset(self.path, of_key=True))
        return f"{at}: The key {one_line(key, 40)!r} has no meaning here. {suggest(key, known)}"


def _snake_case(key: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", key.strip()).lower()
