"""The box in which a message is written."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.widgets import TextArea

from workbench.core.text import printable

_MOST_LINES = 8
_BORDER = 2


class Editor(TextArea):
    """Enter sends. Up and Down, past the first and last line, go through what was sent before."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+j,shift+enter,alt+enter", "new_line", "New line", show=False),
        Binding("pageup", "screen.page(-1)", "Scroll up", show=False),
        Binding("pagedown", "screen.page(1)", "Scroll down", show=False),
    ]

    @dataclass
    class Submitted(Message):
        """`is_command` is false for whatever was pasted, even if it begins with a slash."""

        text: str
        is_command: bool

    def __init__(self) -> None:
        super().__init__(highlight_cursor_line=False)
        self.cursor_blink = False
        self.commands: Sequence[str] = ()
        self.offers: Sequence[str] = ()
        """Suggested messages, which lie past the newest end of the history."""
        self._sent: list[Editor.Submitted] = []
        self._recalled = 0
        self._draft = self.Submitted("", False)
        self._slash_was_pasted = False
        self._lines = 1

    @property
    def is_command(self) -> bool:
        text = self.text
        return text.startswith("/") and "\n" not in text.rstrip() and not self._slash_was_pasted

    def remember(self, earlier: Iterable[str]) -> None:
        """Put messages from before at the far end of the history."""
        self._sent[:0] = [self.Submitted(text, False) for text in earlier]
        self._recalled = len(self._sent)

    def write(self, text: str, *, is_command: bool = False) -> None:
        self.text = printable(text)
        self._slash_was_pasted = not is_command
        self.move_cursor(self.document.end)

    def on_key(self, event: events.Key) -> None:
        if not self.text:
            self._slash_was_pasted = False
        if event.key == "enter":
            self._submit()
        elif event.key == "tab" and self.suggestion:
            self.insert(self.suggestion)
        else:
            return
        event.stop()
        event.prevent_default()

    def on_paste(self, event: events.Paste) -> None:
        if min(self.selection) == (0, 0):
            self._slash_was_pasted = True
        event.text = printable(event.text.replace("\r\n", "\n").replace("\r", "\n"))

    def on_text_area_changed(self) -> None:
        self._fit()

    def on_resize(self) -> None:
        self._fit()

    def update_suggestion(self) -> None:
        typed = self.text if self.document.line_count == 1 and self.is_command else ""
        matches = (name for name in self.commands if len(typed) > 1 and name.startswith(typed))
        self.suggestion = next(matches, typed)[len(typed) :]

    def action_new_line(self) -> None:
        self.replace("\n", *self.selection, maintain_selection_offset=False)

    def action_cursor_up(self, select: bool = False) -> None:
        if select or not self.navigator.is_first_wrapped_line(self.cursor_location):
            super().action_cursor_up(select)
        elif self._recalled > 0:
            if self._recalled == len(self._sent):
                self._draft = self.Submitted(self.text, self.is_command)
            self._recall(self._recalled - 1)

    def action_cursor_down(self, select: bool = False) -> None:
        if select or not self.navigator.is_last_wrapped_line(self.cursor_location):
            super().action_cursor_down(select)
        elif self._recalled < len(self._sent) + len(self.offers):
            if self._recalled == len(self._sent):
                self._draft = self.Submitted(self.text, self.is_command)
            self._recall(self._recalled + 1)

    def _recall(self, index: int) -> None:
        self._recalled = index
        offers = [self.Submitted(offer, False) for offer in self.offers]
        entries = [*self._sent, self._draft, *offers]
        entry = entries[min(index, len(entries) - 1)]
        self.write(entry.text, is_command=entry.is_command)

    def _submit(self) -> None:
        text, is_command = self.text.rstrip(), self.is_command
        if text:
            if not self._sent or self._sent[-1].text != text:
                self._sent.append(self.Submitted(text, is_command))
            self._recalled = len(self._sent)
            self.clear()
            self.post_message(self.Submitted(text, is_command))

    def _fit(self) -> None:
        """Set a fixed height, because an automatic one lays the screen out on every key."""
        lines = min(self.wrapped_document.height, _MOST_LINES, max(self.screen.size.height // 5, 1))
        if lines != self._lines:
            self._lines = lines
            self.styles.height = lines + _BORDER
