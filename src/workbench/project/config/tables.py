"""Tables of a TOML file, checked with errors that name the key and the fix.

Every command reads the config, and pydantic's import would add a third to a short one's time.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import FrozenInstanceError
from pathlib import Path
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    NamedTuple,
    Self,
    TypeVar,
    Union,
    dataclass_transform,
    get_args,
    get_origin,
    get_type_hints,
)

from workbench.core.errors import ConfigError, suggest

_REQUIRED = object()
_NAMES: dict[type, str] = {
    str: "text in quotes",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
}
_Keys = tuple[str | int, ...]
_key_types: dict[type, dict[str, Any]] = {}


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Table:
    """A frozen table whose keys are its annotated names. `parse_table` refuses any other."""

    DEFAULTS: ClassVar[dict[str, Any]] = {}
    """Every key, with its default."""

    def __init_subclass__(cls) -> None:
        inherited = (vars(base).get("DEFAULTS", {}) for base in reversed(cls.__mro__))
        own = {key: vars(cls).get(key, _REQUIRED) for key in cls.__annotations__}
        cls.DEFAULTS = {key: value for keys in (*inherited, own) for key, value in keys.items()}

    def __init__(self, **given: Any) -> None:
        defaults = self.DEFAULTS.items()
        fresh = {k: v.copy() if isinstance(v, list | dict) else v for k, v in defaults}
        vars(self).update(fresh, **given, _given=frozenset(given))

    @classmethod
    def key_types(cls) -> dict[str, Any]:
        if cls not in _key_types:
            _key_types[cls] = get_type_hints(cls, include_extras=True)
        return _key_types[cls]

    @classmethod
    def check_written(cls, data: Mapping[str, Any]) -> None:
        """Raise ValueError for what is wrong with the table before any key is read."""

    def check(self) -> None:
        """Raise ValueError for keys that do not go together."""

    @property
    def given(self) -> frozenset[str]:
        """The keys that were not left to their defaults."""
        keys: frozenset[str] = vars(self)["_given"]
        return keys

    def replace(self, **changes: Any) -> Self:
        """Return a copy with these values, which are not checked."""
        return type(self)(**{key: vars(self)[key] for key in self.given} | changes)

    def as_dict(self, *, given_only: bool = False) -> dict[str, Any]:
        """Return the keys that have a value, as plain data."""
        keys = (key for key in self.DEFAULTS if not given_only or key in self.given)
        values = vars(self)
        return {key: _plain(values[key], given_only) for key in keys if values[key] is not None}

    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError(name)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(self.given)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.as_dict()})"


def _plain(value: object, given_only: bool) -> object:
    if isinstance(value, Table):
        return value.as_dict(given_only=given_only)
    if isinstance(value, dict):
        return {key: _plain(item, given_only) for key, item in value.items()}
    return [_plain(item, given_only) for item in value] if isinstance(value, list) else value


class Before(NamedTuple):
    """In `Annotated`: makes the key's type of another way to write it, or raises ValueError."""

    read: Callable[[Any], Any]


class After(NamedTuple):
    """In `Annotated`: takes a value of the key's type and returns it, or raises ValueError."""

    check: Callable[[Any], Any]


class Limits(NamedTuple):
    """In `Annotated`. A `strict` value has the very type, where others may be `"5"` or `5.0`."""

    ge: float | None = None
    gt: float | None = None
    le: float | None = None
    finite: bool = False
    filled: bool = False
    pattern: str | None = None
    strict: bool = False

    def fault_of(self, value: Any) -> str | None:
        if self.finite and not math.isfinite(value):
            return "must be a number"
        if self.le is not None and not value <= self.le:
            return f"must be less than or equal to {self.le}"
        if self.ge is not None and not value >= self.ge:
            return f"must be greater than or equal to {self.ge}"
        if self.gt is not None and not value > self.gt:
            return f"must be greater than {self.gt}"
        if self.filled and not value:
            part = "character" if isinstance(value, str) else "item"
            return f"is empty. Give it at least 1 {part}, or remove it"
        if self.pattern and not re.fullmatch(self.pattern, value):
            return f"must match the pattern {self.pattern}"
        return None


Filled = Annotated[str, Limits(filled=True)]
T = TypeVar("T", bound=Table)


class _KeyFault(Exception):
    """What is wrong at a place, in words that stand before and after its name."""

    def __init__(self, at: _Keys, after: str, before: str = "") -> None:
        self.at, self.before, self.after = at, before, after


