"""A case that is ready to run, and the file that holds its recording."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from workbench.core.context import DEFAULT_MEMORY_ID
from workbench.core.errors import FileError, WorkbenchError
from workbench.core.invocation import Invocation
from workbench.core.jsondata import digest
from workbench.core.messages import Attachment, Message
from workbench.core.overrides import Overrides
from workbench.core.sensitive import find_sensitive
from workbench.core.steps import Step
from workbench.experiments.suites.checks import Expectation
from workbench.experiments.suites.format import CaseTable, Expect, TurnTable
from workbench.rerun.policy import RerunPolicy, ToolStub
from workbench.rerun.subjects import NewTurn, RecordedTurn, Subject
from workbench.traces.file import Trace

RECORDINGS = "recordings"


@dataclass(frozen=True)
class CaseTurn:
    """One message to the assistant. `table` is there if it has keys of its own."""

    message: str
    attachments: tuple[Attachment, ...] = ()
    table: TurnTable | None = None


@dataclass(frozen=True, eq=False)
class Case:
    """One case, with its suite's keys filled in and the files that it names read."""

    suite: Path
    name: str
    table: CaseTable
    overrides: Overrides
    expectations: tuple[Expectation, ...]
    history: tuple[Message, ...] = ()
    turns: tuple[CaseTurn, ...] = ()
    """The messages that are written down. A simulated user goes on after them."""

    @property
    def attachments(self) -> list[Attachment]:
        return [attachment for turn in self.turns for attachment in turn.attachments]

    @property
    def rows_file(self) -> Path | None:
        """The CSV or JSON Lines file that the case is a row of."""
        return (self.suite.parent / self.table.inputs).resolve() if self.table.inputs else None

    def expects(self, error: WorkbenchError, turn: CaseTurn | None = None) -> bool:
        return any(expect.error == error.code for expect in self._expects(turn))

    def subject(
        self, turn: CaseTurn, number: int, trace: Trace, recorded: Sequence[Step], *, offline: bool
    ) -> Subject:
        """`recorded` are the turns of the case's recording, and `trace` holds them."""
        table = self.table
        recording = RecordedTurn(trace, recorded[number - 1]) if number <= len(recorded) else None
        if not table.as_recorded:
            # A case of an earlier release has its memory id only in its recording.
            recorded_id = recorded and Invocation(recorded[0]).input.memory_id
            return NewTurn(
                message=turn.message,
                attachments=turn.attachments,
                history=self.history,
                memory_id=table.conversation or str(recorded_id or DEFAULT_MEMORY_ID),
                target=table.target,
                case=self.name,
                recording=recording,
                recorded_turns=recorded,
                context=table.context or None,
            )
        if recording is None:
            raise FileError(
                f"With as_recorded, the messages are in {shown_path(self.recording)}, which is "
                "missing or damaged. Restore it, or add the trace again."
            )
        start = None if offline else recording.turn
        return replace(recording, start=start, as_recorded=True, case=self.name)

    def policy(self, flags: RerunPolicy, turn: CaseTurn | None = None) -> RerunPolicy:
        """Return its stubs and the tools that it may run, on top of what the flags allow."""
        table, own = self.table, turn.table if turn else None
        stubs = {
            name: [ToolStub(stub.arguments, stub.result, stub.error) for stub in entries]
            for name, entries in (table.stubs | (own.stubs if own else {})).items()
        }
        forbidden = (call for expect in self._expects(turn) for call in expect.tool_not_called)
        return RerunPolicy(
            stubs=stubs,
            run=flags.run is True or table.run_tools,
            afresh=True,
            approve=table.approve if own is None or own.approve is None else own.approve,
            forbidden=[(call.name, call.arguments) for call in forbidden],
            ask=flags.asker,
            ask_secret=flags.ask_secret,
        )

    def _expects(self, turn: CaseTurn | None) -> list[Expect]:
        own = turn.table.expect if turn and turn.table else None
        return [expect for expect in (self.table.expect, own) if expect]

    @cached_property
    def recording(self) -> Path:
        return recording_path(self.suite, self.name)


def recordings_folder(suite: Path) -> Path:
    return suite.parent.joinpath(RECORDINGS, suite.stem)


def recording_path(suite: Path, name: str) -> Path:
    """The hash keeps apart the names that have the same words, on any file system."""
    letters = unicodedata.normalize("NFKD", name[:200]).encode("ascii", "ignore").decode()
    words = "-".join(re.findall(r"[a-z0-9]+", letters.lower()))[:40].rstrip("-")
    folder, ending = recordings_folder(suite), f"-{digest(name)[:8]}.json"
    worded = folder / f"{words or 'case'}{ending}"
    if worded.exists():
        return worded
    bare = folder / f"case{ending}"  # a file's name must not spell out a credential
    return bare if bare.exists() or find_sensitive(name) else worded


def shown_path(path: Path) -> str:
    """Return the path as one would type it in the working folder."""
    return str(path).removeprefix(os.getcwd() + os.sep)
