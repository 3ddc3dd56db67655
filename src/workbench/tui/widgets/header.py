"""The top line: what this screen is about, and what it has cost."""

from __future__ import annotations

from collections.abc import Sequence

from textual.content import Content
from textual.widget import Widget

from workbench.core.spending import Spent
from workbench.tui.widgets.drawing import FAINT
from workbench.view.figures import spent_dollars, spent_tokens


class Header(Widget):
    """The totals give way when the line is too narrow for both."""

    ALLOW_SELECT = False

    def __init__(self) -> None:
        super().__init__()
        self.set_reactive(Widget.auto_links, False)
        self._facts = self._totals = Content()

    def show(self, facts: Sequence[Content], spent: Spent) -> None:
        totals = filter(None, (spent_tokens(spent, "{total} tokens"), spent_dollars(spent)))
        self._facts = Content.styled(" · ", FAINT).join(facts)
        self._totals = Content.styled("  ".join(totals), FAINT)
        self.refresh()

    def render(self) -> Content:
        name = Content.assemble((" workbench ", "bold reverse $primary"), " ")
        if name.cell_length + self._facts.cell_length > self.size.width:
            name = Content(" ")
        left = name + self._facts
        room = self.size.width - left.cell_length - self._totals.cell_length - 1
        if room < 2:
            return left.truncate(self.size.width, ellipsis=True)
        return Content.assemble(left, " " * room, self._totals)
