"""A text field for anybody's text."""

from __future__ import annotations

from rich.text import Text
from textual.widgets import TextArea

from workbench.core.text import printable


class PlainArea(TextArea):
    """Keeps a control character in its text, and draws a sign for it."""

    def get_line(self, line_index: int) -> Text:
        line = self.document.get_line(line_index)
        shown = line if line.isprintable() else "".join(map(printable, line))
        return Text(shown, end="", no_wrap=True)
