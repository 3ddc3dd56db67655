"""The traces behind the cells, and the diff of two."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from workbench.core.errors import UsageError
from workbench.experiments.suites.grid import Grid, GridRun
from workbench.experiments.suites.recordings import own_turns
from workbench.project.project import Project
from workbench.project.state.references import open_trace
from workbench.reports.comparison import render_side_by_side
from workbench.reports.diff import render_diff
from workbench.traces.diff import TraceDiff, diff_traces
from workbench.traces.file import Trace
from workbench.tui.dialogs.viewer import Page, Viewer
from workbench.tui.widgets.item_list import Item
from workbench.tui.widgets.items import SPACE, heading


def trace_of(project: Project, references: Sequence[str], whose: str = "This cell") -> Trace:
    """Return the case's own turns, without what its judges asked."""
    if not references:
        raise UsageError(f"{whose} has no trace of this case.")
    traces = (open_trace(reference, project.config_path) for reference in references)
    return Trace.of(event for trace in traces for event in trace.only(*own_turns(trace)).events)


@dataclass(frozen=True)
class Sides:
    """A case in the baseline, and in another column."""

    case: str
    diff: TraceDiff
    before: str
    after: str

    @classmethod
    def of(cls, project: Project, grid: Grid, run: GridRun, baseline: int | None) -> Sides:
        """A run of the baseline itself is held against the first with another verdict."""
        case = grid.rows[run.row]
        old: GridRun | None = None
        if baseline == run.column:
            rivals = (grid.cell(run.row, column).telling for column in range(len(grid.columns)))
            others = [one for one in rivals if one and one.column != baseline and one.traces]
            if others:
                old, run = run, next((o for o in others if o.outcome != run.outcome), others[0])
        elif baseline is not None and (old := grid.cell(run.row, baseline).telling) is None:
            raise UsageError("The baseline has no result for this case.")
        if old:
            before, title = trace_of(project, old.traces, "The baseline"), _title(grid, old)
        elif case.recording and (path := project.root / case.recording).exists():
            before, title = trace_of(project, [str(path)]), "today's recording"
        else:
            raise UsageError("This case has no recording to compare with. `a` adds a past run.")
        diff = diff_traces(before, trace_of(project, run.traces))
        return cls(case.name, diff, title, _title(grid, run))

    def viewer(self) -> Viewer:
        def sides() -> Iterator[Item]:
            for number, turn in enumerate(self.diff.turns, 1):
                if len(self.diff.turns) > 1:
                    yield from [SPACE] * (number > 1) + [heading(f"Turn {number}")]
                yield Item(render_side_by_side(turn, before=self.before, after=self.after))

        def steps() -> list[Item]:
            return [Item(render_diff(self.diff, before=self.before, after=self.after))]

        return Viewer(self.case, [Page("Side by side", sides), Page("Step by step", steps)])


def _title(grid: Grid, run: GridRun) -> str:
    return f"{run.column + 1} {grid.columns[run.column].title}"
