"""`workbench search`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, cast

import typer

from workbench.cli import options
from workbench.cli.index import index_of, json_on_error, searching_assistant
from workbench.cli.output import print_json
from workbench.core.errors import UsageError
from workbench.core.payloads import RetrievalInput, RetrievalOutput
from workbench.core.steps import RetrievalStep
from workbench.core.text import printable
from workbench.rag.limits import MOST_SOURCES

if TYPE_CHECKING:
    from workbench.core.sources import Augmentor


class Method(StrEnum):
    FUSED = "fused"
    KEYWORD = "keyword"
    VECTOR = "vector"


def search(
    query: Annotated[
        list[str], typer.Argument(metavar="QUERY", show_default=False, help="The question.")
    ],
    explain: Annotated[
        bool, typer.Option("--explain", help="Show each candidate's places, and the near misses.")
    ] = False,
    top_k: Annotated[
        int | None,
        typer.Option("--top-k", "-k", metavar="N", min=1, max=MOST_SOURCES, help="How many."),
    ] = None,
    min_score: Annotated[
        float | None,
        typer.Option("--min-score", metavar="X", min=0, max=1, help="The least relevance."),
    ] = None,
    method: Annotated[Method | None, typer.Option("--by", help="How to search.")] = None,
    assistant: options.AssistantOption = None,
    set_keys: options.SetOption = None,
    config: options.ConfigOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Show the sources that an assistant would get for a question.

    \b
    Examples:
      workbench search "How do I replay a trace?"
      workbench search "refund" --explain --top-k 5
    """
    from workbench.core.running import run_sync
    from workbench.project.loading.retrieval import build_retrieval
    from workbench.project.project import Project

    flags = {"top_k": top_k, "min_score": min_score, "search": method and method.value}
    with json_on_error(as_json, sources=[]), closing(Project.open(config)) as project:
        if not (question := " ".join(query)).strip():
            raise UsageError('There is nothing to search for. Write workbench search "words".')
        chosen = searching_assistant(project, assistant, set_keys, flags)
        index_of(project, chosen.name, chosen.config)
        augmentor = build_retrieval(project, chosen.config, chosen.model_name)
        assert augmentor is not None
        with _waiting():
            step = run_sync(_retrieve(augmentor, question))
    _show(step, explain, as_json)


@contextmanager
def _waiting() -> Iterator[None]:
    """Show the progress of embedding, and put a question about its cost at the terminal."""
    from workbench.core import gate
    from workbench.core.events import Event, Progressed
    from workbench.core.human_input import answered_by
    from workbench.repl.turns import person_at_terminal
    from workbench.reports.live import LiveDisplay

    def show(event: Event) -> None:
        if isinstance(event, Progressed):
            display(event)

    display = LiveDisplay(sys.stderr)
    with closing(display), gate.listening(show), answered_by(person_at_terminal(display)):
        yield


async def _retrieve(augmentor: Augmentor, question: str) -> RetrievalStep:
    """Run retrieval as a turn does, and return its step."""
    from workbench.core import gate
    from workbench.core.messages import UserMessage
    from workbench.core.steps import StepTree

    tree = StepTree()
    with gate.listening(tree.add), gate.span(RetrievalInput(question)) as step:
        step.output = RetrievalOutput((await augmentor.augment(UserMessage(question), ())).sources)
    return cast(RetrievalStep, tree.roots[0])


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
