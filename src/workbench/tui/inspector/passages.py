"""Pages about retrieval: why these sources, and one of them in its document."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.table import Table
from rich.text import Text

from workbench.core.sources import Source
from workbench.core.steps import RetrievalStep
from workbench.reports.retrieval import explain, in_context
from workbench.tui.dialogs.viewer import FOCUS, Page
from workbench.tui.panes.sources import answer_to
from workbench.tui.widgets.item_list import Item

if TYPE_CHECKING:
    from workbench.project.conversation import Conversation


def explanation_page(retrieval: RetrievalStep) -> Page:
    return Page("Why these", lambda: [Item(explain(retrieval, answer_to(retrieval)))])


def passage_page(source: Source, conversation: Conversation | None) -> tuple[str, Page]:
    """Return a title and a page. With a conversation, this reads the passage's document."""
    if conversation is None:
        context = in_context(source)
    else:
        documents = [entry.path for entry in conversation.assistant.config.documents]
        context = in_context(source, conversation.project.root, documents)

    def lines() -> Iterator[Item]:
        rows = context.text.split(allow_blank=True)
        margin = rows[context.focus].plain.find("▌") + 2
        for number, line in enumerate(rows):
            yield Item(_hanging(line, margin), FOCUS if number == context.focus else None)

    return context.title, Page("Passage", lines, lambda: source.text)


def _hanging(line: Text, margin: int) -> Table | Text:
    """Wrap a line of the document beside its number, not under it."""
    if line.plain[:margin].strip(" ▌0123456789"):
        return line
    row = Table.grid()
    row.add_column(width=margin)
    row.add_column(overflow="fold")
    row.add_row(line[:margin], line[margin:])
    return row
