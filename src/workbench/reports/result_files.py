"""The results of a run for programs to read: JSON, JUnit XML and CSV."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from workbench.core.jsondata import Json, JsonObject
from workbench.core.overrides import Overrides
from workbench.core.text import verbatim
from workbench.experiments.suites.case import shown_path
from workbench.experiments.suites.comparison import Standing, standings
from workbench.experiments.suites.credentials import hidden, hiding
from workbench.experiments.suites.results import (
    MOVEMENTS,
    OUTCOMES,
    CaseResult,
    set_keys,
    variant_label,
)
from workbench.experiments.suites.suite_files import SUITES
from workbench.traces.jsontext import map_strings

REPORT_VERSION = 1
_FORMULA_STARTS = tuple("=+-@＝＋－＠")
_BEYOND_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_JUNIT_TAGS = {"failed": "failure", "skipped": "skipped"}
_TEXTS = ("name", "variant", "problems", "input", "answer", "turns")
_CSV_COLUMNS = (
    *("suite", "name", "variant", "repeat", "outcome", "change", "problems", "input", "answer"),
    *("seconds", "input_tokens", "output_tokens", "cost", "judge_tokens", "judge_cost", "trace"),
    *("failed_turn", "user_tokens", "user_cost", "prompt_version"),
)


@dataclass
class Report:
    """One run of `workbench test`. `planned` exceeds the results when it was interrupted."""

    live: bool
    planned: int
    variants: Sequence[Overrides] = (Overrides(),)
    repeat: int = 1
    results: list[CaseResult] = field(default_factory=list)
    seconds: float = 0
    notes: list[str] = field(default_factory=list)
    root: Path | None = None
    """The project's folder."""

    @property
    def is_comparison(self) -> bool:
        return len(self.variants) > 1 or self.repeat > 1

    @property
    def is_whole(self) -> bool:
        return len(self.results) == self.planned

    @property
    def passed(self) -> bool:
        """Skipped cases fail a run only if nothing passed."""
        outcomes = {result.outcome for result in self.results}
        return self.is_whole and outcomes in (set(), {"passed"}, {"passed", "skipped"})

    @property
    def outcomes(self) -> dict[str, int]:
        counts = Counter(result.outcome for result in self.results)
        return {outcome: counts[outcome] for outcome in OUTCOMES}

    @property
    def movements(self) -> dict[str, int]:
        counts = Counter(result.movement for result in self.results)
        return {movement: counts[movement] for movement in MOVEMENTS}

    @property
    def standings(self) -> list[Standing]:
        return standings(self.results, self.variants)


def as_json(report: Report) -> JsonObject:
    return {
        "format": "workbench-test-report",
        "version": REPORT_VERSION,
        "passed": report.passed,
        "live": report.live,
        "interrupted": not report.is_whole,
        "seconds": round(report.seconds, 3),
        "counts": report.outcomes,
        "changes": report.movements if report.live else None,
        "cases": [_with_hidden(_result(result), hiding(result)) for result in report.results],
        "variants": list(map(_standing, report.variants, report.standings))
        if report.live
        else None,
        "notes": list(map(hidden, report.notes)),
        "error": None,
    }


def _with_hidden(row: JsonObject, hide: Callable[[str], str]) -> JsonObject:
    return {key: map_strings(item, hide) if key in _TEXTS else item for key, item in row.items()}


def _result(result: CaseResult) -> JsonObject:
    return {
        "suite": shown_path(result.case.suite),
        "name": result.case.name,
        "variant": variant_label(result.variant) or None,
        "repeat": result.repeat,
        "outcome": result.outcome,
        "change": result.movement,
        "problems": [asdict(problem) for problem in result.problems],
        "answer": result.answer,
        "turns": [asdict(turn) for turn in result.turns],
        "failed_turn": result.failed_turn,
        "seconds": _rounded(result.seconds),
        **result.spent.as_json(),
        "judge": {**result.judge_spent.as_json(), "trace": result.judge_trace},
        "user": result.case.table.user
        and {**result.user_spent.as_json(), "goal_met": result.goal_met},
        "trace": result.trace,
        "prompt_version": result.prompt_version,
        "recorded": result.recorded,
    }


def _standing(variant: Overrides, standing: Standing) -> JsonObject:
    return {
        "variant": hidden(variant_label(variant)) or None,
        "prompt": variant.prompt,
        "system": variant.system and hidden(variant.system),
        "model": variant.model,
        "set": map_strings(set_keys(variant), hidden),
        "passed": standing.passed,
        "runs": standing.judged,
        "errors": standing.errors,
        "pass_rate": standing.rate,
        "interval": standing.interval and [round(end, 4) for end in standing.interval],
        "median_seconds": _rounded(standing.median_seconds),
        "p95_seconds": _rounded(standing.p95_seconds),
        **standing.spent.as_json(),
        "judge": standing.judge_spent.as_json(),
        "user": standing.user_spent.as_json(),
    }


