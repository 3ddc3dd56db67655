"""The selected trace, read without opening it."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence

from rich.text import Text

from workbench.core.text import one_line
from workbench.traces.listing import InvocationSummary
from workbench.tui.transcript.notices import Notice
from workbench.tui.transcript.widget import Transcript
from workbench.tui.turns import Turn
from workbench.tui.widgets.item_list import Item
from workbench.tui.widgets.strips import MUTED, clipped, foreign
from workbench.view.trace_rows import outcome_word, state_style


class TracePreview(Transcript):
    FOLLOWS = False

    def show_trace(self, summary: InvocationSummary, turn: Turn, words: Sequence[str]) -> None:
        """Show a turn from its start, or from where it first has a word that was searched for."""
        self.border_title = Text(one_line(summary.id[:12]))
        self.show([tuple(_facts(summary)), turn])
        next((word for word in words if self.search(word, 1)), None)

    def show_notice(self, notice: Notice) -> None:
        self.border_title = ""
        self.show([notice])


def _facts(summary: InvocationSummary) -> Iterator[Item]:
    facts = (
        time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(summary.started)),
        summary.assistant or summary.name,
        summary.model,
        summary.conversation and f"conversation {summary.conversation}",
        summary.origin and f"a branch of {summary.origin[:8]}",
    )
    yield Item(clipped((" · ".join(one_line(fact) for fact in facts if fact), MUTED)))
    if summary.case:
        outcome = outcome_word(summary), state_style(summary.outcome)
        yield Item(Text.assemble(outcome, " · ", one_line(summary.case, 200)))
    marks = [Text(summary.marked, f"bold {state_style(summary.marked)}")] if summary.marked else []
    marks += [foreign(f"#{tag}", "cyan") for tag in summary.tags]
    marks += [foreign(summary.note, "italic yellow")] if summary.note else []
    if marks:
        yield Item(Text(" ").join(marks))
