"""Turns that wait for a person, stored beside the conversations that they hold up."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass

from workbench.core.errors import FileError, UsageError, WorkbenchError
from workbench.core.jsondata import JsonObject
from workbench.core.messages import Message
from workbench.core.secrets import redact
from workbench.core.text import one_line
from workbench.memory.database import message_in, stored_body
from workbench.memory.ids import memory_key
from workbench.storage.database import Claim, SharedDatabase

VERSION = 1
_CLAIM_SECONDS = 60  # longer than a dead worker's lease
_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Pause:
    """What a stored turn waits for: an approval of `tool`, or the answer to `question`."""

    id: str
    assistant: str
    conversation: str
    trace: str
    since: float
    tool: str | None = None
    arguments: JsonObject | None = None
    question: str | None = None


class Paused(WorkbenchError):
    """The turn waits for a person, and has been stored. `resume` takes its `pause.id`."""

    code = "paused"

    def __init__(self, pause: Pause) -> None:
        wanted = f"an approval of {pause.tool}" if pause.tool else "an answer"
        super().__init__(f"The turn waits for {wanted}, as the pause {pause.id}.")
        self.pause: Pause = pause
        """What the turn waits for."""

    def __reduce__(self) -> tuple[type[Paused], tuple[Pause]]:
        return Paused, (self.pause,)


@dataclass(frozen=True)
class PausedTurn:
    """All that it takes to go on, but for the tools' context."""

    pause: Pause
    message: Message
    trace_text: str
    had_context: bool


class Pauses:
    """The pauses in a memory store's database.

    A pause's trace may be in another database. It is only written while the pause exists and is
    claimed, so whenever a process is killed, a trace that says `paused` has a pause that waits.
    """

    def __init__(self, database: SharedDatabase) -> None:
        self._database = database

    def add(self, turn: PausedTurn) -> None:
        pause = turn.pause
        question = redact(json.dumps({"version": VERSION, **asdict(pause)}))
        body = _body(turn)
        row = pause.id, memory_key(pause.conversation), pause.trace, pause.since, question, body
        with self._database.writing() as connection:
            connection.execute("INSERT INTO pauses VALUES (?, ?, ?, ?, ?, ?)", row)

    def rewrite(self, turn: PausedTurn) -> None:
        with self._database.writing() as connection:
            query = "UPDATE pauses SET body = ? WHERE id = ?"
            connection.execute(query, (_body(turn), turn.pause.id))

    def waiting(self, conversation: str | None = None) -> list[Pause]:
        """List them, the oldest first."""
        values = [] if conversation is None else [memory_key(conversation)]
        query = f"SELECT question FROM pauses {'WHERE key = ?' * len(values)} ORDER BY since"
        with self._database.reading() as connection:
            return [self._parse(question) for (question,) in connection.execute(query, values)]

    def load(self, id: str, assistant: str) -> PausedTurn:
        with self._database.reading() as connection:
            query = "SELECT question, body FROM pauses WHERE id = ?"
            rows = connection.execute(query, (id.encode(errors="replace").decode(),)).fetchall()
        for question, body in rows:
            if (pause := self._parse(question)).assistant == assistant:
                message, trace_text, had_context = json.loads(body)
                return PausedTurn(pause, message_in(message), trace_text, had_context)
        raise no_such_pause(id)

    def while_waiting(self, pause: Pause, write_trace: Callable[[], None]) -> None:
        """Call `write_trace` unless the pause has been taken. Nobody takes it meanwhile."""
        with self._claimed(pause):
            if self._is_waiting(pause):
                write_trace()

    def take(self, pause: Pause, write_trace: Callable[[], None], *, goes_on: bool) -> bool:
        """Remove it. Of all who try, in whatever process, one calls `write_trace` and gets True.

        Unless the turn `goes_on`, what its tools did joins the conversation, as after a kill.
        """
        with self._claimed(pause) as claim:
            if not self._is_waiting(pause):
                return False
            write_trace()
            with self._database.writing() as connection:
                claim.confirm(connection)
                taken = connection.execute("DELETE FROM pauses WHERE id = ?", (pause.id,)).rowcount
                if taken and goes_on:
                    connection.execute("DELETE FROM drafts WHERE invocation = ?", (pause.trace,))
        return bool(taken)

    @contextmanager
    def _claimed(self, pause: Pause) -> Iterator[Claim]:
        """A transaction would not do: behind a pooler, the trace may need its very connection."""
        deadline = time.monotonic() + _CLAIM_SECONDS
        while (claim := self._database.claim(f"pause-{pause.id}")) is None:
            if time.monotonic() > deadline:
                message = f"Another worker is busy with the pause {pause.id}. Try again later."
                raise FileError(message, code="database")
            time.sleep(_POLL_SECONDS)
        try:
            yield claim
        finally:
            claim.release()

    def _is_waiting(self, pause: Pause) -> bool:
        with self._database.reading() as connection:
            query = "SELECT 1 FROM pauses WHERE id = ?"
            return bool(connection.execute(query, (pause.id,)).fetchall())

    def erase(self, traces: Collection[str], conversations: Collection[str]) -> None:
        """Delete the pauses of these turns and conversations, with what their tools did."""
        doomed = [
            (pause.trace,)
            for pause in self.waiting()
            if pause.trace in traces or pause.conversation in conversations
        ]
        with self._database.writing() as connection:
            connection.executemany("DELETE FROM drafts WHERE invocation = ?", doomed)
            connection.executemany("DELETE FROM pauses WHERE invocation = ?", doomed)

    def _parse(self, question: str) -> Pause:
        fields = json.loads(question)
        if (version := fields.pop("version")) > VERSION:
            raise FileError(
                f"A pause in {self._database.name} has format version {version}, and this "
                f"workbench reads up to {VERSION}. Upgrade workbench.",
                code="newer_version",
            )
        return Pause(**fields)


def _body(turn: PausedTurn) -> str:
    return json.dumps([stored_body(turn.message), turn.trace_text, turn.had_context])


def no_such_pause(id: str) -> UsageError:
    return UsageError(
        f"No turn of this assistant waits as the pause {one_line(id, 60)}. It may have been "
        "answered or abandoned already.",
        code="no_pause",
    )
