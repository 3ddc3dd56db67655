"""The top line: what this screen is about, and what it has cost."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from textual.content import Content
from textual.widget import Widget

from workbench.tui.widgets.strips import FAINT
from workbench.view.figures import spent_dollars, spent_tokens

if TYPE_CHECKING:
    from workbench.core.totals import Spent


class Header(Widget):
    """In a narrow line the name gives way, then the tokens, then the facts, but not the cost."""

    ALLOW_SELECT = False

    def __init__(self) -> None:
        super().__init__()
        self.set_reactive(Widget.auto_links, False)
        self._facts = self._totals = self._cost = Content()

    def show(self, facts: Sequence[Content], spent: Spent | None = None) -> None:
        cost = spent_dollars(spent) if spent else ""
        totals = filter(None, (spent_tokens(spent, "{total} tokens"), cost) if spent else ())
        self._cost = Content.styled(cost, FAINT)
        self._facts = Content.styled(" · ", FAINT).join(facts)
        self._totals = Content.styled("  ".join(totals), FAINT)
        self.refresh()

    def render(self) -> Content:
        width = self.size.width - 1
        left = Content.assemble((" workbench ", "bold reverse $primary"), " ", self._facts)
        if left.cell_length + self._cost.cell_length + 2 > width:
            left = Content(" ") + self._facts
        fits = left.cell_length + self._totals.cell_length + 2 <= width
        right = self._totals if fits else self._cost
        room = width - right.cell_length - 1 if right else self.size.width
        left = left.truncate(max(room, 1), ellipsis=True)
        return Content.assemble(left, " " * (width - left.cell_length - right.cell_length), right)
