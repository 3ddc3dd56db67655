"""Where the commands enter the TUI."""

from __future__ import annotations

import gc
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from textual.screen import Screen

from workbench.core.errors import UsageError
from workbench.terminal.signals import stopped_by
from workbench.terminal.streams import under_screen
from workbench.tui.app import WorkbenchApp
from workbench.tui.background.session import Session
from workbench.tui.paste_parser import read_pastes_whole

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
    trace: Trace, config: Path | None, *, title: str, running: Collection[str] = ()
) -> None:
    """Play a trace. The project is opened only if the user asks for a rerun, a chat or a case."""
    from workbench.tui.replay.screen import ReplayScreen

    if not trace.events:
        raise UsageError(f"{title} holds no turn, so there is nothing to play.", code="bad_trace")
    with _opened_on_demand(config) as opening:
        _run(lambda: ReplayScreen(trace.events, title, Session(opening), running))


def run_live(title: str, start: Start, open_conversation: Callable[[], Conversation]) -> None:
    """Show what `start` runs, until the user quits. A fault before any step is raised here."""
    from workbench.tui.run.screen import RunScreen

    _run(lambda: RunScreen(title, start, Session(open_conversation)))


def run_debug(debugger: Debugger, config: Path | None) -> None:
    """Run the debugger until the user quits. What keeps it from starting is raised here."""
    from workbench.tui.debug.screen import DebugScreen

    with _opened_on_demand(config) as opening:
        _run(lambda: DebugScreen(debugger, Session(opening)))


def run_browser(store: TraceStore, query: str, config: Path | None) -> None:
    """Browse a store. The project is opened only for a rerun, a chat or a suite."""
    from workbench.tui.browser.screen import BrowserScreen

    with _opened_on_demand(config) as opening:
        _run(lambda: BrowserScreen(store, Session(opening), query))


def run_grid(grid: Grid, fill: Fill | None, open_conversation: Callable[[], Conversation]) -> None:
    """Show results, as `fill` adds them. A fault before any result is raised here."""
    from workbench.tui.grid.screen import GridScreen

    _run(lambda: GridScreen(Session(open_conversation), grid, fill))


@contextmanager
def _opened_on_demand(config: Path | None) -> Iterator[Callable[[], Conversation]]:
    """Give what opens the project, which is closed at the end with its MCP servers."""

    def open_conversation() -> Conversation:
        from workbench.project.conversation import Conversation
        from workbench.project.project import Project

        return Conversation(opened.enter_context(closing(Project.open(config))))

    with ExitStack() as opened:
        yield open_conversation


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
