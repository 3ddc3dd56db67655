"""The bottom line: the keys that matter where the focus is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from textual.content import Content
from textual.widget import Widget

from workbench.tui.widgets.drawing import FAINT


class KeyHint(NamedTuple):
    """A click on it runs the screen's `action`."""

    name: str
    does: str
    action: str = ""


ALWAYS = KeyHint("F1", "help", "help"), KeyHint("^P", "commands", "app.command_palette")


class KeyBar(Widget):
    """`keys` are dropped from their end until they fit. `always` stay, on the right."""

    ALLOW_SELECT = False

    def __init__(self, keys: Sequence[KeyHint] = (), always: Sequence[KeyHint] = ()) -> None:
        super().__init__()
        self.set_reactive(Widget.auto_links, False)
        self._keys, self._always = keys, always

    def show(self, keys: Sequence[KeyHint]) -> None:
        if keys != self._keys:
            self._keys = keys
            self.refresh()

    def render(self) -> Content:
        left, right = Content(), Content().join(map(_hint, self._always))
        room = self.size.width - right.cell_length
        for hint in map(_hint, self._keys):
            if left.cell_length + hint.cell_length > room:
                break
            left += hint
        return Content.assemble(left, " " * (room - left.cell_length), right)


def _hint(key: KeyHint) -> Content:
    hint = Content.assemble((f" {key.name}", "bold $primary"), (f" {key.does} ", FAINT))
    action = key.action if "." in key.action else f"screen.{key.action}"
    return hint.stylize(f"@click={action}") if key.action else hint
