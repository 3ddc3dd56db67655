"""The lines of many entries, each drawn only when a walk reaches it."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate, islice
from typing import NamedTuple

from textual.cache import LRUCache

from workbench.tui.widgets.drawing import Line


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
        self._heights: list[int] = []
        self._width = 0

    def fit(self, count: int, width: int) -> None:
        if width != self._width:
            self._width = width
            self._drawn.clear()
        del self._heights[count:]
        self._heights.extend([self._usual_height] * (count - len(self._heights)))

    def forget(self, *entries: int) -> None:
        """Drop the lines of these entries, or of all when none is named."""
        for index in entries:
            self._drawn.discard(index)
        if not entries:
            self._drawn.clear()
            self._heights.clear()

    def of(self, entry: int) -> list[Line]:
        if not 0 <= entry < len(self._heights):
            return []
        lines = self._drawn.get(entry)
        if lines is None:
            lines = self._drawn[entry] = self._draw(entry, self._width)
        self._heights[entry] = len(lines)
        return lines

    def walk(self, start: Place, direction: int) -> Iterator[tuple[Place, Line]]:
        for entry in range(start.entry, len(self._heights) if direction > 0 else -1, direction):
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
        reached = list(islice(self.walk(Place(len(self._heights), 0), -1), height))
        return reached[-1][0] if reached else Place(0, 0)

    def thumb(self, top: Place, height: int) -> range:
        """Return the rows that the scroll bar's thumb covers."""
        total = sum(self._heights)
        if total <= height:
            return range(0)
        length = max(1, height * height // total)
        above = sum(self._heights[: top.entry]) + top.line
        start = round((height - length) * min(above / (total - height), 1))
        return range(start, start + length)

    def top_at(self, fraction: float, height: int) -> Place:
        """Return the top of the view when the thumb is that far down."""
        if fraction >= 1:
            return self.last_top(height)
        starts = [0, *accumulate(self._heights)]
        line = round(max(fraction, 0) * max(starts[-1] - height, 0))
        entry = bisect_right(starts, line) - 1
        return Place(entry, line - starts[entry])
