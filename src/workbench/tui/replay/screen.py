"""The replay screen: a trace, with a timeline that steps and plays."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.screen import Screen

from workbench.core.events import Event, Streamed
from workbench.core.text import one_line
from workbench.tui.background.feed import FRAME_SECONDS
from workbench.tui.background.session import Session
from workbench.tui.branches.branching import BRANCHING_HELP, TURN_KEYS, Branching
from workbench.tui.inspector.widget import INSPECTOR_HELP, Inspector
from workbench.tui.replay.playback import Playback
from workbench.tui.turns import Turns
from workbench.tui.widgets.header import Header
from workbench.tui.widgets.key_bar import HELP_BINDINGS, KeyBar, KeyHint
from workbench.tui.widgets.lazy_list import LazyList
from workbench.tui.widgets.strips import Target
from workbench.view.figures import duration, plural

_KEYS = KeyHint("space", "play"), KeyHint("+ -", "speed")
_HELP = {
    "Playing": {
        "← →": "Step back, step on. From a pane, use , and .",
        "Space": "Play or pause",
        "+ -": "Faster, slower",
        "0  $": "Go to the start, the end",
        "q": "Quit, or go back to the list that opened this",
    },
}


class ReplayScreen(Screen[None]):
    """Opens on the finished state. It reads only the events that it is given."""

    AUTO_FOCUS = "Timeline"
    BINDINGS: ClassVar[list[BindingType]] = [
        *HELP_BINDINGS,
        Binding("left,comma", "step(-1)", tooltip="Step back"),
        Binding("right,full_stop", "step(1)", tooltip="Step on"),
        Binding("space", "play", tooltip="Play or pause"),
        Binding("plus,equals_sign", "speed(1)", tooltip="Play faster"),
        Binding("minus", "speed(-1)", tooltip="Play slower"),
        Binding("0", "to_start", tooltip="Go to the start"),
        Binding("dollar_sign", "to_end", tooltip="Go to the end"),
        Binding("q", "leave"),
        Binding("escape", "back"),
    ]

    def __init__(
        self, events: Iterable[Event], title: str, session: Session, running: Collection[str] = ()
    ) -> None:
        super().__init__()
        self.header, self.inspector, self.key_bar = Header(), Inspector(session), KeyBar()
        self.branching = Branching(session, self.inspector)
        self.inspector.activity.display = False
        self.playback = Playback(Turns.stored(events, running=running))
        self.playing = False
        self._title = title
        self._ticked = 0.0
        self._set_aside: dict[str, Turns] = {}

    def compose(self) -> ComposeResult:
        yield from (self.header, self.branching, self.key_bar)

    def on_mount(self) -> None:
        self._clock = self.set_interval(FRAME_SECONDS, self._tick, pause=True)
        self._show_turns()

    def on_descendant_focus(self) -> None:
        step = KeyHint(", ." if self.inspector.panes.has_focus_within else "← →", "step")
        leave = KeyHint("q", "quit" if self._is_first else "back")
        keys = [step, *_KEYS, leave, *TURN_KEYS]
        self.key_bar.show(keys if isinstance(self.focused, LazyList) else [])

    def on_screen_suspend(self) -> None:
        if self.playing:
            self._set_playing(False)
            self._show_clock()

    def on_inspector_changed(self) -> None:
        turn = self.inspector.turn or self.playback.whole
        turns = plural(len(self.playback.recorded), "turn")
        about = filter(None, (self._title, turns, turn.root.name, turn.invocation.model))
        facts = [Content.styled("replay", "bold $text-accent")]
        facts += [Content(one_line(fact, 48)) for fact in about]
        if (state := turn.view(turn.root).state) != "ok" and not turn.running:
            facts.append(Content.styled(state, "bold $text-warning"))
        self.header.show(facts, self.inspector.spent)
        self._show_clock()

    def on_inspector_turn_asked(self, event: Inspector.TurnAsked) -> None:
        self._set_playing(False)
        self.playback.go_to(event.number)
        self._show_position()

    def on_branching_switched(self, event: Branching.Switched) -> None:
        self._set_aside[event.old.root.id] = self.playback.recorded
        known = self._set_aside.pop(event.new.root.id, None)
        self.playback = Playback(known or Turns.stored(self.branching.events_with(event.new)))
        self._show_position()
        self.inspector.count_reruns()

    @property
    def _is_first(self) -> bool:
        return self is self.app.screen_stack[0]

    def action_leave(self) -> None:
        self.app.exit() if self._is_first else self.action_back()

    def action_back(self) -> None:
        if self.is_active and not self._is_first:
            self.dismiss()

    def action_help(self) -> None:
        from workbench.tui.dialogs.help import help_dialog

        self.app.push_screen(help_dialog(keys=_HELP | BRANCHING_HELP | INSPECTOR_HELP))

    def action_step(self, direction: int) -> None:
        self._set_playing(False)
        if (turn := self.inspector.turn) and turn is not self.playback.current:
            self.playback.go_to(turn.number)
        self.playback.step(direction)
        self._show_position()

    def action_to_start(self) -> None:
        self.playback.go_to(1, 1)
        self._show_position()

    def action_to_end(self) -> None:
        self.playback.go_to(len(self.playback.recorded))
        self._show_position()

    def action_play(self) -> None:
        if not self.playing:
            if (turn := self.inspector.turn) and turn is not self.playback.current:
                self.playback.go_to(turn.number, 1)
            elif self.playback.at_end:
                self.playback.go_to(1, 1)
        self._set_playing(not self.playing)
        self._show_position()

    def action_speed(self, direction: int) -> None:
        self.playback.change_speed(direction)
        self._show_clock()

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
            self.inspector.clock = playback.now
            self.inspector.transcript.update(turn)
            self.inspector.show_timeline()
            self._show_clock()

    def _show_turns(self) -> None:
        self.inspector.recorded, self.inspector.clock = self.playback.recorded, self.playback.now
        self.inspector.show_turns(self.playback.turns)

    def _show_position(self) -> None:
        self._show_turns()
        self.inspector.target = target = Target(self.playback.current.events[-1].step)
        self.inspector.timeline.point_at(target.step)

    def _show_clock(self) -> None:
        playback, timeline = self.playback, self.inspector.timeline
        turn = self.inspector.turn or playback.current
        whole = playback.recorded[turn.number - 1]
        start, end = whole.root.start.time, whole.events[-1].time
        now = playback.now if turn is playback.current else end
        timeline.border_title = f"Timeline · turn {turn.number} of {len(playback.recorded)}"
        timeline.border_subtitle = (
            f"{'▶' if self.playing else '■' if playback.at_end else '‖'} {playback.speed}× · "
            f"{duration(now - start)} of {duration(end - start)}"
        )
