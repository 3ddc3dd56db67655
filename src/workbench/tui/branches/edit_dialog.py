"""The form in which a turn is changed for a rerun."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.suggester import SuggestFromList
from textual.widget import Widget
from textual.widgets import Checkbox, Input, Label, TextArea

from workbench.core.chat import ChatSettings
from workbench.core.errors import UsageError
from workbench.core.invocation import ToolExecution
from workbench.core.jsondata import JsonObject
from workbench.core.messages import SystemMessage
from workbench.core.steps import CallStep, ChatStep, Step, ToolStep
from workbench.core.text import one_line, printable
from workbench.rerun.edit import Edit
from workbench.tui.branches.versions import known_names
from workbench.tui.dialogs.frame import CANCEL, close, frame
from workbench.tui.running.session import Session
from workbench.tui.turns import Turn
from workbench.view.steps import step_view
from workbench.view.turns import question

_NUMBERS = {"temperature": float, "top_p": float, "max_tokens": int, "seed": int}
_TOGGLES = {"tools": "tools", "memory": "memory", "retrieval": "rag"}
_MOST_RESULTS = 4


class Lines(TextArea):
    """As in the chat's editor, Enter submits and Ctrl+J makes a new line."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+j,shift+enter,alt+enter", "new_line", "New line", show=False)
    ]

    def on_mount(self) -> None:
        self.move_cursor(self.document.end)

    async def on_key(self, event: events.Key) -> None:
        if event.key == "enter":
            event.stop()
            event.prevent_default()
            await self.screen.run_action("submit")

    def action_new_line(self) -> None:
        self.replace("\n", *self.selection, maintain_selection_offset=False)


class Toggle(Checkbox):
    """Drawn like a tool's switch. Textual's own tells on from off by colour alone."""

    def render(self) -> Content:
        box = Content.styled("[x]", "$text-success") if self.value else Content("[ ]")
        return box + self.label.pad(1, 1).stylize("reverse" if self.has_focus else "")


class EditDialog(ModalScreen[Edit | None]):
    """Opens with what was recorded, and closes with what the user changed."""

    BINDINGS: ClassVar[list[BindingType]] = [CANCEL, Binding("enter,ctrl+r", "submit", "Rerun")]

    def __init__(
        self, turn: Turn, step: Step, models: Sequence[str], prompts: Sequence[str]
    ) -> None:
        super().__init__()
        self._turn, self._step = turn, step
        self._names = {"model": models, "prompt": prompts}
        ran = [tool for tool in turn.steps(CallStep) if tool.start.gated and tool.end]
        self._calls = [step] if step in ran else ran[:_MOST_RESULTS]
        self._recorded: dict[str, object] = {}

    def compose(self) -> ComposeResult:
        keys = {"enter": "rerun", "tab": "next field", "^j": "new line", "esc": "cancel"}
        with frame(f"Edit, and rerun from {self._step.address}", keys):
            with VerticalScroll(can_focus=False):
                yield from self._fields()
            yield Label(classes="fault")

    def on_mount(self) -> None:
        self._recorded = self._values()
        self.query_one("#result-0" if self._step in self._calls else "#message").focus()

    def on_input_submitted(self) -> None:
        self.action_submit()

    def action_submit(self) -> None:
        try:
            close(self, self._edit())
        except UsageError as error:
            self.query_one(".fault", Label).update(Content(str(error)))

    def _fields(self) -> Iterator[Widget]:
        turn = self._turn
        chats = turn.invocation.chat_calls or turn.steps(ChatStep)
        request = chats[0].request if chats else None
        system = (
            [m.text for m in request.messages if isinstance(m, SystemMessage)] if request else []
        )
        asked = question(turn.root)
        yield from _text("message", "Message", asked.text if asked else "")
        label = "System prompt, as it was sent. Unless you edit it, today's is used"
        yield from _text("system", label, "\n\n".join(system))
        for number, call in enumerate(self._calls):
            label = f"Result of {step_view(call).call}"
            result = (
                ToolExecution.of(call).result
                if isinstance(call, ToolStep)
                else call.output.fields().get("result")
            )
            yield from _text(f"result-{number}", label, "" if result is None else str(result))
        yield Horizontal(
            *self._name_field("model", one_line(str(turn.invocation.model or ""), 30)),
            *self._name_field("prompt", "a file in prompts/"),
        )
        settings = request.settings.as_json() if request else {}
        yield Horizontal(*(part for name in _NUMBERS for part in _number(name, settings)))
        overrides = turn.invocation.overrides.as_json()
        yield Horizontal(
            *(
                Toggle(word, bool(overrides.get(name, True)), id=name, compact=True)
                for name, word in _TOGGLES.items()
            )
        )

    def _name_field(self, field: str, placeholder: str) -> Iterator[Widget]:
        yield Label(field)
        known = SuggestFromList(self._names[field])
        yield Input(placeholder=placeholder, suggester=known, id=field, compact=True)

    def _values(self) -> dict[str, object]:
        texts = {str(field.id): field.text for field in self.query(Lines)}
        lines = {str(field.id): field.value.strip() for field in self.query(Input)}
        return {**texts, **lines, **{str(box.id): box.value for box in self.query(Checkbox)}}

    def _edit(self) -> Edit:
        values = self._values().items()
        changed: JsonObject = {key: value for key, value in values if value != self._recorded[key]}
        if "system" in changed and "prompt" in changed:
            raise UsageError("Change the system prompt's text, or name a prompt file; not both.")
        numbers = {name: _read(name, changed.pop(name)) for name in _NUMBERS if name in changed}
        results = {
            call.id: changed.pop(f"result-{number}")
            for number, call in enumerate(self._calls)
            if f"result-{number}" in changed
        }
        # From the top, an edit reuses what it does not touch; with no edit, all is asked again.
        from_top = self._step.parent is None and bool(changed or numbers or results)
        start = None if from_top or results else self._step.id
        return Edit(
            **changed, settings=ChatSettings.from_json(numbers), results=results, start=start
        )


async def ask_for_edit(app: App[Any], session: Session, turn: Turn, step: Step) -> Edit | None:
    names = await session.call(lambda chat: known_names(chat.project))
    return await app.push_screen_wait(EditDialog(turn, step, *names))


def _text(field: str, label: str, text: str) -> Iterator[Widget]:
    yield Label(Content(one_line(label, 76)))
    yield Lines(printable(text), id=field, compact=True, highlight_cursor_line=False)


def _number(name: str, settings: JsonObject) -> Iterator[Widget]:
    yield Label(name)
    yield Input(one_line(str(settings.get(name, ""))), id=name, compact=True)


def _read(name: str, text: str) -> float:
    kind = _NUMBERS[name]
    try:
        number: float = kind(text.replace(",", ".") if kind is float else text)
    except ValueError:
        number = -1
    if not 0 <= number < math.inf:
        raise UsageError(f"{name} must be a {'whole ' * (kind is int)}number, 0 or more.")
    return number
