"""Agents and decisions in words and bars, the same on a plain terminal and in the TUI."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from msgspec import UNSET

from workbench.core.jsondata import Json
from workbench.core.notes import ScopeNote
from workbench.core.steps import AgentStep, DecisionStep, HumanStep, InvocationStep, Step
from workbench.core.text import one_line
from workbench.core.totals import Spent
from workbench.view.figures import duration, plural, spent_dollars, spent_tokens
from workbench.view.lines import Line
from workbench.view.steps import value_text

WORKFLOWS = frozenset({"sequence", "parallel", "map", "loop", "conditional", "supervisor"})
_BAR_CELLS = 20
_MOST_OPTIONS = 6
_WIDEST_LABEL = 18
_STREAMED_PIECES = 12


def is_workflow(step: Step) -> bool:
    return isinstance(step, AgentStep) and step.input.type in WORKFLOWS


def is_agent_itself(step: Step) -> bool:
    """Whether this is the one invocation that a service or decision agent consists of."""
    above = step.parent
    if not (isinstance(step, InvocationStep) and isinstance(above, AgentStep)):
        return False
    return above.input.type in ("service", "decision")


def title(step: AgentStep) -> Line:
    """The agent's name, and what sets this run of it apart."""
    given = step.input
    kind = given.type if is_workflow(step) and given.type != step.name else None
    numbers = {"round": given.round, "item": given.item, "attempt": given.attempt}
    places = [f"{word} {number}" for word, number in numbers.items() if number is not None]
    tags = ", ".join(filter(None, [kind, *places, "background" * given.background]))
    name = (one_line(step.name, 60), "dim" if step.output.skipped else "bold")
    return [name, (f" {tags}", "dim")] if tags else [name]


def outcome(step: AgentStep, width: int = 240) -> Line:
    """What came of the agent. A workflow's answer and error show at the member that gave them."""
    if reason := step.output.skipped:
        return [(f"  skipped: {one_line(reason, width)}", "dim")]
    if step.error:
        inherited = any(child.error == step.error for child in step.children if is_workflow(step))
        return [] if inherited else [(" → ", "dim"), (one_line(step.error.message, width), "red")]
    key = step.input.output_key
    if step.output.value is UNSET or (is_workflow(step) and not key):
        return []
    named = [(one_line(key, 40), "cyan"), (" = ", "dim")] if key else []
    return [(" → ", "dim"), *named, (value_text(step.output.value, width), "")]


def figures(step: AgentStep) -> str:
    """Its tokens, cost and time, with those of its members."""
    if step.output.skipped:
        return ""
    spent = Spent.on(step)
    parts = [
        spent_tokens(spent, "{total} tok"),
        spent_dollars(spent),
        duration(step.seconds) if step.end else "",
    ]
    return " · ".join(filter(None, parts))


def decision_lines(step: DecisionStep) -> Iterator[Line]:
    """Each question, with a bar an option. A threshold is a mark on the bar for yes."""
    answers = step.output.answers or {}
    for question in step.input.questions:
        if (answer := answers.get(question.name)) is None:
            continue
        yield [("? ", "blue"), (one_line(question.text, 200), "dim")]
        shares = answer.probabilities
        if not shares:
            yield [(f"  {one_line(answer.label)}", ""), ("  no probabilities", "dim")]
        elif question.kind == "yes_no" and "yes" in shares:
            yield _yes_bar(shares["yes"], (step.input.thresholds or {}).get(question.name))
        else:
            in_order = {o: shares[o] for o in question.options if o in shares}
            yield from _option_bars({**in_order, **shares}, answer.label)


def _yes_bar(share: float, threshold: float | None) -> Line:
    if threshold is None:
        return [("  yes ", ""), *_bar(share, "cyan"), (f" {share:.2f}", "")]
    reached = share >= threshold
    colour = "green" if reached else "yellow"
    # More digits where two would show 0.70 < 0.70.
    digits = next((n for n in (2, 3, 4) if reached or f"{share:.{n}f}" != f"{threshold:.{n}f}"), 6)
    return [
        ("  yes ", ""),
        *_bar(share, colour, threshold),
        (f" {share:.{digits}f}", f"bold {colour}"),
        (f" {'≥' if reached else '<'} {threshold:g}", "dim"),
    ]


def _option_bars(shares: Mapping[str, float], picked: str) -> Iterator[Line]:
    likeliest = sorted(shares, key=lambda option: -shares[option])[:_MOST_OPTIONS]
    labels = {option: one_line(option, _WIDEST_LABEL) for option in shares if option in likeliest}
    width = max(map(len, labels.values()))
    for option, label in labels.items():
        style = "bold" if option == picked else "dim"
        bar = _bar(shares[option], "cyan" if option == picked else "dim")
        yield [(f"  {label:<{width}} ", style), *bar, (f" {shares[option]:.2f}", style)]
    if rest := [share for option, share in shares.items() if option not in labels]:
        yield [(f"  {plural(len(rest), 'other')}, together {sum(rest):.2f}", "dim")]


def _bar(share: float, colour: str, threshold: float | None = None) -> Line:
    def cells(fraction: float) -> int:
        return round(max(0.0, min(fraction, 1.0)) * _BAR_CELLS)

    def stretch(start: int, stop: int) -> Line:
        filled = max(0, min(cells(share), stop) - start)
        return [("━" * filled, colour), ("┄" * (stop - start - filled), "dim")]

    if threshold is None:
        return stretch(0, _BAR_CELLS)
    return [*stretch(0, cells(threshold)), ("┃", "bold"), *stretch(cells(threshold), _BAR_CELLS)]


@dataclass(frozen=True)
class ScopeEntry:
    """A key's latest value, the step that wrote or was given it, and how often it was written."""

    key: str
    value: Json
    step: Step
    writes: int = 0
    time: float = 0


def scope_entries(turn: Step) -> list[ScopeEntry]:
    """The scope of each system in the turn, as far as its events have told."""
    entries: list[ScopeEntry] = []
    for system in (turn, *turn.walk()):
        if not (isinstance(system, InvocationStep) and system.children_of(AgentStep)):
            continue
        given = system.input.arguments
        by_key = {key: ScopeEntry(key, value, system) for key, value in given.items()}
        own = system.walk(nested=False)
        noted = sorted(((e, step) for step in own for e in step.notes), key=lambda n: n[0].time)
        for event, step in noted:
            if isinstance(write := event.note, ScopeNote):
                number = by_key[write.key].writes + 1 if write.key in by_key else 1
                by_key[write.key] = ScopeEntry(write.key, write.value, step, number, event.time)
        entries += by_key.values()
    return entries


def latest_words(step: Step) -> Line:
    """The latest words of the model that a running agent waits for."""
    if is_workflow(step):
        return []
    for below in step.walk():
        if below.end is None and isinstance(below, HumanStep):
            return [("  waiting for you", "yellow")]
        if below.end is None and below.pieces:
            latest = "".join(piece.text for piece in below.pieces[-_STREAMED_PIECES:])
            cut = "…" if len(below.pieces) > _STREAMED_PIECES else ""
            return [(f"  {cut}{one_line(latest, 240)}", "dim")]
    return []
