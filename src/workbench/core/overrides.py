"""What flags, toggles, the lab, a case or a rerun change about a run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any

from workbench.core.chat import ChatSettings
from workbench.core.jsondata import JsonObject, to_json
from workbench.core.text import one_line

_TOGGLES = {"tools": "tools", "memory": "memory", "retrieval": "rag"}
_TABLES = ("drafts", "variables", "keys", "results")


@dataclass(frozen=True, kw_only=True)
class Overrides:
    """None, or an empty table, leaves a thing as it is. In `a | b`, what `b` gives wins."""

    assistant: str | None = None
    model: str | None = None
    system: str | None = None
    """Literal text. It and `prompt` replace each other."""
    prompt: str | None = None
    drafts: Mapping[str, str] = field(default_factory=dict)
    """Unsaved text, read in place of the prompt file at each path."""
    settings: ChatSettings = ChatSettings()
    tools: bool | None = None
    memory: bool | None = None
    retrieval: bool | None = None
    tools_off: frozenset[str] | None = None
    variables: Mapping[str, Any] = field(default_factory=dict)
    keys: Mapping[str, Any] = field(default_factory=dict)
    """Other keys of the assistant's table, dotted as in TOML. The value None takes a key out."""
    message: str | None = None
    results: Mapping[str, str] = field(default_factory=dict)
    """What tool calls return in a rerun, by the address or id of their step."""
    replaced_variables: frozenset[str] = frozenset()
    """Those of `variables` that were given before `system` took their prompt's place."""

    def __or__(self, other: Overrides) -> Overrides:
        own, given = self._without_keys(other.keys), other._given()
        if other.system is not None or other.prompt is not None:
            given = {"system": None, "prompt": None} | given
        for name in _TABLES:
            given[name] = {**getattr(own, name), **getattr(other, name)}
        replaced = own.replaced_variables if other.system is None else frozenset(own.variables)
        given["replaced_variables"] = replaced - other.variables.keys() | other.replaced_variables
        given["settings"] = own.settings | other.settings
        return replace(own, **given)

    def __bool__(self) -> bool:
        return bool(self._given())

    @property
    def tools_on(self) -> bool:
        return self.tools is not False

    @property
    def memory_on(self) -> bool:
        return self.memory is not False

    @property
    def retrieval_on(self) -> bool:
        return self.retrieval is not False

    def allows(self, tool: str) -> bool:
        return self.tools_on and tool not in (self.tools_off or ())

    @property
    def label(self) -> str:
        """A few words that tell this branch, or this column of a comparison, from the others."""
        return ", ".join(self._words())

    def only(self, *names: str) -> Overrides:
        """Return these fields alone."""
        return Overrides(**{name: getattr(self, name) for name in names})

    def recorded(self) -> Overrides:
        """Return what a trace keeps. A new message or result shows in the steps themselves."""
        # The address of a store may hold a password.
        hidden = {"store": "postgresql://…"} if self.keys.get("store") else {}
        return replace(
            self,
            tools=None if self.tools_on else False,
            memory=None if self.memory_on else False,
            retrieval=None if self.retrieval_on else False,
            tools_off=self.tools_off or None,
            variables=to_json(dict(self.variables)),
            keys=to_json({**self.keys, **hidden}),
            message=None,
            results={},
            replaced_variables=frozenset(),
        )

    def as_json(self) -> JsonObject:
        def plain(value: object) -> object:
            match value:
                case ChatSettings():
                    return value.as_json()
                case frozenset():
                    return sorted(value)
                case Mapping():
                    return dict(value)
            return value

        return {name: plain(value) for name, value in self._given().items()}

    def _given(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in vars(_NONE)}
        return {name: value for name, value in values.items() if value != getattr(_NONE, name)}

    def _without_keys(self, keys: Mapping[str, Any]) -> Overrides:
        """A later `--set KEY=` also takes back what an earlier override gave for that key."""
        if not keys:
            return self
        names: dict[str, Any] = dict.fromkeys(keys.keys() & {"model", "system", "prompt"})
        settings: dict[str, Any] = dict.fromkeys(keys.keys() & self.settings.as_json().keys())
        return replace(
            self,
            **names,
            settings=replace(self.settings, **settings),
            variables={} if "variables" in keys else self.variables,
            keys={k: v for k, v in self.keys.items() if k.partition(".")[0] not in keys},
        )

    def _words(self) -> Iterator[str]:
        for name, text in {"message": self.message, "system": self.system}.items():
            if text is not None:
                yield f"{name} “{one_line(text, 30)}”"
        named = {"assistant": self.assistant, "model": self.model, "prompt": self.prompt}
        yield from (f"{key} {one_line(name)}" for key, name in named.items() if name)
        yield from (f"unsaved {one_line(PurePath(path).name)}" for path in self.drafts)
        yield from (f"{key} {value}" for key, value in self.settings.as_json().items())
        for key, value in self.keys.items():
            shown = "…" if key == "store" else one_line(str(value), 30)
            yield f"no {one_line(key)}" if value is None else f"{one_line(key)} {shown}"
        for name, value in self.variables.items():
            yield f"{one_line(name)} “{one_line(str(value), 30)}”"
        yield from (f"result “{one_line(text, 30)}”" for text in self.results.values())
        for name, word in _TOGGLES.items():
            if (on := getattr(self, name)) is not None:
                yield f"{word} {'on' if on else 'off'}"
        yield from (f"{one_line(name)} off" for name in sorted(self.tools_off or ()))


_NONE = Overrides()
