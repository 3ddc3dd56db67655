"""The lab's screen. What it does with a prompt is in experiments/lab.py."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from textual import events, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.screen import Screen
from textual.widgets import Input, TextArea

from workbench.core.errors import FileError, WorkbenchError
from workbench.core.overrides import Overrides
from workbench.core.running import BackgroundTask, in_thread
from workbench.core.spending import Spent
from workbench.core.text import one_line
from workbench.experiments.lab import Draft
from workbench.project.project import Project
from workbench.prompts.files import find_prompts
from workbench.tui.dialogs.help import help_dialog
from workbench.tui.dialogs.picker import Picker, PickerOption
from workbench.tui.dialogs.viewer import Viewer
from workbench.tui.inspector import details
from workbench.tui.lab.assistant import assistant_facts
from workbench.tui.lab.external_editor import edit_outside
from workbench.tui.lab.fields import Settings, SourceArea, ValueArea, Variables
from workbench.tui.lab.results import Messages, Runs
from workbench.tui.running.runner import Runner
from workbench.tui.widgets.activity import Activity
from workbench.tui.widgets.header import Header
from workbench.tui.widgets.key_bar import KeyBar, KeyHint

_TYPING_PAUSE_SECONDS = 0.05
_WATCH_SECONDS = 1.0
_NARROW = 100
_KEYS = (
    KeyHint("^R", "run"),
    KeyHint("^S", "save"),
    KeyHint("^O", "prompts"),
    KeyHint("esc", "back"),
    KeyHint("F2", "config"),
    KeyHint("^E", "$EDITOR"),
    KeyHint("^T", "model"),
    KeyHint("F5", "request"),
    KeyHint("F7", "zoom"),
)
_NOTES = {
    "Messages": "They follow what you type. No model, function or hook runs for them: ‹name› "
    "stands for an empty variable, or for a function that has not run yet",
    "Roles": "An assistant's system prompt is sent as one, with the assistant's tools and "
    'variables. In any other prompt, text with no <message role="…"> tag is the user\'s message',
    "Variables": "Write a list or an object as JSON",
    "Settings": "A setting goes straight into the prompt's text, and Ctrl+Z there takes it back",
    "Runs": "Every run is stored as a trace",
}


def _key(key: str, action: str, tooltip: str) -> Binding:
    return Binding(key, action, priority=True, tooltip=tooltip)


class LabScreen(Screen[None]):
    """Opens on `prompt`, or on the list. `chat` holds the chat's overrides."""

    CSS_PATH = "lab.tcss"
    AUTO_FOCUS = "SourceArea"
    BINDINGS: ClassVar[list[BindingType]] = [
        _key("ctrl+r", "run", "Run the prompt, saved or not"),
        _key("ctrl+s", "save", "Save the prompt"),
        _key("ctrl+o", "choose", "Open another prompt, or start a new one"),
        _key("ctrl+e", "edit_outside", "Save, and edit the file in $EDITOR"),
        _key("ctrl+t", "model", "Choose the model"),
        _key("f1", "help", "Help: the lab's keys"),
        _key("f2", "other_file", "Switch between skprompt.txt and config.json"),
        _key("f5", "request", "Show the last run's exact request"),
        _key("f7", "zoom", "Enlarge the part that has the focus"),
        Binding("escape", "escape", "back", tooltip="Stop the run; otherwise leave the lab"),
    ]

    def __init__(
        self, project: Project, prompt: str | None = None, chat: Overrides | None = None
    ) -> None:
        super().__init__()
        self.activity = Activity()
        self.header, self.source, self.variables = Header(), SourceArea(), Variables()
        self.messages, self.settings, self.runs = Messages(), Settings(), Runs()
        self.draft: Draft | None = None
        self._project, self._first_prompt, self._chat = project, prompt, chat
        self._drafts: dict[Path, Draft] = {}
        self._file = Path()
        self._spent = Spent()

    def compose(self) -> ComposeResult:
        yield self.header
        with Horizontal(id="making"):
            yield Vertical(self.source, self.variables)
            yield Vertical(self.messages, self.settings)
        yield self.runs
        yield self.activity
        yield KeyBar()

    def on_mount(self) -> None:
        self.runner = Runner(self, self.activity, lambda events: self._show_runs())
        self.runs.present([])
        self._show_titles()
        self.set_interval(_WATCH_SECONDS, self._take_up_saved)
        self.action_choose(self._first_prompt)

    def on_resize(self, event: events.Resize) -> None:
        self.set_class(event.size.width < _NARROW, "-narrow")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "other_file" or (self.draft is not None and self.draft.files.is_folder)

    @work
    async def action_choose(self, name: str | None = None) -> None:
        while True:
            with self._explained("Not opened"):
                known = await in_thread(find_prompts, self._project.prompts_folder)
                create: Callable[[Project, str, Overrides | None], Draft] = Draft
                if name is None:
                    name = await self.app.push_screen_wait(self._picker(known))
                    create = Draft if name in known else Draft.create
                if name is not None:
                    self._open(await in_thread(create, self._project, name, self._chat))
                elif self.draft is None:
                    self.dismiss()
                return
            name = None

    def _picker(self, known: dict[str, Path]) -> Picker:
        shown = self.draft.files.path if self.draft else None
        unsaved = {path for path, draft in self._drafts.items() if draft.is_modified}
        choices = [
            PickerOption(
                name, aside="not saved" if path in unsaved else path.suffix, current=path == shown
            )
            for name, path in known.items()
        ]
        ask = "Type to narrow the list, or" if known else "There are none in prompts/ yet. Type"
        return Picker("Prompts", choices, placeholder=f"{ask} a name for a new one", other=True)

    def _open(self, draft: Draft) -> None:
        self.draft = draft = self._drafts.setdefault(draft.files.path, draft)
        self.messages.clear()
        self.runs.present(draft.runs)
        self._show_file(draft, draft.files.template)

    def _show_file(self, draft: Draft, file: Path) -> None:
        self._file = file
        self.source.show(draft.texts[file], afresh=True)
        self.source.focus()
        self._changed()

    def action_other_file(self) -> None:
        if draft := self.draft:
            files = draft.files
            self._show_file(draft, files.config if self._file == files.template else files.template)

    def on_text_area_changed(self, event: TextArea.Changed) -> None:
        if self.draft is None:
            return
        if isinstance(event.text_area, ValueArea):
            self.draft.values[event.text_area.variable] = event.text_area.text
        elif self.source.is_edited:
            self.draft.texts[self._file] = self.source.text
            self.source.settle()
        self._changed()

    def on_input_changed(self, event: Input.Changed) -> None:
        if self.draft is None:
            return
        try:
            self.draft.change_setting(str(event.input.id), event.value)
        except WorkbenchError as error:
            self.settings.mark(event.input, str(error).partition(": ")[2] or str(error))
        else:
            self.settings.mark(event.input, None)
            self.source.show(self.draft.texts[self._file])
            self._changed()

    def on_input_submitted(self) -> None:
        self.action_run()

    def on_input_blurred(self, event: Input.Blurred) -> None:
        self.settings.mark(event.input, None)
        self._changed()

    def _changed(self) -> None:
        self._show_titles()
        if self.draft:
            self._preview(self.draft)

    @work(group="preview", exclusive=True)
    async def _preview(self, draft: Draft) -> None:
        await asyncio.sleep(_TYPING_PAUSE_SECONDS)
        rendering = asyncio.wrap_future(BackgroundTask(draft.preview()).future)
        preview = await asyncio.shield(rendering)
        if preview.problem:  # the project's own folder would fill a small box
            problem = preview.problem.removeprefix(f"{self._project.root}{os.sep}")
            preview = replace(preview, problem=problem)
        assistant = await asyncio.shield(in_thread(assistant_facts, draft))
        self.messages.present(preview, assistant)
        self.variables.show(draft.variables, draft.values)
        opened = draft.last_good
        settings, model = (opened.settings.as_json(), opened.model_name) if opened else ({}, "")
        self.settings.show(settings, model, assistant.settings if assistant else {})
        self._show_titles()

    def _show_titles(self) -> None:
        has_config = self.check_action("other_file", ())
        self.query_one(KeyBar).show([key for key in _KEYS if has_config or key.name != "F2"])
        facts = [Content.styled("prompt lab", "bold $text-accent")]
        if draft := self.draft:
            opened = draft.last_good
            about = (opened.prompt.template.format, opened.model_name) if opened else ()
            facts += [Content(one_line(word, 40)) for word in (draft.name, *about)]
            unsaved = (" ● not saved" if draft.is_modified else "", "$text-warning")
            self.source.border_title = Content.assemble(one_line(self._file.name), unsaved)
        self.header.show(facts, self._spent)

    def action_run(self) -> None:
        if self.draft and not self.runner.busy:
            self.runner.begin(self._run(self.draft))

    async def _run(self, draft: Draft) -> None:
        self.activity.say("running")
        earlier = draft.runs
        with self._explained("Not run"):
            await self.runner.run(draft.run([self.runner.listener], self.runner.ask_consent))
        if draft.runs is not earlier:
            self._spent += draft.runs[-1].spent
        self.runs.latest.rewind()
        self._show_runs()
        self._changed()

    def _show_runs(self) -> None:
        if self.draft:
            self.runs.present(self.draft.runs)

    @work
    async def action_save(self) -> None:
        if self.draft and await self._saved(self.draft):
            self.notify(f"{self.draft.name} is saved.", timeout=2)

    async def _saved(self, draft: Draft) -> bool:
        with self._explained("Not saved"):
            try:
                await in_thread(draft.save)
            except FileError as error:
                if error.code != "conflict":
                    raise
                choices = [
                    PickerOption("keep", "Save nothing"),
                    PickerOption("replace", "Replace it with mine"),
                ]
                if await self.app.push_screen_wait(Picker(str(error), choices)) != "replace":
                    return False
                await in_thread(draft.save, overwrite=True)
            self._show_titles()
            return True
        return False

    @work
    async def action_edit_outside(self) -> None:
        if self.draft and await self._saved(self.draft):
            with self._explained("No editor"):
                edit_outside(self.app, self._file)
            self._take_up_saved()

    def _take_up_saved(self) -> None:
        if self.draft is None or self.source.is_edited:
            return
        with contextlib.suppress(FileError):  # an editor may be half-way through replacing it
            if self.draft.take_up_saved():
                self.source.show(self.draft.texts[self._file])
                self._changed()

    @work
    async def action_model(self) -> None:
        now = self.draft.last_good.model_name if self.draft and self.draft.last_good else None
        choices = [PickerOption(name, current=name == now) for name in self._project.model_names()]
        if name := await self.app.push_screen_wait(Picker("Model", choices, other=True)):
            self.query_one("#model_id", Input).value = name

    def action_request(self) -> None:
        calls = self.draft.runs[-1].chat_calls if self.draft and self.draft.runs else []
        if calls:
            self.app.push_screen(Viewer(calls[-1].address, details.pages(calls[-1])))
        else:
            self.notify("No request has gone to a model yet.")

    def action_zoom(self) -> None:
        if self.maximized:
            self.minimize()
        elif box := next(
            (box for box in self.query(".box") if box.has_focus_within or box.has_focus), None
        ):
            self.maximize(box, container=False)

    def action_help(self) -> None:
        keys = {key.key.title(): key.tooltip for key in self.BINDINGS if isinstance(key, Binding)}
        tab = {"Tab  Shift+Tab": "Go to the next part, the part before"}
        self.app.push_screen(help_dialog(keys={"Keys": tab | keys, "Good to know": _NOTES}))

    def action_escape(self) -> None:
        if self.runner.busy:
            self.runner.stop()
        elif self.maximized:
            self.minimize()
        else:
            self.run_worker(self._leave())

    async def _leave(self) -> None:
        if await self.may_leave():
            self.dismiss()

    async def may_leave(self) -> bool:
        """Ask what is to become of the prompts that are not saved."""
        if unsaved := [draft for draft in self._drafts.values() if draft.is_modified]:
            title = f"Not saved: {', '.join(draft.name for draft in unsaved)}"
            choices = [
                PickerOption("save", "Save and leave"),
                PickerOption("drop", "Leave without saving"),
            ]
            answer = await self.app.push_screen_wait(Picker(title, choices))
            if answer == "save":
                return all([await self._saved(draft) for draft in unsaved])
            return answer is not None
        return True

    @contextlib.contextmanager
    def _explained(self, title: str) -> Iterator[None]:
        try:
            yield
        except WorkbenchError as error:
            self.notify(str(error), title=title, severity="error")
