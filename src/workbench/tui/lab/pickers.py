"""The lab's lists of prompts and of versions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from workbench.core.payloads import PromptVersion
from workbench.experiments.lab.draft import Draft
from workbench.project.prompt_history import LogEntry
from workbench.tui.dialogs.picker import Picker, PickerOption
from workbench.view.figures import plural


def prompt_picker(
    known: Mapping[str, Path], shown: Draft | None, drafts: Iterable[Draft]
) -> Picker:
    current = shown.files.path if shown else None
    unsaved = {draft.files.path for draft in drafts if draft.is_modified}
    choices = [
        PickerOption(
            name, aside="not saved" if path in unsaved else path.suffix, current=path == current
        )
        for name, path in known.items()
    ]
    ask = "Type to narrow the list, or" if known else "There are none in prompts/ yet. Type"
    return Picker("Prompts", choices, placeholder=f"{ask} a name for a new one", other=True)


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
