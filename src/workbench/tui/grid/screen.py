"""The screen of `workbench test --view`."""

from __future__ import annotations

import os
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeAlias, TypeVar

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.content import Content
from textual.message import Message
from textual.screen import Screen
from textual.widgets import Static

from workbench.core.concurrency import in_thread
from workbench.core.errors import WorkbenchError
from workbench.core.text import caseless, one_line
from workbench.experiments.suites.grid import FILTERS, Filter, Grid, GridRun, side_by_side
from workbench.experiments.suites.stored_runs import load_run, past_runs
from workbench.project.project import Project
from workbench.reports import grid as words
from workbench.traces.file import Trace
from workbench.tui.background.feed import FRAME_SECONDS
from workbench.tui.background.runner import Runner
from workbench.tui.background.session import Session
from workbench.tui.dialogs.frame import close
from workbench.tui.dialogs.help import help_dialog
from workbench.tui.dialogs.picker import Picker, PickerOption
from workbench.tui.dialogs.question import QuestionDialog
from workbench.tui.grid.details import cell_items
from workbench.tui.grid.table import GridTable
from workbench.tui.grid.traces import Sides, trace_of
from workbench.tui.widgets.activity import Activity
from workbench.tui.widgets.clipboard import copy
from workbench.tui.widgets.header import Header
from workbench.tui.widgets.key_bar import HELP_BINDINGS, KeyBar, KeyHint
from workbench.tui.widgets.line_field import LineField
from workbench.tui.widgets.page_view import PageView
from workbench.tui.widgets.strips import FAINT

T = TypeVar("T")
Fill: TypeAlias = Callable[[Runner], Coroutine[Any, Any, None]]

_KEYS = (
    KeyHint("enter", "trace"),
    KeyHint("d", "diff"),
    KeyHint("f", "filter"),
    KeyHint("n", "next miss"),
    KeyHint("q", "close"),
    KeyHint("/", "find"),
    KeyHint("b", "baseline"),
    KeyHint("z", "height"),
    KeyHint("a", "add a run"),
    KeyHint("^O", "past runs"),
    KeyHint("w", "HTML"),
)
_HELP = {
    "Moving": {
        "↑ ↓ ← →": "Go from cell to cell. So do h, j, k and l",
        "n  N": "Go to the next cell that did not pass, the one before",
        ", .": "Show the cell's other repeats",
        "Tab": "Scroll the answer below",
        "z": "Show more or less of each answer",
    },
    "Narrowing": {
        "f  1–4": "Show all cases, or those that failed, regressed or differ in their verdicts",
        "/": "Show the cases with these words in their name, input, answers or problems",
    },
    "Comparing": {
        "Enter": "Open the cell's trace",
        "d": "Show its diff from the baseline",
        "b": "Make this column the baseline; if it is, the recordings",
        "▲ ▼": "Better, worse than the baseline. A sign test says if the balance is within chance",
    },
    "Runs": {
        "Ctrl+O": "Open a past run",
        "a": "Add a past run's columns to these",
        "w": "Write the grid to an HTML file",
        "y": "Copy the answer",
        "Esc": "Clear the search; else stop the run; else go back",
        "q": "Close",
    },
}


