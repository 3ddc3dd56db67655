"""The box in which a message is written."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from textual import events
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.message import Message

from workbench.core.text import one_line, printable
from workbench.tui.chat import commands, paths
from workbench.tui.widgets.plain_area import PlainArea

_MOST_LINES = 8
_BORDER = 2
_PLACEHOLDER = "Write a message, / for commands, @ for a file"


class Editor(PlainArea):
    """Enter sends. Up and Down, past the first and last line, go through what was sent before."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+j,shift+enter,alt+enter", "new_line", "New line", show=False),
        Binding("pageup", "screen.page(-1)", "Scroll up", show=False),
        Binding("pagedown", "screen.page(1)", "Scroll down", show=False),
    ]

    @dataclass
    class Submitted(Message):
        """What was pasted is only text: it is no command, and its `@words` are no `mentions`."""

        text: str
        is_command: bool = False
        mentions: tuple[str, ...] = ()

    def __init__(self) -> None:
        super().__init__(highlight_cursor_line=False, placeholder=_PLACEHOLDER)
        self.cursor_blink = False
        self.offers: Sequence[str] = ()
        """Suggested messages, which lie past the newest end of the history."""
        self._sent: list[Editor.Submitted] = []
        self._recalled = 0
        self._draft = self.Submitted("")
        self._slash_was_pasted = False
        self._pasted_mentions: set[str] = set()
        self._paths_hint = ""
        self._lines = 1

    @property
    def is_command(self) -> bool:
        text = self.text
        return text.startswith("/") and "\n" not in text.rstrip() and not self._slash_was_pasted

    def remember(self, earlier: Iterable[str]) -> None:
        """Put messages from before at the far end of the history."""
        self._sent[:0] = [self.Submitted(text) for text in earlier]
        self._recalled = len(self._sent)

    def write(self, message: Editor.Submitted) -> None:
        self.text = printable(message.text)
        self._slash_was_pasted = not message.is_command
        self._pasted_mentions = set(paths.mentions(self.text)) - set(message.mentions)
        self.move_cursor(self.document.end)

    async def on_key(self, event: events.Key) -> None:
        if not self.text:
            self._slash_was_pasted, self._pasted_mentions = False, set()
        self._paths_hint = ""
        if event.key == "enter":
            self._submit()
        elif event.key == "tab" and self.suggestion:
            self.insert(self.suggestion)
        elif event.key != "tab" or not self._complete_path():
            return
        event.stop()
        event.prevent_default()

    def on_paste(self, event: events.Paste) -> None:
        if min(self.selection) == (0, 0):
            self._slash_was_pasted = True
        event.text = printable(event.text.replace("\r\n", "\n").replace("\r", "\n"))
        self._pasted_mentions.update(paths.mentions(event.text))

    def on_text_area_changed(self) -> None:
        self._fit()
        self._show_hint()

    def on_resize(self) -> None:
        self._fit()

    def update_suggestion(self) -> None:
        typed = self.text if self.document.line_count == 1 and self.is_command else ""
        matches = (name for name in commands.NAMES if len(typed) > 1 and name.startswith(typed))
        self.suggestion = next(matches, typed)[len(typed) :]

    def action_new_line(self) -> None:
        self.replace("\n", *self.selection, maintain_selection_offset=False)

    def action_cursor_up(self, select: bool = False) -> None:
        if select or not self.navigator.is_first_wrapped_line(self.cursor_location):
            super().action_cursor_up(select)
        elif self._recalled > 0:
            if self._recalled == len(self._sent):
                self._draft = self._as_message(self.text)
            self._recall(self._recalled - 1)

    def action_cursor_down(self, select: bool = False) -> None:
        if select or not self.navigator.is_last_wrapped_line(self.cursor_location):
            super().action_cursor_down(select)
        elif self._recalled < len(self._sent) + len(self.offers):
            if self._recalled == len(self._sent):
                self._draft = self._as_message(self.text)
            self._recall(self._recalled + 1)

    def _recall(self, index: int) -> None:
        self._recalled = index
        offers = [self.Submitted(offer) for offer in self.offers]
        entries = [*self._sent, self._draft, *offers]
        self.write(entries[min(index, len(entries) - 1)])

    def _as_message(self, text: str) -> Editor.Submitted:
        """A mention that was typed on to a pasted one, such as a full stop, is still pasted."""
        pasted = tuple(self._pasted_mentions)
        typed = (word for word in paths.mentions(text) if not word.startswith(pasted))
        return self.Submitted(text, self.is_command, tuple(typed))

    def _submit(self) -> None:
        if text := self.text.rstrip():
            message = self._as_message(text)
            if not self._sent or self._sent[-1].text != text:
                self._sent.append(message)
            self._recalled = len(self._sent)
            self.clear()
            self.post_message(replace(message))  # a message that has been posted is spent

    def _complete_path(self) -> bool:
        """Say whether Tab is used up. In a command it always is, lest the next letters be keys."""
        row, column = self.cursor_location
        before = self.document.get_line(row)[:column]
        completion = paths.complete(before, is_command=self.is_command)
        if completion is None:
            return self.is_command
        rest, names = completion
        self.insert(printable(rest))
        self._paths_hint = "no such file" if not names else "  ".join(names[:40]) * (len(names) > 1)
        self._show_hint()
        return True

    def _show_hint(self) -> None:
        hint = self._paths_hint or (commands.hint_for(self.text) if self.is_command else "")
        if hint or self.border_subtitle:
            self.border_subtitle = Content(one_line(hint, 300))

    def _fit(self) -> None:
        """Set a fixed height, because an automatic one lays the screen out on every key."""
        lines = min(self.wrapped_document.height, _MOST_LINES, max(self.screen.size.height // 5, 1))
        if lines != self._lines:
            self._lines = lines
            self.styles.height = lines + _BORDER
