"""Writing events to the trace database as they happen, without holding up their event loop."""

from __future__ import annotations

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from workbench.core import forks
from workbench.core.errors import WorkbenchError
from workbench.core.events import Ended, Event, Noted, Progressed, Started, Streamed
from workbench.core.payloads import (
    ChatInput,
    ClockInput,
    InvocationInput,
    MemoryInput,
    PromptInput,
)
from workbench.storage.database import WAIT_SECONDS, BusyError, Connection, SharedDatabase
from workbench.storage.sqlite import Database
from workbench.traces.blocks import HistoryFolder
from workbench.traces.encoding import Encoder
from workbench.traces.entries import Entry, storable
from workbench.traces.tables import LOCK

_log = logging.getLogger("workbench.traces")
_DELAY_SECONDS = 0.25
_BATCH_SECONDS = 0.02
_RETRY_SECONDS = 5
_STEP_WAIT_SECONDS = 0.05  # for a file's lock; a longer wait is left to the writer thread
_READER_WAIT_SECONDS = 2
_MOST_WAITING = 100  # invocations, so that a store that stays broken does not fill the memory
_BRIEF = (PromptInput, MemoryInput, ClockInput)


class Journal:
    """Takes events from any thread, and never waits for a server or for another process.

    In a file that is free, a step's end is on disk before `record` returns. Otherwise a thread
    writes it at once, and the process does not exit before that. Pieces of a stream, notes and the
    starts of brief steps wait for the next write or a timer. What cannot be written stays, and goes
    with a later write.
    """

    def __init__(self, database: SharedDatabase, *, is_file: bool) -> None:
        self._database = database
        self._is_file = is_file
        self._folder = HistoryFolder()
        self._lock = forks.Lock()  # never held for long
        self._writing = forks.Lock()  # whoever has it owns the entries
        self._start_empty()
        forks.reset_in_child(self._start_empty)  # what waits is the parent's to write

    def _start_empty(self) -> None:
        self.failure: WorkbenchError | None = None
        self._inbox: deque[Callable[[], None]] = deque()
        self._entries: dict[str, Entry] = {}
        self._waiting: dict[Entry, None] = {}
        self._stepped: dict[Entry, None] = {}
        """Those that wait with more than pieces of a stream, which are left to the timer."""
        self._timer: threading.Timer | None = None
        self._loops: dict[bool, object] = {}
        """Which loop has a timer set: for steps (True), and for pieces."""
        self._has_writer = self._is_due = self._has_new_end = self._is_patient = False
        self._readers: list[threading.Event] = []

    def record(self, event: Event, origin: str | None = None, label: str | None = None) -> None:
        kind = type(event)
        if kind is Progressed:
            return
        self._inbox.append(partial(self._file, event, origin, label))
        if kind is Streamed or kind is Noted or _is_brief(event):
            self._write_after(_DELAY_SECONDS)
        else:
            self._write_soon(steps_only=True)

    def record_from_loop(self, event: Event) -> None:
        """As `record`, for the proxy: a call's steps wait for `write_now`, or for a timer.

        Its timers are the loop's. A thread that wrote many streams would keep `write_now` out.
        """
        import asyncio  # reading a trace needs none

        self._inbox.append(partial(self._file, event))
        is_step = type(event) is not Streamed and type(event) is not Noted
        if self._loops.get(is_step) is not (loop := asyncio.get_running_loop()):
            self._loops[is_step] = loop
            seconds = _BATCH_SECONDS if is_step else _DELAY_SECONDS
            loop.call_later(seconds, self._write_batch, is_step)

    def write_now(self) -> None:
        """Write what `record_from_loop` has left waiting, as `record` writes a step's end."""
        if self._inbox or self._stepped:
            self._write_soon(steps_only=True)

    def _write_batch(self, steps_only: bool) -> None:
        self._loops.pop(steps_only, None)
        if self._inbox or self._waiting:
            self._write_soon(steps_only=steps_only)

    @contextmanager
    def setting_aside(self, id: str) -> Iterator[None]:
        """Write no more of a running invocation. It counts as running until the block ends."""
        left: list[Entry | None] = []

        def release() -> None:
            if left and left[0] and left[0].claim:
                left[0].claim.release()

        self._inbox.append(lambda: left.append(self._set_aside(id)))
        self.catch_up()
        try:
            yield
        finally:
            self._inbox.append(release)
            self._write_soon()

    def replace(self, events: Sequence[Event], *, is_paused: bool) -> None:
        """Put these events in the place of all that is stored of their invocation, in one write."""
        self._inbox.append(partial(self._replace, events, is_paused))
        self._write_soon()

    def catch_up(self) -> None:
        """Let a reader see what has been recorded, unless the store is too slow to take it."""
        if self._inbox or self._waiting:
            written = threading.Event()
            self._write_soon(written)
            written.wait(0 if self.failure else _READER_WAIT_SECONDS)

    def flush(self) -> None:
        """Write all that waits, however long the store takes."""
        self._write_patiently()
        with self._lock:
            if self._timer is not None:
                self._timer.cancel()
                self._timer = None

    def _write_after(self, seconds: float) -> None:
        if self._timer is not None:
            return
        with self._lock:
            if self._timer is None and threading.main_thread().is_alive():
                self._timer = threading.Timer(seconds, self._write_on_time)
                self._timer.daemon = True
                self._timer.start()

    def _write_on_time(self) -> None:
        self._timer = None
        self._write_soon()

    def _write_soon(
        self, written: threading.Event | None = None, *, steps_only: bool = False
    ) -> None:
        if self._is_file and not self._has_writer and self._write_at_once(steps_only):
            if written:
                written.set()
            return
        with self._lock:
            self._is_due = True
            self._readers += [written] if written else []
            if self._has_writer:
                return
            self._has_writer = True
        try:
            threading.Thread(target=self._keep_writing, name="traces", daemon=False).start()
        except RuntimeError:  # the interpreter is shutting down
            self._keep_writing()

    def _write_at_once(self, steps_only: bool) -> bool:
        # The timer may have hundreds of streams to write, but it does not wait for a lock either.
        while not self._writing.acquire(timeout=_STEP_WAIT_SECONDS):
            if self._is_patient or self._has_writer:
                return False
        try:
            return self._write(_STEP_WAIT_SECONDS, may_be_busy=True, steps_only=steps_only)
        finally:
            self._writing.release()

    def _write_patiently(self) -> None:
        with self._writing:
            self._is_patient = True
            try:
                self._write(WAIT_SECONDS)
            finally:
                self._is_patient = False

    def _keep_writing(self) -> None:
        while True:
            with self._lock:
                if not self._is_due:
                    self._has_writer = False
                    break
                readers, self._readers, self._is_due = self._readers, [], False
            try:
                self._write_patiently()
            except Exception:
                _log.exception("A trace could not be stored.")
            for written in readers:
                written.set()
        if self.failure:
            self._write_after(_RETRY_SECONDS)

    def _write(
        self, patience: float, *, may_be_busy: bool = False, steps_only: bool = False
    ) -> bool:
        """Return False if it was too busy, where that is no failure."""
        for _ in range(len(self._inbox)):
            try:
                self._inbox[0]()
            finally:
                self._inbox.popleft()  # only now, so that a reader never finds it in neither place
        try:
            # A server gets them one by one, so that two writers cannot deadlock.
            waiting = list(self._stepped if steps_only and not self.failure else self._waiting)
            for together in [waiting] if self._is_file and waiting else zip(waiting):
                self._write_entries(together, patience)
        except WorkbenchError as error:
            if may_be_busy and isinstance(error, BusyError):
                return False
            if str(error) != str(self.failure) or self._has_new_end:
                _log.error("Traces are not being stored. %s", error)
            self.failure = error
            for lost in list(self._waiting)[:-_MOST_WAITING]:
                _log.error("The trace %s was given up.", lost.start.step)
                self._done_with(lost)
        else:
            self.failure = None
        self._has_new_end = False
        return True

    def _write_entries(self, entries: Sequence[Entry], patience: float) -> None:
        for entry in entries:
            if not (self._is_file or entry.claim or entry.end or entry.is_paused):
                entry.claim = self._database.claim(f"trace {storable(entry.start.step)}")
        database, entry, numbers = self._database, entries[0], []
        try:
            entry.encode()
            if len(entries) == 1 and entry.is_one_statement and isinstance(database, Database):
                using: AbstractContextManager[Connection] = database.reading(patience)
            else:
                using = database.writing(patience, lock=LOCK, shared=True)
            with using as connection:
                for entry in entries:
                    numbers.append(entry.write(connection))
        except WorkbenchError:
            raise
        except Exception:  # it must not keep the others from the store
            self._done_with(entry)
            raise
        for entry, number in zip(entries, numbers, strict=True):
            entry.written(number)
            self._done_with(entry)

    def _done_with(self, entry: Entry) -> None:
        if entry.claim and (entry.end or entry.is_paused):
            entry.claim.release()
        del self._waiting[entry]
        self._stepped.pop(entry, None)

    def _file(self, event: Event, origin: str | None = None, label: str | None = None) -> None:
        if isinstance(event, Started):
            if event.step in self._entries:
                return
            parent = self._entries.get(event.parent or "")
            self._entries[event.step] = parent or Entry(
                event, origin, label, encoder=Encoder(self._folder)
            )
        entry = self._entries.get(event.step)
        if entry is None or entry.has_heard(event):
            return  # this store may be both a service's listener and one of the whole process
        entry.add(event)
        self._waiting[entry] = None
        if type(event) is not Streamed:
            self._stepped[entry] = None
        if type(event) is Ended and entry.end:
            self._has_new_end = True  # a failure is logged once for each turn
            # Only now, since a note may follow its step's end, as a replaced result does.
            while entry.ended_steps:
                del self._entries[entry.ended_steps.pop()]

    def _set_aside(self, id: str) -> Entry | None:
        if entry := self._entries.get(id):
            for step in (*entry.ended_steps, *entry.open_steps):
                del self._entries[step]
        return entry

    def _replace(self, events: Sequence[Event], is_paused: bool) -> None:
        id = events[0].step
        old = self._set_aside(id)
        self._file(events[0])
        entry = self._entries[id]
        entry.replaces, entry.is_paused = True, is_paused
        if old:
            entry.claim = old.claim
            self._waiting.pop(old, None)
            self._stepped.pop(old, None)
        for event in events[1:]:
            self._file(event)
        if is_paused:
            self._set_aside(id)


def _is_brief(event: Event) -> bool:
    """Whether it starts a step whose end, or whose first step, is about to be written."""
    if type(event) is not Started:
        return False
    match event.input:
        case InvocationInput(features=features):  # a service's, which renders its prompt next
            return features is not None
        case ChatInput(api=api):  # to a server, so its `http` step is written before it is sent
            return api is not None
    return isinstance(event.input, _BRIEF)
