"""A case's recording: a trace of its invocation, and then one of what its judges asked."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from workbench.core.errors import FileError
from workbench.core.events import Event
from workbench.core.invocation import Invocation
from workbench.core.steps import Step
from workbench.experiments.suites.case import shown_path
from workbench.rerun.subjects import RecordedTurn
from workbench.storage.files import read_text
from workbench.traces.file import Trace, from_document, save_trace
from workbench.traces.format import MAX_BYTES
from workbench.traces.jsontext import read_json


@dataclass(frozen=True)
class Recorded:
    """A recording as it was read."""

    trace: Trace
    turn: Step
    judging: list[Step]

    @property
    def subject(self) -> RecordedTurn:
        return RecordedTurn(self.trace, self.turn)

    @classmethod
    def of(cls, trace: Trace, name: str) -> Recorded:
        turns = own_turns(trace)
        if len(turns) != 1:
            raise FileError(f"{name} holds {len(turns)} turns, and a recording holds one.")
        return cls(trace, turns[0], [root for root in trace.tree.roots if root is not turns[0]])


def own_turns(trace: Trace) -> list[Step]:
    return [root for root in trace.tree.roots if Invocation(root).input.judging is None]


def read_recording(path: Path) -> Recorded | None:
    trace = read_trace(path)
    return Recorded.of(trace, shown_path(path)) if trace else None


def read_trace(path: Path) -> Trace | None:
    """Read a recording, without the timing of its streams, which would be most of the work."""
    if not path.exists():
        return None
    name = shown_path(path)
    try:
        document = read_json(read_text(path, limit=MAX_BYTES))
    except ValueError as error:
        raise FileError(f"{name} {error}.", code="bad_trace") from None
    if isinstance(document, dict) and isinstance(events := document.get("events"), list):
        document["events"] = [
            event for event in events if type(event) is not dict or event.get("event") != "streamed"
        ]
    return from_document(document, name)


def write_recording(path: Path, events: Iterable[Event]) -> None:
    save_trace(Trace.of(events), path)
