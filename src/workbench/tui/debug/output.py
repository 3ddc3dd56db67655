"""The pane with what the program prints, and what the debugger says about it."""

from __future__ import annotations

import re
import threading
from collections import deque

from rich.text import Text

from workbench.core.text import printable
from workbench.tui.background.feed import FRAME_SECONDS
from workbench.tui.widgets.lazy_list import LazyList
from workbench.tui.widgets.strips import MUTED, Line, draw

MOST_LINES = 10_000
_LONGEST_LINE = 4_000
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class OutputPane(LazyList):
    """`write` and `say` work on any thread. It keeps the latest lines."""

    FOLLOWS = True

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()
        self._ended: deque[tuple[str, str]] = deque(maxlen=MOST_LINES)
        self._begun: dict[str, str] = {}
        """By style, the line of each stream that has not ended yet."""
        self._shown: list[tuple[str, str]] = []
        self._is_behind = False

    def write(self, text: str, is_error: bool = False) -> None:
        style = "red" if is_error else ""
        with self._lock:
            *ended, rest = (self._begun.pop(style, "") + text).split("\n")
            if len(rest) > _LONGEST_LINE:
                ended, rest = [*ended, rest], ""
            self._ended.extend((line, style) for line in ended)
            if rest:
                self._begun[style] = rest
        self._wake()

    def say(self, words: str, style: str = MUTED) -> None:
        with self._lock:
            self._ended.extend((line, own) for own, line in self._begun.items())
            self._begun.clear()
            self._ended.append((words, style))
        self._wake()

    @property
    def entry_count(self) -> int:
        return len(self._shown)

    def draw_entry(self, index: int, width: int) -> list[Line]:
        line, style = self._shown[index]
        latest = line.rstrip("\r").rpartition("\r")[2]  # a progress bar writes over itself
        text = Text(printable(_COLOUR.sub("", latest)), style, overflow="fold")
        return list(map(Line, draw(text, width)))

    def on_mount(self) -> None:
        self._catch_up()

    def _wake(self) -> None:
        if not self._is_behind:
            self._is_behind = True
            self.call_later(self.set_timer, FRAME_SECONDS, self._catch_up)

    def _catch_up(self) -> None:
        self._is_behind = False
        with self._lock:
            self._shown = [*self._ended, *((line, style) for style, line in self._begun.items())]
            is_full = len(self._ended) == MOST_LINES
        if is_full:
            self._shown[0] = f"Only the last {MOST_LINES:,} lines are kept.", MUTED
        self.redraw()
