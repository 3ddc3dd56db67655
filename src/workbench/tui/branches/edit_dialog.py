"""The form in which a turn is changed for a rerun."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.suggester import SuggestFromList
from textual.widget import Widget
from textual.widgets import Checkbox, Input, Label

from workbench.core.chat import ChatSettings
from workbench.core.errors import UsageError
from workbench.core.invocation import ToolExecution
from workbench.core.jsondata import JsonObject
from workbench.core.overrides import Overrides
from workbench.core.steps import CallStep, ChatStep, Step, ToolStep
from workbench.core.text import one_line
from workbench.prompts.values import typed
from workbench.tui.background.session import Session
from workbench.tui.branches.edit_form import Edit, EditForm, read_form
from workbench.tui.dialogs.frame import CANCEL, close, frame
from workbench.tui.turns import Turn
from workbench.tui.widgets.line_field import LineField
from workbench.tui.widgets.plain_area import PlainArea
from workbench.view.steps import step_view

_NUMBERS = {"temperature": float, "top_p": float, "max_tokens": int, "seed": int}
_OF_A_PROMPT = ("system", "prompt")
_MOST_RESULTS = 4
_FRAME_ROWS = 3  # the border, and the line for a fault
_FEWEST_PROMPT_ROWS = 8
_ROOMY_HEIGHT = 36


class Lines(PlainArea):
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
    """Closes with what the user changed in `form`."""

    BINDINGS: ClassVar[list[BindingType]] = [
        CANCEL,
        Binding("enter,ctrl+r", "submit", "Rerun"),
        Binding("f7", "zoom", "Zoom", priority=True),
    ]

    def __init__(self, turn: Turn, step: Step, form: EditForm) -> None:
        super().__init__()
        self._turn, self._step, self._form = turn, step, form
        ran = [tool for tool in turn.steps(CallStep) if tool.start.gated and tool.end]
        self._calls = [step] if step in ran else ran[:_MOST_RESULTS]
        self._opened_with: dict[str, object] = {}

    def compose(self) -> ComposeResult:
        keys = {"enter": "rerun", "tab": "next", "^j": "new line", "F7": "zoom", "esc": "cancel"}
        with frame(f"Edit, and rerun from {self._step.address}", keys):
            with VerticalScroll(can_focus=False):
                yield from self._fields()
            yield Label(classes="fault")

    def on_mount(self) -> None:
        self._opened_with = self._values()
        self.query("#result-0" if self._step in self._calls else Lines).first().focus()

    def on_resize(self) -> None:
        self.set_class(self.size.height < _ROOMY_HEIGHT, "-low")
        self.call_after_refresh(self._fit_prompt)

    def watch_maximized(self) -> None:
        self.call_after_refresh(self._fit_prompt)

    def on_input_submitted(self) -> None:
        self.action_submit()

    def action_zoom(self) -> None:
        if self.maximized:
            self.minimize()
        elif isinstance(self.focused, Lines):
            self.query_one("#system").styles.max_height = None
            self.maximize(self.focused, container=False)

    def action_submit(self) -> None:
        try:
            close(self, self._edit())
        except UsageError as error:
            self.minimize()
            self.query_one(".fault", Label).update(Content(str(error)))

    def _fit_prompt(self) -> None:
        """The prompt gets every row that the other fields leave."""
        if not self.maximized:
            prompt, fields = self.query_one("#system"), self.query_one(VerticalScroll)
            others = fields.virtual_size.height - prompt.outer_size.height
            room = self.size.height - _FRAME_ROWS
            fields.styles.max_height = max(room, 1)
            prompt.styles.max_height = max(room - others, _FEWEST_PROMPT_ROWS)

    def _fields(self) -> Iterator[Widget]:
        turn, form = self._turn, self._form
        if form.message is not None:
            yield from _text("message", "Message", form.message)
        for number, (name, value) in enumerate(form.variables.items()):
            yield from _text(f"variable-{number}", f"Variable {name}", value)
        yield from _text("system", form.system_label, form.system)
        for number, call in enumerate(self._calls):
            label = f"Result of {step_view(call).call}"
            result = (
                ToolExecution.of(call).result
                if isinstance(call, ToolStep)
                else call.output.fields().get("result")
            )
            yield from _text(f"result-{number}", label, "" if result is None else str(result))
        yield Horizontal(
            *_name_field("model", one_line(str(turn.invocation.model or ""), 30), form.models),
            *_name_field("prompt", "a file in prompts/", form.prompts),
        )
        chats = turn.invocation.chat_calls or turn.steps(ChatStep)
        settings = chats[0].request.settings.as_json() if chats else {}
        yield Horizontal(*(part for name in _NUMBERS for part in _number(name, settings)))
        overrides = turn.invocation.overrides
        yield Horizontal(
            Toggle("tools", overrides.tools_on, id="tools", compact=True),
            Toggle("memory", overrides.memory_on, id="memory", compact=True),
            Toggle("rag", overrides.retrieval_on, id="retrieval", compact=True),
        )

    def _values(self) -> dict[str, object]:
        texts = {str(field.id): field.text for field in self.query(Lines)}
        lines = {str(field.id): field.value.strip() for field in self.query(Input)}
        return {**texts, **lines, **{str(box.id): box.value for box in self.query(Checkbox)}}

    def _edit(self) -> Edit:
        values, file = self._values().items(), self._form.file
        changed: JsonObject = {k: value for k, value in values if value != self._opened_with[k]}
        if "system" in changed and "prompt" in changed:
            raise UsageError("Change the system prompt's text, or name a prompt file; not both.")
        agent_calls = self._form.agent_calls if changed.keys() & _OF_A_PROMPT else ()
        if agent_calls and any(k not in _OF_A_PROMPT and "result-" not in k for k in changed):
            raise UsageError(
                "Other agents share this turn. Change this agent's prompt first, and the rest "
                "in a second rerun."
            )
        from_top = self._step.parent is None and bool(changed)
        numbers = {name: _read(name, changed.pop(name)) for name in _NUMBERS if name in changed}
        results = _take(changed, "result", [call.id for call in self._calls])
        variables = _take(changed, "variable", list(self._form.variables))
        file = file and replace(file, text=changed.pop("system", file.text))
        unsaved = file if file and file.text != file.saved and "prompt" not in changed else None
        overrides = Overrides(
            **changed,
            drafts={unsaved.path: unsaved.text} if unsaved else {},
            variables={name: typed(text) for name, text in variables.items()},
            settings=ChatSettings.from_json(numbers),
            results=results,
        )
        # From the top, an edit reuses what it does not touch; with no edit, all is asked again.
        return Edit(overrides, None if from_top or results else self._step.id, unsaved, agent_calls)


async def ask_for_edit(app: App[Any], session: Session, turn: Turn, step: Step) -> Edit | None:
    earlier = session.prompt_edits.get(turn.root.id)
    form = await session.call(lambda chat: read_form(chat.project, turn, step, earlier))
    return await app.push_screen_wait(EditDialog(turn, step, form))


def _take(changed: JsonObject, kind: str, names: Sequence[str]) -> dict[str, str]:
    """Take out the numbered fields of one kind. A name need not be fit for a widget's id."""
    fields = {f"{kind}-{number}": name for number, name in enumerate(names)}
    return {name: changed.pop(field) for field, name in fields.items() if field in changed}


def _text(field: str, label: str, text: str) -> Iterator[Widget]:
    yield Label(Content(one_line(label, 120)))
    yield Lines(text, id=field, compact=True, highlight_cursor_line=False)


def _name_field(field: str, placeholder: str, known: Sequence[str]) -> Iterator[Widget]:
    yield Label(field)
    yield LineField(
        placeholder=placeholder, suggester=SuggestFromList(known), id=field, compact=True
    )


def _number(name: str, settings: JsonObject) -> Iterator[Widget]:
    yield Label(name)
    yield LineField(one_line(str(settings.get(name, ""))), id=name, compact=True)


def _read(name: str, text: str) -> float:
    kind = _NUMBERS[name]
    try:
        number: float = kind(text.replace(",", ".") if kind is float else text)
    except ValueError:
        number = -1
    if not 0 <= number < math.inf:
        raise UsageError(f"{name} must be a {'whole ' * (kind is int)}number, 0 or more.")
    return number
