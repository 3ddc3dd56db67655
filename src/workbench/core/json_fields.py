"""Reading a server's JSON, in which any field may be missing, null or of another type."""

import math
import re

from workbench.core.jsondata import Json, JsonObject

_SURROGATE = re.compile("[\ud800-\udfff]")
_DEEPEST = 32


def as_text(value: Json) -> str:
    return value if type(value) is str else ""


def as_object(value: Json) -> JsonObject:
    return value if type(value) is dict else {}


def as_list(value: Json) -> list[Json]:
    return value if type(value) is list else []


def as_objects(value: Json) -> list[JsonObject]:
    """Return the objects in a list. A lone object counts as a list of one."""
    if type(value) is list:
        return [item for item in value if type(item) is dict]
    return [value] if type(value) is dict else []


def as_texts(value: Json) -> tuple[str, ...]:
    """Return the strings in a list that are not empty. A lone one counts as a list of one."""
    return tuple(filter(None, map(as_text, value if type(value) is list else [value])))


def as_count(value: Json) -> int | None:
    """Read a whole number that is not negative, also from `3.0` and `"3"`."""
    if type(value) is str and value.isdecimal() and len(value) < 16:
        return int(value)
    return int(value) if type(value) in (int, float) and 0 <= value < 1e15 else None


def as_number(value: Json) -> float | None:
    """Read a finite number."""
    return float(value) if type(value) in (int, float) and abs(value) < 1e300 else None


def whole_characters(text: str) -> str:
    """Join surrogate pairs that arrived in two pieces, and replace the halves left over."""
    if not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def storable(value: Json, depth: int = 0) -> Json:
    """Return `value` without what JSON in UTF-8 cannot hold, since it goes into traces as it is."""
    if type(value) is str:
        return whole_characters(value)
    if depth > _DEEPEST or (type(value) is float and not math.isfinite(value)):
        return None
    if type(value) is list:
        return [storable(item, depth + 1) for item in value]
    if type(value) is dict:
        return {whole_characters(key): storable(item, depth + 1) for key, item in value.items()}
    return value
