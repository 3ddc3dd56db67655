"""An invocation as a tree of plain text, for the message of a failed assertion."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from workbench.core.steps import ClockStep, MemoryStep, Step, TransportStep
from workbench.core.text import one_line
from workbench.view.steps import step_view

_WIDTH = 120
_MOST_LINES = 200
_PLUMBING = (TransportStep, ClockStep, MemoryStep)


def shown(value: object, width: int = 300) -> str:
    return one_line(repr(value), width)


def tree_text(step: Step, checked: Collection[str] = ()) -> str:
    lines = list(_lines(step, "", "", checked))
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"… and {len(lines) - _MOST_LINES:,} more steps"]
    return "\n".join(lines)


def _lines(step: Step, lead: str, indent: str, checked: Collection[str]) -> Iterator[str]:
    yield f"{lead}{_line(step)}{'  (checked)' if step.id in checked else ''}"
    children = [child for child in step.children if not isinstance(child, _PLUMBING) or child.error]
    for child in children:
        branch, below = ("└─ ", "   ") if child is children[-1] else ("├─ ", "│  ")
        yield from _lines(child, indent + branch, indent + below, checked)


def _line(step: Step) -> str:
    view = step_view(step, _WIDTH, running=True, spell=lambda value: shown(value, 60))
    head = view.label if view.arguments is None else f"{view.label}({view.arguments})"
    if step.status != "ok":
        return f"{head}  [{step.status}{f': {view.outcome}' if step.error else ''}]"
    outcome = repr(view.outcome) if view.is_quote else view.outcome
    return f"{head} → {outcome}" if outcome else head
