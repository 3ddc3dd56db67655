"""Where plain text breaks into rows. Textual's own way takes seconds for a large paste."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise

from rich.cells import cell_len
from textual.expand_tabs import expand_tabs_inline, get_tab_widths
from textual.geometry import Offset
from textual.widgets.text_area import Location, WrappedDocument

from workbench.core.text import printable

_LAST_WORD = re.compile(r".*\s(?=\S)", re.DOTALL)


def with_signs(text: str) -> str:
    """Return `text` with a sign in the place of each control character, and just as long."""
    return text if text.replace("\t", "").isprintable() else "".join(map(printable, text))


def row_starts(line: str, width: int, tab: int = 4) -> Sequence[int]:
    """Return where each row but the first begins. A tab is given all the room that it may take."""
    is_simple = line.isascii() and "\t" not in line
    if not width or len(line) * (1 if is_simple else max(tab, 2)) <= width:
        return ()
    ends: Sequence[int] = range(len(line) + 1)
    if not is_simple:
        sizes = {letter: cell_len(printable(letter)) for letter in set(line)}
        ends = list(accumulate(map((sizes | {"\t": tab}).__getitem__, line), initial=0))
    starts, start = [], 0
    while ends[-1] - ends[start] > width:
        full = start + width if is_simple else bisect_right(ends, ends[start] + width, start) - 1
        word = _LAST_WORD.match(line, start, full + 1)
        start = word.end() if word else max(full, start + 1)
        starts.append(start)
    return starts[:-1] if start == len(line) else starts


def wrap(text: str, width: int) -> list[str]:
    lines = text.expandtabs(4).split("\n")
    return [row for line in lines for row in _rows_of(line, row_starts(line, width))]


def _rows_of(line: str, starts: Sequence[int]) -> list[str]:
    return [line[start:end] for start, end in pairwise([0, *starts, len(line)])]


class _RowOwners:
    """For each row, its line and which row of that line it is."""

    def __init__(self, tops: list[int]) -> None:
        self._tops = tops

    def __getitem__(self, row: int) -> tuple[int, int]:
        row = range(self._tops[-1])[row]
        line = bisect_right(self._tops, row) - 1
        return line, row - self._tops[line]


class SoftWrap(WrappedDocument):
    """Keeps only where the rows begin, and works out the rest when it is asked."""

    _starts: list[Sequence[int]]

    def wrap(self, width: int, tab_width: int | None = None) -> None:
        self._width, self._tab_width = width, tab_width or self._tab_width
        self._starts = []
        self._rewrap(0, 0, self.document.line_count)

    def wrap_range(self, start: Location, old_end: Location, new_end: Location) -> None:
        grown = self.document.line_count - len(self._starts)
        last = min(max(start[0], old_end[0]), len(self._starts) - 1)
        first = min(start[0], old_end[0], last, last + grown)
        self._rewrap(first, last + 1, last + 1 + grown)

    def _rewrap(self, first: int, old_stop: int, stop: int) -> None:
        lines = self.document.lines[first:stop]
        starts = self._starts
        starts[first:old_stop] = [row_starts(line, self._width, self._tab_width) for line in lines]
        self._tops = list(accumulate(map((1).__add__, map(len, starts)), initial=0))
        self.owners = _RowOwners(self._tops)
        # TextArea and the inherited methods read these two.
        vars(self).update(_wrap_offsets=starts, _offset_to_line_info=self.owners)

    @property
    def height(self) -> int:
        return self._tops[-1]

    @property
    def wrapped(self) -> bool:
        return self.height > len(self._starts)

    def get_offsets(self, line_index: int) -> list[int]:
        return list(super().get_offsets(line_index))

    def get_sections(self, line_index: int) -> list[str]:
        return _rows_of(self.document[line_index], self._starts[line_index])

    def get_tab_widths(self, line_index: int) -> list[int]:
        rows = map(with_signs, self.get_sections(line_index))
        return [size for row in rows for _, size in get_tab_widths(row, self._tab_width) if size]

    def span(self, line: int, row: int) -> tuple[int, int]:
        """Return the columns at which a row of a line begins and ends."""
        starts = self._starts[line]
        end = starts[row] if row < len(starts) else len(self.document[line])
        return starts[row - 1] if row else 0, end

    def location_to_offset(self, location: Location) -> Offset:
        line, column = min(max(location[0], 0), len(self._starts) - 1), location[1]
        row = bisect_right(self._starts[line], column)
        before = with_signs(self.document[line][self.span(line, row)[0] : column])
        return Offset(cell_len(expand_tabs_inline(before, self._tab_width)), self._tops[line] + row)
