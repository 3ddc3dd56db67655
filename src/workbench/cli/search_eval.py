"""`workbench search --eval`, and `--draft`, which writes a table for it."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager
from itertools import product
from pathlib import Path

from workbench.cli.index import require_documents, searching_assistant
from workbench.cli.output import print_json
from workbench.core.concurrency import run_sync
from workbench.core.errors import UsageError
from workbench.core.jsondata import to_json
from workbench.core.shell import quoted
from workbench.core.text import one_line, printable
from workbench.experiments.retrieval.drafts import draft_questions
from workbench.experiments.retrieval.questions import MODEL_LABELLED, read_questions
from workbench.experiments.retrieval.scores import RetrievalTrial, score_retrieval
from workbench.project.overrides import read_set
from workbench.project.project import Project
from workbench.view.figures import plural

_NO_EFFECT = ("store", "collection", "source_fields", "source_instruction")


def trials_of(
    project: Project, assistant: str | None, set_keys: list[str], flags: Mapping[str, object]
) -> list[RetrievalTrial]:
    """Return a trial for each combination of the values that `--set` gives its keys."""
    choices: dict[str, list[str]] = {}
    for pair in set_keys:
        if (key := pair.partition("=")[0].strip()) in _NO_EFFECT:
            raise UsageError(f"--set {key} would have no effect here. Leave it out.")
        choices.setdefault(key, []).append(pair)
    trials = []
    for pairs in product(*choices.values()):
        # A trial has an index of its own, so it cannot rewrite a collection that others read.
        chosen = searching_assistant(project, assistant, [*pairs, "collection="], flags)
        require_documents(project, chosen.name, chosen.config)
        given = read_set(pairs)
        settings = {**given.only("model").as_json(), **given.keys}
        settings |= {key: value for key, value in flags.items() if value is not None}
        trial = RetrievalTrial(to_json(settings), chosen.config, chosen.model_name)
        if trial not in trials:
            trials.append(trial)
    return trials


def evaluate(
    project: Project,
    assistant: str | None,
    trials: list[RetrievalTrial],
    path: Path,
    waiting: AbstractContextManager[None],
    *,
    every_miss: bool,
    as_json: bool,
) -> None:
    table, own = read_questions(path), project.assistant(assistant)[1]
    with waiting:
        scores = run_sync(score_retrieval(project, own, trials, table.questions))
    for warning in dict.fromkeys(warning for score in scores for warning in score.warnings):
        print(f"Warning: {printable(warning)}", file=sys.stderr)
    if table.unread:
        print(f"Columns not read: {one_line(', '.join(table.unread), 200)}.", file=sys.stderr)
    if own.store:
        print("Ranked in SQLite. PostgreSQL may order near ties otherwise.", file=sys.stderr)
    if as_json:
        rows = [score.as_json() for score in scores]
        print_json({"rows": rows, "model_labelled": table.model_labelled})
        return

    from workbench.reports.printer import Printer
    from workbench.reports.retrieval_scores import score_report

    Printer(sys.stdout).console.print(score_report(table, scores, every_miss))


def draft(
    project: Project,
    trials: list[RetrievalTrial],
    model: str | None,
    count: int,
    path: Path,
    waiting: AbstractContextManager[None],
    *,
    as_json: bool,
) -> None:
    if len(trials) > 1:
        raise UsageError("--draft compares nothing. Give each key of --set once.")
    writer = project.chat_model(model or trials[0].model)
    with waiting:
        made = run_sync(draft_questions(project, trials[0].config, writer, count, path))
    if as_json:
        print_json({"file": str(path), "questions": made})
        return
    short = f", of the {count:,} asked for" if made < count else ""
    print(f"Wrote {plural(made, f'{MODEL_LABELLED} question')} to {printable(str(path))}{short}.")
    print(
        f"Check and correct them, then run: workbench search --eval {printable(quoted(str(path)))}"
    )
