"""Two runs of one turn in two columns."""

from __future__ import annotations

from collections.abc import Iterator

from rich.table import Table
from rich.text import Text

from workbench.core.invocation import Invocation
from workbench.core.messages import SystemMessage
from workbench.core.steps import Step
from workbench.core.text import one_line
from workbench.reports.diff import more_or_less, render_side
from workbench.reports.plain import answer_text
from workbench.traces.changes import Change
from workbench.traces.diff import StepDiff, Totals
from workbench.view import figures
from workbench.view.steps import call_text, step_view
from workbench.view.turns import version_words

_ALWAYS_SHOWN = ("message", "answer", "tokens", "time")


def render_side_by_side(turn: StepDiff, *, before: str = "before", after: str = "after") -> Table:
    """Draw what differs between the sides, in rows that `~` marks, and the message and answer."""
    old, new = (dict(_facts(step)) if step else {} for step in (turn.before, turn.after))
    styles = _figure_styles(turn) | {"prompt": ""}
    table = Table(box=None, pad_edge=False, expand=True, header_style="bold", padding=(0, 2, 1, 0))
    table.add_column(no_wrap=True)
    for title in (before, after):
        table.add_column(Text(one_line(title, 120)), ratio=1, overflow="fold")
    for fact in old or new:
        change = Change(fact, old.get(fact) or "", new.get(fact) or "")
        differs = change.before != change.after
        if differs or (fact in _ALWAYS_SHOWN and change.before):
            if fact in styles:
                sides = [
                    Text(change.before or ""),
                    Text(change.after or "", styles[fact] * differs),
                ]
            else:
                words, whole = change.words(), fact == "answer"
                sides = [render_side(words, side, whole=whole) for side in ("removed", "added")]
            label = Text(f"~ {fact}", "yellow") if differs else Text(f"  {fact}", "dim")
            table.add_row(label, *(side or Text("none", "dim") for side in sides))
    return table


def _figure_styles(turn: StepDiff) -> dict[str, str]:
    """A figure is coloured by the way it went, where a text would be by what was added."""
    old, new = (Totals.of([step] if step else []) for step in (turn.before, turn.after))
    tokens = (
        None if side.input_tokens is None else side.input_tokens + (side.output_tokens or 0)
        for side in (old, new)
    )
    return {
        "tokens": more_or_less(*tokens),
        "cost": more_or_less(old.cost, new.cost),
        "time": more_or_less(old.seconds, new.seconds),
    }


def _facts(step: Step) -> Iterator[tuple[str, str | None]]:
    turn, totals = Invocation(step), Totals.of([step])
    request = turn.chat_calls[-1].request if turn.chat_calls else None
    messages = request.messages if request else ()
    asked = turn.user_message
    yield "message", asked.text if asked else step_view(step, 100).call
    yield "answer", answer_text(turn)  # before its causes, which may fill a small screen
    ending = {"ok": None, "running": "interrupted"}.get(turn.status, turn.status)
    yield "error", turn.error.message if turn.error else ending
    yield "prompt", version_words(turn)
    yield "system", "\n".join(m.text for m in messages if isinstance(m, SystemMessage))
    yield "model", turn.model
    settings = request.settings.as_json() if request else {}
    yield "settings", ", ".join(f"{name} {value}" for name, value in settings.items())
    yield "tools on", ", ".join(tool.name for tool in request.tools) if request else None
    yield "sources", "\n".join(f"[{n}] {s.location}" for n, s in enumerate(turn.sources, 1))
    calls = [
        f"{call_text(ran.name, ran.arguments)} → {one_line(ran.result or '', 200)}"
        for ran in turn.tool_executions
    ]
    yield "tool calls", "\n".join(calls)
    verdicts = [f"{v.attempt} {v.name}: {v.outcome} {v.message or ''}" for v in turn.verdicts]
    yield "verdicts", "\n".join(map(str.rstrip, verdicts))
    tokens = map(figures.count, (totals.input_tokens, totals.output_tokens))
    yield "tokens", "{} in, {} out".format(*tokens)
    yield "cost", figures.dollars(totals.cost)
    reused = (
        f" ({totals.reused_calls} of {figures.plural(totals.model_calls, 'model call')} reused)"
    )
    yield "time", figures.duration(totals.seconds) + reused * bool(totals.reused_calls)
