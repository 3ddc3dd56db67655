"""What a chat, a replay and a run share: the transcript, the panes, and looking into a step."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import ClassVar

from textual import events, work
from textual.app import ComposeResult, SystemCommand
from textual.binding import Binding, BindingType
from textual.containers import Container, Vertical
from textual.content import Content
from textual.widget import Widget

from workbench.core.errors import WorkbenchError
from workbench.core.events import Event, Progressed, Streamed
from workbench.core.running import in_thread
from workbench.core.steps import AgentStep, ChatStep, RetrievalStep, Step, ToolStep
from workbench.tui.chat import notices as chat_notices
from workbench.tui.inspector.timeline import Timeline
from workbench.tui.panes.column import Panes
from workbench.tui.panes.pane import PaneSubject
from workbench.tui.running.session import Session
from workbench.tui.running.working import WorkingScreen
from workbench.tui.transcript import step_text
from workbench.tui.transcript.widget import Transcript
from workbench.tui.turns import Turn, Turns
from workbench.tui.widgets.clipboard import copy
from workbench.tui.widgets.drawing import Target
from workbench.tui.widgets.header import Header
from workbench.tui.widgets.key_bar import ALWAYS, KeyBar, KeyHint
from workbench.tui.widgets.lazy_list import LazyList

_COLUMN_WIDTH = 100  # narrower than this, the panes go under the transcript
_ALL_PANES_HEIGHT = 30  # lower than this, they are tabs
_SPEED_SECONDS = 1.0


class TurnsScreen(WorkingScreen[None]):
    """Dialogs are imported when they open, so that the first paint does not wait for them."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("f1", "help", priority=True, tooltip="Help: the keys and commands"),
        Binding("f5", "request", priority=True, tooltip="Show the exact request"),
        Binding("f6", "next_pane", priority=True, tooltip="Go to the next pane"),
        Binding("f7", "timeline", priority=True, tooltip="Show or hide the timeline"),
        Binding("ctrl+b", "panes", priority=True, tooltip="Show or hide the panes"),
        Binding("ctrl+s", "save_trace", priority=True, tooltip="Save the trace"),
        Binding("ctrl+y", "copy", priority=True, tooltip="Copy the answer"),
        Binding("question_mark", "help"),
        Binding("y", "copy"),
        Binding("r", "request"),
        Binding("z", "zoom"),
        Binding("left_square_bracket", "turn(-1)"),
        Binding("right_square_bracket", "turn(1)"),
    ]
    HELP: ClassVar[str] = ""
    """Which part of the help is this screen's own."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.turns = Turns()
        self.header, self.transcript = Header(), Transcript()
        self.panes, self.timeline = Panes(), Timeline()
        self.key_bar = KeyBar(always=ALWAYS)
        self._pinned: int | None = None
        self.target: Target | None = None
        self._speed_shown = 0.0

    def compose(self) -> ComposeResult:
        yield self.header
        with Container(id="body"):
            with Vertical(id="talk"):
                yield self.transcript
                yield self.activity
                yield self.timeline
                yield from self.controls()
            yield self.panes
        yield self.key_bar

    def controls(self) -> Iterable[Widget]:
        """Return what goes under the transcript."""
        return ()

    def facts(self) -> Sequence[Content]:
        """Return what the header says."""
        raise NotImplementedError

    def keys(self) -> list[KeyHint]:
        """Return the keys to name at the bottom, the most useful first."""
        raise NotImplementedError

    def subject(self) -> PaneSubject:
        return PaneSubject(self.turns, self.turn)

    def all_events(self) -> list[Event]:
        return [event for turn in self.turns for event in turn.events]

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

    def show_turns(self, turns: Turns) -> None:
        self.turns, self._pinned, self.target = turns, None, None
        self.transcript.show(turns)
        self.show_state()

    def follow(self) -> None:
        """Go back to the newest turn, and stay with it."""
        self._pinned = self.target = None
        self.transcript.follow()
        self.show_state()

    def show_state(self) -> None:
        self.header.show(self.facts(), self.turns.spent)
        self.panes.show(self.subject())
        self.show_timeline()

    def show_timeline(self) -> None:
        if self.timeline.display:
            self.timeline.show(self.turn)
            self.timeline.border_title = "Timeline"

    def absorb(self, events: list[Event]) -> None:
        """Fold in a batch of live events, and draw what they changed."""
        changed: dict[int, Turn] = {}
        for event in events:
            if isinstance(event, Progressed):
                self.activity.progress(event)
            elif turn := self.turns.add(event):
                changed[turn.number] = turn
        for turn in changed.values():
            self.transcript.update(turn)
            if turn.running and self.busy:
                self.activity.say(step_text.activity(turn))
        if any(type(event) not in (Streamed, Progressed) for event in events):
            self.show_state()
        elif changed and events[-1].time - self._speed_shown > _SPEED_SECONDS:
            self._speed_shown = events[-1].time
            self.panes.show_speed()
            self.show_timeline()

    def show_error(self, error: Exception) -> None:
        self.transcript.tell(chat_notices.problem(chat_notices.explanation(error)))
        self.follow()

    def palette_commands(self) -> Iterator[SystemCommand]:
        """Offer every key that has a tooltip."""
        for cls in type(self).__mro__:
            for binding in vars(cls).get("BINDINGS", ()):
                if isinstance(binding, Binding) and binding.tooltip:
                    key = self.app.get_key_display(binding.with_key(binding.key.split(",")[0]))
                    key = key.replace("^", "ctrl+").title() if len(key) > 1 else key
                    run = partial(self.run_action, binding.action)
                    yield SystemCommand(binding.tooltip, key, run)

    def on_resize(self, event: events.Resize) -> None:
        narrow = event.size.width < _COLUMN_WIDTH
        was_narrow = self.has_class("-narrow")
        self.set_class(narrow, "-narrow")
        self.panes.set_tabbed(narrow or event.size.height < _ALL_PANES_HEIGHT)
        if narrow and self.timeline.display:
            self.panes.display = False
        elif was_narrow and not narrow:
            self.panes.display = True

    def on_descendant_focus(self) -> None:
        self.key_bar.show(self.keys())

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
        from workbench.tui.dialogs.viewer import Viewer
        from workbench.tui.inspector import details, passages

        title, pages = step.address, details.pages(step)
        if target and target.part == "source" and isinstance(step, RetrievalStep):
            source = step.output.sources[int(target.key) - 1]
            title, passage = await in_thread(passages.passage_page, source, self.session.opened)
            pages.insert(0, passage)
        page = 2 if target and target.part == "answer" and isinstance(step, ChatStep) else 0
        if await self.app.push_screen_wait(Viewer(title, pages, {"e": "edit and rerun"}, page)):
            self.target = Target(step.id)
            await self.run_action("edit")

    def action_request(self) -> None:
        """Show the selected chat call's request, or else the turn's last."""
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
        if self.turn:
            self._pinned = max(1, min(self.turn.number + direction, len(self.turns)))
            self.target = None
            self.transcript.go_to(self.turn)
            self.show_state()

    def action_page(self, direction: int) -> None:
        self.transcript.action_page(direction)

    def action_next_pane(self) -> None:
        self.minimize()
        self._show_part(self.panes, True)
        self.panes.action_turn_to(1)

    def action_panes(self) -> None:
        self._show_part(self.panes, not self.panes.display)

    def action_timeline(self) -> None:
        self._show_part(self.timeline, not self.timeline.display)
        self.show_timeline()
        if self.timeline.display:
            self.timeline.focus()
            if self.timeline.cursor is None and self.step:  # it has no rows yet to start from
                self.timeline.point_at(self.step.id)

    def _show_part(self, part: Widget, shown: bool) -> None:
        """A narrow screen has room for the panes or the timeline, so they take turns."""
        other = self.timeline if part is self.panes else self.panes
        if self.has_class("-narrow") and (shown or other is self.panes):
            other.display = not shown
        part.display = shown
        if self.focused and not all(node.display for node in self.focused.ancestors_with_self):
            self.set_focus(self.transcript)

    def action_zoom(self) -> None:
        if self.maximized:
            self.minimize()
        elif self.focused:
            self.maximize(self.focused, container=False)

    def action_copy(self) -> None:
        turn, step = self.turn, self.step
        if turn is None or step is None:
            self.notify("There is no answer to copy yet.")
        elif self.target and self.target.part == "question" and (said := step_text.question(turn)):
            copy(self.app, said.text, "message")
        else:
            from workbench.tui.inspector import details

            copy(
                self.app,
                details.gist(step),
                "answer" if not isinstance(step, ToolStep) else "result",
            )

    def action_help(self) -> None:
        from workbench.tui.dialogs.viewer import Viewer
        from workbench.tui.inspector.help import help_pages

        self.app.push_screen(Viewer("Help", help_pages(self.HELP)))

    @work
    async def action_save_trace(self) -> None:
        from workbench.tui.dialogs.question import QuestionDialog

        if self.turns.last is None:
            self.notify("There is nothing to save yet.")
            return
        prompt = "Save every turn as a JSON trace, in this file:"
        name = f"trace-{self.turns.last.root.id[:8]}.json"
        path = await self.app.push_screen_wait(QuestionDialog("Save", prompt, name, "save"))
        if not path:
            return
        file = Path(os.path.expanduser(path))
        if file.is_file():
            asking = QuestionDialog("Save", f"{path} exists. Type y to replace it.", verb="answer")
            if (await self.app.push_screen_wait(asking) or "").casefold() not in ("y", "yes"):
                return
        try:
            await in_thread(_save, self.all_events(), file)
        except WorkbenchError as error:
            self.notify(str(error), title="Not saved", severity="error")
        else:
            self.notify(f"Play it with: workbench replay {shlex.quote(path)}", title="Trace saved")


def _save(events: list[Event], path: Path) -> None:
    from workbench.traces.file import Trace, save_trace

    save_trace(Trace.of(events), path)