def _rounded(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, 3)


def as_junit(report: Report) -> bytes:
    """A failed expectation is a `failure`. A stale recording is an `error` of the type `stale`."""
    from xml.etree import ElementTree

    def add(parent: ElementTree.Element, tag: str, text: str = "", **keys: Json) -> Json:
        element = ElementTree.SubElement(parent, tag, {k: _xml(str(v)) for k, v in keys.items()})
        element.text = _xml(text) or None
        return element

    suites: dict[Path, list[CaseResult]] = {}
    for result in report.results:
        suites.setdefault(result.case.suite, []).append(result)
    root = ElementTree.Element("testsuites", _totals(report.results), name="workbench")
    names = DistinctNames()
    for path, results in suites.items():
        shown, group = shown_path(path), _class_name(path, report.root)
        suite = add(root, "testsuite", name=shown, **_totals(results))
        for result in results:
            label = variant_label(result.variant)
            name = result.case.name + f" [{label}]" * bool(label)
            name += f" #{result.repeat}" * (report.repeat > 1)
            hide = hiding(result)
            name, time = names.take(_xml(hide(name)), group), f"{result.seconds or 0:.3f}"
            case = add(suite, "testcase", name=name, classname=group, file=shown, time=time)
            if result.problems:
                tag = _JUNIT_TAGS.get(result.outcome, "error")
                said = hide(_problems(result))
                kind = {} if tag == "skipped" else {"type": result.outcome}
                add(case, tag, said, **kind, message=said.partition("\n")[0])
            if result.trace:
                answer = hide(result.answer or "")
                add(case, "system-out", f"{answer}\n\nworkbench replay {result.trace}")
    ElementTree.indent(root)
    written: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return written + b"\n"


def _class_name(suite: Path, root: Path | None) -> str:
    """CI systems tell tests apart by this and their name, so no working folder may change it."""
    tops = (root.resolve() / SUITES, root.resolve()) if root else ()
    top = next((top for top in tops if suite.is_relative_to(top)), suite.anchor)
    return ".".join(suite.relative_to(top).with_suffix("").parts)


class DistinctNames:
    """Numbers the names that come out alike, as two do that differ only in a hidden credential."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()

    def take(self, name: str, group: str = "") -> str:
        self._counts[group, name] += 1
        count = self._counts[group, name]
        return name if count == 1 else self.take(f"{name} ({count})", group)


def _totals(results: Sequence[CaseResult]) -> dict[str, str]:
    counts = Counter(result.outcome for result in results)
    return {
        "tests": str(len(results)),
        "failures": str(counts["failed"]),
        "errors": str(counts["stale"] + counts["error"]),
        "skipped": str(counts["skipped"]),
        "time": f"{sum(result.seconds or 0 for result in results):.3f}",
    }


def _xml(text: str) -> str:
    return _BEYOND_XML.sub("\ufffd", verbatim(text))


def _problems(result: CaseResult) -> str:
    return "\n".join(
        line
        for problem in result.problems
        for at in [f"turn {problem.turn}, " if problem.turn else ""]
        for line in (f"{at}{problem.about}: {problem.message}", *map(str, problem.changes))
    )


def as_csv(report: Report) -> bytes:
    """One row a run. The byte order mark tells Excel that the file is UTF-8."""
    text = io.StringIO()
    # With every text in quotes, a spreadsheet that splits on `;` finds no cell within a cell.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_CSV_COLUMNS)
    for result in report.results:
        usage = result.spent.usage
        row = _result(result) | {
            "problems": _problems(result),
            "input": "\n".join(turn.input for turn in result.turns) or result.case.table.input,
            "input_tokens": usage and usage.input_tokens,
            "output_tokens": usage and usage.output_tokens,
            "judge_tokens": result.judge_spent.tokens,
            "judge_cost": result.judge_spent.cost,
            "user_tokens": result.user_spent.tokens,
            "user_cost": result.user_spent.cost,
        }
        row = _with_hidden(row, hiding(result))
        writer.writerow(_inert(row[column]) for column in _CSV_COLUMNS)
    return text.getvalue().encode("utf-8-sig")


def _inert(cell: Json) -> Json:
    """Put an apostrophe before a text that a spreadsheet would run as a formula."""
    if not isinstance(cell, str):
        return cell
    text = verbatim(cell)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
