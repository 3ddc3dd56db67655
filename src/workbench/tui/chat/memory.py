"""The view of a conversation's memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from workbench.core.messages import Message
from workbench.core.tokens import estimate_message_tokens
from workbench.memory.summary import split_summary
from workbench.tui.dialogs.viewer import Page, Viewer
from workbench.tui.widgets.item_list import Item, hint
from workbench.tui.widgets.items import SPACE, message_items, section, text_items
from workbench.view.figures import count, plural
from workbench.view.turns import json_text


def memory_viewer(messages: Sequence[Message], is_on: bool) -> Viewer:
    """Return a viewer that closes with a key when the user wants the memory cleared."""

    def items() -> Iterator[Item]:
        if not is_on:
            yield hint("Memory is off, so this is kept but not sent. F3 switches it on.")
        elif messages:
            yield hint("These go to the model before your next message.")
        else:
            yield hint("The memory is empty.")
        yield SPACE
        summary, turns = split_summary(messages)
        for written in summary[1:]:
            size = f"~{count(estimate_message_tokens(written))} tokens"
            body = text_items(written.text)
            yield from section("summary of earlier turns", size, "cyan", written.text, body)
        yield from message_items(turns)

    tokens = count(sum(map(estimate_message_tokens, messages)))
    title = f"Memory · {plural(len(messages), 'message')} · ~{tokens} tokens"
    page = Page("Memory", items, lambda: json_text(messages))
    return Viewer(title, [page], {"X": "clear"} if messages else {})
