"""Choosing many things to run the prompt on: turns, or a suite, whose results fill a grid."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from textual.app import App

from workbench.core.concurrency import in_thread
from workbench.core.errors import UsageError
from workbench.core.overrides import Overrides
from workbench.experiments.lab.draft import Draft
from workbench.experiments.lab.inputs import MOST_MARKED, cases_of_prompt
from workbench.experiments.suites.case import shown_path
from workbench.experiments.suites.live import LiveOptions
from workbench.experiments.suites.suite_files import SUITES, load_suite, suites_in
from workbench.project.conversation import Conversation
from workbench.project.project import Project
from workbench.traces.listing import TraceFilter
from workbench.tui.background.session import Session
from workbench.tui.dialogs.picker import Picker, PickerOption
from workbench.tui.grid.suites import SuiteRun
from workbench.view.figures import plural

TURNS, MARKED, ALL_SUITES = "turns", "marked", "suites"


async def choose(app: App[Any], project: Project, draft: Draft, last: str | None) -> str | None:
    """Ask what to run the prompt on. What was chosen `last` comes first."""
    if not (options := await in_thread(_options, project, draft)):
        app.notify("There is no suite, and no other turn. In a transcript, P pins one.")
        return None
    options.sort(key=lambda option: option.value != last)
    return await app.push_screen_wait(Picker("Run it on", options))


async def run_suites(
    app: App[Any], project: Project, draft: Draft, chosen: str, on_return: Callable[[], None]
) -> None:
    from workbench.tui.grid.screen import GridScreen

    run, left_out = await in_thread(_suite_run, project, draft, chosen)
    if left_out:
        app.notify(f"Left out: {plural(left_out, 'case')} without this prompt.")
    session = Session(lambda: Conversation(project))
    app.push_screen(GridScreen(session, run.grid, run.fill), lambda _: on_return())


def _options(project: Project, draft: Draft) -> list[PickerOption]:
    """This reads files."""
    options = []
    if len(draft.inputs) > 1:
        options.append(PickerOption(TURNS, "The turns here", plural(len(draft.inputs), "turn")))
    if marked := len(project.traces.find(TraceFilter(marked="bad"), MOST_MARKED)):
        options.append(PickerOption(MARKED, "The turns marked bad", f"the latest {marked}"))
    suites = _suites(project)
    options += [PickerOption(str(suite), shown_path(suite), "suite") for suite in suites]
    return options + [PickerOption(ALL_SUITES, "All suites")] * (len(suites) > 1)


def _suite_run(project: Project, draft: Draft, chosen: str) -> tuple[SuiteRun, int]:
    """Return a run of the unsaved text beside the saved, and how many cases it leaves out."""
    project.refresh()
    project.require_config()
    draft.opened()  # a text that does not parse would fail every case
    suites = _suites(project) if chosen == ALL_SUITES else [Path(chosen)]
    every = [case for suite in suites for case in load_suite(project, suite)]
    if not (cases := cases_of_prompt(project, every, draft.files.path)):
        raise UsageError(f"No case there uses the prompt {draft.name}.")
    saved = Overrides(model=draft.chat_model)
    unsaved = Overrides(
        drafts=draft.unsaved(), model=None if draft.has_chosen_model else saved.model
    )
    variants = (saved, unsaved) if unsaved.drafts else (unsaved,)
    return SuiteRun(project, cases, LiveOptions(variants=variants)), len(every) - len(cases)


def _suites(project: Project) -> list[Path]:
    return [file.resolve() for file in suites_in(project.root / SUITES)]
