"""The table itself. Only the rows in view are drawn, so a key costs the same in any grid."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable, Sequence
from typing import ClassVar

from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.cache import LRUCache
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from workbench.core.text import one_line
from workbench.experiments.suites.comparison import Pairing
from workbench.experiments.suites.grid import Grid
from workbench.reports import grid as words
from workbench.tui.widgets.step_text import styled
from workbench.tui.widgets.strips import BLANK, MUTED, clipped, draw, meter

_HEAD = 5
_NARROWEST_COLUMN = 19
_ROW_HEIGHTS = (1, 3, 8)
_ROOMY = 26
_RULE = Style.parse(MUTED)
_DIVIDER = Strip([Segment("│", _RULE)], 1)


class GridTable(Widget, can_focus=True):
    """The totals stay on top and the names on the left, while the cells scroll under them."""

    ALLOW_SELECT = False
    COMPONENT_CLASSES: ClassVar[set[str]] = {
        "grid-table--cursor",
        "grid-table--row",
        "grid-table--odd",
    }
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1, 0)"),
        Binding("down,j", "move(1, 0)"),
        Binding("left,h", "move(0, -1)"),
        Binding("right,l", "move(0, 1)"),
        Binding("pageup", "page(-1)"),
        Binding("pagedown,space", "page(1)"),
        Binding("home,g", "end(-1)"),
        Binding("end,G", "end(1)"),
        Binding("z", "taller", tooltip="Show more or less of each answer"),
    ]

    class CellMoved(Message):
        """The cursor is on another cell."""

    class CellChosen(Message):
        """A cell was clicked twice."""

    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self._chosen_height: int | None = None
        self._drawn: LRUCache[tuple[int, ...], list[Strip]] = LRUCache(1024)
        self._lines: LRUCache[Hashable, Strip] = LRUCache(512)
        self._head: list[Strip] = []
        self.start(grid)

    def start(self, grid: Grid) -> None:
        self.grid, self.baseline = grid, grid.usual_baseline
        self.rows: Sequence[int] = range(len(grid.rows))
        self.place = self.column = self._top = self._left = 0
        self.pairings: dict[int, Pairing] = {}
        self._longest_name = max((Text(one_line(r.name)).cell_len for r in grid.rows), default=0)

    @property
    def row(self) -> int | None:
        """The row of the grid that the cursor is on."""
        return self.rows[self.place] if self.rows else None

    def show(self, rows: Sequence[int]) -> None:
        """Draw these rows anew. The cursor stays on its case, or else goes to the next one."""
        place = min(bisect_left(rows, self.row or 0), max(len(rows) - 1, 0))
        self._top += place - self.place
        self.rows, self.place, baseline = rows, place, self.baseline
        self.pairings = {
            column: self.grid.pairing(column, baseline)
            for column in range(len(self.grid.columns))
            if baseline is not None and column != baseline
        }
        self._redraw()

    def on_resize(self) -> None:
        self._redraw()

    def go_to(self, place: int, column: int) -> None:
        was, view = self.place, (self._top, self._left)
        self.place = max(0, min(place, len(self.rows) - 1))
        self.column = max(0, min(column, len(self.grid.columns) - 1))
        self._scroll_to_cursor()
        if view == (self._top, self._left):
            self.refresh(self._region_of(was), self._region_of(self.place))
        else:
            self._head = self._head if view[1] == self._left else []
            below_head = Region(0, _HEAD, *self.size)
            self.refresh(below_head if view[1] == self._left else self.size.region)
        self.post_message(self.CellMoved())

    def action_move(self, down: int, across: int) -> None:
        self.go_to(self.place + down, self.column + across)

    def action_page(self, direction: int) -> None:
        self._top += direction * self._rows_in_view
        self.go_to(self.place + direction * self._rows_in_view, self.column)
        self.refresh()

    def action_end(self, direction: int) -> None:
        self.action_move(direction * len(self.rows), 0)

    def action_taller(self) -> None:
        taller = (height for height in _ROW_HEIGHTS if height > self._row_height)
        self._chosen_height = next(taller, _ROW_HEIGHTS[0])
        self._redraw()

    def on_mouse_scroll_down(self) -> None:
        self.action_move(1, 0)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-1, 0)

    def on_click(self, event: events.Click) -> None:
        place = self._top + (event.y - _HEAD) // self._pitch
        names, cell, shown = self._layout()
        across = (event.x - names) // (cell + 1)
        if event.y >= _HEAD and place < len(self.rows):
            self.go_to(place, shown[min(across, len(shown) - 1)] if across >= 0 else self.column)
            if event.chain == 2:
                self.post_message(self.CellChosen())

    def render_lines(self, crop: Region) -> list[Strip]:
        """Textual would style every line again after a scroll. There is no border to add."""
        return [self.render_line(y).crop(crop.x, crop.right) for y in crop.line_range]

    def render_line(self, y: int) -> Strip:
        size, below, within = self.size, *divmod(y - _HEAD, self._pitch)
        place = self._top + below if y >= _HEAD else y - _HEAD
        cursor = self.column if place == self.place else None
        key = place, within, self._left, cursor, size, self.app.ansi_theme
        if (line := self._lines.get(key)) is None:
            if y < _HEAD:
                self._head = self._head or self._draw_head()
            line = self._head[y] if y < _HEAD else self._line(place, within)
            line = line.adjust_cell_length(size.width).apply_style(self.rich_style)
            for line_filter in self.get_line_filters():
                line = line.apply_filter(line_filter, self.background_colors[1])
            self._lines[key] = line
        return line

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._lines.clear()

    @property
    def _row_height(self) -> int:
        return self._chosen_height or (2 if self.size.height >= _ROOMY else 1)

    @property
    def _pitch(self) -> int:
        """Tall rows have a rule between them."""
        return self._row_height + (self._row_height > 2)

    @property
    def _rows_in_view(self) -> int:
        return max((self.size.height - _HEAD) // self._pitch, 1)

    def _layout(self) -> tuple[int, int, range]:
        """Return the width of the names, that of a cell, and the columns in view."""
        width, columns = self.size.width, len(self.grid.columns)
        names = max(min(self._longest_name + 2, width // min(max(columns + 1, 3), 5), 44), 19)
        fitting = max(min((width - names) // (_NARROWEST_COLUMN + 1), columns), 1)
        cell = max((width - names) // fitting - 1, 4)
        left = min(self._left, columns - fitting)
        return max(width - fitting * (cell + 1), 4), cell, range(left, left + fitting)

    def _redraw(self) -> None:
        self._drawn.clear()
        self._lines.clear()
        self._head = []
        self._scroll_to_cursor()
        self.refresh()

    def _scroll_to_cursor(self) -> None:
        in_view, fitting = self._rows_in_view, len(self._layout()[2])
        top = max(self._top, self.place - in_view + 1)
        self._top = max(0, min(top, self.place, len(self.rows) - in_view))
        left = min(max(self._left, self.column - fitting + 1), self.column)
        self._left = min(left, len(self.grid.columns) - fitting)

    def _region_of(self, place: int) -> Region:
        return Region(0, _HEAD + (place - self._top) * self._pitch, self.size.width, self._pitch)

    def _line(self, place: int, within: int) -> Strip:
        if not self.rows and not (place or within):
            return draw(Text(" No case matches.", f"italic {MUTED}"), self.size.width)[0]
        if place >= len(self.rows):
            return BLANK
        if within == self._row_height:
            return self._rule()
        names, width, shown = self._layout()
        parts = []
        for column in (-1, *shown):
            row, room = self.rows[place], names if column < 0 else width
            key = row, column, room, self._row_height  # a paint can come before `on_resize`
            if (strips := self._drawn.get(key)) is None:
                strips = _boxed(self._text(row, column, room), room, self._row_height)
                self._drawn[key] = strips
            strip = strips[within]
            if place == self.place and column in (-1, self.column):
                strip = self._under_cursor(strip, is_cell=column >= 0)
            parts += [_DIVIDER, strip] if column >= 0 else [strip]
        if self._row_height == 2 and place % 2 and not self.app.no_color:
            return Strip.join(parts).apply_style(self.get_component_rich_style("grid-table--odd"))
        return Strip.join(parts)

    def _under_cursor(self, strip: Strip, *, is_cell: bool) -> Strip:
        part = "grid-table--cursor" if is_cell else "grid-table--row"
        style = self.get_component_rich_style(part)
        if self.app.no_color:
            style = Style(reverse=is_cell, bold=True)
        return strip.apply_style(style)

    def _text(self, row: int, column: int, width: int) -> Text:
        enough = width * self._row_height
        if column < 0:
            return Text(one_line(self.grid.rows[row].name, enough))
        cell = self.grid.cell(row, column)
        if (run := cell.telling) is None:
            return Text("·", MUTED)
        text = Text.assemble(*words.cell_marks(cell))
        if change := self.grid.change(row, column, self.baseline):
            text.append(*words.CHANGES[change])
        said = run.answer or next(iter(run.problems), "")
        style = words.MARKS[run.outcome][1] if run.is_miss else "" if run.answer else MUTED
        return text.append(f" {one_line(said, enough)}", style)

    def _draw_head(self) -> list[Strip]:
        names, width, shown = self._layout()
        count = len(self.grid.columns)
        where = f"◂ {shown[0] + 1}–{shown[-1] + 1} of {count} ▸" if len(shown) < count else ""
        against = "recordings" if self.baseline is None else f"column {self.baseline + 1}"
        legend = [where, "passed", f"vs {against}" * self.grid.live, "median time, cost"]
        blocks = [[_boxed(Text(line, MUTED), names, 1)[0] for line in legend]]
        for column in shown:
            lines = [_boxed(text, width, 1)[0] for text in self._totals(column, width - 2)]
            blocks += [[_DIVIDER] * len(lines), lines]
        return [*map(Strip.join, zip(*blocks, strict=True)), self._rule()]

    def _totals(self, number: int, width: int) -> list[Text]:
        column = self.grid.columns[number]
        title = clipped(
            (f"{number + 1} ", MUTED), (_title(self.grid, number, max(width - 2, 6)), "bold")
        )
        passed = styled(words.passed_words(column))
        if column.judged and (room := min(width - passed.cell_len - 1, 16)) >= 4:
            passed.append(" ").append(meter(column.passed / column.judged, room, "green"))
        figures = words.column_figures(column)
        while len(figures) > width and " · " in figures:
            figures = figures.rpartition(" · ")[0]
        return [title, passed, self._comparison(number), Text(figures, MUTED)]

    def _comparison(self, column: int) -> Text:
        if column == self.baseline:
            return Text("baseline", MUTED)
        if pairing := self.pairings.get(column):
            better, worse = pairing.better, pairing.worse
            verdict = words.chance_words(pairing)
        else:
            changes = [self.grid.change(row, column, None) for row in range(len(self.grid.rows))]
            better, worse, verdict = changes.count(1), changes.count(-1), ("", "")
        counts = [
            (f"{words.CHANGES[change][0]}{count:,} ", words.CHANGES[change][1])
            for change, count in ((1, better), (-1, worse))
            if count
        ]
        line = styled([*counts, verdict])
        if line.cell_len > self._layout()[1] - 2 and verdict[0] == "within chance":
            line = styled([*counts, ("chance", verdict[1])])
        return line

    def _rule(self) -> Strip:
        names, width, shown = self._layout()
        return Strip([Segment("─" * names + ("┼" + "─" * width) * len(shown), _RULE)])


def _title(grid: Grid, number: int, width: int) -> str:
    """Where the title does not fit, what all the columns share gives way to what they do not."""
    titles = [one_line(column.title, 400).split(" · ") for column in grid.columns]
    parts = titles[number]
    if len(" · ".join(parts)) > width:
        parts = [part for part in parts if not all(part in title for title in titles)] or parts
    title, start = " · ".join(parts), width // 3
    return title if len(title) <= width else f"{title[:start]}…{title[start + 1 - width :]}"


def _boxed(text: Text, width: int, height: int) -> list[Strip]:
    """Return exactly that many lines of that width, with a margin, and an ellipsis if cut."""
    room = max(width - 2, 1)
    text.no_wrap, text.overflow = height == 1, "ellipsis" if height == 1 else "fold"
    lines = draw(text, room)
    if len(lines) > height:
        last = lines[height - 1]
        kept = last.crop(0, min(Text(last.text.rstrip()).cell_len, room - 1))
        lines[height - 1] = Strip([*kept, Segment("…", _RULE)])
    lines = [*lines, *[BLANK] * height][:height]
    return [Strip([Segment(" "), *line]).adjust_cell_length(width) for line in lines]
