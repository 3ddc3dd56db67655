"""Text that is marked by dragging the mouse over a list's rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import dedent

from rich.style import Style
from textual.geometry import Offset
from textual.strip import Strip

_MARKED = Style(reverse=True)


@dataclass
class Drag:
    """From where the button went down to where the mouse is, in the rows' own cells."""

    start: Offset
    end: Offset

    def mark(self, y: int, row: Strip) -> Strip:
        first, last = self._columns(y, row)
        if first >= last:
            return row
        return Strip.join(
            [row.crop(0, first), row.crop(first, last).apply_style(_MARKED), row.crop(last)]
        )

    def text(self, rows: Sequence[Strip]) -> str:
        """Return the marked text, without the indentation that all its lines share."""
        top, bottom = sorted((self.start.y, self.end.y))
        lines = []
        for y in range(max(top, 0), min(bottom + 1, len(rows))):
            first, last = self._columns(y, rows[y])
            lines.append(" " * first + rows[y].crop(first, last).text.rstrip())
        return dedent("\n".join(lines)).strip("\n")

    def _columns(self, y: int, row: Strip) -> tuple[int, int]:
        (top, left), (bottom, right) = sorted((self.start.transpose, self.end.transpose))
        if not top <= y <= bottom:
            return 0, 0
        first = max(left, 0) if y == top else 0
        last = min(max(right + 1, 0), row.cell_length) if y == bottom else row.cell_length
        return min(first, last), last
