"""The lab's screen. What it does with a prompt is in experiments/lab/."""

from __future__ import annotations

import asyncio
import contextlib
import copy
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

from textual import events, work
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.screen import Screen
from textual.widgets import Input, TextArea

from workbench.core import gate
from workbench.core.concurrency import in_thread
from workbench.core.errors import FileError, WorkbenchError
from workbench.core.overrides import Overrides
from workbench.core.payloads import PromptVersion
from workbench.core.text import one_line
from workbench.core.totals import Spent
from workbench.experiments.lab.draft import Draft
from workbench.experiments.lab.inputs import LabInput, turns_marked_bad
from workbench.project.project import Project
from workbench.project.prompt_history import version_log
from workbench.rerun.policy import Asker
from workbench.rerun.subjects import RecordedTurn
from workbench.tui.background.runner import Runner
from workbench.tui.dialogs.picker import Picker, PickerOption
from workbench.tui.dialogs.viewer import Viewer
from workbench.tui.external_editor import edit_outside
from workbench.tui.inspector import details
from workbench.tui.lab.facts import draft_facts
from workbench.tui.lab.fields import Settings, SourceArea, ValueArea, Variables
from workbench.tui.lab.keys import HINTS, LAB_BINDINGS, lab_help
from workbench.tui.lab.pickers import choose_prompt, version_picker
from workbench.tui.lab.results import Messages, Runs, TurnList, turn_words
from workbench.tui.lab.save_prompt import save_draft, settle_drafts
from workbench.tui.widgets.activity import Activity
from workbench.tui.widgets.header import Header
from workbench.tui.widgets.key_bar import KeyBar, KeyHint
from workbench.tui.widgets.lazy_list import LazyList

_TYPING_PAUSE_SECONDS = 0.05
_WATCH_SECONDS = 1.0
_NARROW = 140
_TALL = 40


