"""The replay screen: a trace, with a timeline that steps and plays."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.content import Content

from workbench.core.events import Event, Streamed
from workbench.core.text import one_line
from workbench.tui.branches.actions import BranchingScreen
from workbench.tui.replay.playback import Playback
from workbench.tui.running.feed import FRAME_SECONDS
from workbench.tui.running.session import Session
from workbench.tui.turns import Turn, Turns
from workbench.tui.widgets.drawing import Target
from workbench.tui.widgets.key_bar import KeyHint
from workbench.view.figures import duration, plural
from workbench.view.steps import step_view


class ReplayScreen(BranchingScreen):
    """Opens on the finished state. It reads only the events that it is given."""

    HELP = "replay"
    AUTO_FOCUS = "Timeline"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left,comma", "step(-1)", tooltip="Step back"),
        Binding("right,full_stop", "step(1)", tooltip="Step on"),
        Binding("space", "play", tooltip="Play or pause"),
        Binding("plus,equals_sign", "speed(1)", tooltip="Play faster"),
        Binding("minus", "speed(-1)", tooltip="Play slower"),
        Binding("0", "to_start", tooltip="Go to the start"),
        Binding("dollar_sign", "to_end", tooltip="Go to the end"),
        Binding("q", "app.quit"),
    ]

    def __init__(self, events: Iterable[Event], title: str, session: Session) -> None:
        super().__init__(session)
        self.playback = Playback(Turns.stored(events))
        self.playing = False
        self._title = title
        self._ticked = 0.0
        self.activity.display = False
        self._set_aside: dict[str, Turns] = {}

    def on_mount(self) -> None:
        self._clock = self.set_interval(FRAME_SECONDS, self._tick, pause=True)
        self.show_turns(self.playback.turns)

    def facts(self) -> Sequence[Content]:
        turn = self.turn or self.playback.whole
        facts = [self._title, plural(len(self.playback.recorded), "turn"), turn.root.name]
        words = [
            Content(one_line(str(fact), 48)) for fact in (*facts, turn.invocation.model) if fact
        ]
        status = step_view(turn.root, running=turn.running).state
        if status not in ("ok", "running"):
            words.append(Content.styled(status, "bold $text-warning"))
        return [Content.styled("replay", "bold $text-accent"), *words]

    def keys(self) -> list[KeyHint]:
        step = KeyHint(", ." if self.panes.has_focus_within else "← →", "step")
        play = [KeyHint("space", "play", "play"), KeyHint("+ -", "speed")]
        return [step, *play, KeyHint("q", "quit", "app.quit"), *super().keys()]

    def all_events(self) -> list[Event]:
        return [event for turn in self.playback.recorded for event in turn.events]

    def whole(self, turn: Turn) -> Turn:
        self._set_playing(False)
        return self.playback.recorded[turn.number - 1]

    async def switch_branch(self, old: Turn, new: Turn) -> None:
        self._set_aside[old.root.id] = self.playback.recorded
        turns = self._set_aside.pop(new.root.id, None) or Turns.stored(self.events_with(new))
        self.playback = Playback(turns)
        self._show_position()

    def show_timeline(self) -> None:
        playback, turn = self.playback, self.turn
        if turn is None:
            return
        whole = playback.recorded[turn.number - 1]
        now = playback.now if turn is playback.current else whole.events[-1].time
        self.timeline.show(turn, whole, now)
        start = whole.root.start.time
        self.timeline.border_title = f"Timeline · turn {turn.number} of {len(playback.recorded)}"
        self.timeline.border_subtitle = (
            f"{'▶' if self.playing else '■' if playback.at_end else '‖'} {playback.speed}× · "
            f"{duration(now - start)} of {duration(whole.events[-1].time - start)}"
        )

    def action_step(self, direction: int) -> None:
        self._set_playing(False)
        self._start_from_selection()
        self.playback.step(direction)
        self._show_position()

    def action_turn(self, direction: int) -> None:
        if self.turn:
            self._set_playing(False)
            self.playback.go_to(self.turn.number + direction)
            self._show_position()

    def action_to_start(self) -> None:
        self.playback.go_to(1, 1)
        self._show_position()

    def action_to_end(self) -> None:
        self.playback.go_to(len(self.playback.recorded))
        self._show_position()

    def action_play(self) -> None:
        if not self.playing:
            if self.turn and self.turn is not self.playback.current:
                self.playback.go_to(self.turn.number, 1)
            elif self.playback.at_end:
                self.playback.go_to(1, 1)
        self._set_playing(not self.playing)
        self._show_position()

    def action_speed(self, direction: int) -> None:
        self.playback.change_speed(direction)
        self.show_timeline()

    def _start_from_selection(self) -> None:
        if self.turn and self.turn is not self.playback.current:
            self.playback.go_to(self.turn.number)

    def _set_playing(self, playing: bool) -> None:
        self.playing, self._ticked = playing, time.monotonic()
        self._clock.resume() if playing else self._clock.pause()

    def _tick(self) -> None:
        if not self.playing:
            return
        playback, now = self.playback, time.monotonic()
        turn, folded = playback.current, len(playback.current.events)
        playback.advance(now - self._ticked)
        self._ticked = now
        if playback.at_end:
            self._set_playing(False)
        if playback.current is not turn or any(
            type(event) is not Streamed for event in turn.events[folded:]
        ):
            self._show_position()
        else:
            self.transcript.update(turn)
            self.show_timeline()

    def _show_position(self) -> None:
        self.show_turns(self.playback.turns)
        self.target = Target(self.playback.current.events[-1].step)
        self.timeline.point_at(self.target.step)
