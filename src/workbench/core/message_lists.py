"""Lists of messages that hold only what they add to an earlier list.

Each request of a conversation repeats the one before it. With a tuple for each, even of shared
messages, memory would grow by the square of the calls.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, compress, count
from operator import is_not
from weakref import WeakValueDictionary

from workbench.core.messages import Message

SHORTEST_SHARED = 32
"""A tuple of fewer takes less memory than the link that would replace it."""

_MOST_WEIGHT = 4  # times its length, so that a sliding window lets go of what it has left behind
_ANCHORS_TRIED = 64
_in_use: deque[MessageList] = deque()
_MOST_IN_USE = 16


class MessageList:
    """`head`, then `base[start:stop]`, then `tail`."""

    __slots__ = ("__weakref__", "_base", "_head", "_length", "_range", "_tail", "_weight", "_whole")

    def __init__(
        self,
        head: Sequence[Message],
        base: MessageList | None = None,
        start: int = 0,
        stop: int = 0,
        tail: Sequence[Message] = (),
    ) -> None:
        own = len(head) + len(tail)
        self._length = own + stop - start
        self._weight: int = own + (base._weight + 1 if base else 0)
        if stop - start < SHORTEST_SHARED or self._weight > _MOST_WEIGHT * self._length:
            head = (*head, *(base.part(start, stop) if base else ()), *tail)
            base, start, stop, tail, self._weight = None, 0, 0, (), self._length
        self._head, self._tail = tuple(head), tuple(tail)
        self._base, self._range = base, (start, stop)
        self._whole = None if base else self._head

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Message]:
        return iter(self.whole())

    def __reduce__(self) -> tuple[type[MessageList], tuple[tuple[Message, ...]]]:
        return MessageList, (self.whole(),)  # the chain of bases may be too deep to recurse into

    def whole(self) -> tuple[Message, ...]:
        """Return all of it. Only the few lists that were last put together stay so."""
        if (whole := self._whole) is None:
            whole = self._whole = self.part(0, self._length)
            _in_use.append(self)
            if len(_in_use) > _MOST_IN_USE:
                _in_use.popleft()._whole = None
        return whole

    def part(self, start: int, stop: int) -> tuple[Message, ...]:
        heads: list[tuple[Message, ...]] = []
        tails: list[tuple[Message, ...]] = []
        link = self
        while (whole := link._whole) is None and start < stop:
            first, last = link._range
            before, after = len(link._head), link._length - len(link._tail)
            if start < before:
                heads.append(link._head[start:stop])
            if stop > after:
                tails.append(link._tail[max(start - after, 0) : stop - after])
            start, stop = first + max(start - before, 0), min(first + stop - before, last)
            assert link._base
            link = link._base
        middle = whole[start:stop] if whole and start < stop else ()
        return (*chain(*heads), *middle, *chain(*reversed(tails)))


class MessageLists:
    """Finds the message or the list that a new one repeats, among those that are still held."""

    def __init__(self) -> None:
        self._messages: WeakValueDictionary[str, Message] = WeakValueDictionary()
        # By the two in its middle, since requests change at their ends: a date in the system
        # prompt, a window that slides, a cache mark on the last message.
        self._by_middle: WeakValueDictionary[tuple[int, int], MessageList] = WeakValueDictionary()

    def interned(self, message: Message) -> Message:
        return self._messages.setdefault(message.digest, message)

    def share(self, messages: tuple[Message, ...]) -> MessageList:
        """Messages are compared by identity, so they have to be `interned`."""
        if len(messages) < SHORTEST_SHARED:
            return MessageList(messages)
        shared = self._on_earlier(messages) or MessageList(messages)
        self._by_middle[_pair(messages, len(messages) // 2)] = shared
        return shared

    def _on_earlier(self, messages: tuple[Message, ...]) -> MessageList | None:
        middle = len(messages) // 2
        for at in range(middle, max(0, middle - _ANCHORS_TRIED), -1):
            if base := self._by_middle.get(_pair(messages, at)):
                earlier, there = base.whole(), len(base) // 2
                left = same_start(messages[at - 1 :: -1], earlier[there - 1 :: -1])
                right = same_start(messages[at:], earlier[there:])
                if left + right > middle:
                    head, tail = messages[: at - left], messages[at + right :]
                    return MessageList(head, base, there - left, there + right, tail)
        return None


def _pair(messages: tuple[Message, ...], at: int) -> tuple[int, int]:
    return id(messages[at - 1]), id(messages[at])


def same_start(one: Sequence[Message], other: Sequence[Message]) -> int:
    """Return for how long two lists begin with the very same messages."""
    return next(compress(count(), map(is_not, one, other)), min(len(one), len(other)))
