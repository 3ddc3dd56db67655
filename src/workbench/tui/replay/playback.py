"""A position in a recording, which steps back and forth or moves with a clock."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from itertools import pairwise

from workbench.core.events import Ended, Event, Started
from workbench.tui.turns import Turn, Turns

SPEEDS = (1, 2, 4, 8, 16, 64)


class Playback:
    """Starts at the end. `current` is the turn at the position, with only the events so far."""

    def __init__(self, recorded: Turns) -> None:
        self.recorded = recorded
        self.speed = SPEEDS[0]
        self.current = recorded[-1]
        self._partial: Turn | None = None
        """It moves with the position, so that a step costs the same however long the turn is."""
        self._stops: dict[int, list[int]] = {}
        self.now = self.current.events[-1].time

    @property
    def whole(self) -> Turn:
        return self.recorded[self.current.number - 1]

    @property
    def at_end(self) -> bool:
        return self._turn_is_over and self.whole is self.recorded.last

    @property
    def turns(self) -> Turns:
        return Turns([*self.recorded.before(self.current.number), self.current])

    def go_to(self, number: int, events: int | None = None) -> None:
        """Move to just after that many events of turn `number`, or to the turn's end."""
        whole = self.recorded[max(1, min(number, len(self.recorded))) - 1]
        if events is None or events >= len(whole.events):
            self.current = whole
        else:
            if self._partial is None or self._partial.number != whole.number:
                self._partial = Turn(whole.number)
            self.current = turn = self._partial
            while len(turn.events) > events:
                turn.undo()
            for event in whole.events[len(turn.events) : events]:
                turn.add(event)
        self.now = self.current.events[-1].time

    def step(self, direction: int) -> None:
        """Move to the next or the previous moment at which a step starts or ends."""
        number, here = self.current.number, len(self.current.events)
        if number not in self._stops:
            self._stops[number] = _stops(self.whole.events)
        stops = self._stops[number]
        if direction > 0 and not self._turn_is_over:
            self.go_to(number, stops[bisect_right(stops, here)])
        elif direction > 0 and not self.at_end:
            self.go_to(number + 1, 1)
        elif direction < 0 and here > 1:
            self.go_to(number, stops[bisect_left(stops, here) - 1])
        elif direction < 0 and number > 1:
            self.go_to(number - 1)

    def advance(self, seconds: float) -> None:
        """Let the recording's clock run. The wait between two turns is skipped."""
        if self._turn_is_over:
            self.step(1)
            return
        self.now += seconds * self.speed
        events, turn = self.whole.events, self.current
        while len(turn.events) < len(events) and events[len(turn.events)].time <= self.now:
            turn.add(events[len(turn.events)])
        if self._turn_is_over:
            self.go_to(turn.number)

    def change_speed(self, direction: int) -> None:
        self.speed = SPEEDS[max(0, min(SPEEDS.index(self.speed) + direction, len(SPEEDS) - 1))]

    @property
    def _turn_is_over(self) -> bool:
        return len(self.current.events) == len(self.whole.events)


def _stops(events: list[Event]) -> list[int]:
    """Count the events up to each stop. A step that ends at once has one stop, not two."""
    stops = {1, len(events)}
    for number, (event, following) in enumerate(pairwise(events), 1):
        ends_at_once = type(following) is Ended and following.step == event.step
        if type(event) is Ended or (type(event) is Started and not ends_at_once):
            stops.add(number)
    return sorted(stops)
