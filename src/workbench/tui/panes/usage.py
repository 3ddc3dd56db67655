"""The Usage pane: tokens, cost, speed, how full the context is, and where the tokens went."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

from rich.console import RenderableType
from rich.text import Text

from workbench.core.steps import ChatStep, ModelStep
from workbench.core.text import one_line
from workbench.core.totals import Spent
from workbench.tui.panes.pane import Pane, PaneSubject
from workbench.tui.panes.token_rows import TokenRows
from workbench.tui.widgets.item_list import Deferred, Item, hint
from workbench.tui.widgets.strips import MUTED, Target, clipped, meter, spread
from workbench.view.figures import (
    UNKNOWN,
    count,
    dollars,
    duration,
    plural,
    spent_dollars,
    spent_tokens,
    tokens,
)

_LEVELS = "▁▂▃▄▅▆▇█"
_SPARKLINE_TURNS = 16


class UsagePane(Pane):
    TITLE = "Usage"

    @cached_property
    def _token_rows(self) -> TokenRows:
        return TokenRows()

    def describe(self, subject: PaneSubject) -> Iterator[Item]:
        turn, turns = subject.turn, subject.turns
        if turn is None:
            yield hint("Tokens, cost and speed appear here.")
            return
        chats = turn.invocation.chat_calls or turn.steps(ChatStep)
        yield _spent("turn", turn.spent)
        yield _spent("all turns", turns.spent)
        if subject.reruns.count:
            yield _spent(plural(subject.reruns.count, "rerun"), subject.reruns.spent)
        yield _row("speed", _speed(chats))
        yield _row("context", _context(chats))
        first = max(0, turn.number - _SPARKLINE_TURNS)
        spent = [turns[index].spent for index in range(first, turn.number)]
        totals = [one.known_usage.total_tokens if one.known_usage else 0 for one in spent]
        mark = "≥" if any(one.uncounted for one in spent) else ""
        peak = f"  peak {mark}{count(max(totals))}" if any(totals) else ""
        yield _row("by turn", Text.assemble((_sparkline(totals), "blue"), (peak, MUTED)))
        if chats:
            before = turns[turn.number - 2] if turn.number > 1 else None
            yield Item(Deferred(self._token_rows.draw, turn, before))
        for step in turn.steps(ModelStep):
            yield Item(Deferred(_call, step), Target(step.id))


def _row(name: str, value: Text, right: str = "") -> Item:
    return Item(spread(clipped((f"{name:<9} ", MUTED), value), Text(right)))


def _spent(name: str, spent: Spent) -> Item:
    cost = dollars(0) if spent.cost == 0 else spent_dollars(spent)
    return _row(name, Text(spent_tokens(spent, "{sent} in · {received} out") or UNKNOWN), cost)


def _speed(chats: Sequence[ChatStep]) -> Text:
    streamed = [chat for chat in chats if chat.pieces]
    if not streamed:
        return Text(UNKNOWN)
    speed = Text.assemble(("first ", MUTED), duration(streamed[0].seconds_to_first_token))
    last = streamed[-1]
    seconds = last.pieces[-1].time - last.pieces[0].time
    if seconds > 0.02:
        # Until the server has counted, a piece is taken for a token.
        written = last.usage.output_tokens if last.usage else len(last.pieces)
        speed.append(" · ", MUTED).append(f"{'' if last.usage else '~'}{written / seconds:,.0f}")
        speed.append(" tok/s", MUTED)
    return speed


def _context(chats: Sequence[ChatStep]) -> Text:
    response = next((chat.response for chat in reversed(chats) if chat.usage), None)
    if response is None or response.usage is None:
        return Text(UNKNOWN)
    used, window = response.usage.total_tokens, response.context_window
    if not window:
        return Text.assemble(count(used), (" of an unknown window", MUTED))
    fill = used / window
    colour = "red" if fill > 0.9 else "yellow" if fill > 0.7 else "green"
    return Text.assemble(meter(fill, 12, colour), f" {fill:.0%}", (f" of {count(window)}", MUTED))


def _sparkline(values: Sequence[int]) -> str:
    top = max(values) or 1
    return "".join(_LEVELS[round(max(value, 0) / top * (len(_LEVELS) - 1))] for value in values)


def _call(step: ModelStep) -> RenderableType:
    usage = step.usage
    extras = [
        f"{count(usage.cached_tokens)} cached" if usage and usage.cached_tokens else "",
        f"{count(n)} written to cache" if usage and (n := usage.cache_write_tokens) else "",
        f"{count(usage.reasoning_tokens)} reasoning" if usage and usage.reasoning_tokens else "",
    ]
    name = one_line(step.name or step.kind, 9)
    line = clipped(
        (f"{name:<10}", MUTED),
        tokens(usage) or one_line(step.input.model),
        ("".join(f" · {extra}" for extra in extras if extra), MUTED),
    )
    took = "reused" if step.reused else duration(step.seconds) if step.end else "…"
    cost = f"{dollars(step.cost)} · " if step.cost else ""
    return spread(line, cost + took)
