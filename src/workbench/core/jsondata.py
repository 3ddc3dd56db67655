"""JSON values, and how Python values become them."""

import hashlib
import json
import re
from typing import Annotated, Any, NoReturn, TypeAlias, cast

from msgspec import Meta

Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Any]
# What a file may hold in a field. Beyond these bounds, sums and formats would overflow.
Count: TypeAlias = Annotated[int, Meta(ge=0, le=10**15)]
Amount: TypeAlias = Annotated[float, Meta(ge=0, le=1e15)]
Number: TypeAlias = Annotated[float, Meta(ge=-1e300, le=1e300)]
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
    if value is None or type(value) in (str, int, bool):
        return value
    if type(value) is dict and all(type(key) is str for key in value):
        return {key: to_json(item) for key, item in value.items()}
    if type(value) in (set, frozenset):
        return sorted(map(to_json, cast(set[object], value)), key=repr)

    from pydantic_core import to_jsonable_python

    if hasattr(value, "__next__"):  # serialising an iterator would use it up
        return _repr(value)
    try:
        return to_jsonable_python(
            value, fallback=_repr, bytes_mode="base64", inf_nan_mode="strings"
        )
    except (TypeError, ValueError, RecursionError):
        return _repr(value)


def _repr(value: object) -> str:
    return _ADDRESS.sub("", repr(value))


def refuse_constant(name: str) -> NoReturn:
    """As `parse_constant`, keeps Python's parser from taking NaN and Infinity."""
    raise ValueError(f"{name} is not a JSON number")


def digest(data: Json) -> str:
    """Return a short hash of JSON data that does not depend on the order of its keys."""
    canonical = json.dumps(data, sort_keys=True, separators=(",", ":"))
    return hashlib.blake2b(canonical.encode(), digest_size=10).hexdigest()


def without_blanks(**fields: Json) -> JsonObject:
    """Return the fields that are neither None nor an empty list or object."""
    return {key: value for key, value in fields.items() if value not in (None, [], {})}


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
