"""Saving what a screen shows as a trace file."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from textual.app import App

from workbench.core.concurrency import in_thread
from workbench.core.errors import WorkbenchError
from workbench.core.events import Event
from workbench.core.shell import quoted
from workbench.traces.file import Trace, save_trace
from workbench.tui.dialogs.question import QuestionDialog


async def ask_and_save(app: App[Any], events: list[Event], name: str) -> None:
    prompt = "Save every turn as a JSON trace, in this file:"
    path = await app.push_screen_wait(QuestionDialog("Save", prompt, name, "save"))
    if not path:
        return
    file = Path(os.path.expanduser(path))
    if file.is_file():
        asking = QuestionDialog("Save", f"{path} exists. Type y to replace it.", verb="answer")
        if (await app.push_screen_wait(asking) or "").casefold() not in ("y", "yes"):
            return
    try:
        await in_thread(lambda: save_trace(Trace.of(events), file))
    except WorkbenchError as error:
        app.notify(str(error), title="Not saved", severity="error")
    else:
        app.notify(f"Play it with: workbench replay {quoted(path)}", title="Trace saved")
