"""What a template sees of a Python value: its members, its items, and whether it counts as true."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set, Sized
from dataclasses import fields, is_dataclass
from numbers import Number
from typing import Any

from workbench.prompts.values import JsonText, text_of

ABSENT: Any = object()


def data_of(value: object) -> object:
    return value.data if isinstance(value, JsonText) else value


def is_true(value: object) -> bool:
    value = data_of(value)
    return len(value) > 0 if isinstance(value, Sized) else bool(value) and value == value


def is_list(value: object) -> bool:
    """Whether its items go by position. A named tuple is a record."""
    value = data_of(value)
    is_other = isinstance(value, str | bytes | Mapping) or hasattr(value, "_fields")
    return isinstance(value, Collection | Iterator) and not is_other


def member(holder: object, key: object) -> object:
    """Return an entry, an item, a `length` or a public attribute. Methods are out of reach."""
    holder, name = data_of(holder), text_of(key)
    index = int(name) if name.isdecimal() and len(name) < 20 else None
    if isinstance(holder, Mapping):
        # A path's key is text, where the dict's may be a number. `in` adds to no defaultdict.
        keys = (name if isinstance(key, Sized) else key, name, name if index is None else index)
        return next((holder[one] for one in keys if one in holder), ABSENT)
    if holder is None or isinstance(holder, Iterator):
        return ABSENT
    if isinstance(holder, Collection) and (isinstance(holder, str) or is_list(holder)):
        if name == "length":
            return len(holder)
        if index is not None:
            items = holder if isinstance(holder, Sequence) else list(_in_order(holder))
            return items[index] if index < len(items) else ABSENT
    if name == "content" and hasattr(holder, "role") and not hasattr(holder, name):
        name = "text"  # Semantic Kernel's templates read a message's text as `content`
    found = ABSENT if name.startswith("_") else getattr(holder, name, ABSENT)
    return ABSENT if callable(found) else found


def entries(value: object) -> Iterable[tuple[Any, object]]:
    """Return what `#each` goes through: items by position, or members by name."""
    value = data_of(value)
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, Iterable) and is_list(value):
        return enumerate(_in_order(value))
    if isinstance(value, str | Number):
        return ()
    declared = [f.name for f in fields(value)] if is_dataclass(value) else None
    names = declared or getattr(value, "_fields", None) or getattr(value, "__dict__", ())
    return [(name, found) for name in names if (found := member(value, name)) is not ABSENT]


def _in_order(items: Iterable[object]) -> Iterable[object]:
    is_unordered = isinstance(items, Set) and not hasattr(items, "mapping")  # as dict.keys() has
    return sorted(items, key=text_of) if is_unordered else items
