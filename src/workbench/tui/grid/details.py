"""One cell in full."""

from __future__ import annotations

from collections.abc import Iterator

from rich.text import Text

from workbench.core.text import one_line
from workbench.experiments.suites.grid import GridRun
from workbench.experiments.suites.results import TurnText
from workbench.reports import grid as words
from workbench.tui.grid.table import GridTable
from workbench.tui.widgets.item_list import Item, hint
from workbench.tui.widgets.items import SPACE, text_items
from workbench.tui.widgets.step_text import styled
from workbench.tui.widgets.strips import MUTED, Excerpt


def cell_items(table: GridTable, row: int, run: GridRun | None) -> Iterator[Item]:
    """The verdict and its reasons come first, since a low screen shows only a few lines."""
    grid, case = table.grid, table.grid.rows[row]
    if run is None:
        yield hint("It has no result.")
    else:
        mark, colour = words.MARKS[run.outcome]
        line = [(f"{mark} {run.outcome}", f"bold {colour}")]
        if change := grid.change(row, table.column, table.baseline):
            line += [(f"  {words.change_words(change, table.baseline)}", words.CHANGES[change][1])]
        if (runs := len(grid.cell(row, table.column).runs)) > 1:
            line += [(f"  run {run.repeat} of {max(runs, run.repeat)}", "")]
        yield Item(styled([*line, (f"  {words.run_figures(run)}", "dim")]))
        for problem in run.problems:
            yield from text_items(problem, colour if run.is_miss else MUTED)
    asked = "" if case.input == case.name else case.input
    for turn in run.turns if run and run.turns else [TurnText(asked, run.answer if run else None)]:
        if turn.input:
            yield Item(Excerpt(f"› {turn.input}", 3, indent=""))
        yield from text_items(turn.answer or "")
    if pairing := table.pairings.get(table.column):
        lead = f"Column {table.column + 1} against {(table.baseline or 0) + 1}: "
        sentence = styled(words.pairing_sentence(pairing), lead)
        sentence.no_wrap = False
        yield from (SPACE, Item(sentence))
    yield from (Item(Text(f"Note: {one_line(note, 600)}", "yellow")) for note in grid.notes)
