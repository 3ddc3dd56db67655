"""The things worth showing that may happen at a step."""

from typing import Any

from workbench.core.event_fields import Payload
from workbench.core.jsondata import Count, Json, JsonObject, Number


class Note(Payload, frozen=True):
    @property
    def kind(self) -> str:
        raise NotImplementedError


class WarningNote(Note, frozen=True):
    kind = "warning"
    message: str = ""


class HookChange(Payload, frozen=True):
    path: str
    before: Json = None
    after: Json = None


class HookNote(Note, frozen=True):
    """A hook changed what it was given."""

    kind = "hook"
    hook: str = ""
    point: str = ""
    changes: tuple[HookChange, ...] = ()


class RetryNote(Note, frozen=True):
    """An answer was rejected, and the model is asked again."""

    kind = "retry"
    attempt: Count = 1
    reason: str | None = None


class AdaptedNote(Note, frozen=True):
    """A request was changed to suit its server."""

    kind = "adapted"
    parameter: str = ""
    change: str = ""


class TrimmedNote(Note, frozen=True):
    """Earlier `turns` were left out, and the `results` of these tools lost their middle.

    The `cause` is the model's `context`, the memory's `window`, or a `summary` that is behind.
    """

    kind = "trimmed"
    cause: str = ""
    turns: Count = 0
    results: tuple[str, ...] = ()


class SummaryNote(Note, frozen=True):
    """This many earlier turns went into the memory's summary."""

    kind = "summary"
    turns: Count = 0


class FallbackNote(Note, frozen=True):
    """The model `failed` stayed down, so `model` was asked. `reason` is the error's code."""

    kind = "fallback"
    failed: str = ""
    model: str = ""
    reason: str = ""


class PausedNote(Note, frozen=True):
    """The turn was stored here, to wait for a person. If the step has ended, it went on later."""

    kind = "paused"
    pause: str = ""


class ResultNote(Note, frozen=True):
    """A handler or a hook replaced a tool's result with `text`, which the model got."""

    kind = "result"
    text: str = ""


class OutputNote(Note, frozen=True):
    """What the user's code wrote. It is `shared` if any of several calls may have written it."""

    kind = "output"
    text: str = ""
    shared: bool = False


class EditedNote(Note, frozen=True):
    """A rerun replaced `field` of the step."""

    kind = "edited"
    field: str = ""


class DebuggerNote(Note, frozen=True):
    """What became of a program's call that was held at `breakpoint`, after `seconds` there.

    `action` is `went_on`, `edited_request`, `edited_reply`, `wrote_reply`, `asked_again`, `failed`
    or `gave_up`. The call's step has what the program asked and got, and its attempts the rest.
    """

    kind = "debugger"
    action: str = ""
    breakpoint: str = ""
    seconds: Number = 0
    changes: tuple[HookChange, ...] = ()


class StubbedNote(Note, frozen=True):
    """A stub answered the call."""

    kind = "stubbed"


class LiteralNote(Note, frozen=True):
    """These hashes are of lines in which `[secret]` is somebody's own text, and not our mask."""

    kind = "literal"
    marks: tuple[str, ...] = ()


class ScopeNote(Note, frozen=True):
    """An agent wrote to the shared scope."""

    kind = "scope"
    key: str
    value: Json = None


class RecoveredNote(Note, frozen=True):
    """A handler took an agent's error. `action` is `retry` or `result`."""

    kind = "recovered"
    action: str = ""
    reason: str = ""


class ExitNote(Note, frozen=True):
    """A loop or a supervisor ended before its limit."""

    kind = "exit"
    reason: str = ""


class RoutedNote(Note, frozen=True):
    kind = "routed"
    query: str = ""
    chosen: tuple[str, ...] = ()
    passed_over: tuple[str, ...] = ()


class MergedNote(Note, frozen=True):
    """The order of the passages once several rankings were fused."""

    kind = "merged"
    order: tuple[str, ...] = ()
    top_k: Count | None = None


class RerankedNote(Note, frozen=True):
    kind = "reranked"
    model: str = ""
    order: tuple[str, ...] = ()
    scores: tuple[Number | None, ...] = ()
    top_k: Count | None = None
    min_score: Number | None = None


NOTE_KINDS: dict[str, type[Note]] = {vars(note)["kind"]: note for note in Note.__subclasses__()}


class UnknownNote(Note, frozen=True):
    """A note from a later version."""

    later_kind: str
    content: JsonObject

    @property
    def kind(self) -> str:
        return self.later_kind

    def data(self) -> dict[str, Any]:
        return self.content
