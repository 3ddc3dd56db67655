"""The diff of two traces, drawn for a terminal. It reads the same without colour."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from workbench.core.notes import WarningNote
from workbench.core.steps import Step
from workbench.core.text import one_line, printable
from workbench.traces.changes import Change, Mark
from workbench.traces.diff import StepDiff, Totals, TraceDiff
from workbench.view import figures
from workbench.view.steps import step_view

N = TypeVar("N", int, float)

_SIGNS = {
    "same": ("=", "dim"),
    "changed": ("~", "yellow"),
    "added": ("+", "green"),
    "removed": ("-", "red"),
}
_CONTEXT = 80
_CONTEXT_LINES = 1
_MOST_STRETCHES = 20
_LONGEST_CHANGE = 1500
_MOST_CHANGES = 12


def render_diff(diff: TraceDiff, *, before: str = "before", after: str = "after") -> RenderableType:
    """Draw the steps that differ, and then the tokens, cost and time of both sides."""
    parts: list[RenderableType] = []
    for turn in diff.turns:
        shown: set[tuple[str | None, str | None]] = set()
        differing = [step for step in _in_order_of_cause(turn) if step.state != "same"]
        for step in differing:
            # What a memory is given only repeats the other steps.
            if step.step.place != "memory:write#0" or step is differing[0] or not step.inputs:
                parts.append(render_step(step, shown))
    same = len(diff.steps) - len(diff.differences)
    summary = f"{len(diff.differences):,} of {figures.plural(len(diff.steps), 'step')} differ"
    if not diff.differences:
        summary = f"No differences in {figures.plural(same, 'step')}"
    parts += [Text(f"{summary}.\n", "bold"), render_totals(diff.before, diff.after, before, after)]
    return Group(*parts)


def render_step(
    step: StepDiff, shown: set[tuple[str | None, str | None]] | None = None
) -> RenderableType:
    """Draw one step's changes. Those in `shown` carry on from an earlier step, and are named."""
    shown = set() if shown is None else shown
    sign, style = _SIGNS[step.state]
    heading = Text.assemble((f"{sign} ", style), (one_line(step.address, 200), "bold"))
    if step.state in ("added", "removed"):
        heading.append(f"  {step.state}", style).append(
            f"  {step_view(step.step, 100).summary}".rstrip()
        )
    lines: list[Text] = []
    carried = []
    for change in step.changes:
        if (change.before, change.after) in shown:
            carried.append(one_line(change.field))
        elif len(lines) < 2 * _MOST_CHANGES:
            shown.add((change.before, change.after))
            lines += [Text(one_line(change.field), "cyan"), _indented(render_change(change))]
    if more := len(step.changes) - len(carried) - len(lines) // 2:
        lines.append(Text(f"and {more:,} more (--json has them all)", "dim"))
    if carried:
        lines.append(Text(f"as above: {', '.join(dict.fromkeys(carried))}", "dim"))
    return Group(heading, *map(_indented, lines), Text())


def render_change(change: Change) -> Text:
    """Draw the old lines over the new, with a few of the unchanged lines around them."""
    if not (change.before or change.after):
        return Text("\n").join(_changed_lines(change))
    stretches = Change(change.field, change.before or None, change.after or None).lines()
    lines: list[Text] = []
    changed = 0
    for index, stretch in enumerate(stretches):
        if stretch.before == stretch.after:
            is_last = index == len(stretches) - 1
            lines += _unchanged_lines(stretch.before or "", first=index == 0, last=is_last)
        elif (changed := changed + 1) <= _MOST_STRETCHES:
            lines += _changed_lines(stretch)
        else:
            more = sum(one.before != one.after for one in stretches[index:])
            lines.append(Text(f"  and {figures.plural(more, 'more change')}", "dim"))
            break
    return Text("\n").join(lines)


def _changed_lines(change: Change) -> Iterator[Text]:
    words = change.words()
    for side, text in (("removed", change.before), ("added", change.after)):
        if text is not None:
            sign, colour = _SIGNS[side]
            rows = (render_side(words, side) or Text("(empty)", "dim")).split(allow_blank=True)
            yield from (Text.assemble((f"{sign} ", colour), row) for row in rows)


def _unchanged_lines(text: str, *, first: bool, last: bool) -> list[Text]:
    lines = text.split("\n")
    above, below = (0 if first else _CONTEXT_LINES), (0 if last else _CONTEXT_LINES)
    if (hidden := len(lines) - above - below) > 1:
        lines[above : above + hidden] = [f"… {hidden:,} unchanged lines"]
    return [Text(f"  {_context(line, first=False, last=False)}", "dim") for line in lines]


