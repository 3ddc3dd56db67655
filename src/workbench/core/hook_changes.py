"""What a hook changed, whether in a copy or in place."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from itertools import zip_longest
from typing import Any

from workbench.core.jsondata import Json, to_json
from workbench.core.notes import HookChange
from workbench.core.verbatim import VerbatimBody


@dataclass(frozen=True)
class _Record:
    kind: type
    fields: dict[str, Any]


def snapshot(value: Any, inside: tuple[int, ...] = ()) -> Any:
    """Return `value` as it is now, in a form that a later change to it does not reach."""
    if value is None or isinstance(value, str | bytes | int | BaseException):
        return value
    if isinstance(value, VerbatimBody):  # the call's own step holds it
        return None
    if id(value) in inside:
        return "…"
    inside = (*inside, id(value))
    if is_dataclass(value) and not isinstance(value, type):
        own = {f.name: snapshot(getattr(value, f.name, None), inside) for f in fields(value)}
        return _Record(type(value), own)
    if isinstance(value, Mapping):
        return {key: snapshot(item, inside) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [snapshot(item, inside) for item in value]
    return to_json(value)


def changes(before: Any, after: Any, path: str = "") -> Iterator[HookChange]:
    """Compare two snapshots."""
    if isinstance(before, _Record) and isinstance(after, _Record) and before.kind is after.kind:
        yield from changes(before.fields, after.fields, path)
    elif isinstance(before, dict) and isinstance(after, dict):
        for key in {**before, **after}:
            yield from changes(before.get(key), after.get(key), f"{path}.{key}")
    elif isinstance(before, list) and isinstance(after, list):
        # Leave out the common ending, so that one inserted message is one change.
        old, new = list(before), list(after)
        while old and new and old[-1] == new[-1]:
            del old[-1], new[-1]
        for index, pair in enumerate(zip_longest(old, new)):
            yield from changes(*pair, f"{path}[{index}]")
    elif before != after and (old_json := _json(before)) != (new_json := _json(after)):
        yield HookChange(path.removeprefix("."), old_json, new_json)


def _json(value: Any) -> Json:
    if isinstance(value, _Record):
        value = value.fields
    if isinstance(value, dict):
        return {str(key): _json(item) for key, item in value.items()}
    return list(map(_json, value)) if isinstance(value, list) else to_json(value)
