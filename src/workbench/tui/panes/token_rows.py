"""The rows of the Usage pane that say where a turn's input tokens went."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.text import Text

from workbench.core.steps import ChatStep
from workbench.core.text import one_line
from workbench.tui.turns import Turn
from workbench.tui.widgets.strips import MUTED, Excerpt, clipped, spread
from workbench.view.figures import count

if TYPE_CHECKING:
    from workbench.view.tokens import Sent

_MOST_PARTS = 5


class TokenRows:
    """They are worked out only when in view, and for the calls that are new since the last time."""

    def __init__(self) -> None:
        from workbench.view.tokens import TokenTally

        self._tally = TokenTally()

    def draw(self, turn: Turn, before: Turn | None) -> RenderableType:
        calls = turn.steps(ChatStep)
        self._tally.count(calls)
        return Group(*_cache_rows(calls, before), *self._part_rows())

    def _part_rows(self) -> Iterator[RenderableType]:
        total = self._tally.total
        for number, share in enumerate(self._tally.largest(_MOST_PARTS)):
            label = clipped(
                (f"{'' if number else 'went to':<10}", MUTED),
                (f"{share.times_sent}× " if share.times_sent > 1 else "", "yellow"),
                one_line(_name(share.part)),
                (f" {one_line(share.part.about)}", MUTED),
            )
            figures = f"~{count(share.tokens)}", (f" {share.tokens / total:>4.0%}", MUTED)
            yield spread(label, Text.assemble(*figures))


def _name(part: Sent) -> str:
    match part.kind, part.name:
        case "system", "system":
            return "system prompt"
        case "message", "this turn":
            return "message"
        case "system", name if name != "instructions":
            return f"prompt of {name}"
        case "tool_result", name:
            return f"{name} result"
        case "tool", name:
            return f"{name} schema"
    return part.name


def _cache_rows(calls: list[ChatStep], before: Turn | None) -> Iterator[RenderableType]:
    from workbench.view.prompt_cache import cache_breaks

    own = {call.id for call in calls}
    earlier = before.invocation.chat_calls[-1:] if before else []
    breaks = [found for found in cache_breaks([*earlier, *calls]) if found.call.id in own]
    if worst := max(breaks, key=lambda found: found.tokens, default=None):
        lost = f"{count(sum(found.tokens for found in breaks))} not read"
        yield clipped((f"{'cache':<10}", MUTED), (lost, "yellow"))
        yield Excerpt(": ".join(filter(None, (worst.cause, worst.change))), 3, indent=" " * 10)
