"""A case that is ready to run, and the file that holds its recording."""

from __future__ import annotations

import os
import re
import unicodedata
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
from workbench.experiments.suites.expectations import Expectation
from workbench.experiments.suites.format import CaseTable
from workbench.rerun.policy import RerunPolicy, ToolStub
from workbench.rerun.subjects import NewTurn, RecordedTurn, Subject

RECORDINGS = "recordings"


@dataclass(frozen=True, eq=False)
class Case:
    """One case, with its suite's keys filled in and the files that it names read."""

    suite: Path
    name: str
    table: CaseTable
    overrides: Overrides
    expectations: tuple[Expectation, ...]
    history: tuple[Message, ...] = ()
    attachments: tuple[Attachment, ...] = ()

    @property
    def rows_file(self) -> Path | None:
        """The CSV or JSON Lines file that the case is a row of."""
        return (self.suite.parent / self.table.inputs).resolve() if self.table.inputs else None

    def expects(self, error: WorkbenchError) -> bool:
        return self.table.expect is not None and self.table.expect.error == error.code

    def subject(self, recording: RecordedTurn | None, *, offline: bool) -> Subject:
        table = self.table
        if not table.as_recorded:
            # A case of an earlier release has its memory id only in its recording.
            recorded_id = recording and Invocation(recording.turn).input.memory_id
            return NewTurn(
                message=table.input or "",
                attachments=self.attachments,
                history=self.history,
                memory_id=table.conversation or str(recorded_id or DEFAULT_MEMORY_ID),
                target=table.target,
                case=self.name,
                recording=recording,
            )
        if recording is None:
            raise FileError(
                f"With as_recorded, the messages are in {shown_path(self.recording)}, which is "
                "missing or damaged. Restore it, or add the trace again."
            )
        start = None if offline else recording.turn
        return replace(recording, start=start, as_recorded=True, case=self.name)

    def policy(self, flags: RerunPolicy) -> RerunPolicy:
        """Return its stubs and the tools that it may run, on top of what the flags allow."""
        stubs = {
            name: [ToolStub(stub.arguments, stub.result, stub.error) for stub in entries]
            for name, entries in self.table.stubs.items()
        }
        run = flags.run is True or self.table.run_tools
        return RerunPolicy(
            stubs=stubs, run=run, afresh=True, ask=flags.asker, ask_secret=flags.ask_secret
        )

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
