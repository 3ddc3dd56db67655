"""The frame that every dialog has."""

from __future__ import annotations

from typing import ClassVar, TypeVar

from textual import events
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen

from workbench.core.text import one_line
from workbench.tui.widgets.drawing import FAINT

T = TypeVar("T")


class Dialog(ModalScreen[T | None]):
    """Esc, or a click beside it, closes it with no result."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "close", "Close")]

    def frame(self, title: str, keys: dict[str, str]) -> Vertical:
        """Return the box, with the title on its top edge and the keys on its bottom edge."""
        box = Vertical(classes="dialog")
        box.border_title = Content(one_line(title, 160))
        box.border_subtitle = key_hints(keys)
        return box

    def action_close(self) -> None:
        self.close(None)

    def close(self, result: T | None) -> None:
        if self.is_active:  # a second key may arrive before the first has closed it
            self.dismiss(result)

    def on_click(self, event: events.Click) -> None:
        if event.widget is self:
            self.action_close()


def key_hints(keys: dict[str, str]) -> Content:
    return Content("  ").join(
        Content.assemble((key, "bold $text-primary"), (f" {what}", FAINT))
        for key, what in keys.items()
    )
