"""The prompt lab without its screen: a prompt being edited, its preview, its runs, and saving."""

from __future__ import annotations

import codecs
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from workbench.core import gate
from workbench.core.errors import ArgumentError, FileError, WorkbenchError
from workbench.core.events import Event, Listener, Noted, Progressed
from workbench.core.invocation import Invocation
from workbench.core.jsondata import Json
from workbench.core.messages import Message
from workbench.core.notes import WarningNote
from workbench.core.overrides import Overrides
from workbench.core.payloads import InvocationInput, PromptInput
from workbench.core.running import in_thread
from workbench.core.steps import FunctionStep
from workbench.core.tokens import estimate_message_tokens
from workbench.project.loading.prompts import ProjectPrompt
from workbench.project.project import Project
from workbench.project.prompt_files import find_prompt
from workbench.prompts.editing import with_setting
from workbench.prompts.files import PromptFiles
from workbench.prompts.prompt import InputVariable
from workbench.prompts.values import blank, typed
from workbench.services.pipeline import invoke
from workbench.storage.files import read_bytes, write_atomically
from workbench.tools.execution import Approver

_NEW_PROMPT = """\
---
description: Sum up a text.
---
<message role="system">You write one short, plain sentence.</message>
<message role="user">Sum this up: {{input}}</message>
"""


@dataclass(frozen=True)
class Preview:
    """What a draft makes of its values. With a `problem` there are no messages."""

    messages: tuple[Message, ...] = ()
    warnings: tuple[str, ...] = ()
    problem: str | None = None

    @property
    def tokens(self) -> int:
        return sum(map(estimate_message_tokens, self.messages))


class Draft:
    """A prompt's texts as they are being edited. The settings are always what the texts say.

    `model` answers when the prompt names no model of the project.
    """

    def __init__(self, project: Project, name: str, model: str | None = None) -> None:
        self.name = name
        self.files = PromptFiles.at(find_prompt(project, name))
        self.texts = self.files.read()
        self.values: dict[str, str] = {}
        self.runs: list[Invocation] = []
        self.last_good: ProjectPrompt | None = None
        """The last version that parsed, whose variables and settings the forms keep showing."""
        self._variables: list[InputVariable] = []
        self._project = project
        self._model = model
        self._saved = dict(self.texts)

    @classmethod
    def create(cls, project: Project, name: str, model: str | None = None) -> Draft:
        """Start prompts/NAME.md. A dot or a slash in the name makes a folder."""
        parts = re.split(r"[./]", name.removesuffix(".md"))
        if not all(re.fullmatch(r"[^\W_][\w-]{0,80}", part) for part in parts):
            raise ArgumentError(f"{name!r} cannot name a prompt. Use letters, digits, '_' or '-'.")
        path = project.prompts_folder.joinpath(*parts).with_suffix(".md")
        if not path.exists():
            write_atomically(path, _NEW_PROMPT)
        return cls(project, ".".join(parts), model)

    @property
    def is_modified(self) -> bool:
        return self.texts != self._saved

    @property
    def variables(self) -> list[InputVariable]:
        return self._variables

    def opened(self) -> ProjectPrompt:
        """Parse the texts as they are now."""
        prompt = self.files.parse(dict(self.texts))
        self.last_good = opened = ProjectPrompt(self._project, prompt, usual_model=self._model)
        self._variables = opened.variables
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

    async def preview(self) -> Preview:
        """Render with no effect on anything: no model, function or hook runs.

        An empty variable shows its name, and a function the result that it had in the last run.
        """
        events: list[Event] = []
        try:
            with gate.detached(events.append), gate.span(PromptInput()):
                opened = self.opened()
                prompt, values = opened.prompt, self._given()
                values |= {
                    item.name: blank(f"‹{item.name}›")
                    for item in self._variables
                    if item.name not in values and item.default in (None, "")
                }
                if opened.model_problem:
                    gate.warn(str(opened.model_problem))
                calls = prompt.template.calls_functions
                functions = {
                    name: replace(function, call=partial(self._last_result, name))
                    for name, function in (opened.functions() if calls else {}).items()
                }
                messages = await prompt.render(
                    values, functions, service_id=opened.settings.service_id, preview=True
                )
        except WorkbenchError as error:
            return Preview(problem=str(error))
        notes = (event.note for event in events if isinstance(event, Noted))
        return Preview(
            messages, tuple(note.message for note in notes if isinstance(note, WarningNote))
        )

    async def run(
        self, listeners: Sequence[Listener] = (), approver: Approver | None = None
    ) -> None:
        """Run the texts as they are now, saved or not. A run that fails is kept in `runs` too."""
        await in_thread(self._project.refresh)
        self._project.require_config()
        opened = self.opened()
        plan = await in_thread(opened.plan, self._given(), approver)
        events: list[Event] = []

        def keep(event: Event) -> None:
            if not isinstance(event, Progressed):
                events.append(event)
                if len(events) == 1:
                    self.runs = [*self.runs[-1:], Invocation.following(events)]

        # A rerun forces a recorded model on inner prompts too, so the usual one is not recorded.
        usual = self._project.assistant()[1].model
        forced = None if opened.own_model or self._model == usual else self._model
        details = plan.details | InvocationInput(
            target=self.name, overrides=Overrides(model=forced)
        )
        heard_by = (keep, *self._project.listeners, *listeners)
        try:
            await invoke(replace(plan, listeners=heard_by, details=details))
        except Exception:
            if not events:
                raise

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
            before = read_bytes(path) if path.exists() else b""
            mark = "\ufeff" if before.startswith(codecs.BOM_UTF8) else ""
            write_atomically(
                path, mark + (text.replace("\n", "\r\n") if b"\r\n" in before else text)
            )
            self._saved[path] = text

    def _given(self) -> dict[str, str]:
        """An empty field gives no value: the variable has its default, or is missing."""
        names = (variable.name for variable in self._variables)
        return {name: typed(self.values[name]) for name in names if self.values.get(name)}

    async def _last_result(self, name: str, arguments: dict[str, Any]) -> object:
        steps = self.runs[-1].steps(FunctionStep) if self.runs else []
        for step in steps:
            if (step.name, step.input.arguments, step.status) == (name, arguments, "ok"):
                return step.output.result
        return f"‹{name}›"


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
