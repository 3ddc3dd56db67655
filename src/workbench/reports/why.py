"""A finding of `why` as lines of text."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from workbench.core.text import one_line
from workbench.experiments.why.findings import Cause, Finding, Tally
from workbench.experiments.why.symptoms import answer_text
from workbench.view.figures import plural, spent_dollars
from workbench.view.lines import Line

_COLOURS = {"found": "green", "never_sent": "green", "model": "cyan"}
_LONGEST = 400


class TrialGroup(NamedTuple):
    """How often the symptom showed on one side of a finding, and an answer from there."""

    title: str
    seen: str
    answer: str
    trial: str


def finding_lines(finding: Finding) -> Iterator[Line]:
    yield verdict_line(finding)
    for number, cause in enumerate(finding.causes, 1):
        yield []
        yield from cause_lines(cause, number)
    if found := sides(finding):
        yield []
    for side in found:
        yield [(f"{side.title}: ", "bold"), (side.seen, ""), (f"  (trace {side.trial})", "dim")]
        yield [(f"    {one_line(side.answer, _LONGEST)}", "")]
    yield []
    yield from remark_lines(finding)
    yield [(figures(finding), "dim")]


def verdict_line(finding: Finding) -> Line:
    colour = _COLOURS.get(finding.verdict, "yellow")
    return [(finding.verdict.replace("_", " "), f"bold {colour}"), (f"  {finding.summary}", "")]


def cause_lines(cause: Cause, number: int) -> Iterator[Line]:
    part = cause.part
    yield [(f" {number}  ", "bold"), (one_line(part.location, 200), "bold cyan"), _aside(cause)]
    if part.was:
        yield [(f"    - {one_line(part.was, _LONGEST)}", "red")]
    if part.text:
        sign, style = ("", "yellow") if part.was is None else ("+ ", "green")
        yield [(f"    {sign}{one_line(part.text, _LONGEST)}", style)]
    if cause.kept_out:
        yield [(f"    {cause.kept_out}", "")]


def _aside(cause: Cause) -> tuple[str, str]:
    is_gone = cause.part.was and not cause.part.text
    return f"  {cause.part.kind}{', only in the good trace' * bool(is_gone)}", "dim"


def sides(finding: Finding) -> list[TrialGroup]:
    several = len(finding.causes) > 1
    shown, hidden = finding.with_causes, finding.without_causes
    titles = {
        "found": ("With them", "Without") if several else ("With it", "Without it"),
        "model": ("With other parts", "With none"),
        "not_reproduced": ("Asked again", ""),
    }.get(finding.verdict, ("", ""))
    seen = finding.verdict != "not_reproduced", finding.verdict == "model"
    found = map(_side, titles, (shown, hidden), seen)
    return [side for side in found if side]


def _side(title: str, tally: Tally, seen: bool) -> TrialGroup | None:
    trial = tally.example(seen=seen)
    if not (title and trial and trial.answer):
        return None
    answer = answer_text(trial.answer) or "(an empty answer)"
    return TrialGroup(
        title, f"seen in {tally.seen} of {plural(tally.of, 'trial')}", answer, trial.id[:8]
    )


def remark_lines(finding: Finding) -> Iterator[Line]:
    return ([("Note: ", "bold yellow"), (remark, "")] for remark in finding.remarks)


def figures(finding: Finding) -> str:
    if not finding.model_calls:
        return "No model was asked."
    calls = f"{plural(finding.model_calls, 'model call')} · {one_line(finding.model)}"
    return " · ".join(filter(None, (calls, spent_dollars(finding.spent))))
