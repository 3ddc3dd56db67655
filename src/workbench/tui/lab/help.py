"""The lab's help."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from textual.binding import Binding, BindingType

from workbench.tui.dialogs.viewer import Page
from workbench.tui.widgets.item_list import Item
from workbench.tui.widgets.items import SPACE, field, heading, text_items

_NOTES = """\
The messages follow what you type. No model, function or hook runs for them: ‹name› stands for \
an empty variable, or for a function that has not run yet.

Text with no <message role="…"> tag runs here as the user's message, also where a chat sends it \
as the system prompt.

Write a list or an object as JSON. A setting goes straight into the prompt's text, and Ctrl+Z \
there takes it back. Every run is stored as a trace."""


def help_page(bindings: Sequence[BindingType]) -> Page:
    def items() -> Iterator[Item]:
        yield heading("Keys")
        yield field("Tab  Shift+Tab", "Go to the next part, the part before")
        for binding in bindings:
            if isinstance(binding, Binding):
                yield field(binding.key.title(), binding.tooltip)
        yield from (SPACE, heading("Good to know"), *text_items(_NOTES))

    return Page("Keys", items)
