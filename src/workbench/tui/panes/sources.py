"""The Sources pane: the passages that went to the model, and which of them it cited."""

from __future__ import annotations

import re
from collections.abc import Iterator

from rich.console import Group
from rich.text import Text

from workbench.core.invocation import Invocation
from workbench.core.sources import Source, cited_numbers
from workbench.core.steps import ChatStep, RetrievalStep, Step
from workbench.core.text import one_line
from workbench.tui.panes.pane import Pane, PaneSubject
from workbench.tui.turns import Turn
from workbench.tui.widgets import step_text
from workbench.tui.widgets.item_list import Item, hint
from workbench.tui.widgets.strips import MUTED, Excerpt, Target, clipped, meter, spread

# An excerpt runs its lines together, so a heading needs a sign after it.
_HEADING = re.compile(r"^#{1,6} +(.*)$", re.MULTILINE)


class SourcesPane(Pane):
    TITLE = "Sources"
    KINDS = (RetrievalStep,)

    def describe(self, subject: PaneSubject) -> Iterator[Item]:
        turn = subject.turn
        if turn is None:
            yield hint("Passages from documents appear here.")
            return
        retrievals = turn.steps(RetrievalStep)
        if not self.has_content(turn) and not turn.running:
            yield hint("No documents were searched.")
        for step in retrievals:
            if step.status != "ok":
                view = turn.view(step)
                words = view.outcome or ("searching…" if turn.running else "stopped")
                yield Item(Text.assemble(step_text.mark(view), words), Target(step.id))
                continue
            sources = step.output.sources
            cited = cited_numbers(answer_to(step), len(sources))
            best = max([1, *(source.score or 0 for source in sources)])
            lines = max(1, min((self.size.height - 1) // max(len(sources), 1) - 1, 6))
            for number, source in enumerate(sources, 1):
                passage = _passage(number, source, number in cited, best, lines)
                yield Item(passage, Target(step.id, "source", str(number)))
            why = "why these: ranks and near misses" if sources else "nothing found: see why"
            yield Item(clipped(("▸ ", MUTED), (why, MUTED)), Target(step.id))
        for number, (source, target) in enumerate(_citations(turn).items(), 1):
            yield Item(_citation(number, source), target)

    def badge(self, subject: PaneSubject) -> str:
        retrievals = subject.turn.steps(RetrievalStep) if subject.turn else []
        cited = len(_citations(subject.turn)) if subject.turn else 0
        return str(cited + sum(len(step.output.sources) for step in retrievals) or "")

    def has_content(self, turn: Turn) -> bool:
        return super().has_content(turn) or bool(_citations(turn))


def _citations(turn: Turn) -> dict[Source, Target]:
    """Return what the provider cites, which its own tools found or the request held."""
    return {
        source: Target(chat.id, "citation", str(at))
        for chat in turn.steps(ChatStep)
        for at, source in enumerate(chat.citations)
    }


def _citation(number: int, source: Source) -> Group:
    head = clipped((f"{number} ", "bold magenta"), one_line(source.location, 200))
    said = " › ".join(filter(None, (source.heading, source.text)))
    return Group(spread(head, Text("cited", "green")), *[Excerpt(said, 2)] * bool(said))


def answer_to(retrieval: Step) -> str:
    """Return the answer of the invocation that the retrieval served."""
    return (Invocation(retrieval.parent).text or "") if retrieval.parent else ""


def _passage(number: int, source: Source, cited: bool, best: float, lines: int) -> Group:
    score = Text("cited " if cited else "", "green")
    if source.score is not None:
        score.append_text(meter(source.score / best, 6, "magenta"))
        score.append(f" {source.score:.2f}", MUTED)
    head = clipped((f"{number} ", "bold magenta"), one_line(source.location, 200))
    return Group(spread(head, score), Excerpt(_HEADING.sub(r"\1 › ", source.text), lines))
