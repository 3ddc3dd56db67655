"""Where the input tokens went: each part's share of every request that it was sent in."""

from __future__ import annotations

import json
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

from workbench.core.invocation import Invocation
from workbench.core.jsondata import JsonObject
from workbench.core.messages import AiMessage, Message, SystemMessage, ToolMessage, UserMessage
from workbench.core.steps import ChatStep, InvocationStep, RetrievalStep, Step, ToolStep
from workbench.core.tokens import estimate_message_tokens, estimate_tokens
from workbench.core.totals import Spent
from workbench.memory.summary import QUESTION
from workbench.view.parts import PartKind, turn_ranges

UNRECORDED = "not in the trace"
_ABOUT_CHARACTERS = 200
_MOST_MISJUDGED = 2  # an estimate is seldom off by more than this factor


class Sent(NamedTuple):
    """A part, which is the same one in each request that has it. `about` is its first words."""

    kind: PartKind
    name: str
    about: str = ""
    identity: str = ""


@dataclass(frozen=True)
class TokenShare:
    """`tokens` is the sum over the `times_sent` requests."""

    part: Sent
    tokens: int
    times_sent: int

    def as_json(self) -> JsonObject:
        kind, name, about, _ = self.part
        figures = {"tokens": self.tokens, "times_sent": self.times_sent}
        return {"kind": kind, "name": name, **figures, "about": about}


class TokenTally:
    """Sums the shares of some chat calls. When these change, only the new ones are weighed.

    A request's parts are estimated, and then scaled so that they add up to what the server counted.
    """

    def __init__(self, turns: Sequence[Step] = ()) -> None:
        """`turns` give numbers to the turns in a history. Without them, each is `earlier`."""
        self._numbers: dict[str, list[int]] = defaultdict(list)
        self._places = {turn.id: number for number, turn in enumerate(turns, 1)}
        for number, turn in enumerate(turns, 1):
            if asked := Invocation(turn).user_message:
                self._numbers[asked.own_words[:_ABOUT_CHARACTERS]].append(number)
        self._weighed: dict[tuple[str, bool], dict[Sent, int]] = {}
        self._tokens: Counter[Sent] = Counter()
        self._times: Counter[Sent] = Counter()

    def count(self, calls: Iterable[ChatStep]) -> None:
        """Make it the tally of these calls. One that was refused, and so not billed, has none."""
        wanted = {(call.id, call.usage is None): call for call in calls if is_billed(call)}
        for key in self._weighed.keys() - wanted.keys():
            shares = self._weighed.pop(key)
            self._tokens.subtract(shares)
            self._times.subtract(shares.keys())
        for key, call in wanted.items():
            if key not in self._weighed:
                shares = self._weighed[key] = _scaled(call, self._estimates(call))
                self._tokens.update(shares)
                self._times.update(shares.keys())

    @property
    def total(self) -> int:
        return self._tokens.total()

    @property
    def requests(self) -> int:
        return len(self._weighed)

    @property
    def unreported(self) -> int:
        """How many requests the server gave no count for, so that theirs is an estimate."""
        return sum(is_estimate for _, is_estimate in self._weighed)

    def largest(self, limit: int | None = None) -> list[TokenShare]:
        found = self._tokens.most_common(limit)
        return [TokenShare(part, n, self._times[part]) for part, n in found if n > 0]

    def _estimates(self, call: ChatStep) -> Counter[Sent]:
        request, found = call.request, Counter[Sent]()
        for tool in request.tools:
            found[Sent("tool", tool.name)] += _json_tokens(tool.stored)
        if request.response_format:
            found[Sent("setting", "response_format")] += _json_tokens(
                request.response_format.schema
            )
        owner, sources = _owner(call), _sources(call)
        calls: dict[str, Sent] = {}
        for message, turn in zip(request.messages, self._turns(call, owner), strict=True):
            left = estimate_message_tokens(message)
            part = Sent("system", owner or "system") if isinstance(message, SystemMessage) else turn
            if isinstance(message, ToolMessage):
                part = calls.get(message.call_id) or Sent("tool_result", message.name)
            elif isinstance(message, AiMessage):
                part = turn._replace(kind="history")
                for made in message.tool_calls:  # a call goes with its result
                    about = made.arguments[:_ABOUT_CHARACTERS]
                    own = calls[made.id] = Sent("tool_result", made.name, about, made.id)
                    found[own] += (size := estimate_tokens(made.name + made.arguments))
                    part, left = part if message.text else own, left - size
            elif turn.kind == "message" or isinstance(message, SystemMessage):
                left -= _take_additions(message, sources, found)
            found[part] += max(left, 0)
        return +found

    def _turns(self, call: ChatStep, owner: str) -> list[Sent]:
        """Return for each message the turn that it belongs to."""
        messages = call.request.messages
        ranges, start = turn_ranges(messages)
        number = self._places.get(call.root.id, 0)
        name = owner or (f"turn{number}" if len(self._places) > 1 else "this turn")
        asked = _opening(messages[start]) if messages and not call.name else ""
        turns = [Sent("message", name, asked)] * len(messages)
        for first, end in reversed(ranges):  # from the end, as the window lets the oldest go
            words = _opening(messages[first])
            same = self._numbers.get(words, []) if not owner else []
            if before := bisect_left(same, number):
                number = same[before - 1]
            name = f"turn{number}" if before else "earlier"
            name = "summary" if messages[first] == QUESTION else name
            turns[first:end] = [Sent("history", name, words)] * (end - first)
        return turns


