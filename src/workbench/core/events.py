"""The events that an invocation consists of. Everything that shows or checks one reads these."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from workbench.core.jsondata import JsonObject
from workbench.core.notes import Note
from workbench.core.payloads import StepInput, StepOutput

Outcome: TypeAlias = Literal["ok", "failed", "cancelled"]
Channel: TypeAlias = Literal["text", "reasoning"]


@dataclass(frozen=True, slots=True)
class Failure:
    """An error as it is recorded. One that a tool's own code raised has a `traceback`."""

    code: str
    message: str
    type: str = ""
    traceback: str = field(default="", compare=False, repr=False)

    @property
    def described(self) -> str:
        """What a model is told. A message such as `'A-999'` means little without its type."""
        is_bare = self.traceback and self.message != self.type
        return f"{self.type}: {self.message}" if is_bare else self.message


@dataclass(frozen=True, slots=True)
class Started:
    """A step began. `time` is in seconds since the epoch.

    A `gated` step touches the world, so a recording may answer it. The others always run.
    """

    step: str
    time: float
    parent: str | None
    name: str
    input: StepInput
    gated: bool = False
    stored: JsonObject | None = field(default=None, compare=False, repr=False)
    """The event as it was read from a trace, so that writing it again keeps unknown keys."""

    @property
    def kind(self) -> str:
        """The kind of step, such as `invocation`, `chat` or `tool`."""
        return self.input.kind


@dataclass(frozen=True, slots=True)
class Ended:
    """A step ended. It was `reused` when a recording answered it."""

    step: str
    time: float
    status: Outcome
    output: StepOutput
    error: Failure | None = None
    reused: bool = False
    stored: JsonObject | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Streamed:
    """A piece of a model's answer or reasoning arrived."""

    step: str
    time: float
    channel: Channel
    text: str


@dataclass(frozen=True, slots=True)
class Noted:
    """Something worth showing happened at a step, such as a warning or a hook's change."""

    step: str
    time: float
    note: Note
    stored: JsonObject | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Progressed:
    """Long work went on. This is shown and never stored; outside any step, `step` is empty."""

    step: str
    time: float
    label: str
    done: float
    total: float | None
    unit: str = ""

    @property
    def finished(self) -> bool:
        return self.total is not None and self.done >= self.total


@dataclass(frozen=True, slots=True)
class Unknown:
    """An event from a later version. It is kept and otherwise passed over."""

    step: str
    time: float
    stored: JsonObject


Event: TypeAlias = Started | Ended | Streamed | Noted | Progressed | Unknown
"""Anything that a listener hears: a step's start or end, a piece of a reply, or a note.

Pass over the kinds that you do not know, since later releases may add some.
"""
Listener: TypeAlias = Callable[[Event], object]
"""Called on the thread that emits the event, so it must be quick and thread-safe."""
