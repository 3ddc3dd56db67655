"""What `replay --tokens` prints."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from workbench.core.jsondata import JsonObject
from workbench.core.steps import ChatStep, ModelStep, Step
from workbench.core.text import one_line
from workbench.core.totals import Spent
from workbench.traces.totals import Reruns
from workbench.view.figures import bar, count, plural, spent_dollars, spent_tokens
from workbench.view.lines import Line
from workbench.view.prompt_cache import CacheBreak, cache_breaks
from workbench.view.tokens import TokenShare, TokenTally, chat_calls

_MOST_ROWS = 20
_BAR_WIDTH = 10


class TokenReport:
    """Of `turns`. `conversation` has them among the others, which give the history its numbers."""

    def __init__(self, turns: Sequence[Step], conversation: Sequence[Step], reruns: Reruns) -> None:
        self._turns, self._reruns = turns, reruns
        self._calls = chat_calls(turns)
        self._tally = TokenTally(conversation)
        self._tally.count(self._calls)
        own = {call.id for call in self._calls}
        self._breaks = [one for one in cache_breaks(chat_calls(conversation)) if one.call.id in own]

    def as_json(self) -> JsonObject:
        return {
            "tokens": [share.as_json() for share in self._tally.largest()],
            "requests": self._tally.requests,
            "estimated_requests": self._tally.unreported,
            "cache_breaks": [found.as_json() for found in self._breaks],
            **Spent.on(*self._turns).as_json(),
            "reruns": {"count": self._reruns.count, **self._reruns.spent.as_json()},
        }

    def lines(self, width: int) -> Iterator[Line]:
        tally = self._tally
        if not tally.requests:
            yield [("No chat model was asked in this trace.", "")]
        else:
            total = f"{'~' * bool(tally.unreported)}{plural(tally.total, 'input token')}"
            yield [(f"{total} in {plural(tally.requests, 'request')}", "bold")]
            yield [(_how_exact(tally), "dim")]
            yield from ([], *_table(tally.largest(), tally.total, width))
        yield from self._cache_lines()
        yield from self._spend_lines()

    def _cache_lines(self) -> Iterator[Line]:
        usages = [call.usage for call in self._calls if call.usage]
        cached = sum(usage.cached_tokens or 0 for usage in usages)
        if not (cached or self._breaks):
            return
        share = cached / max(sum(usage.input_tokens for usage in usages), 1)
        yield from ([], [("Prompt cache  ", "bold"), (f"{count(cached)} read ({share:.0%})", "")])
        by_cause: dict[str, list[CacheBreak]] = defaultdict(list)
        for found in self._breaks:
            by_cause[found.cause].append(found)
        for cause, same in sorted(by_cause.items(), key=lambda item: -_lost(item[1])):
            yield [("  ✗ ", "yellow"), (f"{count(_lost(same))} not read: {cause}", "")]
            where = f"{len(same):,} times, first at" if len(same) > 1 else "at"
            change = f": {same[0].change}" if same[0].change else ""
            yield [(f"    {where} {same[0].call.address}{change}", "dim")]

    def _spend_lines(self) -> Iterator[Line]:
        steps = (step for turn in self._turns for step in turn.walk())
        others = (s for s in steps if isinstance(s, ModelStep) and not isinstance(s, ChatStep))
        rows = {plural(len(self._turns), "turn"): Spent.on(*self._turns)}
        rows["  not chat"] = sum(map(Spent.by, others), Spent())
        if self._reruns.count:
            rows[plural(self._reruns.count, "rerun")] = self._reruns.spent
            rows["in all"] = self._reruns.with_turns(self._turns)
        said = {
            name: " · ".join(
                filter(
                    None, (spent_tokens(spent, "{sent} in · {received} out"), spent_dollars(spent))
                )
            )
            for name, spent in rows.items()
        }
        if any(said.values()):
            yield from ([], [("Spent", "bold")])
            yield from (
                [(f"  {name:<12}", "dim"), (text, "")] for name, text in said.items() if text
            )


def _lost(breaks: Sequence[CacheBreak]) -> int:
    return sum(found.tokens for found in breaks)


def _how_exact(tally: TokenTally) -> str:
    if not tally.unreported:
        return "The parts are estimates, scaled to what the server counted."
    return (
        f"The parts are estimates, and the server gave no count for {tally.unreported:,} of these."
    )


def _table(shares: list[TokenShare], total: int, width: int) -> Iterator[Line]:
    shown, rest = shares[:_MOST_ROWS], shares[_MOST_ROWS:]
    wide = max(len(count(total)), len("TOKENS"))
    yield [(f"{'TOKENS':>{wide}}  {'SHARE':<{_BAR_WIDTH + 5}}  SENT  KIND         NAME", "bold")]
    for share in shown:
        part, fraction = share.part, share.tokens / total
        line = [
            (f"{count(share.tokens):>{wide}}  {fraction:>4.0%} ", ""),
            (bar(fraction, _BAR_WIDTH), "blue"),
            (f" {share.times_sent:>4}×  ", ""),
            (f"{part.kind:<13}", "dim"),
            (one_line(part.name, 60), "cyan"),
        ]
        room = min(width - sum(len(text) for text, _ in line) - 3, 60)
        yield line + (
            [(f"  {one_line(part.about, room)}", "dim")] if part.about and room > 8 else []
        )
    if rest:
        tokens = sum(share.tokens for share in rest)
        more = f"{plural(len(rest), 'smaller part')}, which --json lists"
        yield [(f"{count(tokens):>{wide}}  {tokens / total:>4.0%} {more}", "dim")]
