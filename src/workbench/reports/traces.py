"""The table that `workbench traces` prints."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import datetime

from workbench.core.text import one_line
from workbench.traces.listing import InvocationSummary
from workbench.view.figures import duration
from workbench.view.lines import Line
from workbench.view.trace_rows import headline, outcome_word, state_style

_HEADINGS = ("ID", "STARTED", "STATUS", "OUTCOME", "MARK", "TIME", "NAME", "CONVERSATION")
_STATES = ("STATUS", "OUTCOME", "MARK")
_ROOM_FOR_ALL = 110


def trace_table(summaries: Iterable[InvocationSummary], width: int) -> Iterator[Line]:
    """Go through `summaries` twice, to measure and to write, so that none need be kept."""
    widths = dict.fromkeys(_HEADINGS if width >= _ROOM_FOR_ALL else _HEADINGS[:-2], 0)
    for cells in map(_cells, summaries):
        for name, widest in widths.items():
            widths[name] = max(widest, len(cells[name]))
    widths = {
        name: max(widest, len(name)) + 2
        for name, widest in widths.items()
        if widest or name not in _STATES
    }
    room = max(20, width - sum(widths.values()) - 1)
    yield [(name.ljust(wide), "bold") for name, wide in widths.items()] + [("MESSAGE", "bold")]
    for summary in summaries:
        cells = _cells(summary)
        row = [
            (cells[name].ljust(wide), _style(name, cells[name])) for name, wide in widths.items()
        ]
        note = [(f" · {one_line(summary.note, room)}", "italic")] if summary.note else []
        yield [*row, *_cut([*headline(summary), *note], room)]


def _cells(summary: InvocationSummary) -> dict[str, str]:
    cells = (
        one_line(summary.id[:8]),
        f"{datetime.fromtimestamp(summary.started):%Y-%m-%d %H:%M}",
        summary.status,
        outcome_word(summary),
        summary.marked or "",
        duration(summary.ended and summary.ended - summary.started),
        one_line(summary.name, 24),
        one_line((summary.conversation or "")[:12]),
    )
    return dict(zip(_HEADINGS, cells, strict=True))


def _style(column: str, cell: str) -> str:
    return state_style(cell) if column in _STATES else "cyan" if column == "ID" else "dim"


def _cut(line: Line, room: int) -> Iterator[tuple[str, str]]:
    overflows = sum(len(text) for text, _ in line) > room
    for text, style in line:
        if overflows and len(text) >= room:
            yield text[: room - 1] + "…", style
            return
        room -= len(text)
        yield text, style
