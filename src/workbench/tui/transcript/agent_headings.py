"""The line above each turn of a recorded program that says whose it is, and what ran beside it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from workbench.view.lines import Line

if TYPE_CHECKING:
    from workbench.tui.turns import Turn


class AgentHeadings:
    """A chat's earlier turns are not read for this: only the last says whether it is a program."""

    def __init__(self, turns: Iterable[Turn] = ()) -> None:
        given = list(turns)
        is_program = given and _is_of_a_program(given[-1])
        self._turns = {turn.number: turn for turn in given if is_program}
        self._states: dict[int, tuple[int, bool]] = {}
        self._lines = self._found() if is_program else {}

    def update(self, turn: Turn) -> list[int]:
        """Take in a new or changed turn, and return the numbers of those to draw again."""
        state = len(turn.root.children), turn.running
        if not _is_of_a_program(turn) or self._states.get(turn.number) == state:
            return []
        self._turns[turn.number], self._states[turn.number] = turn, state
        before, self._lines = self._lines, self._found()
        return [number for number, line in self._lines.items() if line != before.get(number, [])]

    def above(self, turn: Turn) -> Line:
        return self._lines.get(turn.number, [])

    def _found(self) -> dict[int, Line]:
        from workbench.view.program_agents import ProgramAgents

        agents = ProgramAgents([turn.root for turn in self._turns.values()])
        return {number: agents.heading(turn.root) for number, turn in self._turns.items()}


def _is_of_a_program(turn: Turn) -> bool:
    from workbench.view.program_agents import is_recorded

    return is_recorded(turn.root)
