"""The screen of `workbench run`: one prompt, service or workflow, live in the panes."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from textual.binding import Binding, BindingType
from textual.content import Content

from workbench.core.events import Listener
from workbench.core.text import one_line
from workbench.tui.branches.actions import BranchingScreen
from workbench.tui.running.session import Session
from workbench.tui.turns import Turn, Turns
from workbench.tui.widgets.key_bar import KeyHint
from workbench.view.steps import step_view

if TYPE_CHECKING:
    from workbench.project.consent import AskConsent

Start: TypeAlias = Callable[[Listener, "AskConsent"], Coroutine[Any, Any, object]]


class RunScreen(BranchingScreen):
    """It stays open once the run has ended, for a look at its steps."""

    HELP = "run"
    AUTO_FOCUS = "Transcript"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("q,ctrl+c", "app.quit")]

    def __init__(self, title: str, start: Start, session: Session) -> None:
        super().__init__(session)
        self._title, self._start = title, start

    def on_mount(self) -> None:
        self.show_state()
        self.call_after_refresh(lambda: self.begin(self._run()))

    def facts(self) -> Sequence[Content]:
        facts = [Content.styled("run", "bold $text-accent"), Content(one_line(self._title, 60))]
        if turn := self.turn:
            status = step_view(turn.root, running=turn.running).state
            facts.append(
                Content.styled(status, "$text-success" if status == "ok" else "$text-warning")
            )
        return facts

    def keys(self) -> list[KeyHint]:
        return [
            KeyHint("q", "quit", "app.quit"),
            KeyHint("F7", "timeline", "timeline"),
            *super().keys(),
        ]

    async def switch_branch(self, old: Turn, new: Turn) -> None:
        self.show_turns(Turns.stored(self.events_with(new)))

    async def _run(self) -> None:
        try:
            await self.runner.run(self._start(self.runner.listener, self.runner.ask_consent))
        except Exception as error:
            if self.turns.last is None:
                self.app.exit(error)
            elif self.turns.last.root.error is None:  # otherwise the transcript shows it already
                self.show_error(error)
