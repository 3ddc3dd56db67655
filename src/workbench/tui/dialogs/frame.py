"""The frame that every dialog has, and how one is closed."""

from __future__ import annotations

from typing import TypeVar

from textual.binding import Binding
from textual.containers import Vertical
from textual.content import Content
from textual.screen import Screen

from workbench.core.text import one_line
from workbench.tui.widgets.strips import FAINT

T = TypeVar("T")

CANCEL = Binding("escape", "app.close_dialog", "Close")
"""Closes a dialog with no result, as a click beside it does."""
INTERRUPT = Binding("ctrl+c", "app.close_dialog", "Stop", show=False, priority=True)
"""For a question that a turn waits on. The field's own Ctrl+C would take the key."""


def frame(title: str, keys: dict[str, str]) -> Vertical:
    """Return the box, with the title on its top edge and the keys on its bottom edge."""
    box = Vertical(classes="dialog")
    box.border_title = Content(one_line(title, 160))
    box.border_subtitle = key_hints(keys)
    return box


def key_hints(keys: dict[str, str]) -> Content:
    return Content("  ").join(
        Content.assemble((key, "bold $text-primary"), (f" {what}", FAINT))
        for key, what in keys.items()
    )


def close(dialog: Screen[T], result: T) -> None:
    if dialog.is_active:  # a second key may arrive before the first has closed it
        dialog.dismiss(result)
