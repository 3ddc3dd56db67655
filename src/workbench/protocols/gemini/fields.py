"""Google's JSON, in which each key may be written in camelCase or in snake_case."""

from __future__ import annotations

import re
from functools import lru_cache

from workbench.core.json_fields import as_object
from workbench.core.jsondata import Json, JsonObject


@lru_cache(maxsize=1024)
def camel(key: str) -> str:
    return re.sub(r"(?<=[a-z0-9])_([a-z])", lambda found: found[1].upper(), key)


def fields(value: Json) -> JsonObject:
    """Return an object with its own keys in camelCase, and without nulls, which mean "not set".

    It goes no deeper, because the keys of arguments and schemas are the user's.
    """
    return {camel(key): item for key, item in as_object(value).items() if item is not None}


def key_in(holder: JsonObject, name: str) -> str:
    """Return the key under which `holder` has the field `name`, or would get it."""
    return next((key for key in holder if camel(key) == camel(name)), name)
