"""A prompt that is being edited: its texts, its values, its runs, and saving it."""

from __future__ import annotations

import copy
import math
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from workbench.core import gate
from workbench.core.concurrency import in_thread
from workbench.core.errors import ArgumentError, FileError
from workbench.core.events import Event, Listener, Progressed
from workbench.core.invocation import Invocation
from workbench.core.jsondata import Json, JsonObject
from workbench.core.overrides import Overrides
from workbench.core.payloads import PromptVersion
from workbench.core.steps import Step
from workbench.experiments.lab.inputs import LabInput, is_prompt_at, prompt_of
from workbench.project.consent import AskConsent
from workbench.project.loading.assistant import (
    Assistant,
    assistant_of_prompt,
    open_assistant,
)
from workbench.project.loading.prompts import ProjectPrompt, SystemPrompt, open_prompt
from workbench.project.project import Project
from workbench.project.prompt_files import (
    draft_names,
    find_prompt,
    named_version,
    split_version,
    version_texts,
)
from workbench.project.prompt_history import version_of
from workbench.project.state.prompt_versions import StoredVersion
from workbench.prompts.files import PromptFiles, texts_with_partials
from workbench.prompts.formats import respelled
from workbench.prompts.prompt import InputVariable
from workbench.prompts.setting_edits import with_setting
from workbench.prompts.values import text_of, typed
from workbench.rerun.engine import rerun
from workbench.rerun.policy import Asker, RerunPolicy
from workbench.rerun.subjects import NewTurn, RecordedTurn, Subject, typed_message, variables_of
from workbench.rerun.values import as_text
from workbench.storage.files import rewrite_text, write_atomically

MESSAGE = "user says"
"""The field for an assistant's message. Its name keeps clear of a variable `message`."""
_NEW_PROMPT = """\
---
description: Sum up a text.
---
<message role="system">You write one short, plain sentence.</message>
<message role="user">Sum this up: {{input}}</message>
"""


def create_prompt(project: Project, name: str) -> str:
    """Start prompts/NAME.md, and return its name. A dot or a slash makes a folder."""
    parts = re.split(r"[./]", name.removesuffix(".md"))
    if not all(re.fullmatch(r"[^\W_][\w-]{0,80}", part) for part in parts):
        raise ArgumentError(f"{name!r} cannot name a prompt. Use letters, digits, '_' or '-'.")
    path = project.prompts_folder.joinpath(*parts).with_suffix(".md")
    if not path.exists():
        write_atomically(path, _NEW_PROMPT)
    return ".".join(parts)


