"""Where the commands enter the TUI."""

from __future__ import annotations

import gc
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from textual.screen import Screen

from workbench.core.errors import UsageError
from workbench.terminal.signals import stopped_by
from workbench.terminal.streams import under_screen
from workbench.tui.app import WorkbenchApp
from workbench.tui.pasting import read_pastes_whole
from workbench.tui.running.session import Session

if TYPE_CHECKING:
    from workbench.experiments.suites.grid import Grid
    from workbench.interop.proxy.debugger import Debugger
    from workbench.project.conversation import Conversation
    from workbench.traces.file import Trace
    from workbench.traces.store import TraceStore
    from workbench.tui.grid.screen import Fill
    from workbench.tui.run.screen import Start


def run_chat(open_conversation: Callable[[], Conversation]) -> None:
    """Chat. `open_conversation` is called on a thread, and what it raises is raised here."""
    from workbench.tui.chat.screen import ChatScreen

    _run(lambda: ChatScreen(Session(open_conversation)))


def run_replay(
    trace: Trace,
    *,
    title: str,
    running: Collection[str] = (),
    open_conversation: Callable[[], Conversation] | None = None,
) -> None:
    """Play a trace. The project is opened only if the user asks for a rerun, a chat or a case."""
    from workbench.tui.replay.screen import ReplayScreen

    if not trace.events:
        raise UsageError(f"{title} holds no turn, so there is nothing to play.", code="bad_trace")
    opening = open_conversation or _nearest_project
    _run(lambda: ReplayScreen(trace.events, title, Session(opening), running))


def run_live(title: str, start: Start, open_conversation: Callable[[], Conversation]) -> None:
    """Show what `start` runs, until the user quits. A fault before any step is raised here."""
    from workbench.tui.run.screen import RunScreen

    _run(lambda: RunScreen(title, start, Session(open_conversation)))


def run_debug(debugger: Debugger, open_conversation: Callable[[], Conversation]) -> None:
    """Run the debugger until the user quits. What keeps it from starting is raised here."""
    from workbench.tui.debug.screen import DebugScreen

    _run(lambda: DebugScreen(debugger, Session(open_conversation)))


def run_browser(
    store: TraceStore, query: str, open_conversation: Callable[[], Conversation]
) -> None:
    """Browse a store. The project is opened only for a rerun, a chat or a suite."""
    from workbench.tui.browser.screen import BrowserScreen

    _run(lambda: BrowserScreen(store, Session(open_conversation), query))


def run_grid(grid: Grid, fill: Fill | None, open_conversation: Callable[[], Conversation]) -> None:
    """Show results, as `fill` adds them. A fault before any result is raised here."""
    from workbench.tui.grid.screen import GridScreen

    _run(lambda: GridScreen(Session(open_conversation), grid, fill))


def _nearest_project() -> Conversation:
    from workbench.project.conversation import Conversation
    from workbench.project.project import Project

    return Conversation(Project.open())


def _run(first_screen: Callable[[], Screen[Any]]) -> None:
    read_pastes_whole()
    gc.freeze()  # the modules would be searched for cycles just before the first paint
    app = WorkbenchApp(first_screen)
    with under_screen(), stopped_by(app.exit_soon):
        error = app.run()
    if error:
        raise error
    if app.return_code:
        raise SystemExit(app.return_code)
