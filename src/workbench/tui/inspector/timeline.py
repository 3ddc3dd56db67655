"""A turn's steps as a waterfall."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.text import Text

from workbench.tui.widgets import step_text
from workbench.tui.widgets.lazy_list import Cursor, LazyList
from workbench.tui.widgets.strips import MUTED, Line, Target, clipped, draw

if TYPE_CHECKING:
    from workbench.core.steps import Step
    from workbench.tui.turns import Turn

_COLOURS = {
    "invocation": "blue",
    "agent": "blue",
    "chat": "cyan",
    "decision": "cyan",
    "tool": "green",
    "retrieval": "magenta",
    "retriever": "magenta",
    "embedding": "magenta",
    "scoring": "magenta",
    "guardrail": "yellow",
    "approval": "yellow",
    "human": "yellow",
}
_TIMING_WIDTH = 12


class Timeline(LazyList):
    """One row a step. In a replay the whole turn is laid out, and what is yet to come is faint."""

    CURSOR_NEEDS_FOCUS = False

    def __init__(self) -> None:
        super().__init__()
        self._whole: Turn | None = None
        self._so_far: Turn | None = None
        self._steps: list[Step] = []
        self._places: dict[str, int] = {}
        self._now = self._end_time = 0.0

    @property
    def entry_count(self) -> int:
        return len(self._steps)

    def show(self, turn: Turn | None, whole: Turn | None = None, now: float | None = None) -> None:
        """Show `turn`, which has come as far as `now` of the recorded turn `whole`."""
        whole = whole or turn
        if whole is not self._whole:
            self.rewind()
        if whole is not self._whole or whole is turn:  # else it is a recording, which stays
            self._steps = [whole.root, *whole.root.walk()] if whole else []
            self._places = {step.id: place for place, step in enumerate(self._steps)}
        self._so_far, self._whole = turn, whole
        if turn and whole:
            self._now = max(now or 0, turn.events[-1].time)
            self._end_time = max(self._now, whole.events[-1].time)
        if self.cursor:
            self.cursor = self._find(self.cursor.target.step)
        self.redraw()

    def point_at(self, step_id: str) -> None:
        self.select(self._find(step_id))

    def draw_entry(self, index: int, width: int) -> list[Line]:
        assert self._whole and self._so_far
        recorded = self._steps[index]
        step = self._so_far.step(recorded.id)
        label_width = min(max(width // 3, 20), 36)
        view = self._so_far.view(step or recorded)
        label = clipped(
            (_guides(recorded), MUTED),
            step_text.mark(view) if step else ("· ", MUTED),
            (view.label, "" if step else MUTED),
        )
        label.truncate(label_width, overflow="ellipsis", pad=True)
        took = view.timing if step else ""
        track = self._track(recorded, step, max(width - label_width - _TIMING_WIDTH - 1, 4))
        row = clipped(label, " ", track, (took.rjust(_TIMING_WIDTH), MUTED))
        return [Line(draw(row, width)[0], Target(recorded.id))]

    def _track(self, recorded: Step, step: Step | None, width: int) -> Text:
        start = recorded.root.start.time
        span = max(self._end_time - start, 1e-9)

        def cell(time: float) -> int:
            return max(0, min(int((time - start) / span * width), width - 1))

        first = cell(recorded.start.time)
        last = max(first, cell(recorded.end.time if recorded.end else self._end_time))
        reached = first - 1 if step is None else last if step.end else min(cell(self._now), last)
        waited = cell(recorded.pieces[0].time) if recorded.pieces else first
        colour = "red" if step and step.error else _COLOURS.get(recorded.kind, MUTED)
        cells = Text(" " * first)
        cells.append("─" * (min(waited, reached + 1) - first), colour)
        cells.append("━" * (reached + 1 - max(waited, first)), colour)
        cells.append("┄" * (last - max(reached, first - 1)), MUTED)
        cells.truncate(width, pad=True)
        return cells

    def _find(self, step_id: str) -> Cursor | None:
        place = self._places.get(step_id)
        return None if place is None else Cursor(place, Target(step_id))


def _guides(step: Step) -> str:
    if step.parent is None:
        return ""
    guides = "└" if step is step.parent.children[-1] else "├"
    above = step.parent
    while above.parent:
        guides = ("  " if above is above.parent.children[-1] else "│ ") + guides
        above = above.parent
    return guides + " "
