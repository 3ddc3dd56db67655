"""A text field of one line, and the order of keys that every text field keeps."""

from __future__ import annotations

from textual import events
from textual.widget import Widget
from textual.widgets import Input


async def run_binding_in_turn(field: Widget, event: events.Key) -> None:
    """Act on Backspace and its like at once, if the key is the field's own.

    Textual runs a binding once the key has bubbled up to the app, and so after any letters that
    came in the same burst.
    """
    bound = None if event.is_printable else field.screen.active_bindings.get(event.key)
    if bound and bound.node is field and await field.app.run_action(bound.binding.action, field):
        event.stop()
        event.prevent_default()


class LineField(Input):
    async def on_key(self, event: events.Key) -> None:
        await run_binding_in_turn(self, event)
