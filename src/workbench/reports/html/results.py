"""A grid of results as a page. Its filters are radio buttons and style rules."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from workbench.core.text import one_line
from workbench.experiments.suites.grid import FILTERS, Grid, GridRun
from workbench.reports import grid as words
from workbench.reports.html.markup import Child, Markup, folded_block, page, styled, tag, text_block
from workbench.reports.suffixes import require_suffix
from workbench.storage.files import write_atomically
from workbench.view.figures import plural, spent_dollars, spent_tokens

_METHOD = (
    "The comparison is an exact two-sided sign test on the cases that have a verdict in both "
    "columns. A case counts once, however often it ran. Within chance means that p is 0.05 or more."
)


def write_results(path: Path, grid: Grid, baseline: int | None) -> None:
    require_suffix(path, "html")
    write_atomically(path, results_page(grid, baseline))


def results_page(grid: Grid, baseline: int | None) -> str:
    when = f"{datetime.fromtimestamp(grid.started, UTC):%Y-%m-%d %H:%M} UTC"
    facts, notes = [*words.grid_facts(grid), when], list(grid.notes)
    if (left := grid.planned - len(grid.runs)) > 0:
        notes.append(f"The run is not whole: {left:,} of its {grid.planned:,} results are missing.")
    columns = range(len(grid.columns))
    matching = {kind: set(grid.matching(kind, baseline)) for kind in FILTERS}
    filters = (
        tag(
            "label",
            tag("input", type="radio", name="show", id=kind, checked="" if kind == "all" else None),
            f"{kind} ",
            tag("b", f"{len(rows):,}"),
        )
        for kind, rows in matching.items()
    )
    titles = (tag("th", _title(grid, n), " ", _passed(grid, n), scope="col") for n in columns)
    rows = (
        tag(
            ".".join(["tr", *(kind for kind in FILTERS[1:] if row in matching[kind])]),
            _case(grid, row),
            (_cell(grid, row, column, baseline) for column in columns),
        )
        for row in range(len(grid.rows))
    )
    return page(
        f"Results: {facts[0]}",
        tag("header", tag("h1", "Results"), tag("p.dim", " · ".join(facts))),
        (tag("p.note", note) for note in notes),
        tag("section.columns", (_totals(grid, column, baseline) for column in columns)),
        tag("nav.filters", filters, aria_label="Show cases"),
        tag(
            "table.grid",
            tag("thead", tag("tr", tag("th", "Case", scope="col"), titles)),
            tag("tbody", rows),
        ),
        tag("footer.dim", _METHOD) if baseline is not None and len(columns) > 1 else None,
    )


def _title(grid: Grid, column: int) -> Markup:
    title = one_line(grid.columns[column].title, 120)
    return tag("span.title", tag("span.number", f"{column + 1}"), title)


def _passed(grid: Grid, column: int) -> Markup:
    return tag("span.passed", styled(words.passed_words(grid.columns[column])))


def _totals(grid: Grid, number: int, baseline: int | None) -> Markup:
    column, lines = grid.columns[number], []
    if interval := column.interval:
        lines.append(f"95% interval {words.interval_words(interval)}")
    if figures := words.column_figures(column):
        lines.append("median " * bool(column.times) + figures)
    for whose, spent in (("judge", column.judge_spent), ("simulated user", column.user_spent)):
        if any(parts := (spent_dollars(spent), spent_tokens(spent, "{total} tokens"))):
            lines.append(f"{whose} {' · '.join(filter(None, parts))}")
    return tag(
        "article",
        tag("h2", tag("span.number", f"{number + 1}"), folded_block(column.title)),
        _passed(grid, number),
        tag("progress", value=column.passed, max=column.judged) if column.judged else None,
        (tag("p.dim", line) for line in lines),
        tag("p", _comparison(grid, number, baseline)),
    )


def _comparison(grid: Grid, column: int, baseline: int | None) -> Child:
    if baseline is None:
        changes = [grid.change(row, column, None) for row in range(len(grid.rows))]
        counts = f"{changes.count(1):,} fixed, {changes.count(-1):,} regressed"
        return f"Against the recordings: {counts}" if any(changes) else None
    if column == baseline:
        return tag("span.dim", "The baseline")
    sentence = words.pairing_sentence(grid.pairing(column, baseline))
    return f"Against {baseline + 1}: ", styled(sentence)


def _case(grid: Grid, row: int) -> Markup:
    case = grid.rows[row]
    return tag(
        "th",
        text_block(case.name, "bold"),
        folded_block(case.input, "dim") if case.input not in ("", case.name) else None,
        text_block(case.suite, "dim.small") if len(grid.suites) > 1 else None,
        scope="row",
    )


def _cell(grid: Grid, row: int, column: int, baseline: int | None) -> Markup:
    cell, title = grid.cell(row, column), _title(grid, column)
    if (shown := cell.telling) is None:
        return tag("td", title, tag("p.dim", "not run"))
    colour = words.MARKS[shown.outcome][1]
    verdict = [*words.cell_marks(cell), (f" {shown.outcome}", f"bold {colour}")]
    if change := grid.change(row, column, baseline):
        mark, colour = words.CHANGES[change]
        verdict.append((f" {mark} {words.change_words(change, baseline)}", f"{colour} small"))
    others = [
        (tag("p", styled([words.MARKS[run.outcome]]), f" run {run.repeat}"), *_run(run))
        for run in cell.runs
        if run is not shown
    ]
    return tag(
        "td.miss" if shown.is_miss else "td",
        title,
        tag("p", styled(verdict)),
        _run(shown),
        others and tag("details", tag("summary.small", plural(len(others), "other run")), others),
    )


def _run(run: GridRun) -> Iterator[Markup]:
    yield from (folded_block(text, "red" if run.is_miss else "dim") for text in run.problems)
    for turn in run.turns:
        yield from (folded_block(f"› {turn.input}", "dim"), folded_block(turn.answer or ""))
    if run.answer and not run.turns:
        yield folded_block(run.answer)
    yield tag("p.dim.small", words.run_figures(run))
