"""Ids for function calls that have none. They pair a call with its result, and are never sent."""

from __future__ import annotations

import re

from workbench.core.jsondata import Json, JsonObject, digest

_MADE_UP = re.compile(r"auto-[0-9a-f]{8}")


def made_up_id(name: str, arguments: Json, taken: set[str]) -> str:
    """A call gets the same id in a reply and in the next request, which may be read apart."""
    seed = digest([name, arguments])
    while (id := f"auto-{seed[:8]}") in taken:
        seed = digest([seed, len(taken)])
    taken.add(id)
    return id


def id_field(id: str) -> JsonObject:
    return {"id": id} if id and not _MADE_UP.fullmatch(id) else {}
