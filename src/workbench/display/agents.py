"""Agents and decisions in words and bars, the same on a plain terminal and in the TUI."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from workbench.core.events import Noted
from workbench.core.jsondata import Json
from workbench.core.spending import Spent
from workbench.core.steps import Step
from workbench.core.text import one_line
from workbench.display.figures import duration, plural, spent_dollars, spent_tokens
from workbench.display.lines import Line

WORKFLOWS = frozenset({"sequence", "parallel", "map", "loop", "conditional", "supervisor"})
SKIPPED = ("○ ", "dim")
_BAR_CELLS = 20
_MOST_OPTIONS = 6
_WIDEST_LABEL = 18


def is_workflow(step: Step) -> bool:
    return step.kind == "agent" and step.input.get("type") in WORKFLOWS


def is_agent_itself(step: Step) -> bool:
    """Whether this is the one invocation that a service or decision agent consists of."""
    above = step.parent
    if step.kind != "invocation" or above is None or above.kind != "agent":
        return False
    return above.input.get("type") in ("service", "decision")


def title(step: Step) -> Line:
    """The agent's name, and what sets this run of it apart."""
    given = step.input
    kind = given.get("type") if is_workflow(step) and given.get("type") != step.name else None
    places = [f"{word} {given[word]}" for word in ("round", "item", "attempt") if word in given]
    tags = ", ".join(filter(None, [kind, *places, given.get("background") and "background"]))
    name = (one_line(step.name, 60), "dim" if "skipped" in step.output else "bold")
    return [name, (f" {tags}", "dim")] if tags else [name]


def outcome(step: Step, width: int = 240) -> Line:
    """What came of the agent. A workflow's answer and error show at the member that gave them."""
    if reason := step.output.get("skipped"):
        return [(f"  skipped: {one_line(reason, width)}", "dim")]
    if step.error:
        inherited = any(child.error == step.error for child in step.children if is_workflow(step))
        return [] if inherited else [(" → ", "dim"), (one_line(step.error.message, width), "red")]
    key = step.input.get("output_key")
    if "value" not in step.output or (is_workflow(step) and not key):
        return []
    named = [(one_line(key, 40), "cyan"), (" = ", "dim")] if key else []
    return [(" → ", "dim"), *named, (value_text(step.output["value"], width), "")]


def figures(step: Step) -> str:
    """Its tokens, cost and time, with those of its members."""
    if "skipped" in step.output:
        return ""
    spent = Spent.on(step)
    parts = [
        spent_tokens(spent, "{total} tok"),
        spent_dollars(spent),
        duration(step.seconds) if step.end else "",
    ]
    return " · ".join(filter(None, parts))


def value_text(value: Json, width: int = 240) -> str:
    """A value on one line. Of a decision's answer, only the pick and its probability."""
    if isinstance(value, dict) and value.keys() == {"value", "response"}:
        value = value["value"]
    if isinstance(value, dict) and len(value) == 2 and "distribution" in value:
        pick = next(item for key, item in value.items() if key != "distribution")
        pick = ("yes" if pick else "no") if isinstance(pick, bool) else str(pick)
        shares = value["distribution"]
        share = shares.get(pick) if isinstance(shares, dict) else None
        return one_line(f"{pick} ({share:.2f})" if isinstance(share, float) else pick, width)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return one_line(text, width) or '""'


def note_line(step: Step, note: Noted) -> Line | None:
    data = note.data
    match note.kind:
        case "scope" if data["key"] != step.input.get("output_key"):
            key, value = one_line(data["key"], 40), value_text(data.get("value"), 100)
            return [("≔ ", "dim"), (key, "cyan"), (" = ", "dim"), (value, "")]
        case "exit":
            return [(f"↳ ended: {one_line(str(data.get('reason')), 200)}", "dim")]
        case "recovered" if data.get("action") == "retry":
            return [(f"↻ a handler retries {one_line(step.name, 60)}", "yellow")]
        case "recovered":
            reason = one_line(str(data.get("reason")), 200)
            return [(f"↻ a handler answers for {one_line(step.name, 60)}: {reason}", "yellow")]
    return None


def decision_lines(step: Step) -> Iterator[Line]:
    """Each question, with a bar an option. A threshold is a mark on the bar for yes."""
    answers = step.output.get("answers", {})
    for question in step.input.get("questions", ()):
        if (answer := answers.get(question["name"])) is None:
            continue
        yield [("? ", "blue"), (one_line(question.get("text", question["name"]), 200), "dim")]
        shares = answer.get("probabilities")
        if not shares:
            yield [(f"  {one_line(answer['label'])}", ""), ("  no probabilities", "dim")]
        elif question.get("kind") == "yes_no" and "yes" in shares:
            yield _yes_bar(shares["yes"], step.input.get("thresholds", {}).get(question["name"]))
        else:
            in_order = {o: shares[o] for o in question.get("options", ()) if o in shares}
            yield from _option_bars(in_order | shares, answer["label"])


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
        if system.kind != "invocation" or all(c.kind != "agent" for c in system.children):
            continue
        given = system.input.get("arguments", {})
        by_key = {key: ScopeEntry(key, value, system) for key, value in given.items()}
        own = system.walk(nested=False)
        writes = [(note, step) for step in own for note in step.notes if note.kind == "scope"]
        for note, step in sorted(writes, key=lambda write: write[0].time):
            key = note.data["key"]
            number = by_key[key].writes + 1 if key in by_key else 1
            by_key[key] = ScopeEntry(key, note.data.get("value"), step, number, note.time)
        entries += by_key.values()
    return entries
