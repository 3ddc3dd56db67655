"""A dialog that asks for one line of text."""

from __future__ import annotations

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from workbench.core.text import printable
from workbench.tui.dialogs.frame import CANCEL, INTERRUPT, close, frame
from workbench.tui.widgets.line_field import LineField


class QuestionDialog(ModalScreen[str | None]):
    AUTO_FOCUS = "Input"
    BINDINGS: ClassVar[list[BindingType]] = [CANCEL, INTERRUPT]

    def __init__(self, title: str, question: str, value: str = "", verb: str = "ok") -> None:
        super().__init__()
        self._title, self._question, self._value, self._verb = title, question, value, verb

    def compose(self) -> ComposeResult:
        with frame(self._title, {"enter": self._verb, "esc": "cancel"}):
            with VerticalScroll():
                yield Static(Content(printable(self._question)))
            yield LineField(printable(self._value), compact=True)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        close(self, event.value.strip())
