"""The browser's dialogs: its help, the filters on offer, and adding marked turns to a suite."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from textual.app import App

from workbench.core.concurrency import in_thread
from workbench.core.errors import WorkbenchError
from workbench.core.text import one_line
from workbench.traces.listing import InvocationSummary, TraceFilter
from workbench.traces.store import TraceStore
from workbench.tui.background.session import Session
from workbench.tui.dialogs.help import help_dialog
from workbench.tui.dialogs.picker import Picker, PickerOption
from workbench.tui.dialogs.viewer import Page, Viewer
from workbench.tui.widgets.items import heading, text_items
from workbench.view.figures import plural

_QUICKLY_ADDED = 10
_KEYS = {
    "Finding": {
        "/  Ctrl+F": "Search all text. ↑ and ↓ move in the list meanwhile",
        "f": "Add a filter",
        "s": "Show or hide suite runs and trials",
        "v": "List only this turn's conversation",
        "F5": "Read the store again",
        "Tab  z": "Go to the preview, the search, the list; fill the screen with the preview",
        "Esc": "Empty the search; with none, leave",
    },
    "With the selected turn": {
        "r": "Open it in the replay, where it can be rerun",
        "c": "Resume its conversation",
        "Enter": "As r. From a chat, as c",
        "+  -": "Mark it as good, as bad. The same key again removes the mark",
        "n  t": "Edit its note, its tags",
        "y": "Copy its id",
    },
    "With the list": {"a": "Add all its marked turns to a suite", "q": "Leave"},
}
_FILTERS = {
    "marked:bad": "Marked as bad",
    "marked:good": "Marked as good",
    "marked:any": "Marked either way",
    "status:failed": "Ended in an error",
    "status:cancelled": "Stopped by the user",
    "outcome:failed": "Suite runs whose case failed",
    "since:today": "Also 2h, 7d or 2026-03-31",
    "until:yesterday": "Also 2h, 7d or 2026-03-31",
    "tag:": "With this tag",
    "tool:": "Called this tool",
    "model:": "Asked this model",
    "assistant:": "Of this assistant",
    "conversation:": "Of this conversation",
}


def browser_help() -> Viewer:
    searching = {"words": "Each must occur, in any letter case", '"a phrase"': "These very words"}
    return help_dialog(keys=_KEYS, search={"Typed in the search": searching | _FILTERS})


def filter_picker() -> Picker:
    return Picker("Filter", [PickerOption(term, aside=does) for term, does in _FILTERS.items()])


async def add_to_suite(
    app: App[Any], session: Session, store: TraceStore, wanted: TraceFilter
) -> None:
    """Ask for a suite, and add to it the marked turns among those that `wanted` lists."""
    from workbench.experiments.suites.case import shown_path
    from workbench.experiments.suites.marked import add_marked, suite_named, suites_on_offer

    def find() -> list[InvocationSummary]:
        found = store.find(replace(wanted, marked=wanted.marked or "any"))
        return [one for one in found if not (one.purpose and wanted.hides_experiments)][::-1]

    try:
        if not (marked := await in_thread(find)):
            app.notify("No turn in this list is marked. + marks one as good, and - as bad.")
            return
        bad = sum(summary.marked == "bad" for summary in marked)
        suites = await session.call(lambda chat: suites_on_offer(chat.project))
        picker = Picker(
            f"Add {plural(len(marked), 'marked turn')} ({bad:,} bad) to a suite",
            map(PickerOption, suites),
            placeholder="Pick a suite, or type a new name",
            other=True,
        )
        if (name := await app.push_screen_wait(picker)) is None:
            return
        if len(marked) > _QUICKLY_ADDED:
            app.notify(f"Adding {len(marked):,} turns…", timeout=2)
        suite = await session.call(lambda chat: suite_named(chat.project, name))
        done = await session.call(lambda chat: add_marked(chat.project, store, marked, suite))
    except WorkbenchError as error:
        app.notify(str(error), title="Nothing was added", severity="error")
        return
    words = f"Added {plural(done.added, 'case')} to {shown_path(suite)}."
    words += f" It had {done.present:,} already." if done.present else ""
    if not done.refused:
        app.notify(f"{words} Run it with: workbench test --live")
        return
    items = [*text_items(f"{words} These turns make no case:\n")]
    for summary, reason in done.refused:
        items += [heading(one_line(summary.title), summary.id[:8]), *text_items(reason)]
    app.push_screen(Viewer("Not all were added", [Page("Left out", lambda: items)]))
