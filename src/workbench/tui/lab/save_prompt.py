"""Saving the lab's prompts, with a question wherever text could be lost."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from textual.app import App

from workbench.core.concurrency import in_thread
from workbench.core.errors import FileError, WorkbenchError
from workbench.experiments.lab.draft import Draft
from workbench.tui.dialogs.picker import Picker, PickerOption


async def save_draft(app: App[Any], draft: Draft) -> bool:
    """Say whether it was saved."""
    try:
        try:
            await in_thread(draft.save)
        except FileError as error:
            if error.code != "conflict":
                raise
            choices = [
                PickerOption("keep", "Save nothing"),
                PickerOption("replace", "Replace it with mine"),
            ]
            if await app.push_screen_wait(Picker(str(error), choices)) != "replace":
                return False
            await in_thread(draft.save, overwrite=True)
    except WorkbenchError as error:
        app.notify(str(error), title="Not saved", severity="error")
        return False
    return True


async def settle_drafts(app: App[Any], drafts: Iterable[Draft]) -> bool:
    """Ask what is to become of the prompts that are not saved, and say whether to leave."""
    if not (unsaved := [draft for draft in drafts if draft.is_modified]):
        return True
    title = f"Not saved: {', '.join(draft.name for draft in unsaved)}"
    choices = [PickerOption("save", "Save and leave"), PickerOption("drop", "Leave without saving")]
    answer = await app.push_screen_wait(Picker(title, choices))
    if answer == "save":
        return all([await save_draft(app, draft) for draft in unsaved])
    return answer is not None
