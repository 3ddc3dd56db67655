"""The keys that this process knows, so that they can be kept out of whatever it writes."""

from __future__ import annotations

import json
import re
from base64 import b64encode
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from urllib.parse import quote, quote_plus
from weakref import WeakKeyDictionary

from workbench.core import forks
from workbench.core.keyforms import find_in_request, is_dummy, may_be_ordinary

PLACEHOLDER = "[secret]"
ENCODED_PLACEHOLDER = b64encode(b"[secret] ").decode()
"""Stands for a key inside base64, such as an attachment's, which has to stay base64."""

_FEW_FORMS = 24  # up to here, looking for each is quicker than the index
_RECENT_KEYS = 2048


class _Index:
    """Texts to find, each with its mask. Readers take no lock, so it only ever grows."""

    def __init__(self, head: int) -> None:
        self.masks: dict[str, str] = {}
        self._head = head
        self._heads: set[str] = set()
        self._sorted: list[str] = []
        self._alphabet: set[str] = set()
        self._firsts: set[str] = set()
        self._shortest = self._longest = 0
        self._runs = ""

    def add(self, masks: Mapping[str, str]) -> None:
        forms = [form for form in masks if len(form) >= self._head and form not in self.masks]
        for form, mask in masks.items():
            if self.masks.get(form) != PLACEHOLDER:  # a login is a key, and the base64 of another
                self.masks[form] = mask
        if not forms:
            return
        self._heads.update(form[: self._head] for form in forms)
        self._firsts.update(form[0] for form in forms)
        self._alphabet.update(*forms)
        self._longest = max(self._longest, *map(len, forms))
        self._shortest = min(self._shortest or self._longest, *map(len, forms))
        self._runs = f"[{re.escape(''.join(sorted(self._alphabet)))}]{{{self._shortest},}}"
        ordered = self._sorted.copy()
        for form in sorted(forms):
            ordered.insert(bisect_right(ordered, form), form)
        self._sorted = ordered

    def find(self, text: str) -> list[tuple[int, int]]:
        """Return where they stand, in order. Of two that start together, the longer counts."""
        forms, head, heads = self._sorted, self._head, self._heads
        if len(text) < self._shortest or not forms:
            return []
        if len(forms) <= _FEW_FORMS:
            if not (present := list(filter(text.__contains__, forms))):
                return []
            starts = sorted({at for form in present for at in _starts(form, text)})
        else:
            starts = [
                at
                for run in re.finditer(self._runs, text)
                for at in range(run.start(), run.end() - head + 1)
                if text[at : at + head] in heads
            ]
        spans: list[tuple[int, int]] = []
        for start in starts:
            if not spans or start >= spans[-1][1]:
                rest = text[start : start + self._longest]
                while (before := bisect_right(forms, rest)) and rest != forms[before - 1]:
                    rest = rest[: shared_length(rest, forms[before - 1])]
                if before:
                    spans.append((start, start + len(rest)))
        return spans

    def open_end(self, text: str) -> int:
        """Return where an ending begins that more text could make one of them."""
        forms, firsts = self._sorted, self._firsts
        for at in range(max(0, len(text) - self._longest), len(text)):
            if text[at] in firsts:
                after = bisect_right(forms, ending := text[at:])
                if after < len(forms) and forms[after].startswith(ending):
                    return at
        return len(text)

    def masked(self, text: str, spans: list[tuple[int, int]]) -> str:
        return _replaced(text, spans, self.masks.__getitem__)


