"""The base of the typed fields of steps and notes, and how those become JSON data."""

from functools import cache
from typing import Any

from msgspec import NODEFAULT, Struct

from workbench.core.chat import ChatSettings, Usage
from workbench.core.decisions import Answer, Question
from workbench.core.jsondata import Json
from workbench.core.overrides import Overrides
from workbench.core.sources import Source

_SCALARS = frozenset({str, int, float, bool})
_TYPED_KEYS = frozenset({"messages", "request", "response", "sources"})


class Payload(Struct, frozen=True):
    """The typed fields of an event."""

    def fields(self) -> dict[str, Any]:
        """Return the fields that say something: those that are not at a blank default."""
        fields = {}
        for name, blank in _blanks(type(self)):
            if (value := getattr(self, name)) is not blank:
                fields[name] = value
        return fields

    def data(self) -> dict[str, Any]:
        """Return `fields` as JSON data, but for messages, requests, responses and sources."""
        data = self.fields()
        for name, value in data.items():
            if type(value) not in _SCALARS and name not in _TYPED_KEYS:
                data[name] = _plain(value)
        return data


@cache
def _blanks(kind: type[Payload]) -> tuple[tuple[str, object], ...]:
    """Pair each name with its default where that is blank, and else with what no field holds."""
    defaults = [NODEFAULT if default else default for default in kind.__struct_defaults__]
    required = [NODEFAULT] * (len(kind.__struct_fields__) - len(defaults))
    return tuple(zip(kind.__struct_fields__, required + defaults, strict=True))


def _plain(value: object) -> Json:
    if type(value) in _SCALARS:
        return value
    match value:
        case Payload():
            return {name: _plain(item) for name, item in value.fields().items()}
        case Usage() | ChatSettings() | Overrides() | Question() | Answer() | Source():
            return value.as_json()
        case tuple():
            return [_plain(item) for item in value]
        case dict() if isinstance(next(iter(value.values()), None), Answer):
            return {name: _plain(item) for name, item in value.items()}
    return value