def more_or_less(old: float | None, new: float | None) -> str:
    """Return the style of a figure that has changed. More tokens, cost or time is the worse."""
    return "" if old is None or new is None or old == new else "red" if new > old else "green"


def render_side(words: Sequence[tuple[Mark, str]], side: str, *, whole: bool = False) -> Text:
    """Draw the `removed` or `added` side with its own words stressed, and long stretches cut."""
    drawn = Text()
    for index, (mark, text) in enumerate(words):
        if mark == side:
            drawn.append(printable(text) if whole else _cut(text), f"bold {_SIGNS[side][1]}")
        elif mark == "same" and whole:
            drawn.append(printable(text))
        elif mark == "same":
            last = 0 < index == len(words) - 1
            drawn.append(_context(text, first=index == 0 and len(words) > 1, last=last))
    return drawn


def render_totals(old: Totals, new: Totals, before: str, after: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    table.add_column(style="dim")
    for title in (before, after, "change"):
        table.add_column(Text(one_line(title, 28)), justify="right")
    _add_row(table, "tokens in", old.input_tokens, new.input_tokens, figures.count)
    _add_row(table, "tokens out", old.output_tokens, new.output_tokens, figures.count)
    _add_row(table, "cost", old.cost, new.cost, figures.dollars)
    _add_row(table, "time", old.seconds, new.seconds, figures.duration)
    _add_row(table, "model calls", old.model_calls, new.model_calls, figures.count)
    if old.reused_calls or new.reused_calls:
        _add_row(table, "  reused", old.reused_calls, new.reused_calls, figures.count)
    if old.tool_calls or new.tool_calls:
        _add_row(table, "tool calls", old.tool_calls, new.tool_calls, figures.count)
    return table


def render_check(diff: TraceDiff) -> RenderableType:
    """Draw the outcome of a check: the first step that differs, or what was and was not checked."""
    if first := diff.first:
        heading = Text.assemble(("✗ ", "red"), f"Differs at {one_line(first.address, 200)}\n")
        steps = [first.after, *first.after.walk()] if first.after else []
        warnings = [one_line(w.message, 300) for step in steps for w in step.noted(WarningNote)]
        return Group(heading, render_step(first), *(Text(f"! {w}", "yellow") for w in warnings))
    counts = f"{figures.plural(len(diff.turns), 'turn')}, {figures.plural(len(diff.steps), 'step')}"
    lines = [Text.assemble(("✓ ", "green"), f"Same as recorded: {counts}.")]
    lines += [Text(f"  {line}", "dim") for line in _not_checked(diff.not_checked)]
    return Group(*lines)


def _not_checked(steps: Iterable[Step]) -> Iterator[str]:
    for step in steps:
        inside = sum(1 for _ in step.walk())
        what = (
            f"its code and the {figures.plural(inside, 'step')} inside it" if inside else "its code"
        )
        yield f"not checked: {one_line(step.address, 200)} was reused, so {what} did not run"


def _in_order_of_cause(step: StepDiff) -> Iterator[StepDiff]:
    """A step whose input differs comes before the steps inside it, and else after them."""
    if step.inputs:
        yield step
    for child in step.children:
        yield from _in_order_of_cause(child)
    if not step.inputs:
        yield step


def _add_row(
    table: Table, label: str, old: N | None, new: N | None, show: Callable[[N | None], str]
) -> None:
    change = ""
    if old is not None and new is not None and show(old) != show(new):
        change = ("+" if new > old else "−") + show(abs(new - old))
    table.add_row(label, show(old), show(new), Text(change, more_or_less(old, new)))


def _context(text: str, *, first: bool, last: bool) -> str:
    text = printable(text)
    if len(text) <= 3 * _CONTEXT:
        return text
    if (hidden := text.count("\n") - 1 + first + last) > 2:  # cut between lines, not within them
        head = "" if first else _context(text.partition("\n")[0], first=False, last=True) + "\n"
        tail = "" if last else "\n" + _context(text.rpartition("\n")[2], first=True, last=False)
        return f"{head}… {hidden:,} unchanged lines{tail}"
    return f"{'' if first else text[:_CONTEXT]} … {'' if last else text[-_CONTEXT:]}"


def _cut(text: str) -> str:
    text = printable(text)
    rest = len(text) - _LONGEST_CHANGE
    return f"{text[:_LONGEST_CHANGE]} … ({rest:,} more characters)" if rest > 0 else text


def _indented(text: Text) -> Text:
    return Text("\n").join(Text("  ") + row for row in text.split(allow_blank=True))
