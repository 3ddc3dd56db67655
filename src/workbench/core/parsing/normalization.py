"""Putting right what models write loosely, such as letter case, before a value is validated."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from types import NoneType
from typing import Any, Literal, TypeAlias, get_args, get_origin

from workbench.core.annotations import LocalTypes, type_adapter
from workbench.core.jsondata import Json, to_json
from workbench.core.parsing.json_search import Number
from workbench.core.parsing.kinds import (
    admits_none,
    alternatives,
    item_type,
    record_fields,
    takes_other_keys,
    unwrapped,
)
from workbench.core.text import caseless

Normalize: TypeAlias = Callable[[Json], Json]

_DECORATION = " \t\r\n\"'`*“”‘’"
_NOT_FINITE = re.compile(r"[+-]?(?:s?nan|inf|infinity)", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"[+-]?[\d.]+")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.000")
_GROUPED = re.compile(r"[+-]?\d{1,3}(?:,\d{3}){2,}(?:\.\d+)?|[+-]?\d{1,3}(?:,\d{3})+\.\d+")


class MisfitError(ValueError):
    """A value that validation would take, but only by giving it another meaning."""


def bare_word(text: str) -> str:
    """Return `text` without quotes, emphasis or a full stop around it."""
    return text.strip(_DECORATION).removesuffix(".").strip(_DECORATION)


def _folded(text: str) -> str:
    return caseless(bare_word(text)).replace("_", " ").replace("-", " ")


class Normalizers:
    """Makes the function that normalizes JSON data for a type. It leaves what it cannot."""

    def __init__(self, local: LocalTypes) -> None:
        self._local = local
        self._made: dict[int, tuple[Any, Normalize]] = {}

    def of(self, annotation: Any) -> Normalize:
        kind = unwrapped(annotation)[0]
        if id(kind) not in self._made:
            # A recursive type meets this stand-in while its own normalizer is being made.
            self._made[id(kind)] = kind, lambda data: self._made[id(kind)][1](data)
            self._made[id(kind)] = kind, self._make(kind)
        return self._made[id(kind)][1]

    def _make(self, kind: Any) -> Normalize:
        origin = get_origin(kind) or kind
        if len(members := alternatives(kind)) > 1:
            return self._union(members)
        if origin is Literal:
            return _choice(get_args(kind))
        if isinstance(kind, type) and issubclass(kind, Enum):
            return _choice(kind)
        if isinstance(kind, type) and kind in _SCALARS:
            return _SCALARS[kind]
        if (item := item_type(kind)) is not None:
            normalize_item = self.of(item)
            return lambda data: list(map(normalize_item, data)) if isinstance(data, list) else data
        if origin is tuple:
            return _tuple([self.of(part) for part in get_args(kind)])
        if origin in (dict, Mapping) and get_args(kind):
            return _mapping(*map(self.of, get_args(kind)))
        if fields := record_fields(kind, self._local):
            return self._record(fields, is_open=takes_other_keys(kind))
        return _as_it_is

    def _record(self, fields: Mapping[str, Any], *, is_open: bool) -> Normalize:
        normalizers = {name: self.of(hint) for name, hint in fields.items()}
        names = _unshared((_folded(name), name) for name in fields)
        never_none = {name for name, hint in fields.items() if not admits_none(hint)}

        def normalize(data: Json) -> Json:
            if not isinstance(data, dict):
                return data
            if data and not is_open and not any(k in fields or _folded(k) in names for k in data):
                # With a default for every field, any object at all would pass.
                raise MisfitError(f"it has none of the keys {', '.join(fields)}")
            normalized: dict[str, Json] = {}
            for key, value in data.items():
                name = key if key in normalizers else names.get(_folded(key)) or key
                if (name != key and name in data) or (value is None and name in never_none):
                    continue  # models write null for a field that they mean to leave out
                try:
                    value = normalizers.get(name, _as_it_is)(value)
                    if normalized.setdefault(name, value) != value:
                        raise MisfitError("it is given two values")
                except MisfitError as error:
                    raise MisfitError(f"{name}: {error}") from None
            return normalized

        return normalize

    def _union(self, members: tuple[Any, ...]) -> Normalize:
        kinds = [member for member in members if member is not NoneType]
        if len(kinds) == 1:
            present = self.of(kinds[0])
            return lambda data: None if data is None else present(data)
        takes_text = any(unwrapped(kind)[0] is str for kind in kinds)
        options = [(self.of(kind), type_adapter(kind, self._local)) for kind in kinds]

        def normalize(data: Json) -> Json:
            if data is None or (takes_text and isinstance(data, str)):
                return data
            fitting, misfit = [], None
            for normalize_option, adapter in options:
                try:
                    normalized = normalize_option(data)
                    adapter.validate_python(normalized)
                except MisfitError as error:
                    misfit = error
                except ValueError:
                    continue
                else:
                    fitting.append(normalized)
            if misfit and not fitting:
                raise misfit
            # Where a member takes the data untouched, the validator chooses among the members.
            return data if not fitting or data in fitting else fitting[0]

        return normalize


def _as_it_is(data: Json) -> Json:
    return data


def _tuple(normalizers: list[Normalize]) -> Normalize:
    def normalize(data: Json) -> Json:
        if not isinstance(data, list) or len(data) != len(normalizers):
            return data
        return [
            normalize_item(item) for normalize_item, item in zip(normalizers, data, strict=True)
        ]

    return normalize


def _mapping(normalize_key: Normalize, normalize_value: Normalize) -> Normalize:
    def normalize(data: Json) -> Json:
        if not isinstance(data, dict):
            return data
        normalized = {normalize_key(key): normalize_value(value) for key, value in data.items()}
        if len(normalized) < len(data):
            raise MisfitError("two of its keys mean the same")
        return normalized

    return normalize


def _choice(options: Iterable[Any]) -> Normalize:
    """An exact value wins over a name, and both win over another letter case."""
    values = [(option, to_json(option)) for option in options]
    exact = {option.name: value for option, value in values if isinstance(option, Enum)}
    exact |= {str(value): value for _, value in values}
    loose = _unshared((_folded(word), value) for word, value in exact.items())
    cased = _unshared((caseless(word), value) for word, value in exact.items())

    def normalize(data: Json) -> Json:
        if data is None or isinstance(data, list | dict):
            return data
        word = str(data)
        # An option may itself end in what looks like emphasis, as the grade A* does.
        for form in (word, word.strip().removesuffix("."), bare_word(word)):
            if form in exact:
                return exact[form]
            if caseless(form) in cased:
                return cased[caseless(form)]
        return loose.get(_folded(word), data)

    return normalize


def _unshared(pairs: Iterable[tuple[str, Json]]) -> dict[str, Json]:
    """Leave out each spelling that stands for two things."""
    found: dict[str, Json] = {}
    shared = {word for word, value in pairs if found.setdefault(word, value) != value}
    return {word: value for word, value in found.items() if word not in shared}


def _boolean(data: Json) -> Json:
    return bare_word(data).lower() if isinstance(data, str) else data


def _number(data: Json) -> Json:
    if isinstance(data, str):
        data = bare_word(data).replace("−", "-")
        # "1,234" alone is left to fail: in much of the world it is a little more than one.
        data = data.replace(",", "") if _GROUPED.fullmatch(data) else data
    if isinstance(data, bool) or _NOT_FINITE.fullmatch(str(data)):
        raise MisfitError(f"{str(data).lower()} is not a number")
    return data


def _exact_number(data: Json) -> Json:
    return data.digits if isinstance(data, Number) else _number(data)


def _whole_number(data: Json) -> Json:
    data = _exact_number(data)
    if _THOUSANDS.fullmatch(str(data)):
        raise MisfitError(f"{data} may be thousands or not. Write only digits")
    return data


def _moment(data: Json) -> Json:
    data = bare_word(data).upper() if isinstance(data, str) else data
    if _PLAIN_NUMBER.fullmatch(str(data)):  # it would be read as seconds since 1970
        raise MisfitError(f"{data} is not in ISO 8601 form")
    return data


_SCALARS: dict[type, Normalize] = {
    bool: _boolean,
    int: _whole_number,
    float: _number,
    Decimal: _exact_number,
    date: _moment,
    time: _moment,
    datetime: _moment,
}
