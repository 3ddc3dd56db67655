"""The base of the typed fields of steps and notes, and how those become JSON data."""

from functools import cache
from typing import Any

from msgspec import NODEFAULT, Struct
from msgspec.structs import astuple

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
        fields = zip(self.__struct_fields__, astuple(self), _blanks(type(self)), strict=True)
        return {name: value for name, value, blank in fields if value is not blank}

    def data(self) -> dict[str, Any]:
        """Return `fields` as JSON data, but for messages, requests, responses and sources."""
        fields = self.fields().items()
        return {name: item if name in _TYPED_KEYS else _plain(item) for name, item in fields}


@cache
def _blanks(kind: type[Payload]) -> tuple[object, ...]:
    """Return each field's default where that is blank, and else what no field holds."""
    defaults = [NODEFAULT if default else default for default in kind.__struct_defaults__]
    return (*[NODEFAULT] * (len(kind.__struct_fields__) - len(defaults)), *defaults)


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