def is_billed(call: ChatStep) -> bool:
    return call.usage is not None or Spent.by(call).uncounted > 0


def chat_calls(turns: Iterable[Step]) -> list[ChatStep]:
    """Return those of nested invocations too, in the order in which they began."""
    calls = (step for turn in turns for step in turn.walk() if isinstance(step, ChatStep))
    return sorted(calls, key=lambda call: call.start.time)


def _scaled(call: ChatStep, estimates: Counter[Sent]) -> dict[Sent, int]:
    if call.usage is None:
        return estimates
    reported, estimated = call.usage.input_tokens, estimates.total()
    held = call.request.verbatim and call.request.verbatim.held
    may_lack = call.input.reconstructed or (held and held.root)
    # Tokens that the provider added itself are not charged to the parts that we sent.
    if call.hosted_calls and reported > estimated:
        names = ", ".join(dict.fromkeys(hosted.name for hosted in call.hosted_calls))
        return {
            **estimates,
            Sent("tool_result", names, "run by the provider"): reported - estimated,
        }
    if not estimated or (may_lack and reported > _MOST_MISJUDGED * estimated):
        return {**estimates, Sent("history", UNRECORDED): reported - estimated}
    # Rounding the running sum, not each share, keeps the total exact.
    edges = (round(n * reported / estimated) for n in accumulate(estimates.values(), initial=0))
    return {
        part: end - start for part, (start, end) in zip(estimates, pairwise(edges), strict=True)
    }


def _take_additions(message: Message, sources: dict[str, Sent], found: Counter[Sent]) -> int:
    """Count apart the sources in a message, and the instructions around the user's own words."""
    taken = 0
    for text in [text for text in sources if text in message.text]:
        found[sources.pop(text)] += estimate_tokens(text)
        taken += estimate_tokens(text)
    if isinstance(message, UserMessage) and message.question is not None:
        added = estimate_tokens(message.text) - estimate_tokens(message.question) - taken
        found[Sent("system", "instructions", "added to the message")] += max(added, 0)
        taken += max(added, 0)
    return taken


def _sources(call: ChatStep) -> dict[str, Sent]:
    retrievals = call.parent.children_of(RetrievalStep) if call.parent else ()
    passages = (source for step in retrievals for source in step.output.sources)
    return {one.text: Sent("source", one.source) for one in passages if one.text.strip()}


def _owner(call: ChatStep) -> str:
    """Name the component, agent or tool that made a call. The turn's own has no name."""
    if call.name:
        return call.name
    nested = (step for step in _ancestors(call) if step.parent)
    return next((s.name for s in nested if isinstance(s, InvocationStep | ToolStep)), "")


def _ancestors(step: Step) -> Iterator[Step]:
    while step.parent:
        yield (step := step.parent)


def _opening(message: Message) -> str:
    words = message.own_words if isinstance(message, UserMessage) else message.text
    return words[:_ABOUT_CHARACTERS]


def _json_tokens(value: object) -> int:
    return estimate_tokens(json.dumps(value, ensure_ascii=False))
