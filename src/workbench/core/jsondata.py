"""JSON values, and how Python values become them."""

import dataclasses
import hashlib
import json
import math
import re
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, NoReturn, TypeAlias

from msgspec import Meta

Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Any]
# What a file may hold in a field. Beyond these bounds, sums and formats would overflow.
Count: TypeAlias = Annotated[int, Meta(ge=0, le=10**15)]
Amount: TypeAlias = Annotated[float, Meta(ge=0, le=1e15)]
Number: TypeAlias = Annotated[float, Meta(ge=-1e300, le=1e300)]
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode
_EMPTY: tuple[Json, ...] = ([], {})
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+(?=>)")


class DataError(ValueError):
    """JSON data is not what its place needs. The way to it is added as the error rises."""

    def __init__(self, problem: str, *path: str | int) -> None:
        super().__init__(problem)
        self.path = path

    def within(self, *keys: str | int) -> "DataError":
        self.path = (*keys, *self.path)
        return self

    def __str__(self) -> str:
        place = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.path)
        return f"{place.lstrip('.') or 'it'} {self.args[0]}"


def to_json(value: object) -> Json:
    """Return `value` as plain JSON data. What has no JSON form becomes its `repr`.

    A set is sorted and an object's address is left out, since those change from run to run.
    """
    if type(value) is dict and all(type(key) is str for key in value):
        return {key: _data_or_repr(item) for key, item in value.items()}
    return _data_or_repr(value)


def text_or_json(value: object) -> str:
    """Write a value for a model: a string as it is, and anything else as JSON."""
    data = to_json(value)
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)


def _data_or_repr(value: object) -> Json:
    try:
        return _data(value)
    except RecursionError:  # it holds itself
        return _repr(value)


def _data(value: Any) -> Json:
    """Go through containers here, since pydantic would use up an iterator in one."""
    kind = type(value)
    if value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value)):
        return value
    if kind in (list, tuple):
        return [_data(item) for item in value]
    if kind in (set, frozenset):
        return sorted(map(_data, value), key=repr)
    if kind is dict:
        made = {key: _data(item) for key, item in value.items()}
        return made if all(type(key) is str for key in made) else _serialised(made)
    if hasattr(value, "__next__"):
        return _repr(value)
    if dataclasses.is_dataclass(kind) and not hasattr(kind, "__pydantic_serializer__"):
        names = (field.name for field in dataclasses.fields(value))
        return {name: _data(getattr(value, name, None)) for name in names}
    return with_sets_ordered(_serialised(value), value, lambda data, _: sorted(data, key=repr))


def _serialised(value: object) -> Json:
    from pydantic_core import to_jsonable_python

    try:
        return to_jsonable_python(
            value, fallback=_repr, bytes_mode="base64", inf_nan_mode="strings"
        )
    except (TypeError, ValueError):
        return _repr(value)


def with_sets_ordered(
    data: Json, value: Any, order: Callable[[list[Json], list[Any]], list[Json]]
) -> Json:
    """`data` is what pydantic made of `value`. `order` gets a set's data and its members."""
    within = partial(with_sets_ordered, order=order)
    match data, value:
        case list(), set() | frozenset() if len(data) == len(value):
            return order(list(map(within, data, value)), list(value))
        case list(), set() | frozenset():
            return sorted(data, key=repr)
        case list(), list() | tuple() if len(data) == len(value):
            return list(map(within, data, value))
        case dict(), dict() if len(data) == len(value):
            return dict(zip(data, map(within, data.values(), value.values()), strict=True))
        case dict(), _:
            fields = getattr(type(value), "__pydantic_fields__", {}).items()
            names = {field.serialization_alias: name for name, field in fields}
            return {
                key: within(item, getattr(value, names.get(key) or key, None))
                for key, item in data.items()
            }
    return data


def _repr(value: object) -> str:
    return _ADDRESS.sub("", repr(value))


def refuse_constant(name: str) -> NoReturn:
    """As `parse_constant`, keeps Python's parser from taking NaN and Infinity."""
    raise ValueError(f"{name} is not a JSON number")


_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def digest(data: Json) -> str:
    """Return a short hash of JSON data that does not depend on the order of its keys."""
    return hashlib.blake2b(_canonical(data).encode(), digest_size=10).hexdigest()


def without_blanks(**fields: Json) -> JsonObject:
    """Return the fields that are neither None nor an empty list or object."""
    return {k: value for k, value in fields.items() if value is not None and value not in _EMPTY}


def is_deeper(value: Json, limit: int) -> bool:
    containers = (dict, list, tuple)
    level = [value] if type(value) in containers else []
    for _ in range(limit):
        if not level:
            break
        level = [
            item
            for container in level
            for item in (container.values() if type(container) is dict else container)
            if type(item) in containers
        ]
    return bool(level)
