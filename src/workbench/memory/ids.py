"""The text that a memory id is stored under, which is the same in every process."""

from __future__ import annotations

import json
from collections.abc import Hashable
from typing import Any

from workbench.core.errors import ArgumentError
from workbench.core.jsondata import Json, with_sets_ordered


def memory_key(memory_id: Hashable) -> str:
    """Return the text that an id is stored under. Ids of different types never share one."""
    kind = type(memory_id)
    if kind in (str, int):
        return json.dumps(memory_id)

    from pydantic_core import to_json

    try:
        text = to_json(memory_id)
    except ValueError:
        raise ArgumentError(
            f"A {kind.__qualname__} cannot be a memory id, as it has no lasting form. "
            "Use a string, a number, a UUID, or a tuple or frozen dataclass of those."
        ) from None
    data = json.loads(text)
    if (ordered := with_sets_ordered(data, memory_id, _in_lasting_order)) != data:
        text = to_json(ordered)
    return f"{kind.__qualname__}:{text.decode()}"


def _in_lasting_order(written: list[Json], members: list[Any]) -> list[Json]:
    """Numbers and UUIDs hash alike in every process, and stored keys have them in hash order."""
    from uuid import UUID

    if all(type(one) is int for one in members) or all(type(one) is UUID for one in members):
        by_member = dict(zip(members, written, strict=True))
        return [by_member[member] for member in frozenset(sorted(members))]
    return sorted(written, key=repr)
