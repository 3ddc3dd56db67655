"""A case's recording: a trace of its turns, then of what its simulated user and judges asked."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from workbench.core.errors import FileError
from workbench.core.events import Event
from workbench.core.invocation import Invocation
from workbench.core.steps import Step
from workbench.experiments.suites.case import shown_path
from workbench.rerun.subjects import is_own_turn
from workbench.storage.files import read_text
from workbench.traces.file import Trace, from_document, save_trace
from workbench.traces.format import MAX_BYTES
from workbench.traces.jsontext import read_json


@dataclass(frozen=True)
class Recorded:
    """A recording as it was read."""

    trace: Trace
    turns: list[Step]
    judging: list[Step]
    simulating: list[Step]

    @property
    def turn(self) -> Step:
        return self.turns[0]

    @classmethod
    def of(cls, trace: Trace, name: str) -> Recorded:
        if not (turns := own_turns(trace)):
            raise FileError(f"{name} holds 0 turns, and a recording holds at least one.")
        inputs = {root: Invocation(root).input for root in trace.tree.roots}
        judging = [root for root, input in inputs.items() if input.judging]
        return cls(
            trace, turns, judging, [r for r, input in inputs.items() if input.simulated_user]
        )


def own_turns(trace: Trace) -> list[Step]:
    return list(filter(is_own_turn, trace.tree.roots))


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
