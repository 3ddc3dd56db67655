"""The list of stored traces, which reads only the rows near those in view."""

from __future__ import annotations

import time
from dataclasses import dataclass

from rich.text import Text
from textual.cache import LRUCache
from textual.message import Message
from textual.widget import Widget

from workbench.core.concurrency import in_thread
from workbench.core.errors import WorkbenchError
from workbench.core.text import one_line
from workbench.traces.listing import InvocationSummary, Listing
from workbench.tui.widgets.lazy_list import Cursor, LazyList
from workbench.tui.widgets.strips import MUTED, Line, Target, clipped, draw
from workbench.view.trace_rows import headline, outcome_word, state_style

PAGE_ROWS = 100
_ROW = Target(part="trace")
_ROOM_FOR_MODEL = 84
_WIDTHS = {"MARK": 4, "STARTED": 11, "STATUS": 9, "OUTCOME": 7, "MODEL": 12}

Page = list[InvocationSummary | None]


@dataclass(frozen=True)
class Found:
    """A listing, the place to open it at, and the page that this lies in."""

    listing: Listing
    index: int
    page: Page

    @classmethod
    def of(cls, listing: Listing, number: int | None) -> Found:
        """Open at the invocation of that number, if it is listed. This reads the store."""
        index = listing.numbers.index(number) if number and number in listing.numbers else 0
        return cls(listing, index, listing.page(index // PAGE_ROWS * PAGE_ROWS, PAGE_ROWS))


class TraceList(LazyList):
    CURSOR_NEEDS_FOCUS = False

    class Loaded(Message):
        """The selected row has been read."""

    def __init__(self) -> None:
        super().__init__()
        self.listing: Listing | None = None
        self.shows_outcomes = False
        self._pages: LRUCache[int, Page] = LRUCache(16)
        self._asked: set[int] = set()
        self._changed: dict[str, InvocationSummary] = {}  # maybe while their page was being read

    @property
    def entry_count(self) -> int:
        return len(self.listing or ())

    @property
    def selected(self) -> InvocationSummary | None:
        if self.cursor is None:
            return None
        page = self._pages.get(self.cursor.entry // PAGE_ROWS)
        return page[self.cursor.entry % PAGE_ROWS] if page else None

    def chosen(self) -> InvocationSummary | None:
        """Return the row that a key acts on. A key that comes before its page is not lost."""
        if self.selected or not (self.listing and self.cursor):
            return self.selected
        try:
            return self.listing.page(self.cursor.entry, 1)[0]
        except WorkbenchError as error:
            self.notify(str(error), severity="error")
            return None

    @property
    def selected_number(self) -> int | None:
        return self.listing.numbers[self.cursor.entry] if self.listing and self.cursor else None

    def show(self, found: Found) -> None:
        self.listing, self._asked, self._changed = found.listing, set(), {}
        self._pages.clear()
        self._pages[found.index // PAGE_ROWS] = found.page
        self.rewind()
        self.redraw()
        self.select(Cursor(found.index, _ROW) if found.listing else None)

    def update(self, summary: InvocationSummary) -> None:
        """Show a row as it is now. It stays in the list even if it no longer meets the filter."""
        self._changed[summary.id] = summary
        for number in list(self._pages.keys()):
            page = self._pages[number]
            for place, old in enumerate(page):
                if old and old.id == summary.id:
                    page[place] = summary
                    self.redraw(number * PAGE_ROWS + place)

    def columns(self, width: int) -> dict[str, int]:
        wanted = {"OUTCOME": self.shows_outcomes, "MODEL": width >= _ROOM_FOR_MODEL}
        return {name: wide for name, wide in _WIDTHS.items() if wanted.get(name, True)}

    def draw_entry(self, index: int, width: int) -> list[Line]:
        for near in (index, index - PAGE_ROWS // 2, index + PAGE_ROWS // 2):
            self._ask_for(near)
        page = self._pages.get(index // PAGE_ROWS)
        if page and (summary := page[index % PAGE_ROWS]):
            row = _row(summary, self.columns(width))
        else:
            row = Text("(erased)" if page else "…", MUTED)
        return [Line(draw(row, width)[0], _ROW)]

    def action_move(self, direction: int) -> None:
        self._go_to(self.cursor.entry + direction if self.cursor else 0)

    def action_page(self, direction: int) -> None:
        rows = direction * max(self.size.height - 1, 1)
        self.scroll_lines(rows)
        self.action_move(rows)

    def action_first(self) -> None:
        self._go_to(0)

    def action_last(self) -> None:
        self._go_to(self.entry_count)

    def on_resize(self) -> None:
        self.select(self.cursor)

    def _go_to(self, index: int) -> None:
        at = Cursor(max(0, min(index, self.entry_count - 1)), _ROW)
        if self.entry_count and at != self.cursor:
            self._move_to(at)

    def _ask_for(self, index: int) -> None:
        number = index // PAGE_ROWS
        is_new = number not in self._pages and number not in self._asked
        if self.listing and 0 <= index < self.entry_count and is_new:
            self._asked.add(number)
            self.run_worker(self._read(self.listing, number))

    async def _read(self, listing: Listing, number: int) -> None:
        start = number * PAGE_ROWS
        try:
            page = await in_thread(listing.page, start, PAGE_ROWS)
        except WorkbenchError as error:
            self.notify(f"{error} F5 tries again.", severity="error")
            return
        if listing is self.listing:
            self._pages[number] = [row and self._changed.get(row.id, row) for row in page]
            self._asked.discard(number)
            self.redraw(*range(start, start + len(page)))
            if self.cursor and self.cursor.entry // PAGE_ROWS == number:
                self.post_message(self.Loaded())


class ColumnNames(Widget):
    """The line above a list."""

    def __init__(self, traces: TraceList) -> None:
        super().__init__()
        self._traces = traces

    def render(self) -> Text:
        columns = self._traces.columns(self.size.width - 3).items()
        return clipped(" ", *(name.ljust(wide + 1) for name, wide in columns), "MESSAGE")


def _row(summary: InvocationSummary, columns: dict[str, int]) -> Text:
    cells = {
        "MARK": (summary.marked or "", f"bold {state_style(summary.marked)}"),
        "STARTED": (_when(summary.started), MUTED),
        "STATUS": (
            summary.status,
            MUTED if summary.status == "ok" else state_style(summary.status),
        ),
        "OUTCOME": (
            outcome_word(summary),
            state_style(summary.outcome) if summary.outcome else MUTED,
        ),
        "MODEL": (summary.model or "", MUTED),
    }
    row = clipped()
    for name, wide in columns.items():
        cell = Text(one_line(cells[name][0]), cells[name][1])
        cell.truncate(wide, overflow="ellipsis", pad=True)
        row.append_text(cell).append(" ")
    for text, style in headline(summary, MUTED):
        row.append(text, style)
    if summary.note:
        row.append(f" · {one_line(summary.note, 200)}", "italic yellow")
    return row


def _when(moment: float) -> str:
    then = time.localtime(moment)
    is_this_year = then.tm_year == time.localtime().tm_year
    return time.strftime("%m-%d %H:%M" if is_this_year else "%Y-%m-%d", then)
