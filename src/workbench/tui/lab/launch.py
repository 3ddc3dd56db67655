"""Opening the lab from a screen that shows turns."""

from __future__ import annotations

from typing import Any

from textual.app import App

from workbench.experiments.lab.inputs import prompt_of
from workbench.rerun.subjects import RecordedTurn
from workbench.traces.file import Trace
from workbench.tui.background.session import Session
from workbench.tui.lab.screen import LabScreen
from workbench.tui.turns import Turn


async def open_lab(
    app: App[Any], session: Session, turn: Turn | None, line: int | None = None
) -> None:
    """Open it on `turn` and the pinned turns."""
    shown = [*filter(None, [turn]), *session.pinned.values()]
    turns = [RecordedTurn.at(Trace.of(one.events), one.root.id) for one in shown]
    chat = await session.conversation()
    own = await session.call(lambda _: prompt_of(chat.project, turn.root)) if turn else None
    if turn and not own:
        app.notify("No prompt file made this turn, so the lab runs without it. e edits the turn.")
    prompt = own or session.setup.prompt
    if shown and not (prompt or turn):
        prompt = await session.call(lambda _: prompt_of(chat.project, shown[0].root))
    app.push_screen(
        LabScreen(
            chat.project, prompt, chat.overrides, context=chat.context, turns=turns, line=line
        )
    )
