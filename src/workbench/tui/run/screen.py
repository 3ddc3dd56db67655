"""The screen of `workbench run`: one prompt, service or workflow, live in the panes."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.screen import Screen

from workbench.core.events import Listener
from workbench.core.text import one_line
from workbench.tui.background.session import Session
from workbench.tui.branches.branching import BRANCHING_HELP, TURN_KEYS, Branching
from workbench.tui.inspector.widget import INSPECTOR_HELP, Inspector
from workbench.tui.turns import Turns
from workbench.tui.widgets.header import Header
from workbench.tui.widgets.key_bar import HELP_BINDINGS, KeyBar, KeyHint

if TYPE_CHECKING:
    from workbench.project.consent import AskConsent

Start: TypeAlias = Callable[[Listener, "AskConsent"], Coroutine[Any, Any, object]]
_HELP = {"Running": {"Esc": "Stop", "q": "Quit"}}


class RunScreen(Screen[None]):
    """It stays open once the run has ended, for a look at its steps."""

    AUTO_FOCUS = "Transcript"
    BINDINGS: ClassVar[list[BindingType]] = [
        *HELP_BINDINGS,
        Binding("escape", "stop"),
        Binding("q,ctrl+c", "app.quit"),
    ]

    def __init__(self, title: str, start: Start, session: Session) -> None:
        super().__init__()
        self.header, self.inspector = Header(), Inspector(session)
        self.branching = Branching(session, self.inspector)
        self._title, self._start = title, start

    def compose(self) -> ComposeResult:
        yield self.header
        yield self.branching
        yield KeyBar([KeyHint("q", "quit"), KeyHint("F7", "timeline"), *TURN_KEYS])

    def on_mount(self) -> None:
        self.inspector.show_state()
        self.call_after_refresh(lambda: self.inspector.runner.begin(self._run()))

    def on_inspector_changed(self) -> None:
        facts = [Content.styled("run", "bold $text-accent"), Content(one_line(self._title, 60))]
        if turn := self.inspector.turn:
            state = turn.view(turn.root).state
            facts.append(
                Content.styled(state, "$text-success" if state == "ok" else "$text-warning")
            )
        self.header.show(facts, self.inspector.spent)

    def on_branching_switched(self, event: Branching.Switched) -> None:
        self.inspector.show_turns(Turns.stored(self.branching.events_with(event.new)))

    def action_stop(self) -> None:
        self.inspector.runner.stop()

    def action_help(self) -> None:
        from workbench.tui.dialogs.help import help_dialog

        self.app.push_screen(help_dialog(keys=_HELP | BRANCHING_HELP | INSPECTOR_HELP))

    async def _run(self) -> None:
        inspector, runner = self.inspector, self.inspector.runner
        try:
            await runner.run(self._start(runner.listener, runner.ask_consent))
        except Exception as error:
            if inspector.turns.last is None:
                self.app.exit(error)
            elif inspector.turns.last.root.error is None:  # else the transcript shows it already
                inspector.show_error(error)
