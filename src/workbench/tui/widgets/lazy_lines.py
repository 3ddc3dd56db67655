"""The lines of many entries, each drawn only when a walk reaches it."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from textual.cache import LRUCache

from workbench.tui.widgets.strips import Line


class Place(NamedTuple):
    """A line of an entry. Unlike a line number, it needs no height of anything above it."""

    entry: int
    line: int


class LazyLines:
    """An entry that has never been drawn counts as `usual_height` lines for the scroll bar."""

    def __init__(self, draw: Callable[[int, int], list[Line]], usual_height: int) -> None:
        self._draw = draw
        self._usual_height = usual_height
        self._drawn: LRUCache[int, list[Line]] = LRUCache(256)
        self._count = 0
        self._extra: dict[int, int] = {}
        """By how much an entry is higher than usual. Most are not here, so a long list is free."""
        self._width = 0

    def fit(self, count: int, width: int) -> None:
        if width != self._width:
            self._width = width
            self._drawn.clear()
        if count < self._count:
            self._extra = {entry: extra for entry, extra in self._extra.items() if entry < count}
        self._count = count

    def forget(self, *entries: int) -> None:
        """Drop the lines of these entries, or of all when none is named."""
        for index in entries:
            self._drawn.discard(index)
        if not entries:
            self._drawn.clear()
            self._extra.clear()
            self._count = 0

    def of(self, entry: int) -> list[Line]:
        if not 0 <= entry < self._count:
            return []
        lines = self._drawn.get(entry)
        if lines is None:
            lines = self._drawn[entry] = self._draw(entry, self._width)
        if len(lines) != self._usual_height or entry in self._extra:
            self._extra[entry] = len(lines) - self._usual_height
        return lines

    def walk(self, start: Place, direction: int) -> Iterator[tuple[Place, Line]]:
        for entry in range(start.entry, self._count if direction > 0 else -1, direction):
            lines = self.of(entry)
            if direction > 0:
                numbers = range(start.line if entry == start.entry else 0, len(lines))
            else:
                last = len(lines) - 1
                numbers = range(min(start.line, last) if entry == start.entry else last, -1, -1)
            for number in numbers:
                yield Place(entry, number), lines[number]

    def shifted(self, start: Place, lines: int) -> Place:
        reached = list(islice(self.walk(start, 1 if lines > 0 else -1), abs(lines) + 1))
        return reached[-1][0] if reached else start

    def last_top(self, height: int) -> Place:
        """Return the top of a view of this height that is scrolled all the way down."""
        reached = list(islice(self.walk(Place(self._count, 0), -1), height))
        return reached[-1][0] if reached else Place(0, 0)

    def thumb(self, top: Place, height: int) -> range:
        """Return the rows that the scroll bar's thumb covers."""
        total = self._lines_before(self._count)
        if total <= height:
            return range(0)
        length = max(1, height * height // total)
        above = self._lines_before(top.entry) + top.line
        start = round((height - length) * min(above / (total - height), 1))
        return range(start, start + length)

    def top_at(self, fraction: float, height: int) -> Place:
        """Return the top of the view when the thumb is that far down."""
        if fraction >= 1:
            return self.last_top(height)
        line = round(max(fraction, 0) * max(self._lines_before(self._count) - height, 0))
        entry = bisect_right(range(self._count + 1), line, key=self._lines_before) - 1
        return Place(entry, line - self._lines_before(entry))

    def _lines_before(self, entry: int) -> int:
        extras = (extra for other, extra in self._extra.items() if other < entry)
        return min(entry, self._count) * self._usual_height + sum(extras)
