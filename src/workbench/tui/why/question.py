"""From what is marked or selected in a turn to a question for `why`."""

from __future__ import annotations

import re
from typing import Any

from textual.app import App

from workbench.core.errors import WorkbenchError
from workbench.core.events import Event
from workbench.core.steps import Step, ToolStep
from workbench.experiments.why.inquiry import Inquiry
from workbench.experiments.why.symptoms import Symptom, answered_calls
from workbench.traces.file import Trace
from workbench.tui.background.session import Session
from workbench.tui.dialogs.question import QuestionDialog
from workbench.tui.turns import Turn

_QUESTION = (
    "Which words of the answer do you want explained? You can also mark them with the mouse.\n"
    "Give words that it does not have, to ask why they are missing."
)


async def agreed_inquiry(
    app: App[Any], session: Session, events: list[Event], turn: Turn, step: Step, marked: str
) -> Inquiry | None:
    """`events` are the conversation's, up to the end of `turn`."""
    trace, model = Trace.of(events), session.own_model(turn)
    try:
        place = step if isinstance(step, ToolStep) else turn.root
        if (symptom := await _symptom(app, trace, place, marked)) is None:
            return None
        inquiry = await session.call(
            lambda chat: Inquiry(chat.project, trace, symptom, step=place.id, model=model)
        )
    except WorkbenchError as error:
        app.notify(str(error), title="Why cannot start", severity="error")
        return None
    if (forecast := inquiry.forecast) and (forecast.warning or forecast.is_much):
        words = " ".join(filter(None, (forecast.words, forecast.warning)))
        answer = await app.push_screen_wait(
            QuestionDialog("Find the cause?", f"{words}\nType yes to go on.")
        )
        if (answer or "").lower() not in ("y", "yes"):
            return None
    return inquiry


async def _symptom(app: App[Any], trace: Trace, place: Step, marked: str) -> Symptom | None:
    if isinstance(place, ToolStep):
        return Symptom("calls", place.name)
    answers = [call.response.message for call in answered_calls(trace, place.id) if call.response]
    if not (words := " ".join(marked.split())):
        dialog = QuestionDialog("Why did it say that?", _QUESTION, verb="find the cause")
        typed = await app.push_screen_wait(dialog)
        words = typed or ""
    if not words:
        return None
    # The screen shows Markdown rendered, so the answer may have other signs between the words.
    loose = r"[\W_]+".join(map(re.escape, re.findall(r"[^\W_]+", words))) or re.escape(words)
    loose = r"(?<!\d)" * loose[0].isdigit() + loose + r"(?!\d)" * loose[-1].isdigit()
    for symptom in (Symptom("says", words), Symptom("regex", loose)):
        if any(map(symptom.shows_in, answers)):
            return symptom
    return Symptom("lacks", words)
