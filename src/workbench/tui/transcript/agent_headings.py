"""The line above each turn of a recorded program that says whose it is, and what ran beside it."""

from __future__ import annotations

from collections.abc import Iterable

from workbench.tui.turns import Turn
from workbench.view.lines import Line
from workbench.view.program_agents import ProgramAgents, is_recorded


class AgentHeadings:
    """A chat's earlier turns are not read for this: only the last says whether it is a program."""

    def __init__(self, turns: Iterable[Turn] = ()) -> None:
        given = list(turns)
        is_program = given and is_recorded(given[-1].root)
        self._turns = {turn.number: turn for turn in given if is_program}
        self._states: dict[int, tuple[int, bool]] = {}
        self._lines = self._found()

    def update(self, turn: Turn) -> list[int]:
        """Take in a new or changed turn, and return the numbers of those to draw again."""
        state = len(turn.root.children), turn.running
        if not is_recorded(turn.root) or self._states.get(turn.number) == state:
            return []
        self._turns[turn.number], self._states[turn.number] = turn, state
        before, self._lines = self._lines, self._found()
        return [number for number, line in self._lines.items() if line != before.get(number, [])]

    def above(self, turn: Turn) -> Line:
        return self._lines.get(turn.number, [])

    def _found(self) -> dict[int, Line]:
        agents = ProgramAgents([turn.root for turn in self._turns.values()])
        return {number: agents.heading(turn.root) for number, turn in self._turns.items()}