class Draft:
    """A prompt's texts as they are being edited. The settings are always what the texts say.

    `chat` holds the chat's overrides. An assistant's system prompt runs as a turn of that
    assistant, and any other prompt as `workbench run` runs it. `NAME@2` opens with that text.
    """

    def __init__(self, project: Project, name: str, chat: Overrides | None = None) -> None:
        self.name = split_version(project, name)[0]
        self.files = PromptFiles.at(find_prompt(project, name))
        self.texts = self.files.read()
        self.input = LabInput(chat or Overrides())
        """The one that is shown, and that `run` runs."""
        self.inputs = [self.input]
        self.has_chosen_model = False
        self.last_good: ProjectPrompt | None = None
        """The last version that parsed, whose variables and settings the forms keep showing."""
        self.prompt_variables: list[InputVariable] = []
        self.message_field: InputVariable | None = None
        self._project = project
        self._chat = chat or Overrides()
        self._saved = dict(self.texts)
        if version := named_version(project, name):
            self.take_version(version)

    def add_turns(self, turns: Sequence[RecordedTurn]) -> list[LabInput]:
        """Take on those of `turns` that this prompt made, show the first, and return them."""
        project, known = self._project, {one.turn.turn.id: one for one in self.inputs if one.turn}
        added: dict[str, LabInput] = {}
        for turn in turns:
            if is_prompt_at(project, prompt_of(project, turn.turn), self.files.path):
                id = turn.turn.id
                added[id] = known.get(id) or LabInput.of(project, turn, self._chat)
        if added:
            typed_in = [one for one in self.inputs if one.turn is None and (one.values or one.runs)]
            self.inputs = [*typed_in, *(known | added).values()]
            for one in added.values():
                one.values = one.values or _given_to(one)
            self.input = next(iter(added.values()))
        return list(added.values())

    def take_version(self, version: StoredVersion) -> list[Path]:
        """Make its text the unsaved one. Return its partials that have changed, which stay."""
        texts = version_texts(self._project, version)
        self.texts = {file: texts.get(file, text) for file, text in self.texts.items()}
        now = texts_with_partials(self.files, self.texts)
        return [file for file, text in texts.items() if now.get(file) != text]

    @property
    def values(self) -> dict[str, str]:
        return self.input.values

    @property
    def runs(self) -> list[Invocation]:
        return self.input.runs

    @property
    def chat_model(self) -> str | None:
        """The model that was chosen in the chat."""
        return self._chat.model

    @property
    def version(self) -> PromptVersion:
        """That of the texts as they are now. It has no number until they have been run."""
        texts = texts_with_partials(self.files, self.texts)
        return version_of(self._project, self.files.path, texts)

    @property
    def is_modified(self) -> bool:
        return self.texts != self._saved

    @property
    def assistant(self) -> Assistant | None:
        """The assistant whose system prompt this is."""
        if self.input.is_target:
            return None
        return assistant_of_prompt(self._project, self.name, self.input.overrides)

    @property
    def target(self) -> str | None:
        """What a run runs, if not an assistant."""
        return None if self.assistant else self.name

    @property
    def variables(self) -> list[InputVariable]:
        """The form's fields. For a system prompt, the last is the user's message."""
        return [*self.prompt_variables, *filter(None, [self.message_field])]

    @property
    def message(self) -> str:
        field = self.message_field
        return (self.values.get(field.name) or field.default or "") if field else ""

    @property
    def overrides(self) -> Overrides:
        """All that a run of the texts and the values as they are now changes, the message too."""
        project, assistant, opened = self._project, self.assistant, self.opened()
        edits = Overrides(drafts=self.unsaved(), variables=self.given())
        if assistant is None:
            # A rerun forces a recorded model on inner prompts too, so the usual one is left out.
            is_usual = opened.own_model or opened.model_name == project.assistant()[1].model
            return replace(edits, model=None if is_usual else opened.model_name)
        if not self.message.strip():
            raise ArgumentError(
                f"This is the system prompt of the assistant {assistant.name}. "
                "Write a message for it to answer, in the last field under Variables.",
                code="empty_message",
            )
        return self._assistants(assistant) | replace(edits, message=self.message)

    def _rerun_of(self, recorded: RecordedTurn) -> tuple[RecordedTurn, Overrides]:
        """Only what differs from the turn is given, so that the branch is labelled by that."""
        one, opened, before = self.input, self.opened(), _given_to(self.input)
        variables = {
            name: value
            for name, value in self.given().items()
            if self.values[name] != before.get(name)
        }
        message = self.message if self.message_field else None
        own_model = one.overrides.model if one.overrides.model == self._chat.model else None
        is_named = own_model not in self._project.model_names()
        edits = Overrides(
            drafts=self.unsaved(),
            variables=variables,
            message=None if message == typed_message(recorded.turn) else message,
            model=opened.model_name if self.has_chosen_model else own_model if is_named else None,
            prompt=self.name if one.overrides.prompt and not one.is_target else None,
        )
        # From the first call on the model is asked again. The history and the sources come before.
        calls = Invocation(recorded.turn).chat_calls
        start, target = calls[0] if calls else recorded.turn, self.name if one.is_target else None
        return RecordedTurn(recorded.trace, recorded.turn, start, target), edits

    def opened(self) -> ProjectPrompt:
        """Parse the texts as they are now."""
        project, assistant = self._project, self.assistant
        names = draft_names(project, self.name)
        unsaved = Overrides(drafts={names[file]: text for file, text in self.texts.items()})
        opened: ProjectPrompt
        if assistant:
            opened = SystemPrompt(project, self.name, self._assistants(assistant) | unsaved)
        else:
            opened = open_prompt(project, self.name, unsaved)
            chat = open_assistant(project, self.input.overrides)
            is_chats = not (chat.config.service or self.input.turn)
            model = chat.model_name if is_chats else chat.overrides.model
            if not opened.own_model or (self.input.turn and not self.has_chosen_model):
                opened = open_prompt(project, self.name, replace(unsaved, model=model))
        turn = self.input.turn.turn if self.input.turn else None
        own = respelled(self.usual(assistant), [variable.name for variable in opened.variables])
        self.prompt_variables = [
            replace(item, default=text_of(own[item.name])) if item.name in own else item
            for item in opened.variables
        ]
        self.message_field = _message_field(assistant, turn) if assistant else None
        self.last_good = opened
        return opened

    def change_setting(self, key: str, written: str) -> None:
        """Write a setting into the text, or take it out when `written` is blank."""
        value, config = _setting(key, written.strip()), self.files.config
        service_id = self.opened().settings.service_id
        if key == "model_id" and value and service_id in self._project.model_names():
            raise ArgumentError(f"These settings are for {service_id}. Change their service id.")
        text = with_setting(self.files, self.texts[config], key, value, service_id)
        self.files.parse({**self.texts, config: text})  # keeps the old text if this one is wrong
        self.texts[config] = text
        self.has_chosen_model |= key == "model_id"

    async def run(
        self,
        listeners: Sequence[Listener] = (),
        ask: AskConsent | Asker | None = None,
        one: LabInput | None = None,
    ) -> None:
        """Run the texts as they are now, saved or not. A run that fails is kept in `runs` too."""
        one = one or self.input
        subject, overrides = await in_thread(self._prepared, one)
        events: list[Event] = []

        def keep(event: Event) -> None:
            if not isinstance(event, Progressed):
                events.append(event)
                if len(events) == 1:
                    one.runs = [*one.runs[-1:], Invocation.following(events)]

        with ExitStack() as stack:
            for listener in (keep, *listeners):
                stack.enter_context(gate.listening(listener))
            # As in the chat, a new turn asks only about a tool that needs approval.
            policy = RerunPolicy(run=one.turn is None, ask=ask)
            done = await rerun(self._project, subject, overrides, policy)
        if done.left_recording and done.invocation.error is None:
            raise done.left_recording

    def _prepared(self, one: LabInput) -> tuple[Subject, Overrides]:
        self._project.refresh()
        self._project.require_config()
        draft = copy.copy(self)  # the screen may show another input meanwhile
        draft.input = one
        if one.turn:
            return draft._rerun_of(one.turn)
        return NewTurn(target=draft.target), draft.overrides

    def take_up_saved(self) -> bool:
        """Take what was saved elsewhere, unless that would lose edits, and say whether it did."""
        saved = self.files.read()
        if self.is_modified or saved == self._saved:
            return False
        self.texts, self._saved = saved, dict(saved)
        return True

    def save(self, *, overwrite: bool = False) -> None:
        """Write what was edited, with the line endings and the byte order mark that it had."""
        edited = {path: text for path, text in self.texts.items() if text != self._saved[path]}
        on_disk = self.files.read() if self.files.template.exists() else self._saved
        for path in edited if not overwrite else ():
            if on_disk[path] not in (self._saved[path], edited[path]):
                raise FileError(f"{path.name} has changed since it was opened.", code="conflict")
        for path, text in edited.items():
            rewrite_text(path, text)
            self._saved[path] = text

    def unsaved(self) -> dict[str, str]:
        """Return the texts that differ from the files, as `Overrides.drafts` takes them."""
        names, on_disk = draft_names(self._project, self.name), self.files.read()
        return {names[file]: text for file, text in self.texts.items() if text != on_disk[file]}

    def _assistants(self, assistant: Assistant) -> Overrides:
        """A model that is chosen here takes the place of one that was chosen in the chat."""
        own = assistant.overrides
        model = None if self.has_chosen_model else own.model
        return replace(own, model=model, prompt=own.prompt and self.name)  # never a version

    def usual(self, assistant: Assistant | None) -> JsonObject:
        """Return the values that the assistant, or else the recorded turn, gives the variables."""
        turn = self.input.turn
        return assistant.variables if assistant else variables_of(turn.turn) if turn else {}

    def given(self) -> dict[str, str]:
        """An empty field gives no value: the variable has its default, or is missing."""
        names = (variable.name for variable in self.prompt_variables)
        return {name: typed(self.values[name]) for name in names if self.values.get(name)}


def _given_to(one: LabInput) -> dict[str, str]:
    """Return the fields' values that repeat the turn."""
    if one.turn is None:
        return {}
    turn = one.turn.turn
    values = {
        name: as_text(value) for name, value in variables_of(turn).items() if value is not None
    }
    return values if one.is_target else {**values, MESSAGE: typed_message(turn) or ""}


def _message_field(assistant: Assistant, turn: Step | None) -> InputVariable:
    return InputVariable(
        MESSAGE,
        f"What to ask the assistant {assistant.name}",
        typed_message(turn) if turn else next(iter(assistant.config.suggestions), None),
    )


def _setting(key: str, written: str) -> Json:
    if not written or key == "model_id":
        return written or None
    try:
        number = float(written.replace(",", ".") if key == "temperature" else written)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ArgumentError(f"{key} must be a number.")
    return int(number) if number.is_integer() else number
