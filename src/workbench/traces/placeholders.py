"""Placeholders for sensitive values: a value that is found in one text is replaced in all.

A placeholder has the form of what it stands for, so that guardrails and tool schemas treat it
alike, and a trace that holds it still replays.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import count, takewhile
from urllib.parse import quote

from workbench.core.jsondata import Json
from workbench.core.sensitive import KINDS, find_sensitive, is_iban, passes_luhn

_NAMED = "named text"
_PLACEHOLDER = re.compile(
    r"sk-redacted\d{12}|99900\d{7}|redacted\d+@example\.com|\+1 555 \d{7}|900-\d\d-\d{4}"
    r"|198\.18\.\d+\.\d+|40{9}\d{6}|GB\d\dXXXX\d{14}"
)
_SHORT = 4  # a shorter secret is only replaced where its name stands before it
_LONG = 8  # a shorter one is only replaced as a whole word
_WORD_START = re.compile(r"(?<![A-Za-z0-9])|(?<=\\[nrt])")
_WORD_END = re.compile(r"(?![A-Za-z0-9])")


class Placeholders:
    """First `learn` all the texts, and then `hide` each. What `spared` holds is not replaced."""

    def __init__(
        self, kinds: Collection[str] = KINDS, also: Sequence[str] = (), spared: str = ""
    ) -> None:
        self.found: dict[str, str] = {}
        """The kind of each value."""
        self._kinds = kinds
        self._named = [re.compile(re.escape(text), re.IGNORECASE) for text in also if text.strip()]
        self._spared = spared
        self._learnt: set[str] = set()
        self._taken: set[str] = set()
        self._table: _Table | None = None

    def learn(self, text: str) -> None:
        if text in self._learnt:
            return
        self._learnt.add(text)
        plain = decoded(text)
        for start, end, kind in find_sensitive(plain):
            if _PLACEHOLDER.fullmatch(value := plain[start:end]):
                self._taken.add(value)
            elif kind in self._kinds and (kind == "secret" or value not in self._spared):
                self.found.setdefault(value, kind)
        for name in self._named:
            self.found.update({v: self.found.get(v, _NAMED) for v in name.findall(plain)})

    def learn_data(self, value: Json, key: str = "") -> None:
        """A password may be known only by the key that it stands under."""
        if isinstance(value, dict):
            for name, item in value.items():
                self.learn(name)
                self.learn_data(item, name)
        elif isinstance(value, list | tuple):
            for item in value:
                self.learn_data(item, key)
        elif isinstance(value, str) or (type(value) is int and value >= 1000):
            self.learn(text := str(value))
            if len(text) <= 4096 and _tells_what_follows(key):
                self.learn(f'"{key}": "{text}"')

    @property
    def counts(self) -> Counter[str]:
        """How many different values of each kind there are."""
        return Counter({_key(value, kind): kind for value, kind in self.found.items()}.values())

    def hide(self, text: str) -> str:
        if not self.found:
            return text
        self._table = self._table or _Table(self.found, self._taken)
        return self._table.applied(text)


class _Table:
    """Looks values up by how they begin, so that many of them take no longer than a few."""

    def __init__(self, found: dict[str, str], taken: Collection[str]) -> None:
        numbers = {kind: count(1) for kind in found.values()}
        by_key: dict[str, str] = {}
        self._forms: dict[str, str] = {}
        self._short: dict[str, str] = {}
        self._words: set[str] = set()
        self._heads: dict[str, str] = {}
        for value, kind in found.items():
            if (key := _key(value, kind)) not in by_key:
                fresh = (_placeholder(kind, number, value) for number in numbers[kind])
                by_key[key] = next(one for one in fresh if one not in taken)
            if kind == "secret" and len(value) < _LONG:
                self._short[value] = by_key[key]
                self._words.add(value)
                if len(value) < _SHORT:
                    continue
            elif kind == "secret":
                self._heads[value[:_LONG]] = value
            escaped = (json.dumps(value, ensure_ascii=flag)[1:-1] for flag in (True, False))
            forms = (value, *escaped, quote(value, safe="", errors="replace"))
            self._forms.update(dict.fromkeys(forms, by_key[key]))
        self._width = min([_SHORT, *map(len, self._forms)])
        self._lengths: dict[str, set[int]] = {}
        for form in self._forms:
            self._lengths.setdefault(form[: self._width], set()).add(len(form))

    def applied(self, text: str) -> str:
        if any(value in text for value in self._short):
            spans = ((start, end, text[start:end]) for start, end, _ in find_sensitive(text))
            text = spliced(text, ((a, b, self._short.get(value, value)) for a, b, value in spans))
        return spliced(text, self._places(text))

    def _places(self, text: str) -> Iterator[tuple[int, int, str]]:
        width, lengths, position = self._width, self._lengths, 0
        for start in range(len(text)):
            is_candidate = text[start : start + width] in lengths and start >= position
            if is_candidate and (place := self._at(text, start)):
                position = place[1]
                yield place

    def _at(self, text: str, start: int) -> tuple[int, int, str] | None:
        for length in sorted(self._lengths[text[start : start + self._width]], reverse=True):
            form = text[start : start + length]
            end = start + len(form)
            if form in self._forms and (
                form not in self._words
                or (_WORD_START.match(text, start) and _WORD_END.match(text, end))
            ):
                return start, end, self._forms[form]
        # A message or a cancelled stream may have cut a secret short.
        if whole := self._heads.get(text[start : start + _LONG]):
            same = map(str.__eq__, whole, text[start : start + len(whole)])
            end = start + sum(takewhile(bool, same))
            is_cut = text.startswith(("…", "..."), end) or (end == len(text) and start > 0)
            if is_cut:
                return start, end, self._forms[whole]
        return None


def spliced(text: str, changes: Iterator[tuple[int, int, str]]) -> str:
    parts, position = [], 0
    for start, end, new in changes:
        parts += [text[position:start], new]
        position = end
    return "".join(parts) + text[position:]


def decoded(text: str) -> str:
    """Arguments and results are JSON within a string, whose escapes would mislead a pattern."""
    try:
        return _unescaped(json.loads(text)) if text.startswith(("{", "[")) else text
    except (ValueError, RecursionError):
        return text


@lru_cache(maxsize=1024)
def _tells_what_follows(key: str) -> bool:
    samples = ("Ab1cD2eF3gH4iJ5kL6", "a=b", "1234567890")
    return any(find_sensitive(f'"{key}": "{sample}"') for sample in samples)


def _unescaped(value: Json) -> str:
    if isinstance(value, dict):
        return "\n".join(f'"{key}": {_unescaped(item)}' for key, item in value.items())
    if isinstance(value, list):
        return ",\n".join(map(_unescaped, value))
    return f"'{value}'" if isinstance(value, str) and _has_only_quotes(value) else f'"{value}"'


def _has_only_quotes(text: str) -> bool:
    return '"' in text and "'" not in text


def _key(value: str, kind: str) -> str:
    return value.casefold() if kind in (_NAMED, "email") else value


def _placeholder(kind: str, number: int, value: str) -> str:
    match kind:
        case "secret" if value.isdecimal():  # in JSON it may stand without quotes
            return f"99900{number:07}"
        case "secret":
            return f"sk-redacted{number:012}"
        case "email":
            return f"redacted{number}@example.com"
        case "phone":
            return f"+1 555 {number:07}"
        case "ssn":
            return f"900-{number // 10_000 % 100:02}-{number % 10_000:04}"
        case "ip":
            return f"198.18.{number // 256 % 256}.{number % 256}"
        case "card":
            return next(filter(passes_luhn, (f"4{number:014}{check}" for check in range(10))))
        case "iban":
            return next(
                filter(is_iban, (f"GB{check:02}XXXX{number:014}" for check in range(2, 99)))
            )
    return f"[redacted {number}]"
