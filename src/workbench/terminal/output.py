"""What the user's code writes, kept with the step that was running."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, TextIO

from workbench.core import forks
from workbench.core.secrets import StreamRedactor
from workbench.core.text import printable
from workbench.terminal.descriptors import DescriptorCapture

if TYPE_CHECKING:
    from workbench.core.gate import OpenStep

_FIRST, _LAST = 20_000, 4_000  # characters that are kept
_BATCH_SECONDS = 0.25
_COLOURS = re.compile(r"\x1b\[[\d;]*m")


class _Excerpt:
    """Passes on the beginning of a text as its lines come, and its end when it is closed."""

    def __init__(self, send: Callable[[str], None]) -> None:
        self._send = send
        self._lock = forks.Lock()
        self._sending = forks.Lock()
        self._redactor = StreamRedactor()
        self._waiting = self._end = ""
        self._length = 0
        self._is_due = False

    def add(self, text: str) -> None:
        with self._lock:
            self._keep(self._redactor.feed(text))
            if "\n" in self._waiting and not self._is_due:
                self._is_due = True
                timer = threading.Timer(_BATCH_SECONDS, self._send_lines)
                timer.daemon = True
                timer.start()

    def _keep(self, text: str) -> None:
        room = max(_FIRST - self._length, 0)
        self._waiting += text[:room]
        self._end = (self._end + text[room:])[-_LAST:]
        self._length += len(text)

    def _send_lines(self) -> None:
        with self._sending:
            with self._lock:
                lines, line_end, self._waiting = self._waiting.rpartition("\n")
                self._is_due = False
            if line_end:
                self._send(lines + line_end)

    def close(self) -> None:
        with self._sending:
            with self._lock:
                self._keep(self._redactor.flush())
                left_out = self._length - _FIRST - len(self._end)
                gap = f"\n[{left_out:,} characters were left out]\n" if left_out > 0 else ""
                text, self._waiting = self._waiting + gap + self._end, ""
            if text:
                self._send(text)


class UserOutput:
    """Descriptors do not say who wrote. Where calls overlap, the step around them gets it.

    What belongs to no step goes to `elsewhere`. Without `has_descriptors`, only prints are heard.
    """

    def __init__(self, elsewhere: TextIO, *, has_descriptors: bool) -> None:
        self._elsewhere = elsewhere
        self._redactor = StreamRedactor()
        self._outside: Callable[[str], None] = self._show
        self._lock = threading.RLock()
        self._calls: dict[OpenStep, _Excerpt] = {}
        self._shared: dict[OpenStep, _Excerpt] = {}
        self._caller: ContextVar[OpenStep | None] = ContextVar("output", default=None)
        self._capture = DescriptorCapture(self._hear) if has_descriptors else None

    @property
    def is_in_call(self) -> bool:
        return self._caller.get() is not None

    def print(self, text: str) -> None:
        """Take what Python code writes, whose context says which call it is part of."""
        caller = self._caller.get()
        if self._capture and (not self._capture.is_heard or list(self._calls) == [caller]):
            self._capture.write(text)  # so that it keeps its place among a child's lines
            return
        with self._lock:
            excerpt = self._calls.get(caller) if caller else None
            (excerpt.add if excerpt else self._outside)(text)

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Note on the current step what is written until the block ends."""
        from workbench.core.gate import current_step

        step = current_step()
        is_forked = self._capture and not self._capture.is_heard
        if step is None or step in self._calls or is_forked:
            yield
            return
        self._catch_up()
        with self._lock:
            self._calls[step] = _Excerpt(partial(_note, step, False))
        token = self._caller.set(step)
        try:
            yield
        finally:
            self._caller.reset(token)
            self._catch_up()
            with self._lock:
                ended = [self._calls.pop(step), *self._shared.values()]
                self._shared.clear()
            for excerpt in ended:
                excerpt.close()

    @contextmanager
    def holding(self) -> Iterator[None]:
        """While a screen has the terminal, what belongs to no step waits."""
        held: list[str] = []
        excerpt = _Excerpt(held.append)
        self._outside = excerpt.add
        try:
            yield
        finally:
            self._catch_up()
            with self._lock:
                self._outside = self._show
                excerpt.close()
                self._show("".join(held))

    def close(self) -> None:
        self._catch_up()
        with self._lock:
            self._write(self._redactor.flush())

    def _catch_up(self) -> None:
        if self._capture:
            self._capture.catch_up()

    def _hear(self, text: str) -> None:
        if not text:
            return
        with self._lock:
            paths = list(map(_path, self._calls))
            callers = {step for path in paths for step in path[1:]}
            first, *others = [path for path in paths if path[0] not in callers] or [[]]
            step = next((step for step in first if all(step in path for path in others)), None)
            if step is None:
                self._outside(text)
            elif others:
                self._shared.setdefault(step, _Excerpt(partial(_note, step, True))).add(text)
            else:
                self._calls[step].add(text)

    def _show(self, text: str) -> None:
        self._write(self._redactor.feed(text))

    def _write(self, text: str) -> None:
        with suppress(OSError):  # the pipe must go on being read
            self._elsewhere.write(printable(_COLOURS.sub("", text)))
            self._elsewhere.flush()


def _path(step: OpenStep | None) -> list[OpenStep]:
    return [step, *_path(step.parent)] if step else []


def _note(step: OpenStep, is_shared: bool, text: str) -> None:
    from workbench.core.notes import OutputNote

    step.note(OutputNote(text=_COLOURS.sub("", text), shared=is_shared))
