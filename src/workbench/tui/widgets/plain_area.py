"""A text field for anybody's text, of any size."""

from __future__ import annotations

from rich.segment import Segment
from rich.text import Text
from textual import events
from textual.geometry import Region
from textual.strip import Strip
from textual.widgets import TextArea
from textual.widgets.text_area import Location, WrappedDocument

from workbench.tui.widgets.line_field import run_binding_in_turn
from workbench.tui.widgets.soft_wrap import SoftWrap, with_signs

_LONG_LINE = 2_000  # TextArea lays out a whole line for each row of it that it draws
_MOST_SEARCHED = 50_000  # characters, for the bracket that matches the one at the cursor


class PlainArea(TextArea):
    """Keeps a control character in its text, and draws a sign for it."""

    _text_being_drawn: str | None = None

    @property
    def wrapped_document(self) -> SoftWrap:
        return self._wrapping

    @wrapped_document.setter
    def wrapped_document(self, usual: WrappedDocument) -> None:
        self._wrapping = SoftWrap(usual.document)

    @property
    def text(self) -> str:
        return self._text_being_drawn or self.document.text

    @text.setter
    def text(self, text: str) -> None:
        self.load_text(text)

    async def on_key(self, event: events.Key) -> None:
        await run_binding_in_turn(self, event)

    def get_line(self, line_index: int) -> Text:
        return self.as_shown(self.document.get_line(line_index))

    def as_shown(self, text: str) -> Text:
        """Return a line, or a row of a long one, with one character for each of its own."""
        return Text(with_signs(text), end="", no_wrap=True)

    def find_matching_bracket(self, bracket: str, search_from: Location) -> Location | None:
        if bracket.isalnum() or sum(map(len, self.document.lines)) > _MOST_SEARCHED:
            return None
        return super().find_matching_bracket(bracket, search_from)

    def render_lines(self, crop: Region) -> list[Strip]:
        self._text_being_drawn = self.document.text  # TextArea asks for it in every row
        try:
            return super().render_lines(crop)
        finally:
            self._text_being_drawn = None

    def render_line(self, y: int) -> Strip:
        if (row := y + self.scroll_offset.y) < self._wrapping.height:
            line, part = self._wrapping.owners[row]
            if len(self.document[line]) > _LONG_LINE and self.wrap_width:
                return self._row_of_long_line(line, part)
        return super().render_line(y)

    def _row_of_long_line(self, line: int, part: int) -> Strip:
        whole, (start, end), theme = (
            self.document[line],
            self._wrapping.span(line, part),
            self._theme,
        )
        row = self.as_shown(whole[start:end] + " " * (end == len(whole)))
        first, last = sorted(self.selection)
        if theme.selection_style and first < (line, end) and last > (line, start):
            left, right = max(first, (line, start))[1], min(last, (line, end))[1]
            row.stylize(theme.selection_style, left - start, right - start)
        cursor_line, column = self.cursor_location
        if theme.cursor_style and self._draw_cursor and cursor_line == line and column >= start:
            row.stylize(theme.cursor_style, column - start, column - start + 1)
        row.expand_tabs(self.indent_width)
        number = f"{line + self.line_number_start}  " if self.show_line_numbers and not part else ""
        gutter = Segment(number.rjust(self.gutter_width), theme.gutter_style)
        strip = Strip([gutter, *row.render(self.app.console)])
        filled = strip.extend_cell_length(self.scrollable_content_region.width)
        return filled.apply_style(theme.base_style or self.rich_style)
