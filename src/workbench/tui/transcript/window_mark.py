"""The turn of the transcript at which the model's window begins."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from workbench.tui.turns import Turn
    from workbench.view.window import SentWindow


class WindowMark:
    """Finding it reads every turn in the window, so that waits until it may be in view."""

    def __init__(self, turns: Iterable[Turn] = ()) -> None:
        self._turns = {turn.number: turn for turn in turns}
        self._latest = 0
        self._window: SentWindow | None = None
        self._start: int | None = None
        self._is_found = False
        self._oldest_drawn: int | None = None
        for number in sorted(self._turns, reverse=True)[:2]:  # the last may not have asked yet
            if self._take(self._turns[number]):
                break

    def update(self, turn: Turn) -> list[int]:
        """Take in a new or changed turn, and return the numbers of those to draw again."""
        self._turns[turn.number] = turn
        before = self._start
        if turn.running or turn.number < self._latest or not self._take(turn):
            return []
        self._find()
        return [number for number in (before, self._start) if number]

    def words_above(self, turn: Turn) -> str:
        self._oldest_drawn = min(turn.number, self._oldest_drawn or turn.number)
        self._find()
        return self._window.words if self._window and turn.number == self._start else ""

    def _take(self, turn: Turn) -> bool:
        if turn.number == 1:
            return False
        from workbench.view.window import SentWindow

        if window := SentWindow.of(turn.root):
            self._latest, self._window = turn.number, window
            self._start, self._is_found = None, False
        return window is not None

    def _find(self) -> None:
        if self._is_found or not (self._window and self._oldest_drawn):
            return
        if self._oldest_drawn <= self._latest - self._window.turns:
            numbers = (n for n in range(self._latest - 1, 0, -1) if n in self._turns)
            reach = self._window.reach(self._turns[number].root for number in numbers)
            self._start, self._is_found = None if reach is None else self._latest - reach, True
