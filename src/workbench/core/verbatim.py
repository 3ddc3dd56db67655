"""What another program sent, in its protocol's own words, kept beside our neutral reading of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from workbench.core.jsondata import Json, JsonObject

_SAME = "$same"


@dataclass(frozen=True)
class VerbatimItems:
    """The items of a request's history that a message was read from.

    Where one item holds several messages, the first has the item and the others have none.
    """

    api: str
    items: list[JsonObject] = field(hash=False)


@dataclass(frozen=True)
class HeldHistory:
    """The messages that a request did not send, because it points at the server's copy of them."""

    count: int
    digest: str
    root: JsonObject = field(default_factory=dict, hash=False)
    """The keys that point at what came before those messages, which the trace has not seen."""


@dataclass(frozen=True)
class VerbatimBody:
    """The body of a request, without its credentials and without the items of its history."""

    api: str
    body: JsonObject = field(hash=False)
    model: str = ""
    stream: bool = False
    origin: str | None = None
    held: HeldHistory | None = None
    headers: dict[str, str] = field(default_factory=dict, hash=False)
    """Those that are part of what was asked, as `anthropic-beta` is."""
    cleared: Mapping[str, str] | None = field(default=None, compare=False, repr=False)
    """Set once the user lets it be sent again: its credentials, by place. It is never stored."""


def abbreviate(data: Json, known: Mapping[str, Json]) -> Json:
    """Put `{"$same": NAME}` in the place of each `known` value, which is stored elsewhere."""
    texts = {value: name for name, value in reversed([*known.items()]) if type(value) is str}
    objects = [(name, value) for name, value in known.items() if type(value) is dict and value]

    def walk(value: Json, key: str) -> Json:
        if type(value) is str:
            is_content = value and key not in ("role", "type") and value in texts
            return {_SAME: texts[value]} if is_content else value
        if type(value) is list:
            return [walk(item, key) for item in value]
        if type(value) is not dict:
            return value
        # Python takes 1 for true and minds no order of keys. A model that reads a schema does.
        same = (name for name, other in objects if other == value and repr(other) == repr(value))
        if name := next(same, None):
            return {_SAME: name}
        inside = {name: walk(item, name) for name, item in value.items()}
        return {_SAME: inside} if list(value) == [_SAME] else inside

    return walk(data, "")


def expand(data: Json, known: Mapping[str, Json]) -> Json:
    """Undo `abbreviate`. A name that is not known raises KeyError."""
    if type(data) is list:
        return [expand(item, known) for item in data]
    if type(data) is not dict:
        return data
    if len(data) == 1 and _SAME in data and type(data := data[_SAME]) is not dict:
        return known[str(data)]
    return {key: expand(item, known) for key, item in data.items()}
