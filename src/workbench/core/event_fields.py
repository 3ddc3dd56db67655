"""The base of the typed fields of steps and notes, and how those become JSON data."""

from typing import Any

from msgspec import Struct

from workbench.core.chat import ChatSettings, Usage
from workbench.core.decisions import Answer, Question
from workbench.core.jsondata import Json
from workbench.core.overrides import Overrides
from workbench.core.sources import Source

_TYPED_KEYS = frozenset({"messages", "request", "response", "sources"})


class Payload(Struct, frozen=True):
    """The typed fields of an event."""

    def fields(self) -> dict[str, Any]:
        """Return the fields that say something: those that are not at a blank default."""
        names, defaults = self.__struct_fields__, self.__struct_defaults__
        found = {name: getattr(self, name) for name in names}
        for name, default in zip(names[len(names) - len(defaults) :], defaults, strict=True):
            if found[name] is default and not default:
                del found[name]
        return found

    def data(self) -> dict[str, Any]:
        """Return `fields` as JSON data, but for messages, requests, responses and sources."""
        fields = self.fields().items()
        return {name: item if name in _TYPED_KEYS else _plain(item) for name, item in fields}


def _plain(value: object) -> Json:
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
