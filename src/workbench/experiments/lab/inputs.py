"""What the lab runs a prompt on: values that are typed in, a recorded turn, or a suite's cases."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.core.errors import UsageError
from workbench.core.invocation import Invocation
from workbench.core.overrides import Overrides
from workbench.core.steps import Step
from workbench.project.loading.assistant import open_assistant
from workbench.project.loading.targets import names_code
from workbench.project.overrides import recorded_overrides
from workbench.project.project import Project
from workbench.project.prompt_files import prompt_files, split_version
from workbench.rerun.subjects import RecordedTurn, allowed_target, has_assistant
from workbench.traces.listing import TraceFilter

if TYPE_CHECKING:
    from workbench.experiments.suites.case import Case

MOST_MARKED = 50


@dataclass(eq=False)
class LabInput:
    """With a `turn`, a run is a branch of it, and `values` holds what is changed about it."""

    overrides: Overrides
    """Those of the chat, or those that the turn ran with."""
    turn: RecordedTurn | None = None
    values: dict[str, str] = field(default_factory=dict)
    runs: list[Invocation] = field(default_factory=list)
    """The last two."""

    @classmethod
    def of(cls, project: Project, turn: RecordedTurn, chat: Overrides) -> LabInput:
        """A model outside the config counts only if the user chose it in the chat too."""
        overrides = recorded_overrides(project, turn.turn)
        if chat.model and Invocation(turn.turn).overrides.model == chat.model:
            overrides = replace(overrides, model=chat.model)
        return cls(overrides, turn)

    @property
    def old(self) -> Invocation | None:
        return Invocation(self.turn.turn) if self.turn else None

    @property
    def is_target(self) -> bool:
        """Whether the turn was a run of the prompt itself, and not an assistant's."""
        return bool(self.old and self.old.input.target)


def prompt_of(project: Project, turn: Step) -> str | None:
    """Return the prompt that made `turn`, without a version's number, if the lab can run it."""
    with suppress(UsageError):
        recorded = recorded_overrides(project, turn)
        if target := allowed_target(project, turn):
            return None if names_code(target) else split_version(project, target)[0]
        if has_assistant(project, turn):
            name = open_assistant(project, recorded).prompt_name
            return name and split_version(project, name)[0]
    return None


def is_prompt_at(project: Project, name: str | None, path: Path) -> bool:
    with suppress(UsageError):  # another's missing prompt is no fault of this one
        return name is not None and prompt_files(project, name)[0].path.resolve() == path.resolve()
    return False


def turns_marked_bad(project: Project) -> list[RecordedTurn]:
    """Return the latest ones. This reads the store."""
    marked = project.traces.find(TraceFilter(marked="bad"), MOST_MARKED)
    traces = [project.traces.load(summary.id) for summary in marked]
    return [RecordedTurn(trace, trace.tree.roots[-1]) for trace in traces]


def cases_of_prompt(project: Project, cases: Sequence[Case], path: Path) -> list[Case]:
    """Return the cases that the prompt at `path` has a part in."""

    def names(case: Case) -> list[str | None]:
        table = case.table
        if table.command:
            return []
        if table.target or table.as_recorded:
            own = table.target if table.target and not names_code(table.target) else None
            return [own, case.overrides.prompt]
        return [open_assistant(project, case.overrides).prompt_name]

    named = {case: names(case) for case in cases}
    every = {name for own in named.values() for name in own}
    fitting = {name for name in every if is_prompt_at(project, name, path)}
    return [case for case in cases if fitting.intersection(named[case])]