class GridScreen(Screen[None]):
    """Shows `grid`. `fill` is run away from the screen's loop, and adds the results to it."""

    @dataclass
    class TraceAsked(Message):
        """For the app to answer, since a replay opens the lab, and the lab a grid."""

        trace: Trace
        title: str
        session: Session

    AUTO_FOCUS = "GridTable"
    BINDINGS: ClassVar[list[BindingType]] = [
        *HELP_BINDINGS,
        Binding("d", "diff", tooltip="Show the cell's diff from the baseline"),
        Binding("f", "next_filter", tooltip="Show all, failed, regressed or differing cases"),
        *(Binding(str(key), f"filter('{kind}')") for key, kind in enumerate(FILTERS, 1)),
        # With priority, the focus has moved before the next key is read, however soon that comes.
        Binding("slash,ctrl+f", "find", priority=True, tooltip="Find cases by their words"),
        Binding("enter", "enter", priority=True, tooltip="Open the cell's trace"),
        Binding("n", "miss(1)", tooltip="Go to the next cell that did not pass"),
        Binding("N", "miss(-1)"),
        Binding("full_stop", "repeat(1)", tooltip="Show the cell's next repeat"),
        Binding("comma", "repeat(-1)"),
        Binding("b", "baseline", tooltip="Make this column the baseline"),
        Binding("ctrl+o", "past(False)", tooltip="Open a past run"),
        Binding("a", "past(True)", tooltip="Add a past run's columns"),
        Binding("w", "write", tooltip="Write the grid to an HTML file"),
        Binding("y", "copy", tooltip="Copy the answer"),
        Binding("escape", "escape"),
        Binding("q,ctrl+c", "leave"),
    ]

    def __init__(self, session: Session, grid: Grid, fill: Fill | None = None) -> None:
        super().__init__()
        self.session, self._fill = session, fill
        self.header, self.table, self.activity = Header(), GridTable(grid), Activity()
        self.detail, self.tabs = PageView(), Static(id="filters")
        self.search = LineField(placeholder="Words to find", compact=True)
        self.search.display = self.tabs.auto_links = False
        self.filter: Filter = "all"
        self._repeat: GridRun | None = None
        self._seen = 0

    @property
    def grid(self) -> Grid:
        return self.table.grid

    @property
    def run(self) -> GridRun | None:
        """The run that the cursor is on."""
        row = self.table.row
        return (
            None if row is None else self._repeat or self.grid.cell(row, self.table.column).telling
        )

    def compose(self) -> ComposeResult:
        yield self.header
        with Horizontal(id="narrowing"):
            yield from (self.tabs, self.search)
        yield from (self.table, self.detail, self.activity, KeyBar(_KEYS))

    def on_mount(self) -> None:
        self.runner = Runner(self, self.activity, lambda _: None)
        self.activity.display = self._fill is not None
        if self._fill:
            self.runner.begin(self._run(self._fill))
        self._show()

    async def _run(self, fill: Fill) -> None:
        clock = self.set_interval(2 * FRAME_SECONDS, self._catch_up)
        try:
            await self.runner.run(fill(self.runner))
        except Exception as error:
            if self._is_first and not self.grid.runs:
                self.app.exit(error)
                return
            self.grid.notes.append(one_line(str(error), 600))
            self.notify(str(error), severity="error")
        finally:
            clock.stop()
        self.activity.display = False
        self.call_later(self._show)

    def _catch_up(self) -> None:
        if len(self.grid.runs) != self._seen:
            self._show()

    def _show(self) -> None:
        """Draw everything anew. This reads every row, which moving the cursor never does."""
        grid, table = self.grid, self.table
        self._seen = len(grid.runs)
        matching = {kind: grid.matching(kind, table.baseline) for kind in FILTERS}
        if wanted := caseless(self.search.value).split():
            found = {row for row in matching["all"] if self._has_words(row, wanted)}
            matching = {kind: [r for r in rows if r in found] for kind, rows in matching.items()}
        before = table.row
        table.show(matching[self.filter])
        self._repeat = self._repeat if table.row == before else None
        self.tabs.update(Content(" ").join(self._tab(k, len(matching[k])) for k in FILTERS))
        facts = [Content.styled("results", "bold $text-accent")]
        facts += map(Content, words.grid_facts(grid))
        if self.runner.busy:
            self.activity.say(f"{self._seen:,} of {grid.planned:,} done")
        elif self._seen < grid.planned:
            facts.append(Content.styled(f"{grid.planned - self._seen:,} not run", "$text-warning"))
        if not self._fill:
            facts.append(Content(words.local_time(grid.started)))
        self.header.show(facts, grid.spent)
        self._show_cell()

    def _has_words(self, row: int, wanted: list[str]) -> bool:
        grid = self.grid
        runs = [run for n in range(len(grid.columns)) for run in grid.cell(row, n).runs]
        said = (text for run in runs for text in (run.answer or "", *run.problems))
        turns = (f"{turn.input} {turn.answer or ''}" for run in runs for turn in run.turns)
        text = caseless("\n".join([grid.rows[row].name, grid.rows[row].input, *said, *turns]))
        return all(word in text for word in wanted)

    def _tab(self, kind: Filter, count: int) -> Content:
        style = "bold reverse $primary" if kind == self.filter else FAINT
        tab = Content.styled(f" {kind} {count:,} ", style)
        return tab.stylize(f"@click=screen.filter('{kind}')")

    def _show_cell(self) -> None:
        table, detail, row = self.table, self.detail, self.table.row
        detail.show([] if row is None else cell_items(table, row, self.run))
        detail.border_title = Content(
            "" if row is None else one_line(self.grid.rows[row].name, 200)
        )
        place = f"{table.place + 1:,} of {len(table.rows):,}"
        title = one_line(self.grid.columns[table.column].title, 100)
        detail.border_subtitle = Content("" if row is None else f"{place} · {title}")

    def on_grid_table_cell_moved(self) -> None:
        self._repeat = None
        self.detail.rewind()
        self._show_cell()

    def on_grid_table_cell_chosen(self) -> None:
        self.action_trace()

    def on_input_changed(self) -> None:
        self.search.display |= bool(self.search.value)  # Enter can overtake the letters before it
        self._show()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "find" or self.focused is not self.search

    def action_enter(self) -> None:
        if self.focused is not self.search:
            self.action_trace()
            return
        self.search.display = bool(self.search.value)
        self.set_focus(self.table)

    def action_find(self) -> None:
        self.search.display = True
        self.set_focus(self.search)

    def action_filter(self, kind: Filter) -> None:
        self.filter = kind
        self._show()

    def action_next_filter(self) -> None:
        self.action_filter(FILTERS[(FILTERS.index(self.filter) + 1) % len(FILTERS)])

    def action_baseline(self) -> None:
        table = self.table
        table.baseline = None if table.baseline == table.column else table.column
        self._show()

    def action_miss(self, direction: int) -> None:
        table, across = self.table, len(self.grid.columns)
        here, cells = table.place * across + table.column, len(table.rows) * across
        for step in range(1, cells + 1):
            place, column = divmod((here + direction * step) % cells, across)
            if (run := self.grid.cell(table.rows[place], column).telling) and run.is_miss:
                table.go_to(place, column)
                return
        self.notify("No cell here has failed.")

    def action_repeat(self, direction: int) -> None:
        if run := self.run:
            runs = self.grid.cell(run.row, run.column).runs
            self._repeat = runs[(runs.index(run) + direction) % len(runs)]
            self._show_cell()

    def action_copy(self) -> None:
        if (run := self.run) and run.answer:
            copy(self.app, run.answer, "answer")

    def action_help(self) -> None:
        self.app.push_screen(help_dialog(keys=_HELP))

    def action_escape(self) -> None:
        if self.search.display:
            self.search.value, self.search.display = "", False
            self.set_focus(self.table)
        elif self.runner.busy:
            self.runner.stop()
        elif not self._is_first:
            close(self, None)

    async def action_leave(self) -> None:
        if self._is_first:
            await self.app.run_action("quit")
        else:
            close(self, None)

    @property
    def _is_first(self) -> bool:
        return self.app.screen_stack[0] is self

    @work(group="opening", exclusive=True)
    async def action_trace(self) -> None:
        if (run := self.run) is None:
            return
        if trace := await self._with(lambda project: trace_of(project, run.traces)):
            title = self.grid.rows[run.row].name
            self.post_message(self.TraceAsked(trace, title, self.session))

    @work(group="opening", exclusive=True)
    async def action_diff(self) -> None:
        grid, run = self.grid, self.run
        if run and not grid.live:
            self.notify("An offline run gives the recorded answers. Add --live to compare.")
        elif run:
            baseline = self.table.baseline
            if sides := await self._with(lambda project: Sides.of(project, grid, run, baseline)):
                self.app.push_screen(sides.viewer())

    @work(group="opening", exclusive=True)
    async def action_past(self, beside: bool) -> None:
        if self.runner.busy:
            self.notify("Wait for this run to end, or stop it with Esc.")
            return
        runs, problems = await self._with(lambda project: past_runs(project.state)) or ([], [])
        for problem in problems[:3]:
            self.notify(problem, severity="warning")
        choices = [
            PickerOption(
                run.id,
                words.stored_run_words(run),
                words.local_time(run.started),
                current=run.id == self.grid.id,
            )
            for run in runs
            if not (beside and run.id == self.grid.id)
        ]
        if not choices:
            self.notify("There is no other run. Each live run is kept.")
            return
        title = "Add the columns of a past run" if beside else "Past runs"
        if not (id := await self.app.push_screen_wait(Picker(title, choices))):
            return
        if grid := await self._with(lambda project: load_run(project.state, id)):
            if beside:  # the older run goes on the left, where it is the baseline
                grid = side_by_side(*sorted((grid, self.grid), key=lambda one: one.started))
            self._fill = self._repeat = None
            self.table.start(grid)
            self._show()

    @work(group="opening", exclusive=True)
    async def action_write(self) -> None:
        from workbench.reports.html.results import write_results

        question = "To which file? Its name ends in .html."
        dialog = QuestionDialog("Write the grid as HTML", question, verb="write")
        if not (name := (await self.app.push_screen_wait(dialog) or "").strip()):
            return
        path, grid, baseline = Path(os.path.expanduser(name)), self.grid, self.table.baseline
        path = path if path.suffix else Path(f"{path}.html")
        try:
            await in_thread(write_results, path, grid, baseline)
        except WorkbenchError as error:
            self.notify(str(error), severity="error")
        else:
            self.notify(f"Wrote {path}.")

    async def _with(self, use: Callable[[Project], T]) -> T | None:
        """Return what `use` makes of the project, on a thread, or else say what went wrong."""
        try:
            return await in_thread(use, (await self.session.conversation()).project)
        except WorkbenchError as error:
            self.notify(str(error), severity="warning")
            return None
