"""A scrolling list of entries of any height, which draws only those in view."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import ClassVar, NamedTuple

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.cache import LRUCache
from textual.geometry import Offset, Region, Size
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from workbench.core.text import caseless
from workbench.tui.widgets.clipboard import copy
from workbench.tui.widgets.drag import Drag
from workbench.tui.widgets.lazy_lines import LazyLines, Place
from workbench.tui.widgets.search import Match, highlight, matches, pattern_for, row_matches
from workbench.tui.widgets.strips import BLANK, Line, Target

_MARGINS = 3  # the cursor's column on the left; a space and the scroll bar on the right
_CURSOR_COLUMN = Offset(1, 0)
_WHEEL_LINES = 3


class Cursor(NamedTuple):
    entry: int
    target: Target


class _Row(NamedTuple):
    strip: Strip
    at: Cursor | None
    marked: bool
    thumb: bool


_EMPTY_ROW = _Row(BLANK, None, False, False)


class LazyList(Widget, can_focus=True):
    """Subclasses say how many entries there are, and draw one when asked.

    It scrolls by itself, so an entry that grows causes no layout of the screen.
    """

    ALLOW_SELECT = False
    ALLOW_MAXIMIZE = True
    COMPONENT_CLASSES: ClassVar[set[str]] = {"lazy-list--cursor", "lazy-list--thumb"}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", "Previous", show=False),
        Binding("down,j", "move(1)", "Next", show=False),
        Binding("pageup", "page(-1)", "Page up", show=False),
        Binding("pagedown", "page(1)", "Page down", show=False),
        Binding("home,g", "first", "First", show=False),
        Binding("end,G", "last", "Last", show=False),
        Binding("enter", "choose", "Open", show=False),
    ]
    USUAL_HEIGHT = 1
    """What the scroll bar assumes of an entry that has never been drawn."""
    FOLLOWS = False
    """Whether the view stays at the end as the list grows, until the user scrolls away."""
    CURSOR_NEEDS_FOCUS = True

    @dataclass
    class Moved(Message):
        """The user put the cursor on something."""

        source: LazyList
        at: Cursor

    @dataclass
    class Chosen(Message):
        """The user pressed Enter on something, or clicked it."""

        source: LazyList
        at: Cursor

    def __init__(self, *, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self.set_reactive(Widget.auto_links, False)
        self.cursor: Cursor | None = None
        self.following = self.FOLLOWS
        self.selects_on_focus = True
        self._top = Place(0, 0)
        self._lines = LazyLines(self.draw_entry, self.USUAL_HEIGHT)
        self._rows: list[_Row] = []
        self._rows_size = Size(0, 0)
        self._plain = Style()
        self._painted: LRUCache[object, tuple[Strip, Strip]] = LRUCache(200)
        self._drag: Drag | None = None
        self._marked: tuple[Cursor, str] | None = None
        self._holding_thumb = False
        self._match: Match | None = None

    @property
    def entry_count(self) -> int:
        raise NotImplementedError

    def draw_entry(self, index: int, width: int) -> list[Line]:
        raise NotImplementedError

    def entry_texts(self, index: int) -> list[tuple[Target | None, str]] | None:
        """Return an entry's whole texts, by row. With None, a search draws the entry to look."""
        return None

    def prepare_search(self, pattern: re.Pattern[str]) -> None:
        """Bring back entries that are folded away and hold `pattern`."""

    def unfold(self, index: int, targets: Iterable[Target]) -> None:
        """Show the whole text of these rows, where that can be done."""

    def search(self, phrase: str, direction: int, *, again: bool = True) -> bool:
        """Go to the next match, round the end. Unless `again`, the present one may stay."""
        last, self._match = self._match, None
        if phrase.strip() and self._measure():
            self.prepare_search(pattern_for(phrase))
            edge = self._lines.shifted(self._top, 0 if direction > 0 else self.size.height - 1)
            start = last.position if last else (*edge, 0 if direction > 0 else self.size.width)
            self._match = self._next_match(phrase, start, direction, again and last is not None)
        if match := self._match:
            first, final = (Place(match.entry, match.spans[n].line) for n in (0, -1))
            self._reveal(self._lines.shifted(first, -1), self._lines.shifted(final, 1))
            if target := self._lines.of(match.entry)[first.line].target:
                self.cursor = Cursor(match.entry, target)
                self.post_message(self.Moved(self, self.cursor))
        self._repaint()
        return self._match is not None or not phrase.strip()

    def _next_match(
        self, phrase: str, start: tuple[int, int, int], direction: int, beyond: bool
    ) -> Match | None:
        pattern, count = pattern_for(phrase), self.entry_count
        words = re.findall(r"\w+", caseless(phrase))
        for step in range(count + 1 if count else 0):
            index = (start[0] + step * direction) % count
            texts = self.entry_texts(index)
            if texts is not None:  # by the word, since Markdown is drawn without its signs
                whole = caseless(" ".join(text for _, text in texts))
                if not all(word in whole for word in words):
                    continue
            rows = {target for target, text in texts or () if target and pattern.search(text)}
            self.unfold(index, rows)
            lines = self._lines.of(index)
            found = row_matches(index, lines, list(matches(index, lines, pattern)), rows)
            for match in sorted(found)[::direction]:
                ahead = match.position > start if direction > 0 else match.position < start
                if step or ahead or (match.position == start and not beyond):
                    return match
        return None

    def redraw(self, *entries: int) -> None:
        """Draw these entries again, or all of them when none is named."""
        self._lines.forget(*entries)
        self._repaint()

    def rewind(self) -> None:
        """Forget the cursor and the scroll position, for contents that are new."""
        self.cursor, self._top, self.following = None, Place(0, 0), self.FOLLOWS
        self._match = None

    def select(self, at: Cursor | None) -> None:
        """Put the cursor on `at`, and bring that into view."""
        self.cursor = at
        if at is not None and self._measure():
            own = [n for n, line in enumerate(self._lines.of(at.entry)) if line.target == at.target]
            if own:
                self._reveal(Place(at.entry, own[0]), Place(at.entry, own[-1]))
        self._repaint()

    def centre(self, at: Cursor) -> None:
        """Scroll so that an entry begins a little below the top."""
        if self._measure():
            self._scroll_to_place(self._lines.shifted(Place(at.entry, 0), -self.size.height // 4))

    def scroll_lines(self, lines: int) -> None:
        if self._measure():
            self._scroll_to_place(self._lines.shifted(self._top, lines))

    def action_move(self, direction: int) -> None:
        """Go to the next target. One that is out of view is first scrolled towards."""
        if not self._measure():
            return
        in_view = [row.at for row in self._rows if row.at]
        if self.cursor not in in_view:
            if in_view:
                self._move_to(in_view[0 if direction > 0 else -1])
            else:
                self.scroll_lines(direction)
            return
        edge = max if direction > 0 else min
        here = edge(y for y, row in enumerate(self._rows) if row.at == self.cursor)
        beyond = self._lines.walk(self._lines.shifted(self._top, here), direction)
        for place, line in islice(beyond, self.size.height):
            if line.target and Cursor(place.entry, line.target) != self.cursor:
                self._move_to(Cursor(place.entry, line.target))
                return
        self.scroll_lines(direction * _WHEEL_LINES)

    def action_page(self, direction: int) -> None:
        self.scroll_lines(direction * max(self.size.height - 2, 1))
        self._keep_cursor_in_view(direction)

    def action_first(self) -> None:
        self._scroll_to_place(Place(0, 0))
        self._keep_cursor_in_view(-1)

    def action_last(self) -> None:
        self._scroll_to_place(Place(self.entry_count, 0))
        self._keep_cursor_in_view(1)

    def action_choose(self) -> None:
        if self.cursor:
            self.post_message(self.Chosen(self, self.cursor))

    def on_resize(self) -> None:
        if self.has_focus and self.cursor is None:  # it had no rows when it took the focus
            self._repaint()
            self.on_focus()

    def on_focus(self) -> None:
        in_view = [row.at for row in self._rows if row.at]
        if in_view and self.cursor is None and self.selects_on_focus:
            self.cursor = in_view[-1 if self.FOLLOWS else 0]
            self.post_message(self.Moved(self, self.cursor))
        self._repaint(focused=True)

    def on_blur(self) -> None:
        self._repaint(focused=False)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        event.stop()
        self.scroll_lines(_WHEEL_LINES)

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        event.stop()
        self.scroll_lines(-_WHEEL_LINES)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        offset = event.get_content_offset(self)
        if offset is None or event.button != 1:
            return
        self.capture_mouse()
        if offset.x == self.size.width - 1:
            self._holding_thumb = True
            self._drag_thumb(event)
        else:
            self._drag = Drag(offset - _CURSOR_COLUMN, offset - _CURSOR_COLUMN)

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self._holding_thumb:
            self._drag_thumb(event)
        elif self._drag:
            self._drag.end = event.get_content_offset_capture(self) - _CURSOR_COLUMN
            self.refresh()

    def on_mouse_up(self) -> None:
        drag, self._drag, self._holding_thumb = self._drag, None, False
        self.release_mouse()
        if drag and drag.start != drag.end:
            self.suppress_click()
            self.refresh()
            if text := drag.text([row.strip for row in self._rows]):
                copy(self.app, text, "marked text")
                rows = self._rows[max(min(drag.start.y, drag.end.y), 0) :]
                if at := next((row.at for row in rows if row.at), None):
                    self.cursor, self._marked = at, (at, text)
                    self._repaint()
                    self.post_message(self.Moved(self, at))

    def take_marked(self) -> str:
        """Return, once, the text that the mouse marked, unless the cursor has left it since."""
        marked, self._marked = self._marked, None
        return marked[1] if marked and marked[0] == self.cursor else ""

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        inside = offset and offset.x < self.size.width - 1 and offset.y < len(self._rows)
        if offset and inside and (at := self._rows[offset.y].at):
            self.cursor = at
            self._repaint()
            self.post_message(self.Moved(self, at))
            if event.chain == self.clicks_to_choose(at.target):
                self.action_choose()

    def clicks_to_choose(self, target: Target) -> int:
        return 2

    def render_lines(self, crop: Region) -> list[Strip]:
        if self.size != self._rows_size:
            self._rows = self._arrange(self.has_focus)
        if self._plain != self.rich_style:
            self._plain = self.rich_style
            self._painted.clear()
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        row = self._rows[y] if y < len(self._rows) else _EMPTY_ROW
        if self._drag and self._drag.start != self._drag.end:
            return self._compose_row(row._replace(strip=self._drag.mark(y, row.strip)))
        # A line that only scrolls is composed once. The entry holds the strip, so its id is safe.
        key = id(row.strip), row.marked, row.thumb, self._rows_size.width
        painted = self._painted.get(key)
        if painted is None:
            painted = self._painted[key] = row.strip, self._compose_row(row)
        return painted[1]

    def _compose_row(self, row: _Row) -> Strip:
        style, mark, thumb = self._plain, Segment(" "), Segment("  ")
        if row.marked:
            cursor = self.get_component_rich_style("lazy-list--cursor")
            style, mark = style + Style(bgcolor=cursor.bgcolor), Segment("▎", cursor)
        if row.thumb:
            colour = self.get_component_rich_style("lazy-list--thumb").color
            thumb = Segment(" ▐", Style(color=colour))
        width = max(self._rows_size.width - _MARGINS, 0)
        body = Segment.adjust_line_length(list(row.strip), width)
        return Strip(Segment.apply_style([mark, *body, thumb], style), width + _MARGINS)

    def _move_to(self, at: Cursor) -> None:
        self.select(at)
        self.post_message(self.Moved(self, at))

    def _keep_cursor_in_view(self, direction: int) -> None:
        in_view = [row.at for row in self._rows if row.at]
        if in_view and (self.has_focus or not self.CURSOR_NEEDS_FOCUS):
            self.cursor = in_view[-1 if direction > 0 else 0]
            self._repaint()
            self.post_message(self.Moved(self, self.cursor))

    def _drag_thumb(self, event: events.MouseEvent) -> None:
        fraction = event.get_content_offset_capture(self).y / max(self.size.height - 1, 1)
        self._scroll_to_place(self._lines.top_at(fraction, self.size.height))

    def _reveal(self, first: Place, last: Place) -> None:
        lowest_top = self._lines.shifted(last, 1 - self.size.height)
        low, high = sorted((lowest_top, first))
        if not low <= self._top <= high:
            self._scroll_to_place(max(low, min(self._top, high)))

    def _scroll_to_place(self, place: Place) -> None:
        if self._measure():
            end = self._lines.last_top(self.size.height)
            self._top, self.following = min(place, end), self.FOLLOWS and place >= end
            self._repaint()

    def _measure(self) -> bool:
        """Catch up with the widget's size and the number of entries. False when it is hidden."""
        self._lines.fit(self.entry_count, max(self.size.width - _MARGINS, 8))
        return bool(self.size)

    def _arrange(self, focused: bool) -> list[_Row]:
        self._rows_size, height = self.size, self.size.height
        if not self._measure():
            return []
        shown = [] if self.following else list(islice(self._lines.walk(self._top, 1), height))
        if len(shown) < height:
            self._top = self._lines.last_top(self.size.height)
            shown = list(islice(self._lines.walk(self._top, 1), height))
        thumb = self._lines.thumb(self._top, height)
        cursor = self.cursor if focused or not self.CURSOR_NEEDS_FOCUS else None
        rows = []
        for y, (place, line) in enumerate(shown):
            at = Cursor(place.entry, line.target) if line.target else None
            strip = highlight(line.strip, place, self._match)
            rows.append(_Row(strip, at, at is not None and at == cursor, y in thumb))
        return rows + [_EMPTY_ROW] * (height - len(rows))

    def _repaint(self, focused: bool | None = None) -> None:
        """Have the screen paint only the rows that differ."""
        before = self._rows
        self._rows = self._arrange(self.has_focus if focused is None else focused)
        if len(before) != len(self._rows):
            self.refresh()
        elif changed := [y for y, row in enumerate(self._rows) if row != before[y]]:
            self.refresh(Region(0, changed[0], self.size.width, changed[-1] - changed[0] + 1))
