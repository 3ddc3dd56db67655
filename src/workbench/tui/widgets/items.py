"""Text, JSON and messages as items to read, cut into pieces so that a huge one opens at once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from rich.console import Console, ConsoleOptions
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from workbench.core.jsondata import Json
from workbench.core.messages import AiMessage, Message, ToolMessage, UserMessage
from workbench.core.text import one_line, printable
from workbench.core.tokens import estimate_message_tokens
from workbench.tui.widgets.item_list import Item
from workbench.tui.widgets.strips import MUTED, clipped, spread
from workbench.view.figures import count
from workbench.view.turns import json_text

SPACE = Item(Text())
_PIECE_CHARACTERS = 4_000
_ROLE_COLOURS = {"system": "yellow", "user": "blue", "assistant": "magenta", "tool": "green"}


def heading(words: str, aside: str = "", colour: str = "blue") -> Item:
    return Item(spread(clipped((one_line(words, 200), f"bold {colour}")), one_line(aside)))


def field(name: str, value: object, style: str = "") -> Item:
    row = Table.grid(padding=(0, 1, 0, 0))
    row.add_column(overflow="fold", width=18)
    row.add_column(overflow="fold")
    row.add_row(Text(one_line(name), MUTED), Text(printable(str(value)), style))
    return Item(row)


def text_items(text: str, style: str = "") -> Iterator[Item]:
    for piece in _pieces(printable(text)):
        yield Item(Padding(Text(piece, style, overflow="fold"), (0, 0, 0, 2)), text=piece)


def json_items(data: object) -> Iterator[Item]:
    for piece in _pieces(printable(json_text(data))):
        yield Item(Padding(_JsonPiece(piece), (0, 0, 0, 2)), text=piece)


def value_items(value: Json) -> Iterator[Item]:
    return text_items(value) if isinstance(value, str) else json_items(value)


def section(title: str, aside: str, colour: str, gist: str, body: Iterable[Item]) -> Iterator[Item]:
    """Yield a heading that folds `body` away, and then shows `gist` in its place."""
    name, style, aside = one_line(title, 200), f"bold {colour}", one_line(aside)
    folded = clipped((f"▸ {name}", style), (f"  {one_line(gist[:1_000], 200)}", MUTED))
    yield Item(spread(clipped((f"▾ {name}", style)), aside), folded=spread(folded, aside))
    yield from (item._replace(in_fold=True) for item in (*body, SPACE))


def message_items(messages: Iterable[Message]) -> Iterator[Item]:
    for message in messages:
        title = f"tool {message.name}" if isinstance(message, ToolMessage) else message.role
        size = f"~{count(estimate_message_tokens(message))} tokens"
        body = list(_message_body(message))
        gist = message.text or (body[-1].text if body else "")
        yield from section(title, size, _ROLE_COLOURS[message.role], gist, body)


def _message_body(message: Message) -> Iterator[Item]:
    if isinstance(message, AiMessage) and message.reasoning:
        yield from text_items(message.reasoning, f"italic {MUTED}")
    failed = isinstance(message, ToolMessage) and message.failed
    yield from text_items(message.text, "red" if failed else "")
    match message:
        case AiMessage(tool_calls=calls):
            for call in calls:
                yield from text_items(f"→ {call.name} {call.arguments}", "cyan")
        case UserMessage(attachments=files):
            for file in files:
                yield from text_items(f"+ {file.name or file.url} ({file.media_type})", "cyan")


def _pieces(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        limit = start + _PIECE_CHARACTERS
        line_end = text.rfind("\n", start, limit) if limit < len(text) else -1
        yield text[start : limit if line_end < 0 else line_end]
        start = limit if line_end < 0 else line_end + 1


class _JsonPiece:
    """Lines of JSON, highlighted only once they come into view."""

    def __init__(self, lines: str) -> None:
        self._lines = lines

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        from workbench.tui.widgets.code import highlighted

        for pieces in highlighted(self._lines, "json"):
            yield Text.assemble(*pieces, overflow="fold")
