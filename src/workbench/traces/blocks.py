"""Long lists of messages as blocks that stored turns share, so that no turn lists its history.

A block is a run of messages or of other blocks. Runs end where a name says so, and not at fixed
places, so a history that grows or slides is cut into the same blocks as the one before it.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping
from hashlib import blake2b
from itertools import groupby

from workbench.core.jsondata import Json

PREFIX = "+"
"""Begins the name of a block, and of nothing else."""

_SHORT_LIST = 24
_SHORTEST_RUN, _LONGEST_RUN = 2, 64
_RUN_ENDINGS = ("0", "8")  # one hexadecimal name in eight


def fold(
    parts: Iterable[Json], messages: Container[str], blocks: dict[str, list[str]]
) -> list[Json]:
    """Return `parts` with long runs of `messages` replaced by blocks, which go into `blocks`."""
    folded: list[Json] = []
    for are_messages, run in groupby(parts, lambda part: type(part) is str and part in messages):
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
    for end, name in enumerate(names, 1):
        length = end - start
        if length == _LONGEST_RUN or (length >= _SHORTEST_RUN and name.endswith(_RUN_ENDINGS)):
            members, start = names[start:end], end
            block = PREFIX + blake2b(" ".join(members).encode(), digest_size=10).hexdigest()
            blocks[block] = members
            whole.append(block)
    return _folded(whole, blocks) + names[start:]
