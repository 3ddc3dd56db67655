"""What is typed into: the prompt's text, its variables and its settings."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.widgets import Input, Label

from workbench.core.text import one_line
from workbench.prompts.prompt import InputVariable
from workbench.prompts.values import text_of
from workbench.tui.widgets.line_field import LineField
from workbench.tui.widgets.plain_area import PlainArea

_HIGHLIGHTS = (
    (re.compile(r"^#+ .*"), "bold"),  # not dim like a comment, since a heading is sent too
    (re.compile(r"^---\s*$"), "bright_black"),
    (re.compile(r"</?message\b[^<>]*>"), "magenta"),
    (re.compile(r"\{\{[^{}]*\}\}"), "cyan"),
)
_LONGEST_LABEL = 18
_OWN = "the model's own"


class SourceArea(PlainArea):
    """A prompt's file, with its template tags and role tags in colour."""

    def __init__(self) -> None:
        super().__init__(show_line_numbers=True, highlight_cursor_line=False, classes="box")
        self._loaded = ""

    @property
    def is_edited(self) -> bool:
        """Loading text is reported as a change too, and may respell a rare line break."""
        return self.text != self._loaded

    def show(self, text: str, *, afresh: bool = False) -> None:
        """Unless `afresh`, the cursor stays and the change can be undone."""
        if afresh:
            self.load_text(text)
            self.move_cursor(self.document.end)  # typing at the top would break the front matter
        elif text != self.text:
            cursor = self.cursor_location
            self.replace(text, (0, 0), self.document.end)
            self.cursor_location = cursor
        self.settle()

    def settle(self) -> None:
        self._loaded = self.text

    def as_shown(self, text: str) -> Text:
        line = super().as_shown(text)
        for pattern, style in _HIGHLIGHTS:
            line.highlight_regex(pattern, style)
        return line


class ValueArea(PlainArea):
    """One variable's value. Enter makes a new line."""

    def __init__(self, variable: InputVariable, value: str) -> None:
        default = one_line(text_of(variable.default), 60)
        hints = [default and f"default: {default}", one_line(variable.description, 100)]
        hint = Content(" · ".join(filter(None, hints)))
        super().__init__(value, compact=True, highlight_cursor_line=False, placeholder=hint)
        self.variable = variable.name


class Variables(VerticalScroll, can_focus=False):
    """A field for each variable that the prompt has just now."""

    ALLOW_MAXIMIZE = True

    def __init__(self) -> None:
        super().__init__(classes="box")
        self.border_title = "Variables"
        self._variables: Sequence[InputVariable] | None = None
        self._values: Mapping[str, str] = {}

    def show(
        self, variables: Sequence[InputVariable], values: Mapping[str, str], turn: str | None
    ) -> None:
        """`turn` says what a run takes from the recorded turn, if there is one."""
        self.border_title = "Variables" if turn is None else "The turn"
        self.border_subtitle = Content(turn or "")
        if variables != self._variables or values is not self._values:
            self._variables, self._values = variables, values
            self.refresh(recompose=True)

    def compose(self) -> ComposeResult:
        if not self._variables:
            yield Label("Each {{name}} gets a field here.", classes="hint")
            return
        width = min(max(len(variable.name) for variable in self._variables), _LONGEST_LABEL)
        for variable in self._variables:
            label = Label(Content(one_line(variable.name, width).ljust(width)))
            yield Horizontal(label, ValueArea(variable, self._values.get(variable.name, "")))


class Settings(Vertical):
    """Each field's id is the key that it has in the prompt's file."""

    def __init__(self) -> None:
        super().__init__(classes="box")
        self.border_title = "Settings"

    def compose(self) -> ComposeResult:
        labels = {"model_id": "model", "temperature": "temperature", "max_tokens": "token limit"}
        for key, label in labels.items():
            field = LineField(id=key, compact=True, placeholder=_OWN)
            yield Horizontal(Label(label.ljust(11)), field)

    def show(
        self, settings: Mapping[str, object], usual_model: str, assistants: Mapping[str, object]
    ) -> None:
        """The field that is being typed into is left alone."""
        for field in self.query(Input):
            inherited = assistants.get(str(field.id))
            field.placeholder = _OWN if inherited is None else f"the assistant's: {inherited}"
            if not field.has_focus:
                value = settings.get(str(field.id), "")
                with field.prevent(Input.Changed):
                    field.value = one_line(f"{value:g}" if isinstance(value, float) else str(value))
                field.remove_class("-wrong")
        self.query_one("#model_id", Input).placeholder = one_line(usual_model)

    def mark(self, field: Input, problem: str | None) -> None:
        field.set_class(problem is not None, "-wrong")
        self.border_subtitle = Content.styled(one_line(problem or ""), "$text-error")
