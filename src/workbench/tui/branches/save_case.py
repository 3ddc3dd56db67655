"""Keeping a turn as a test case, and a branch's edit in its prompt file."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from textual.app import App

from workbench.core.errors import FileError, WorkbenchError
from workbench.project.project import Project
from workbench.project.prompt_files import find_prompt
from workbench.project.prompt_history import is_saved
from workbench.prompts.files import PromptFiles
from workbench.traces.file import Trace
from workbench.tui.background.session import PromptEdit, Session
from workbench.tui.dialogs.picker import Picker, PickerOption
from workbench.tui.dialogs.question import QuestionDialog
from workbench.tui.turns import Turn

FILE_COUNTS = "later turns have the file as it is saved"
_QUESTION = (
    "The turn and its recording are kept for `workbench test` to check.\n"
    "Which words must the answer contain? This may stay empty."
)


async def save_case(
    app: App[Any], session: Session, turn: Turn, earlier: Sequence[Turn] = ()
) -> None:
    """With `earlier` turns, the user chooses between this one alone and the conversation."""
    from workbench.experiments.suites.case import shown_path
    from workbench.experiments.suites.new_cases import add_case, add_conversation

    words = await app.push_screen_wait(
        QuestionDialog("Save as a test case", _QUESTION, verb="save")
    )
    stale = "the case is stale until the file has the edit"
    if words is None:
        return
    choices = [
        PickerOption("turn", "This turn, on its history as it is"),
        PickerOption("whole", f"All {len(earlier) + 1} turns up to here, each on the new answers"),
    ]
    kept = await app.push_screen_wait(Picker("What to keep", choices)) if earlier else "turn"
    if kept is None or not await settle_prompt_edit(app, session, turn, stale):
        return
    turns = (*earlier, turn) if kept == "whole" else (turn,)
    trace = Trace.of(event for one in turns for event in one.events)

    def add(project: Project) -> Path:
        if kept == "whole":
            return add_conversation(project, trace, contains=[words] if words else []).suite
        return add_case(project, trace, contains=words or None)

    try:
        path = await session.call(lambda chat: add(chat.project))
    except WorkbenchError as error:
        app.notify(str(error), title="Not saved", severity="error")
    else:
        words = f"It is in {shown_path(path)}. Run it with: workbench test"
        app.notify(words, title="Test case saved")


async def settle_prompt_edit(app: App[Any], session: Session, turn: Turn, otherwise: str) -> bool:
    """Offer to save the text that `turn` ran with, and say whether the user wants to go on.

    Text that only a trace holds is never written to a file: the trace may be a stranger's.
    """
    edit = session.prompt_edits.get(turn.root.id)
    if edit is None:
        drafts = turn.invocation.overrides.drafts
        for path in () if await session.call(lambda c: _is_saved(c.project, turn)) else drafts:
            app.notify(f"The turn ran with an edit of {path}: {otherwise}.", severity="warning")
        return True
    try:
        if await session.call(lambda chat: _saved_text(chat.project, edit)) == edit.text:
            return True
        choices = [
            PickerOption("leave", f"Leave it: {otherwise}"),
            PickerOption("save", f"Save the edit in {edit.path}"),
        ]
        answer = await app.push_screen_wait(Picker("The prompt's edit is not saved", choices))
        if answer == "save":
            await session.call(lambda chat: _save(chat.project, edit))
            app.notify(f"{edit.path} is saved.", timeout=2)
    except WorkbenchError as error:
        app.notify(str(error), title="Not saved", severity="error")
        return False
    return answer is not None


def _is_saved(project: Project, turn: Turn) -> bool:
    ran = turn.invocation.prompt_version
    with suppress(WorkbenchError):
        version = project.prompt_versions.with_digest(ran.name, ran.digest) if ran else None
        return version is not None and is_saved(project, version)
    return False


def _saved_text(project: Project, edit: PromptEdit) -> str:
    files = PromptFiles.at(find_prompt(project, edit.name))
    return files.read()[files.template]


def _save(project: Project, edit: PromptEdit) -> None:
    from workbench.experiments.lab.draft import Draft

    draft = Draft(project, edit.name)
    if draft.texts[draft.files.template] != edit.saved:
        raise FileError(f"{edit.path} has changed since this edit was made. Edit it again with e.")
    draft.texts[draft.files.template] = edit.text
    draft.save()
