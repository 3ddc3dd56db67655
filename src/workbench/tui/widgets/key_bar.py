"""The bottom line: the keys that matter where the focus is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from textual.binding import Binding
from textual.content import Content
from textual.widget import Widget

from workbench.tui.widgets.strips import FAINT


class KeyHint(NamedTuple):
    """A click on it presses the key, if `name` is that of one key: `^R`, `F2`, `esc`, `e`."""

    name: str
    does: str


HELP_BINDINGS = (
    Binding("f1", "help", priority=True, tooltip="Help: the keys and commands"),
    Binding("question_mark", "help"),
)
"""Every screen has these, and an `action_help`."""
_ALWAYS = KeyHint("F1", "help"), KeyHint("^P", "commands")
_KEY_NAMES = {"esc": "escape", "/": "slash"}


class KeyBar(Widget):
    """`keys` are dropped from their end until they fit. Help and commands stay, on the right."""

    ALLOW_SELECT = False

    def __init__(self, keys: Sequence[KeyHint] = ()) -> None:
        super().__init__()
        self.set_reactive(Widget.auto_links, False)
        self._keys = list(keys)

    def show(self, keys: Sequence[KeyHint]) -> None:
        if list(keys) != self._keys:
            self._keys = list(keys)
            self.refresh()

    def render(self) -> Content:
        left, right = Content(), Content().join(map(_hint, _ALWAYS))
        room = self.size.width - right.cell_length
        for hint in map(_hint, self._keys):
            if left.cell_length + hint.cell_length > room:
                break
            left += hint
        return Content.assemble(left, " " * (room - left.cell_length), right)


def _hint(key: KeyHint) -> Content:
    hint = Content.assemble((f" {key.name}", "bold $primary"), (f" {key.does} ", FAINT))
    pressed = _KEY_NAMES.get(key.name, key.name.replace("^", "ctrl+").lower())
    pressed = key.name if key.name.isalpha() and len(key.name) == 1 else pressed  # R is not r
    return hint if " " in key.name else hint.stylize(f"@click=app.simulate_key('{pressed}')")
