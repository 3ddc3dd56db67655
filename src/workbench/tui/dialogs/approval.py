"""A dialog in which a tool call waits for yes, always, or no with a reason."""

from __future__ import annotations

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen
from textual.widgets import Input

from workbench.core.jsondata import JsonObject
from workbench.project.consent import Consent
from workbench.tui.dialogs.frame import CANCEL, INTERRUPT, close, frame
from workbench.tui.widgets.item_list import hint
from workbench.tui.widgets.items import heading, text_items
from workbench.tui.widgets.line_field import LineField
from workbench.tui.widgets.page_view import PageView
from workbench.tui.widgets.strips import draw
from workbench.view.turns import whole_text

_NARROWEST = 68


class ApprovalDialog(ModalScreen[Consent | None]):
    """No single key approves, since the user may be typing their next message as this opens."""

    BINDINGS: ClassVar[list[BindingType]] = [
        CANCEL,
        INTERRUPT,
        Binding("up", "scroll(-1)", "Scroll up"),
        Binding("down", "scroll(1)", "Scroll down"),
    ]
    AUTO_FOCUS = "Input"

    def __init__(self, tool: str, arguments: JsonObject, case: str = "") -> None:
        super().__init__()
        self._tool, self._arguments, self._case = tool, arguments, case

    def compose(self) -> ComposeResult:
        keys = {"y": "yes", "a": "always", "n": "no", "esc": "stop the turn"}
        items = []
        for name, value in self._arguments.items():
            items += [
                heading(name),
                *text_items(whole_text(value)),
            ]
        where = self._case and f" for the case “{self._case}”"
        with frame(f"Run the tool {self._tool}{where}?", keys):
            document = PageView(items or [hint("It takes no arguments.")])
            lines = sum(len(draw(item.renderable, _NARROWEST)) for item in document.items[:40])
            document.styles.height = min(lines, max(self.app.size.height - 10, 3))
            yield document
            yield LineField(
                placeholder="Type y, a, n or a reason to refuse, then Enter", compact=True
            )

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if answer := event.value.strip():
            close(self, Consent.read(answer))
        else:
            self.app.bell()

    def action_scroll(self, lines: int) -> None:
        self.query_one(PageView).scroll_lines(lines)
