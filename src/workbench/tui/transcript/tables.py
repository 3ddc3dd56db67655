"""A table that grows row by row."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import zip_longest

from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.strip import Strip

from workbench.tui.widgets.strips import BLANK, MUTED, draw, folded

_BORDER = Style.parse(MUTED)
_BAR = Segment("│", _BORDER)


class _Cell:
    def __init__(self, text: Text) -> None:
        text.expand_tabs(4)
        self._text = text
        self.length = text.cell_len
        self._width, self._lines = 0, [BLANK]

    def lines(self, width: int) -> list[Strip]:
        width = min(width, self.length)
        if width != self._width:
            text = self._text
            if width == self.length and not (text.spans or text.style or "\n" in text.plain):
                self._lines = [Strip([Segment(text.plain)], width)]
            else:
                self._lines = [_without_end_space(line) for line in draw(text, width)]
            self._width = width
        return self._lines


class TableBlock:
    """Draws a row once, and again only when a later row has changed the widths of the columns.

    That can happen only so often, since the columns widen no further than the screen.
    """

    def __init__(self, head: Sequence[Text], alignments: Sequence[str], width: int) -> None:
        self._head = [_Cell(text) for text in head]
        self._alignments = alignments
        self._width = width
        self._rows: list[list[_Cell]] = []
        self._longest = [max(cell.length, 1) for cell in self._head]
        self._widths: list[int] = []
        self._drawn: list[Strip] = []
        self._drawn_rows = 0

    def add(self, rows: Iterable[Sequence[Text]]) -> None:
        new = [[_Cell(text) for text in row] for row in rows]
        self._rows += new
        self._longest = _longest(self._longest, new)

    def lines(self, unfinished: Iterable[Sequence[Text]] = ()) -> list[Strip]:
        more = [[_Cell(text) for text in row] for row in unfinished]
        room = self._width - 3 * len(self._head) - 1
        if (widths := _fitted(_longest(self._longest, more), room)) != self._widths:
            self._widths, self._drawn_rows = widths, 0
            self._drawn = [*self._rule("╭┬╮"), *self._row(self._head), *self._rule("├┼┤")]
        for row in self._rows[self._drawn_rows :]:
            self._drawn += self._row(row)
        self._drawn_rows = len(self._rows)
        last = [line for row in more for line in self._row(row)]
        return [*self._drawn, *last, *self._rule("╰┴╯")]

    def _rule(self, corners: str) -> list[Strip]:
        left, middle, right = list(corners)
        rule = left + middle.join("─" * (width + 2) for width in self._widths) + right
        return folded(Strip([Segment(rule, _BORDER)]), self._width)

    def _row(self, cells: list[_Cell]) -> list[Strip]:
        columns = [cell.lines(width) for cell, width in zip(cells, self._widths, strict=True)]
        lines = []
        for parts in zip_longest(*columns, fillvalue=BLANK):
            segments, length = [_BAR], 1
            for part, width, alignment in zip(parts, self._widths, self._alignments, strict=True):
                spare = max(width - part.cell_length, 0)
                left = spare if alignment == "right" else spare // 2 * (alignment == "center")
                segments += Segment(" " * (left + 1)), *part, Segment(" " * (spare - left + 1))
                segments.append(_BAR)
                length += part.cell_length + spare + 3
            lines += folded(Strip(segments, length), self._width)
        return lines


def _longest(lengths: list[int], rows: list[list[_Cell]]) -> list[int]:
    return [max([known, *(row[n].length for row in rows)]) for n, known in enumerate(lengths)]


def _fitted(lengths: list[int], room: int) -> list[int]:
    """Narrow the widest columns until all fit. Each keeps room for one wide character."""
    widths = lengths.copy()
    by_length = sorted(range(len(lengths)), key=lengths.__getitem__)
    for done, column in enumerate(by_length):
        share = room // (len(lengths) - done)
        if lengths[column] > share:  # and so are the rest, which share alike whatever their order
            for n, wide in enumerate(sorted(by_length[done:])):
                extra = n < room % (len(lengths) - done)
                widths[wide] = min(max(share + extra, 2), lengths[wide])
            break
        room -= lengths[column]
    return widths


def _without_end_space(line: Strip) -> Strip:
    spaces = len(line.text) - len(line.text.rstrip(" "))
    return line.crop(0, line.cell_length - spaces) if spaces else line