def parse_table(kind: type[T], data: object, file: Path | str, *at: str) -> T:
    """Check `data`, which stands under the keys `at` in `file`. No value appears in the error."""
    try:
        return _read_table(kind, data, ())
    except _KeyFault as fault:
        key = _dotted((*at, *_as_written(data, fault.at)))
        problem = fault.before + key + fault.after if key else fault.after.lstrip(": ")
        raise ConfigError(f"{file}: {problem}") from None


def _read_table(kind: type[T], data: object, at: _Keys) -> T:
    if isinstance(data, kind):
        return data
    if not isinstance(data, Mapping):
        raise _wrong(at, "must be a table")
    _asking(kind.check_written, data, at)
    values = {}
    for key, default in kind.DEFAULTS.items():
        if key in data:
            values[key] = _read(kind.key_types()[key], data[key], (*at, key))
        elif default is _REQUIRED:
            raise _wrong((*at, key), "is missing")
    for key in data:
        if key not in values:
            raise _KeyFault((*at, str(key)), f". {_offer(str(key), kind)}", "unknown key ")
    table = kind(**values)
    _asking(kind.check, table, at)
    return table


def _read(kind: Any, value: Any, at: _Keys) -> Any:
    if kind is Any or kind is type(value):
        return value
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _read_annotated(parts[0], parts[1:], value, at)
    if origin in (Union, UnionType):
        return _read(next((p for p in parts if _has_shape(p, value)), parts[0]), value, at)
    if origin is Literal:
        if value not in parts:
            raise _wrong(at, f"must be {', '.join(map(repr, parts[:-1]))} or {parts[-1]!r}")
        return value
    if origin is list:
        if not _has_shape(kind, value):
            raise _wrong(at, "must be a list in square brackets")
        return [_read(parts[0], item, (*at, index)) for index, item in enumerate(value)]
    if origin is dict:
        if not _has_shape(kind, value):
            raise _wrong(at, "must be a table")
        return {_read(str, k, at): _read(parts[1], v, (*at, k)) for k, v in value.items()}
    return _converted(kind, value, at) if kind in _NAMES else _read_table(kind, value, at)


def _read_annotated(kind: Any, rules: tuple[object, ...], value: Any, at: _Keys) -> Any:
    for rule in reversed(rules):
        if isinstance(rule, Before):
            value = _asking(rule.read, value, at)
        elif isinstance(rule, Limits) and rule.strict and type(value) is not kind:
            raise _wrong(at, f"must be {_NAMES[kind]}")
    value = _read(kind, value, at)
    for rule in rules:
        if isinstance(rule, After):
            value = _asking(rule.check, value, at)
        elif isinstance(rule, Limits) and (fault := rule.fault_of(value)):
            raise _wrong(at, fault)
    return value


def _has_shape(kind: Any, value: object) -> bool:
    """Whether `value` is meant as this member of a union. If it fits none, the first reports."""
    origin = get_origin(kind) or kind
    if origin is Annotated:
        return _has_shape(get_args(kind)[0], value)
    shapes: dict[object, Any] = {list: list | tuple, dict: Mapping, NoneType: NoneType}
    return isinstance(value, shapes[origin]) if origin in shapes else type(value) is origin


def _converted(kind: type, value: object, at: _Keys) -> object:
    """Read such as `"0.5"` for a number, or `"yes"` for true, by pydantic's rules."""
    with suppress(ValueError, OverflowError):
        if kind is float and type(value) is int:
            return float(value)
        from pydantic import TypeAdapter

        return TypeAdapter(kind).validate_python(value)
    raise _wrong(at, f"must be {_NAMES[kind]}")


def _asking(rule: Callable[[Any], Any], value: object, at: _Keys) -> Any:
    try:
        return rule(value)
    except ValueError as error:
        raise _KeyFault(at, f": {error}") from None


def _wrong(at: _Keys, fault: str) -> _KeyFault:
    return _KeyFault(at, f" {fault}.")


def _offer(key: str, owner: type[Table]) -> str:
    """Offer the same key in a table one level down, or else the nearest name."""
    for name, kind in owner.key_types().items():
        for part in get_args(kind) if isinstance(kind, UnionType) else (kind,):
            if key in getattr(part, "DEFAULTS", ()):
                return f"Did you mean '{name}.{key}'?"
    return suggest(key, owner.DEFAULTS)


def _as_written(data: object, at: _Keys) -> Iterator[str | int]:
    """Leave out the list and the table that a short form, such as one text, stands for."""
    for part in at:
        if isinstance(data, Mapping) and isinstance(part, str):
            data = data.get(part)
        elif isinstance(data, list) and isinstance(part, int) and part < len(data):
            data = data[part]
        else:
            continue
        yield part


def _dotted(path: _Keys) -> str:
    parts = (f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in path)
    return "".join(parts).removeprefix(".")
