"""`workbench search`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from workbench.cli import options
from workbench.cli.index import index_of, searching_assistant
from workbench.cli.output import json_on_error, print_json
from workbench.core.errors import UsageError
from workbench.core.text import printable
from workbench.rag.limits import MOST_SOURCES

if TYPE_CHECKING:
    from workbench.core.steps import RetrievalStep

_DRAFTS = 20


class Method(StrEnum):
    FUSED = "fused"
    KEYWORD = "keyword"
    VECTOR = "vector"


def search(
    query: Annotated[
        list[str] | None, typer.Argument(metavar="QUERY", show_default=False, help="The question.")
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Show each candidate's ranks, and the near misses.")
    ] = False,
    top_k: Annotated[
        int | None,
        typer.Option(
            "--top-k",
            "-k",
            metavar="N",
            min=1,
            max=MOST_SOURCES,
            help="How many sources to return.",
        ),
    ] = None,
    min_score: Annotated[
        float | None,
        typer.Option(
            "--min-score",
            metavar="X",
            min=0,
            max=1,
            help="Leave out sources that score below this.",
        ),
    ] = None,
    method: Annotated[Method | None, typer.Option("--by", help="How to search.")] = None,
    table: Annotated[
        Path | None,
        typer.Option(
            "--eval",
            metavar="FILE",
            help="Score a table with the columns question and source. Several --set of one key "
            "are compared.",
        ),
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", help="Accept the cost of embedding on a paid server.")
    ] = False,
    draft: Annotated[
        Path | None,
        typer.Option("--draft", metavar="FILE", help="Have a model write a table for --eval."),
    ] = None,
    count: Annotated[
        int | None,
        typer.Option(
            "--count", metavar="N", min=1, help=f"How many to draft; {_DRAFTS} if not given."
        ),
    ] = None,
    model: Annotated[
        str | None, typer.Option("--model", metavar="NAME", help="The model that drafts.")
    ] = None,
    assistant: options.AssistantOption = None,
    set_keys: options.SetOption = None,
    config: options.ConfigOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Show the sources that an assistant would get for a question, or score many questions.

    \b
    Examples:
      workbench search "How do I replay a trace?"
      workbench search "refund" --explain --top-k 5
      workbench search --draft questions.csv --count 50
      workbench search --eval questions.csv --set chunk_size=400 --set chunk_size=800
    """
    from workbench.core.concurrency import run_sync
    from workbench.project.loading.retrieval import build_retrieval
    from workbench.project.project import Project
    from workbench.rag.augmentor import searched

    flags = {"top_k": top_k, "min_score": min_score, "search": method and method.value}
    on_error = json_on_error(as_json, lambda: {"rows" if table else "sources": []})
    with on_error, closing(Project.open(config)) as project:
        if sum(map(bool, (query, table, draft))) > 1:
            raise UsageError("Give only one of a question, --eval FILE and --draft FILE.")
        if not draft and (count or model):
            raise UsageError(f"{'--count' if count else '--model'} is only for --draft FILE.")
        if draft and (explain or yes or any(value is not None for value in flags.values())):
            raise UsageError("--draft does not search. Leave out the flags that steer a search.")
        if path := table or draft:
            from workbench.cli import search_eval

            trials = search_eval.trials_of(project, assistant, set_keys or [], flags)
            if draft:
                search_eval.draft(
                    project, trials, model, count or _DRAFTS, path, _waiting(yes), as_json=as_json
                )
            else:
                search_eval.evaluate(
                    project,
                    assistant,
                    trials,
                    path,
                    _waiting(yes),
                    every_miss=explain,
                    as_json=as_json,
                )
            return
        if not (question := " ".join(query or ())).strip():
            raise UsageError('There is nothing to search for. Write workbench search "words".')
        chosen = searching_assistant(project, assistant, set_keys, flags)
        index_of(project, chosen.name, chosen.config)
        augmentor = build_retrieval(project, chosen.config, chosen.model_name)
        assert augmentor is not None
        with _waiting(yes):
            step = run_sync(searched(augmentor, question))
    _show(step, explain, as_json)


@contextmanager
def _waiting(yes: bool) -> Iterator[None]:
    """Show the progress of embedding, and put a question about its cost at the terminal."""
    from workbench.core import gate
    from workbench.core.events import Event, Progressed
    from workbench.core.human_input import answered_by
    from workbench.repl.turns import person_at_terminal
    from workbench.reports.live import LiveDisplay

    def show(event: Event) -> None:
        if isinstance(event, Progressed):
            display(event)

    async def agree(asker: str, question: str) -> str:
        return "yes"

    display = LiveDisplay(sys.stderr)
    person = agree if yes else person_at_terminal(display)
    with closing(display), gate.listening(show), answered_by(person):
        yield


def _show(step: RetrievalStep, explain: bool, as_json: bool) -> None:
    from workbench.rag.explanation import Explanation

    explanation = Explanation.of(step)
    if as_json or not explain:
        for warning in explanation.all_warnings():
            print(f"Warning: {printable(warning)}", file=sys.stderr)
    if as_json:
        found: dict[str, object] = {"sources": [source.as_json() for source in explanation.sources]}
        found |= {"left_out": explanation.left_out} if explanation.left_out else {}
        print_json(found | explanation.as_json() if explain else found)
        return

    from workbench.reports import retrieval
    from workbench.reports.printer import Printer

    console = Printer(sys.stdout).console
    if explain:
        console.print(retrieval.explain(step))
    elif explanation.sources:
        console.print(retrieval.list_sources(explanation.sources), soft_wrap=True)
    else:
        print("No passage was found. --explain shows the near misses.", file=sys.stderr)
