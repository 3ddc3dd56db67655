"""Putting the results of cases into a grid, without their credentials."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from workbench.core.errors import FileError
from workbench.core.overrides import Overrides
from workbench.core.shell import command_line
from workbench.experiments.suites.case import Case
from workbench.experiments.suites.credentials import hidden, hiding
from workbench.experiments.suites.grid import Grid, GridRow, GridRun
from workbench.experiments.suites.results import CaseResult, Problem, TurnText, variant_label
from workbench.experiments.suites.stored_runs import keep_run
from workbench.project.project import Project


class GridBuilder:
    """The grid of one run of suites. It is empty until `add` is given the results."""

    def __init__(
        self,
        project: Project,
        cases: Sequence[Case],
        variants: Sequence[Overrides],
        *,
        live: bool,
        repeat: int = 1,
    ) -> None:
        self._state = project.state
        self._places = {case: place for place, case in enumerate(cases)}
        self._variants = list(variants)
        self.grid = Grid(
            (_row(project.root, case) for case in cases),
            (hidden(_label(variant)) for variant in variants),
            live=live,
            planned=len(cases) * len(variants) * repeat,
        )

    def add(self, result: CaseResult) -> None:
        grid, hide = self.grid, hiding(result)
        row, column = self._places[result.case], self._variants.index(result.variant)
        # A run can show that a text which looked harmless is a password.
        known = grid.rows[row]
        grid.rows[row] = replace(known, name=hide(known.name), input=hide(known.input))
        grid.columns[column].label = hide(grid.columns[column].label)
        grid.add(
            GridRun(
                row=row,
                column=column,
                outcome=result.outcome,
                repeat=result.repeat,
                movement=result.movement,
                answer=result.answer and hide(result.answer),
                problems=tuple(hide(_sentence(problem)) for problem in result.problems),
                turns=tuple(
                    TurnText(hide(turn.input), turn.answer and hide(turn.answer), turn.trace)
                    for turn in result.turns
                ),
                trace=result.trace,
                prompt=result.prompt_version,
                seconds=result.seconds,
                spent=result.spent,
                judge_spent=result.judge_spent,
                user_spent=result.user_spent,
            )
        )

    def note(self, notes: Sequence[str]) -> None:
        self.grid.notes += map(hidden, notes)

    def keep(self) -> list[str]:
        """Store the run. Return why that failed, if it did, since the results still stand."""
        try:
            keep_run(self._state, self.grid)
        except FileError as error:
            return [f"The run was not stored. {error}"]
        return []


def _row(root: Path, case: Case) -> GridRow:
    return GridRow(
        name=hidden(case.name),
        suite=_inside(root, case.suite),
        input=hidden(_input_of(case)),
        recording=_inside(root, case.recording),
    )


def _input_of(case: Case) -> str:
    table = case.table
    said = [turn.message for turn in case.turns if turn.message]
    said += [f"Goal: {table.user.goal}"] if table.user else []
    return "\n".join(said) or command_line(table.command or ())


def _inside(root: Path, path: Path) -> str:
    return str(path).removeprefix(f"{root}{os.sep}")


def _label(variant: Overrides) -> str:
    switches = variant.only("tools", "memory", "retrieval", "tools_off")
    unsaved = "unsaved" * bool(variant.drafts)  # the column's title names the prompt's version
    return " · ".join(filter(None, (variant_label(variant), unsaved, switches.label)))


def _sentence(problem: Problem) -> str:
    about = problem.place and f"{problem.place}: "
    return "\n".join([about + problem.message, *map(str, problem.changes)])
