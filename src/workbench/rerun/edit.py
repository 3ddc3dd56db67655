"""What a rerun changes, and the overrides that result from it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from workbench.core.chat import ChatSettings
from workbench.core.invocation import Invocation
from workbench.core.jsondata import Json, JsonObject
from workbench.core.overrides import Overrides
from workbench.core.steps import Step
from workbench.core.text import one_line

_TOGGLES = {"tools": "tools", "memory": "memory", "retrieval": "rag"}


@dataclass(frozen=True, kw_only=True)
class Edit:
    """What to change in a rerun. What is left out stays as it was recorded.

    Steps are named by their address or id. Models are asked again from `start` on, and `results`
    gives tool calls another result. `target` names the code of a turn that was no chat.
    `as_recorded` reruns from the recorded messages and tool schemas, though the project has the
    turn's assistant.
    """

    message: str | None = None
    system: str | None = None
    prompt: str | None = None
    model: str | None = None
    settings: ChatSettings = ChatSettings()
    tools: bool | None = None
    memory: bool | None = None
    retrieval: bool | None = None
    tools_off: frozenset[str] | None = None
    results: Mapping[str, str] = field(default_factory=dict)
    start: str | None = None
    assistant: str | None = None
    target: str | None = None
    as_recorded: bool = False

    @property
    def label(self) -> str:
        """A few words that tell this branch from the others."""
        named = {"assistant": self.assistant, "model": self.model, "prompt": self.prompt}
        texts = {"message": self.message, "system": self.system}
        parts = [
            *(f"{key} “{one_line(text, 30)}”" for key, text in texts.items() if text is not None),
            *(f"{key} {name}" for key, name in named.items() if name),
            *(f"{key} {value}" for key, value in self.settings.as_json().items()),
            *(f"result “{one_line(text, 30)}”" for text in self.results.values()),
            *(
                f"{word} {'on' if getattr(self, key) else 'off'}"
                for key, word in _TOGGLES.items()
                if getattr(self, key) is not None
            ),
            *(f"{name} off" for name in sorted(self.tools_off or ())),
        ]
        return ", ".join(parts) or ("asked again" if self.start else "unchanged")

    def over(self, recorded: Overrides) -> Overrides:
        names = ("assistant", "model", "system", "prompt", "tools_off", *_TOGGLES)
        given = {name: value for name in names if (value := getattr(self, name)) is not None}
        if self.prompt is not None:
            given.setdefault("system", None)
        return replace(recorded, **given, settings=recorded.settings | self.settings)


def edited_arguments(turn: Step, old: str | None, new: str | None) -> JsonObject:
    """Return the turn's arguments, with the new message in place of the one that was the old."""
    arguments: dict[str, Json] = Invocation(turn).input.arguments
    return {k: new if new is not None and v == old else v for k, v in arguments.items()}
