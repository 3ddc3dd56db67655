"""The transcript widget."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar

from rich.rule import Rule
from rich.text import Text
from textual.binding import Binding, BindingType
from textual.cache import LRUCache

from workbench.tui.transcript.agent_headings import AgentHeadings
from workbench.tui.transcript.notices import Notice
from workbench.tui.transcript.window_mark import WindowMark
from workbench.tui.widgets.lazy_list import Cursor, LazyList
from workbench.tui.widgets.step_text import styled
from workbench.tui.widgets.strips import BLANK, MUTED, Line, Target, draw

if TYPE_CHECKING:
    from workbench.tui.transcript.turn import TurnDrawing
    from workbench.tui.turns import Turn


class Transcript(LazyList):
    """Turns and notices, oldest first."""

    USUAL_HEIGHT = 8
    FOLLOWS = True
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "choose", "Open")]

    def __init__(self) -> None:
        super().__init__()
        self.captions: dict[str, str] = {}
        """By a turn's id: which of its branches it is."""
        self._entries: list[Turn | Notice] = []
        self._places: dict[int, int] = {}
        self._drawings: LRUCache[int, TurnDrawing] = LRUCache(64)
        self._unfolded: set[Target] = set()
        self._window = WindowMark()
        self._agents = AgentHeadings()

    @property
    def entry_count(self) -> int:
        return len(self._entries)

    def draw_entry(self, index: int, width: int) -> list[Line]:
        entry = self._entries[index]
        if isinstance(entry, tuple):
            lines = [Line(s, item.target) for item in entry for s in draw(item.renderable, width)]
            return [*lines, Line(BLANK)] if lines else []
        drawing = self._drawings.get(index)
        if drawing is None or drawing.turn is not entry or drawing.width != width:
            # Markdown and Pygments load with the first turn, after the screen has been painted.
            from workbench.tui.transcript.turn import TurnDrawing

            self._drawings.discard(index)
            drawing = self._drawings[index] = TurnDrawing(entry, width, self._unfolded)
        lines = drawing.lines(self.captions.get(entry.root.id, ""))
        if heading := self._agents.above(entry):
            lines = [*map(Line, draw(styled(heading), width)), *lines]
        if words := self._window.words_above(entry):
            rule = draw(Rule(Text(words, MUTED), characters="╌", style=MUTED), width)
            return [*map(Line, (*rule, BLANK)), *lines]
        return lines

    def show(self, entries: Iterable[Turn | Notice]) -> None:
        """Replace everything, and go to the end."""
        self._entries = list(entries)
        turns = {n: entry for n, entry in enumerate(self._entries) if not isinstance(entry, tuple)}
        self._places = {turn.number: n for n, turn in turns.items()}
        self._window, self._agents = WindowMark(turns.values()), AgentHeadings(turns.values())
        self.rewind()
        self.redraw()

    def update(self, turn: Turn) -> None:
        """Draw `turn` again, or add it if it is new."""
        if turn.number not in self._places:
            self._places[turn.number] = len(self._entries)
            self._entries.append(turn)
        self._entries[self._places[turn.number]] = turn
        changed = (turn.number, *self._window.update(turn), *self._agents.update(turn))
        self.redraw(*(self._places[number] for number in changed))

    def add_notice(self, notice: Notice) -> int:
        """Add a notice, and return its place for `replace_notice`."""
        self._entries.append(notice)
        self.redraw(len(self._entries) - 1)
        return len(self._entries) - 1

    def replace_notice(self, place: int, notice: Notice) -> None:
        self._entries[place] = notice
        self.redraw(place)

    def follow(self) -> None:
        self.cursor, self.following = None, True
        self.redraw(self.entry_count)

    def turn_at(self, at: Cursor) -> Turn | None:
        entry = self._entries[at.entry] if at.entry < len(self._entries) else None
        return None if isinstance(entry, tuple) else entry

    def go_to(self, turn: Turn) -> None:
        self.select(Cursor(self._places[turn.number], Target(turn.root.id, "question")))

    def action_choose(self) -> None:
        if self.cursor and _folds(self.cursor.target):
            self._unfolded ^= {self._fold_of(*self.cursor)}
            self.following = False
            self.redraw(self.cursor.entry)
        else:
            super().action_choose()

    def entry_texts(self, index: int) -> list[tuple[Target | None, str]] | None:
        from workbench.tui.transcript.texts import turn_texts

        entry = self._entries[index]
        return None if isinstance(entry, tuple) else list(turn_texts(entry))

    def unfold(self, index: int, targets: Iterable[Target]) -> None:
        folds = {self._fold_of(index, target) for target in targets if _folds(target)}
        if not folds <= self._unfolded:
            self._unfolded |= folds
            self.redraw(index)

    def _fold_of(self, index: int, target: Target) -> Target:
        """All of a turn's reasoning folds as one."""
        turn = self.turn_at(Cursor(index, target))
        return Target(turn.root.id, "reasoning") if turn and target.part == "reasoning" else target

    def clicks_to_choose(self, target: Target) -> int:
        return 1 if _folds(target) or not target.step else 2


def _folds(target: Target) -> bool:
    return target.part in ("reasoning", "rejected", "more")
