"""The lab's lists of prompts and of versions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from textual.app import App

from workbench.core.concurrency import in_thread
from workbench.core.payloads import PromptVersion
from workbench.experiments.lab.draft import Draft, create_prompt
from workbench.project.project import Project
from workbench.project.prompt_files import split_version
from workbench.project.prompt_history import LogEntry
from workbench.prompts.files import find_prompts
from workbench.tui.dialogs.picker import Picker, PickerOption
from workbench.view.figures import plural


async def choose_prompt(
    app: App[Any], project: Project, shown: Draft | None, drafts: Iterable[Draft]
) -> str | None:
    """Return the name of the prompt to open. A name that none has starts a new file."""
    known = await in_thread(find_prompts, project.prompts_folder)
    current = shown.files.path if shown else None
    unsaved = {draft.files.path for draft in drafts if draft.is_modified}
    choices = [
        PickerOption(
            name, aside="not saved" if path in unsaved else path.suffix, current=path == current
        )
        for name, path in known.items()
    ]
    ask = "Type to narrow the list, or" if known else "There are none in prompts/ yet. Type"
    picker = Picker("Prompts", choices, placeholder=f"{ask} a name for a new one", other=True)
    name = await app.push_screen_wait(picker)
    if name and split_version(project, name)[0] not in known:
        return await in_thread(create_prompt, project, name)
    return name


def version_picker(log: Sequence[LogEntry], shown: PromptVersion | None) -> Picker:
    """It closes with a version's number."""
    choices = [
        PickerOption(
            str(entry.version.number),
            f"@{entry.version.number}  {entry.change}",
            "saved · " * entry.is_saved + plural(entry.version.runs, "run"),
            current=shown is not None and shown.digest == entry.version.digest,
        )
        for entry in reversed(log)
    ]
    return Picker(f"Versions of {log[0].version.name}", choices)
