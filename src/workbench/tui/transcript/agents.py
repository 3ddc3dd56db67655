"""The tree of an agent system, and decisions as bars."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from rich.console import Console, ConsoleOptions, RenderableType
from rich.text import Text

from workbench.core.steps import AgentStep, DecisionStep, HumanStep, InvocationStep, Step, ToolStep
from workbench.core.text import one_line
from workbench.tui.turns import Turn
from workbench.tui.widgets import step_text
from workbench.tui.widgets.step_text import styled
from workbench.tui.widgets.strips import MUTED, Target, clipped
from workbench.view import agents
from workbench.view.figures import plural
from workbench.view.steps import note_line

StepRow: TypeAlias = tuple[RenderableType, Target]
CallTree: TypeAlias = Callable[[Turn, Step, str, str], Iterable[StepRow]]
_DRAWN = (AgentStep, ToolStep, InvocationStep, DecisionStep, HumanStep)
_MOST_MEMBERS = 24


@dataclass(frozen=True)
class _AgentRow:
    """As `spread`, at a fraction of a table's cost: a tree is drawn again for each new word."""

    left: Text
    right: str

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        right = f" {self.right}" if self.right else ""
        left = self.left.copy()
        left.truncate(max(options.max_width - len(right), 1), overflow="ellipsis", pad=True)
        yield clipped(left, (right, MUTED))


def bars(decision: DecisionStep, indent: str = "") -> Iterator[StepRow]:
    return ((styled(line, indent), Target(decision.id)) for line in agents.decision_lines(decision))


def agent_tree(
    turn: Turn, step: AgentStep, lead: str, indent: str, calls: CallTree
) -> Iterator[StepRow]:
    """Yield an agent and all below it. `calls` draws a tool call, or a service that code calls."""
    said = agents.outcome(step) if step.end or not turn.running else agents.latest_words(step)
    head = clipped(
        (lead, MUTED),
        step_text.mark(turn.view(step)),
        styled([*agents.title(step), *said]),
    )
    yield _AgentRow(head, agents.figures(step)), Target(step.id)

    parts = list(_parts(step))
    shown = _worth_showing(parts)
    branches = [part for part in shown if not isinstance(part, DecisionStep | HumanStep)]
    last = branches[-1] if branches else None
    past_last = last is None
    for part in shown:
        beside = indent + ("  " if past_last else "│ ")
        if isinstance(part, DecisionStep):
            yield from bars(part, beside)
        elif isinstance(part, HumanStep):
            question = one_line(part.input.question, 240)
            yield styled([("? ", "yellow"), (question, "dim")], beside), Target(part.id)
        else:
            past_last = part is last
            fork, below = ("└ ", "  ") if past_last else ("├ ", "│ ")
            yield from calls(turn, part, indent + fork, indent + below)
    if hidden := len(parts) - len(shown):
        words = f"  … and {plural(hidden, 'more step')}, which the timeline lists"
        yield styled([(words, "dim")], indent), Target(step.id, "rest")
    for number, event in enumerate(step.notes):
        if line := note_line(step, event.note):
            yield styled(line, f"{indent}  "), Target(step.id, "note", str(number))


def _parts(step: Step) -> Iterator[Step]:
    """The steps below that get lines. A service agent's invocation is the agent itself."""
    for child in step.children:
        if isinstance(child, _DRAWN) and not agents.is_agent_itself(child):
            yield child
        else:
            yield from _parts(child)


def _worth_showing(parts: list[Step]) -> list[Step]:
    """Of very many, the first few and those that are running or went wrong."""
    if len(parts) <= _MOST_MEMBERS:
        return parts
    first, rest = parts[: _MOST_MEMBERS // 2], parts[_MOST_MEMBERS // 2 : -1]
    notable = sorted((p for p in rest if p.status != "ok"), key=lambda p: p.status != "failed")
    kept = set(notable[: _MOST_MEMBERS // 2])
    return [*first, *(part for part in rest if part in kept), parts[-1]]