class LabScreen(Screen[None]):
    """Opens `prompt`, or the list of prompts, to try on `turns`, with the cursor on `line`.

    `chat` and `context` are the chat's overrides, and what its tools get.
    """

    CSS_PATH = "lab.tcss"
    AUTO_FOCUS = "SourceArea"
    BINDINGS: ClassVar[list[BindingType]] = [*LAB_BINDINGS]

    def __init__(
        self,
        project: Project,
        prompt: str | None = None,
        chat: Overrides | None = None,
        *,
        context: object = None,
        turns: Sequence[RecordedTurn] = (),
        line: int | None = None,
    ) -> None:
        super().__init__()
        self.activity = Activity()
        self.header, self.source, self.variables = Header(), SourceArea(), Variables()
        self.messages, self.settings, self.runs = Messages(), Settings(), Runs()
        self.turn_list = TurnList()
        self.draft: Draft | None = None
        self._tool_context, self._turns, self._line = context, turns, line
        self._version: PromptVersion | None = None
        self._last_batch: str | None = None
        self._project, self._first_prompt, self._chat = project, prompt, chat
        self._drafts: dict[Path, Draft] = {}
        self._file = Path()
        self._spent = Spent()

    def compose(self) -> ComposeResult:
        yield self.header
        with Horizontal(id="making"):
            yield self.source
            with Vertical():
                yield from (self.turn_list, self.variables, self.runs, self.messages, self.settings)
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
        self.set_class(event.size.height < _TALL, "-short")
        self._show_titles()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        draft = self.draft
        return {
            "other_file": draft is not None and draft.files.is_folder,
            "turn": draft is not None and len(draft.inputs) > 1,
            "flip": self.has_class("-short"),
        }.get(action, True)

    @work
    async def action_choose(self, name: str | None = None) -> None:
        while True:
            with self._explained("Not opened"):
                if name is None:
                    drafts = self._drafts.values()
                    name = await choose_prompt(self.app, self._project, self.draft, drafts)
                if name is not None:
                    draft = await in_thread(Draft, self._project, name, self._chat)
                    await in_thread(draft.add_turns, self._turns)
                    if not self._has_closed:
                        self._open(draft)
                elif self.draft is None:
                    self.dismiss()
                return
            name = None

    def _open(self, draft: Draft) -> None:
        version = draft.texts if draft.is_modified else None  # it was opened as NAME@2
        self.draft = draft = self._drafts.setdefault(draft.files.path, draft)
        if version and draft.is_modified and draft.texts != version:
            self.notify(f"{draft.name} has unsaved edits. F4 puts a version in their place.")
        elif version:
            draft.texts = version
        self.messages.clear()
        self.set_class(bool(draft.input.turn or draft.runs), "-answers")
        self._show_runs()
        self._show_file(draft, draft.files.template)
        if line := self._line:
            self._line = None
            self.call_after_refresh(self.source.move_cursor, (line - 1, 0), center=True)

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
        preview, assistant, self._version = await draft_facts(draft, self._project.root)
        if self._has_closed:
            return
        self.set_class(preview.problem is not None, "-broken")
        self.messages.present(preview, assistant)
        old = draft.input.old
        self.variables.show(draft.variables, draft.values, turn_words(old) if old else None)
        self._show_turns()
        opened = draft.last_good
        settings, model = (opened.settings.as_json(), opened.model_name) if opened else ({}, "")
        self.settings.show(settings, model, assistant.settings if assistant else {})
        self._show_titles()

    @property
    def _has_closed(self) -> bool:
        """Its widgets are removed before its workers are stopped."""
        return self not in self.app.screen_stack

    def _show_titles(self) -> None:
        if self._has_closed:
            return
        flip = {} if self.has_class("-answers") else {"flip": KeyHint("F3", "answers")}
        hints = (HINTS | flip).items()
        self.query_one(KeyBar).show([key for action, key in hints if self.check_action(action, ())])
        facts = [Content.styled("prompt lab", "bold $text-accent")]
        if draft := self.draft:
            opened = draft.last_good
            about = (opened.prompt.template.format, opened.model_name) if opened else ()
            facts += [Content(one_line(word, 40)) for word in (draft.name, *about)]
            unsaved = (" ● not saved" if draft.is_modified else "", "$text-warning")
            self.source.border_title = Content.assemble(one_line(self._file.name), unsaved)
            version = self._version
            label = version and (one_line(version.label, 40) if version.number else "not run yet")
            self.source.border_subtitle = Content(label or "")
        self.header.show(facts, self._spent)

    def action_run(self) -> None:
        if self.draft and not self.runner.busy:
            self.runner.begin(self._run(self.draft, [self.draft.input]))

    async def _run(self, draft: Draft, inputs: Sequence[LabInput]) -> None:
        earlier = [one.runs for one in inputs]
        frozen = copy.copy(draft)  # every turn gets the same text, whatever is typed meanwhile
        frozen.texts = dict(draft.texts)

        async def run_all() -> None:
            ask = Asker(self.runner.ask_consent)
            for one in inputs:
                await frozen.run([self.runner.listener], ask, one)

        self.activity.say("running")
        self.add_class("-answers")
        with self._explained("Not run"), gate.providing(self._tool_context):
            await self.runner.run(run_all())
        for one, before in zip(inputs, earlier, strict=True):
            if one.runs is not before:
                self._spent += one.runs[-1].spent
        self.runs.latest.rewind()
        self._show_runs()
        self._changed()

    @work(group="many", exclusive=True)
    async def action_run_many(self) -> None:
        from workbench.tui.lab import batches

        draft, project = self.draft, self._project
        if draft is None or self.runner.busy:
            return
        with self._explained("Not run"):
            if not (chosen := await batches.choose(self.app, project, draft, self._last_batch)):
                return
            self._last_batch = chosen
            if chosen not in (batches.TURNS, batches.MARKED):
                await batches.run_suites(self.app, project, draft, chosen, self._changed)
                return
            inputs = draft.inputs
            if chosen == batches.MARKED:
                inputs = await in_thread(lambda: draft.add_turns(turns_marked_bad(project)))
            if not inputs:
                self.notify(f"No turn that is marked bad used the prompt {draft.name}.")
            elif not self.runner.busy:
                self._show_input(draft, draft.input)
                self.runner.begin(self._run(draft, inputs))

    def action_turn(self, direction: int) -> None:
        if draft := self.draft:
            place = draft.inputs.index(draft.input) + direction
            self._show_input(draft, draft.inputs[place % len(draft.inputs)])

    def on_lazy_list_chosen(self, event: LazyList.Chosen) -> None:
        if self.draft and event.at.target.key.isdecimal():
            self._show_input(self.draft, self.draft.inputs[int(event.at.target.key)])

    def _show_input(self, draft: Draft, one: LabInput) -> None:
        if self.variables.has_focus_within:  # its fields are about to be replaced
            self.source.focus()
        draft.input = one
        self.runs.previous.rewind()
        self.runs.latest.rewind()
        self._show_runs()
        self._changed()

    def action_flip(self) -> None:
        self.source.focus()
        self.toggle_class("-answers")
        self._show_titles()

    @work(group="versions", exclusive=True)
    async def action_versions(self) -> None:
        if (draft := self.draft) is None:
            return
        with self._explained("No versions"):
            log = await in_thread(version_log, self._project, draft.name)
            if not log:
                self.notify("It has no version yet. Each text that you run becomes one.")
            elif chosen := await self.app.push_screen_wait(version_picker(log, self._version)):
                for file in await in_thread(draft.take_version, log[int(chosen) - 1].version):
                    self.notify(f"{file.name} has changed since, and stays as it is now.")
                self.source.show(draft.texts[self._file])
                self._changed()

    def _show_runs(self) -> None:
        if self.draft:
            self.runs.present(self.draft.runs, self.draft.input.old)
            self._show_turns()

    def _show_turns(self) -> None:
        if draft := self.draft:
            digest = self._version.digest if self._version else None
            self.turn_list.present(draft.inputs, draft.input, digest)

    @work
    async def action_save(self) -> None:
        if self.draft and await self._saved(self.draft):
            self.notify(f"{self.draft.name} is saved.", timeout=2)

    async def _saved(self, draft: Draft) -> bool:
        is_saved = await save_draft(self.app, draft)
        self._show_titles()
        return is_saved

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
        runs = [self.draft.input.old, *self.draft.runs] if self.draft else [None]
        calls = runs[-1].chat_calls if runs[-1] else []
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
        self.app.push_screen(lab_help())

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
        return await settle_drafts(self.app, self._drafts.values())

    @contextlib.contextmanager
    def _explained(self, title: str) -> Iterator[None]:
        try:
            yield
        except WorkbenchError as error:
            self.notify(str(error), title=title, severity="error")
