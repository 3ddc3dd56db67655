"""Long lists of messages as blocks that stored turns share, so that no turn lists its history.

A block is a run of messages or of other blocks. Runs end where a name says so, and not at fixed
places, so a history that grows or slides is cut into the same blocks as the one before it.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import blake2b
from itertools import count, groupby

from workbench.core.jsondata import Json
from workbench.core.message_lists import same_start
from workbench.core.messages import Message

PREFIX = "+"
"""Begins the name of a block, and of nothing else."""

SHORT_LIST = 24
# Of 2 to 64 names, given the last character of each. One hexadecimal name in eight ends a run.
_RUN = re.compile(r".[^08]{0,62}+[08]|.{64}")


class FoldedHistory:
    """A long list as blocks. It takes over those that an `earlier` list begins with too."""

    def __init__(self, messages: tuple[Message, ...], earlier: FoldedHistory | None) -> None:
        self._messages = messages
        self.digests: tuple[str, ...] = ()
        self._cuts: list[int] = [0]
        self._runs: list[str] = []
        if earlier:
            kept = bisect_right(earlier._cuts, same_start(messages, earlier._messages))
            self._cuts, self._runs = earlier._cuts[:kept], earlier._runs[: kept - 1]
            self.digests = earlier.digests[: self._cuts[-1]]
        rest = [message.digest for message in messages[self._cuts[-1] :]]
        self.digests += tuple(rest)
        for block, members in _runs_of(rest):
            self._runs.append(block)
            self._cuts.append(self._cuts[-1] + len(members))
        self._upper: dict[str, list[str]] = {}
        self.parts = [*_folded(self._runs, self._upper), *self.digests[self._cuts[-1] :]]

    def open(
        self, names: Iterable[str], blocks: dict[str, list[str]], messages: dict[str, Message]
    ) -> None:
        """Put into `blocks` and `messages` what those of `names` that are its own stand for."""
        end, places = self._cuts[-1], dict(zip(self._runs, count()))
        messages.update(zip(self.digests[end:], self._messages[end:], strict=True))
        for name in names:
            if name in self._upper:
                blocks[name] = self._upper[name]
            elif name in places:
                run = slice(*self._cuts[places[name] : places[name] + 2])
                blocks[name] = list(self.digests[run])
                messages.update(zip(blocks[name], self._messages[run], strict=True))


class HistoryFolder:
    """Most turns repeat the history of the one before, so a store's turns share one of these."""

    _last: FoldedHistory | None = None

    def fold(self, messages: tuple[Message, ...]) -> FoldedHistory:
        folded = self._last = FoldedHistory(messages, self._last)
        return folded


def fold(
    parts: Sequence[Json], messages: Mapping[str, object], blocks: dict[str, list[str]]
) -> Sequence[Json]:
    """Return `parts` with long runs of `messages` replaced by blocks, which go into `blocks`."""
    if len(parts) <= SHORT_LIST:
        return parts
    folded: list[Json] = []
    for kind, alike in groupby(parts, type):
        if kind is not str:
            folded += alike
            continue
        for are_messages, run in groupby(alike, messages.__contains__):
            names = list(run)
            folded += _folded(names, blocks) if are_messages else names
    return folded


def unfold(parts: Iterable[Json], shared: Mapping[str, Json]) -> Iterator[Json]:
    for part in parts:
        if is_block(part):
            yield from unfold(shared[part], shared)
        else:
            yield part


def is_block(name: Json) -> bool:
    return type(name) is str and name.startswith(PREFIX)


def _folded(names: list[str], blocks: dict[str, list[str]]) -> list[str]:
    if len(names) <= SHORT_LIST:
        return names
    runs = list(_runs_of(names))
    blocks.update(runs)
    end = sum([len(members) for _, members in runs])
    return _folded([block for block, _ in runs], blocks) + names[end:]


def _runs_of(names: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield each block with its members. The last few names may be in none."""
    start, endings = 0, "".join([name[-1] for name in names])
    while run := _RUN.match(endings, start):
        members, start = names[start : run.end()], run.end()
        yield PREFIX + blake2b(" ".join(members).encode(), digest_size=10).hexdigest(), members
