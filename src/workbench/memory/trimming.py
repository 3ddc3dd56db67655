"""Making earlier turns smaller: long tool results lose their middle, and old turns are left out."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from workbench.core.messages import Message, ToolMessage, UserMessage
from workbench.core.secrets import redact
from workbench.core.tokens import estimate_message_tokens

Messages: TypeAlias = tuple[Message, ...]

_HEAD, _TAIL = 900, 400  # characters
_WORTH_CUTTING = 2000
_GAP = re.compile(r"\n\[[\d,]+ characters were cut here, to fit the context\.\]\n")


def tokens_of(messages: Iterable[Message]) -> int:
    """A long file counts for little, or the window would drop it before the next question."""
    return sum(estimate_message_tokens(message, weigh_files=False) for message in messages)


def turns_from_newest(newest_first: Iterable[Message]) -> Iterator[Messages]:
    """Group messages into turns. What comes before the first question is a turn of its own."""
    turn: list[Message] = []
    for message in newest_first:
        turn.append(message)
        if isinstance(message, UserMessage):
            yield tuple(reversed(turn))
            turn = []
    if turn:
        yield tuple(reversed(turn))


def turns_of(messages: Sequence[Message]) -> list[Messages]:
    return list(turns_from_newest(reversed(messages)))[::-1]


def joined(turns: Iterable[Messages]) -> Messages:
    return tuple(message for turn in turns for message in turn)


def shortened(message: Message) -> Message:
    """Return a long tool result as its start and end, and any other message as it is."""
    if not isinstance(message, ToolMessage) or len(message.text) <= _WORTH_CUTTING:
        return message
    if "shortened" not in vars(message):  # each later turn asks again
        vars(message)["shortened"] = replace(message, text=without_middle(message.text))
    short: Message = vars(message)["shortened"]
    return short


def without_middle(text: str) -> str:
    text = redact(text)  # half a secret would not be found later
    if len(text) <= _WORTH_CUTTING:
        return text
    gap = f"\n[{len(text) - _HEAD - _TAIL:,} characters were cut here, to fit the context.]\n"
    return text[:_HEAD] + gap + text[-_TAIL:]


def shortened_tools(messages: Iterable[Message]) -> list[str]:
    """Name the tool of each result that has lost its middle."""
    return [m.name for m in messages if isinstance(m, ToolMessage) and _GAP.match(m.text, _HEAD)]


def with_results_cut(messages: Messages, tokens: int) -> Messages:
    """Shorten the longest tool results, until the messages are within `tokens` or none is left."""
    excess, cut = tokens_of(messages) - tokens, list(messages)
    for place in sorted(range(len(cut)), key=lambda place: -len(cut[place].text)):
        if excess <= 0:
            break
        cut[place] = shortened(messages[place])
        excess -= estimate_message_tokens(messages[place]) - estimate_message_tokens(cut[place])
    return tuple(cut)


def halved(history: Messages, *, spare_first: bool) -> Messages:
    """Return at most half of `history`, for a model that has refused all of it.

    With `spare_first`, the oldest turn is the last to go. It depends on nothing but the messages,
    so a replay sends the same.
    """
    budget = tokens_of(history) // 2
    turns = turns_of(with_results_cut(history, budget))
    spared = [turns.pop(0)] if spare_first and len(turns) > 1 else []
    size, first = tokens_of(joined((*spared, *turns))), 0
    while size > budget and first < len(turns):
        size -= tokens_of(turns[first])
        first += 1
    return joined((*spared, *turns[first:]))
