"""Long lists of messages as blocks that stored turns share, so that no turn lists its history.

A block is a run of messages or of other blocks. Runs end where a name says so, and not at fixed
places, so a history that grows or slides is cut into the same blocks as the one before it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import blake2b
from itertools import groupby

from workbench.core.jsondata import Json

PREFIX = "+"
"""Begins the name of a block, and of nothing else."""

_SHORT_LIST = 24
# Of 2 to 64 names, given the last character of each. One hexadecimal name in eight ends a run.
_RUN = re.compile(r".[^08]{0,62}+[08]|.{64}")


def fold(
    parts: Sequence[Json], messages: Mapping[str, object], blocks: dict[str, list[str]]
) -> Sequence[Json]:
    """Return `parts` with long runs of `messages` replaced by blocks, which go into `blocks`."""
    if len(parts) <= _SHORT_LIST:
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
    if len(names) <= _SHORT_LIST:
        return names
    whole, start = [], 0
    endings = "".join([name[-1] for name in names])
    while run := _RUN.match(endings, start):
        members, start = names[start : run.end()], run.end()
        block = PREFIX + blake2b(" ".join(members).encode(), digest_size=10).hexdigest()
        blocks[block] = members
        whole.append(block)
    return _folded(whole, blocks) + names[start:]
