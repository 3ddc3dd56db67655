"""Keeping a turn as a test case."""

from __future__ import annotations

from typing import Any

from textual.app import App

from workbench.core.errors import WorkbenchError
from workbench.traces.file import Trace
from workbench.tui.dialogs.question import QuestionDialog
from workbench.tui.running.session import Session
from workbench.tui.turns import Turn

_QUESTION = (
    "The turn and its recording are kept for `workbench test` to check.\n"
    "Which words must the answer contain? This may stay empty."
)


async def save_case(app: App[Any], session: Session, turn: Turn) -> None:
    from workbench.experiments.suites.adding import add_case
    from workbench.experiments.suites.case import shown_path

    words = await app.push_screen_wait(
        QuestionDialog("Save as a test case", _QUESTION, verb="save")
    )
    if words is None:
        return
    trace = Trace.of(turn.events)
    try:
        path = await session.call(
            lambda chat: add_case(chat.project, trace, contains=words or None)
        )
    except WorkbenchError as error:
        app.notify(str(error), title="Not saved", severity="error")
    else:
        words = f"It is in {shown_path(path)}. Run it with: workbench test"
        app.notify(words, title="Test case saved")
