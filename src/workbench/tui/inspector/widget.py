"""The transcript, the timeline and the panes, and looking into a step."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Vertical
from textual.message import Message
from textual.widget import Widget

from workbench.core.concurrency import in_thread
from workbench.core.errors import WorkbenchError
from workbench.tui.background.runner import Runner
from workbench.tui.background.session import Session
from workbench.tui.inspector.timeline import Timeline
from workbench.tui.panes.column import Panes
from workbench.tui.transcript import notices
from workbench.tui.transcript.widget import Transcript
from workbench.tui.widgets.activity import Activity
from workbench.tui.widgets.clipboard import copy
from workbench.tui.widgets.lazy_list import LazyList
from workbench.tui.widgets.strips import Target

if TYPE_CHECKING:
    from workbench.core.events import Event
    from workbench.core.steps import Step
    from workbench.core.totals import Spent
    from workbench.traces.totals import Reruns
    from workbench.tui.turns import Turn, Turns

_COLUMN_WIDTH = 100  # narrower than this, the panes go under the transcript
_ALL_PANES_HEIGHT = 30  # lower than this, they are tabs
_SPEED_SECONDS = 1.0

INSPECTOR_HELP = {
    "In the transcript, the timeline and the panes": {
        "↑ ↓  PgUp PgDn": "Move. The panes show the turn that the cursor is in",
        "[ ]": "The turn before, the turn after",
        "Enter": "Open a step or a passage; unfold reasoning; flip a tool's switch",
        "/": "Search the transcript",
        "r  y  z": "Show the request; copy; fill the screen with this part",
    },
    "Anywhere": {
        "Tab  F6": "The next part of the screen, the next pane",
        "F5": "The exact request, its HTTP body, and the response",
        "F7  Ctrl+B": "Show or hide the timeline, the panes",
        "Ctrl+F": "Search the transcript",
        "Ctrl+S  Ctrl+Y": "Save the trace, copy the answer",
        "Ctrl+P": "Every command by name, and the themes",
        "Ctrl+Q": "Quit",
    },
}


class Inspector(Container):
    """Shows turns, stored or live. An `editor` goes under the transcript, as the focus's home.

    Dialogs and the types of steps are imported on use, so that the chat paints without them.
    """

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("f5", "request", priority=True, tooltip="Show the exact request"),
        Binding("f6", "next_pane", priority=True, tooltip="Go to the next pane"),
        Binding("f7", "timeline", priority=True, tooltip="Show or hide the timeline"),
        Binding("ctrl+b", "panes", priority=True, tooltip="Show or hide the panes"),
        Binding("ctrl+f", "find", priority=True, tooltip="Search the transcript"),
        Binding("ctrl+s", "save_trace", priority=True, tooltip="Save the trace"),
        Binding("ctrl+y", "copy", priority=True, tooltip="Copy the answer"),
        Binding("slash", "find"),
        Binding("y", "copy"),
        Binding("r", "request"),
        Binding("z", "zoom"),
        Binding("left_square_bracket", "turn(-1)"),
        Binding("right_square_bracket", "turn(1)"),
    ]

    class Changed(Message):
        """The turns, or which of them is selected."""

    @dataclass
    class TurnAsked(Message):
        """The user wants the turn with this number, which only the recording has yet."""

        number: int

    class EditAsked(Message):
        """The user wants to rerun from the selected step."""

    def __init__(
        self, session: Session, editor: Widget | None = None, below: Sequence[Widget] = ()
    ) -> None:
        super().__init__()
        self.recorded: Turns | None = None
        """In a replay, all of the turns, of which `turns` holds what has been played."""
        self.clock: float | None = None
        """In a replay, the recording's time."""
        self.target: Target | None = None
        self.transcript, self.activity = Transcript(), Activity()
        self.panes, self.timeline = Panes(starts_blank=editor is not None), Timeline()
        self.timeline.border_title = "Timeline"
        self._session, self._editor, self._below = session, editor, below
        self._pinned: int | None = None
        self._speed_shown = 0.0

    def compose(self) -> ComposeResult:
        with Vertical(id="talk"):
            yield from (self.transcript, self.activity, self.timeline, *self._below)
            if self._editor:
                yield self._editor
        yield self.panes

    def on_mount(self) -> None:
        self.runner = Runner(self, self.activity, self.absorb)
        # Reruns are made on other screens.
        self.app.screen_change_signal.subscribe(self, lambda _: self.count_reruns())

    @cached_property
    def turns(self) -> Turns:
        from workbench.tui.turns import Turns

        return Turns()

    @cached_property
    def _reruns(self) -> Reruns:
        from workbench.traces.totals import Reruns

        return Reruns()

    @property
    def spent(self) -> Spent:
        """What the turns took, with their reruns."""
        if self._reruns.branches:
            return self._reruns.with_turns(turn.root for turn in self.turns)
        return self.turns.spent + self._reruns.spent

    @work(group="reruns", exclusive=True)
    async def count_reruns(self) -> None:
        """Read them from the store, unless nothing has opened the project yet."""
        from workbench.traces.totals import Reruns

        if (chat := self._session.opened) is None or not self.screen.is_active:
            return
        ids = (self.recorded or self.turns).ids
        with suppress(WorkbenchError):  # whoever writes to a broken store reports it
            reruns = await in_thread(chat.project.traces.reruns, ids) if ids else Reruns()
            if reruns != self._reruns:
                self._reruns = reruns
                self.show_state()

    @property
    def turn(self) -> Turn | None:
        """The selected turn: the last, unless the user has gone to another."""
        pinned = self._pinned
        return self.turns[pinned - 1] if pinned and pinned <= len(self.turns) else self.turns.last

    @property
    def step(self) -> Step | None:
        """The selected step of the selected turn."""
        turn = self.turn
        step = turn.step(self.target.step) if turn and self.target else None
        return step or (turn.root if turn else None)

    def whole(self, turn: Turn) -> Turn:
        """Return all of a turn that may be shown in part."""
        return self.recorded[turn.number - 1] if self.recorded else turn

    def all_events(self) -> list[Event]:
        return [event for turn in self.recorded or self.turns for event in turn.events]

    def show_turns(self, turns: Turns) -> None:
        self.turns, self._pinned, self.target = turns, None, None
        self.transcript.show(turns)
        self.show_state()

    def follow(self) -> None:
        """Go back to the newest turn, and stay with it."""
        self._pinned = self.target = None
        self.transcript.follow()
        self.show_state()

    def go_to_step(self, step_id: str) -> None:
        """Select a step that is under way, and bring the end of its turn into view."""
        if turn := next((turn for turn in self.turns if turn.step(step_id)), None):
            if turn is self.turns.last:
                self.transcript.follow()
            else:
                self.transcript.go_to(turn)
            self._pinned, self.target = turn.number, Target(step_id)
            self.show_state()

    def show_state(self) -> None:
        from workbench.tui.panes.pane import PaneSubject

        setup = self._session.setup
        subject = PaneSubject(self.turns, self.turn, reruns=self._reruns)
        if self._editor:  # the switches are for the next turn, and only a chat has one
            subject = replace(subject, switches=setup.switches, tools_on=setup.tools)
        self.panes.show(subject)
        self.show_timeline()
        self.post_message(self.Changed())

    def show_timeline(self) -> None:
        turn = self.turn
        if self.timeline.display:
            now = self.clock if turn is self.turns.last else None
            self.timeline.show(turn, turn and self.whole(turn), now)

    def absorb(self, events: list[Event]) -> None:
        """Fold in a batch of live events, and draw what they changed."""
        from workbench.core.events import Progressed, Streamed

        changed: dict[int, Turn] = {}
        for event in events:
            if turn := self.turns.add(event):
                changed[turn.number] = turn
        for turn in changed.values():
            self.transcript.update(turn)
            self.runner.report(turn)
        if any(type(event) not in (Streamed, Progressed) for event in events):
            self.show_state()
        elif changed and events[-1].time - self._speed_shown > _SPEED_SECONDS:
            self._speed_shown = events[-1].time
            self.panes.show_speed()
            self.show_timeline()

    def show_error(self, error: Exception) -> None:
        self.transcript.add_notice(notices.problem(notices.explanation(error)))
        self.follow()

    def on_resize(self) -> None:
        width, height = self.screen.size
        narrow, low = width < _COLUMN_WIDTH, height < _ALL_PANES_HEIGHT
        was_narrow = self.has_class("-narrow")
        self.set_class(narrow, "-narrow")
        self.set_class(narrow and low, "-small")
        self.panes.set_tabbed(narrow or low)
        if narrow and self.timeline.display:
            self.panes.display = False
        elif was_narrow and not narrow:
            self.panes.display = True

    def on_lazy_list_moved(self, event: LazyList.Moved) -> None:
        self.target = event.at.target
        if event.source is self.transcript and (turn := self.transcript.turn_at(event.at)):
            moved, self._pinned = turn is not self.turn, turn.number
            if moved:
                self.show_state()

    def on_lazy_list_chosen(self, event: LazyList.Chosen) -> None:
        self.target = target = event.at.target
        turn = self.transcript.turn_at(event.at) if event.source is self.transcript else self.turn
        if turn and (step := turn.step(target.step)):
            self.open_step(step, target)

    @work
    async def open_step(self, step: Step, target: Target | None = None) -> None:
        from workbench.core.steps import ChatStep, RetrievalStep
        from workbench.tui.dialogs.viewer import Viewer
        from workbench.tui.inspector import details, passages

        title, pages = step.address, details.pages(step)
        if target and target.part == "source" and isinstance(step, RetrievalStep):
            source = step.output.sources[int(target.key) - 1]
            title, passage = await in_thread(passages.passage_page, source, self._session.opened)
            pages.insert(0, passage)
        if target and isinstance(step, ChatStep):
            pages[:0] = details.hosted_pages(step, target)
        page = 2 if target and target.part == "answer" and isinstance(step, ChatStep) else 0
        if await self.app.push_screen_wait(Viewer(title, pages, {"e": "rerun"}, page)):
            self.target = Target(step.id)
            self.post_message(self.EditAsked())

    def action_request(self) -> None:
        """Show the selected chat call's request, or else the turn's last."""
        from workbench.core.steps import AgentStep, ChatStep

        turn, step = self.turn, self.step
        chats = (turn.invocation.chat_calls or turn.steps(ChatStep)) if turn else []
        if isinstance(step, AgentStep):
            chats = [below for below in step.walk() if isinstance(below, ChatStep)] or chats
        if isinstance(step, ChatStep):
            self.open_step(step)
        elif chats:
            self.open_step(chats[-1])
        else:
            self.notify("No request has gone to a model yet.")

    def action_turn(self, direction: int) -> None:
        if self.turn and self.recorded:
            self.post_message(self.TurnAsked(self.turn.number + direction))
        elif self.turn:
            self._pinned = max(1, min(self.turn.number + direction, len(self.turns)))
            self.target = None
            self.transcript.go_to(self.turn)
            self.show_state()

    async def action_find(self) -> None:
        from workbench.tui.widgets.find_bar import FindBar

        self.screen.minimize()
        if not self.query(FindBar):
            await self.query_one("#talk").mount(FindBar(self.transcript), after=self.transcript)
        self.query_one(FindBar).open()

    def action_next_pane(self) -> None:
        self.screen.minimize()
        self._show_part(self.panes, True)
        self.panes.action_turn_to(1)

    def action_panes(self) -> None:
        self._show_part(self.panes, not self.panes.display)

    def action_timeline(self) -> None:
        """Whoever is writing goes on writing: in the timeline, their letters would be keys."""
        self._show_part(self.timeline, not self.timeline.display)
        self.show_timeline()
        if self.timeline.display:
            if self._editor is None or self.screen.focused is not self._editor:
                self.timeline.focus()
            if self.timeline.cursor is None and self.step:  # it has no rows yet to start from
                self.timeline.point_at(self.step.id)
        self.post_message(self.Changed())

    def _show_part(self, part: Widget, shown: bool) -> None:
        """A narrow screen has room for the panes or the timeline, so they take turns."""
        other, focused = self.timeline if part is self.panes else self.panes, self.screen.focused
        if self.has_class("-narrow") and (shown or other is self.panes):
            other.display = not shown
        part.display = shown
        if focused and not all(node.display for node in focused.ancestors_with_self):
            self.screen.set_focus(self._editor or self.transcript)

    def action_zoom(self) -> None:
        if self.screen.maximized:
            self.screen.minimize()
        elif self.screen.focused:
            self.screen.maximize(self.screen.focused, container=False)

    def action_copy(self) -> None:
        from workbench.core.steps import ToolStep
        from workbench.view import turns as words

        turn, step = self.turn, self.step
        if turn is None or step is None:
            self.notify("There is no answer to copy yet.")
        elif self.target and self.target.part == "question" and (said := words.question(turn.root)):
            copy(self.app, said.text, "message")
        else:
            copy(self.app, words.gist(step), "result" if isinstance(step, ToolStep) else "answer")

    @work
    async def action_save_trace(self) -> None:
        from workbench.tui.inspector.save_trace import ask_and_save

        if last := self.turns.last:
            await ask_and_save(self.app, self.all_events(), f"trace-{last.root.id[:8]}.json")
        else:
            self.notify("There is nothing to save yet.")