class _Known:
    """A key is forgotten only once its holders are gone and thousands of others have come since."""

    def __init__(self) -> None:
        self.indexes = _Index(8), _Index(3)
        """What is hidden everywhere, and what is hidden in errors only."""
        self._lock = forks.Lock()
        self._holders: WeakKeyDictionary[object, set[str]] = WeakKeyDictionary()
        self._keys: dict[str, None] = {}  # the latest last
        self._limit = 2 * _RECENT_KEYS

    def add(self, key: str, holder: object) -> None:
        with self._lock:
            self._holders.setdefault(self if holder is None else holder, set()).add(key)
            if self._keys.pop(key, True):
                self.indexes[may_be_ordinary(key)].add(_forms(key))
            self._keys[key] = None
            if len(self._keys) > self._limit:
                self._forget_old()

    def _forget_old(self) -> None:
        kept = set(list(self._keys)[-_RECENT_KEYS:]).union(*self._holders.values())
        self._keys = {key: None for key in self._keys if key in kept}
        self._limit = len(self._keys) + max(_RECENT_KEYS, len(self._keys) // 2)
        masks: tuple[dict[str, str], dict[str, str]] = {}, {}
        for key in self._keys:
            masks[may_be_ordinary(key)].update(_forms(key))
        indexes = _Index(8), _Index(3)
        for index, forms in zip(indexes, masks, strict=True):
            index.add(forms)
        self.indexes = indexes


_known = _Known()


def register_secret(value: str, holder: object = None) -> None:
    """Hide `value` from now on: for good, or at least as long as `holder` lives.

    A dummy key is never hidden. One that may also be ordinary text is hidden in errors only.
    """
    if value and not is_dummy(value):
        _known.add(value, holder)


def redact(text: str) -> str:
    index = _known.indexes[0]
    spans = index.find(text)
    return index.masked(text, spans) if spans else text


def redact_error(text: str) -> str:
    """Return an error's text without any known key, or anything with the form of a credential."""
    from workbench.core.sensitive import find_sensitive

    text, index = redact(text), _known.indexes[1]
    text = index.masked(text, [span for span in index.find(text) if _is_whole_word(text, *span)])
    spans = [(start, end) for start, end, kind in find_sensitive(text) if kind == "secret"]
    merged: list[tuple[int, int]] = []
    for start, end in sorted([*spans, *find_in_request(text)]):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        elif text[start - 1 : end + 1] != PLACEHOLDER:
            merged.append((start, end))
    return _replaced(text, merged, lambda _: PLACEHOLDER)


class StreamRedactor:
    """Redacts text that arrives in pieces, by holding back an ending that may begin a secret."""

    def __init__(self) -> None:
        self._held = ""

    def feed(self, piece: str) -> str:
        index = _known.indexes[0]
        if not index.masks:
            return piece
        text = self._held + piece
        cut = index.open_end(text)
        if spans := index.find(text):
            cut = next((start for start, end in spans if start < cut < end), cut)
            self._held = text[cut:]
            return index.masked(text[:cut], [span for span in spans if span[1] <= cut])
        self._held = text[cut:]
        return text[:cut]

    def flush(self) -> str:
        held, self._held = self._held, ""
        return redact(held)


def shared_length(one: str, other: str) -> int:
    """Return for how many characters two texts begin alike."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(one), len(other)))


def _forms(key: str) -> dict[str, str]:
    """Return the spellings of `key` in JSON, in a URL and in base64, each with its mask."""
    escaped, data = json.dumps(key)[1:-1], key.encode(errors="replace")
    spellings = {key, escaped, json.dumps(escaped)[1:-1], escaped.replace("/", "\\/")}
    for quoted in (quote(data), quote(data, safe=""), quote_plus(data)):
        spellings |= {quoted, re.sub("%..", lambda found: found[0].lower(), quoted)}
    if may_be_ordinary(key):
        spellings |= {b64encode(data).decode(), b64encode(data + b":").decode()}
        return dict.fromkeys(spellings, PLACEHOLDER)
    masks = {}
    for skip in range(3):  # base64 takes three bytes at a time, and the key may start at any
        groups = data[skip : skip + (len(data) - skip) // 3 * 3]
        for signs in (b"+/", b"-_"):
            masks[b64encode(groups, signs).decode()] = ENCODED_PLACEHOLDER
    return masks | dict.fromkeys(spellings, PLACEHOLDER)


def _replaced(text: str, spans: list[tuple[int, int]], mask: Callable[[str], str]) -> str:
    parts: list[str] = []
    done = 0
    for start, end in spans:
        parts += text[done:start], mask(text[start:end])
        done = end
    return "".join([*parts, text[done:]])


def _starts(form: str, text: str) -> Iterator[int]:
    at = -1
    while (at := text.find(form, at + 1)) != -1:
        yield at


def _is_whole_word(text: str, start: int, end: int) -> bool:
    before = text[max(0, start - 3) : start]
    is_joined = before[-1:].isalnum() and not re.search(r"(%\w\w|\\[nrt])$", before)
    is_in_mask = text[start - 1 : end + 1] == PLACEHOLDER
    return not (is_joined or is_in_mask or text[end : end + 1].isalnum())
