"""A conversation's memory: the latest whole turns that fit a window."""

from __future__ import annotations

import asyncio
import copy
import json
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import TypeVar

from workbench.core import gate
from workbench.core.errors import ArgumentError, DeclarationError
from workbench.core.messages import Message, UserMessage
from workbench.core.payloads import MemoryInput, MemoryOutput
from workbench.core.running import in_thread
from workbench.core.tokens import estimate_message_tokens
from workbench.memory.queue import turn_on
from workbench.memory.sqlite import PendingTurn, SqliteMemoryStore
from workbench.memory.stores import InMemoryStore, MemoryStore

T = TypeVar("T")


def memory_key(memory_id: Hashable) -> str:
    """Return the text that an id is stored under. Ids of different types never share one."""
    kind = type(memory_id)
    if kind in (str, int):
        return json.dumps(memory_id)

    from pydantic_core import to_json

    try:
        return f"{kind.__qualname__}:{to_json(memory_id).decode()}"
    except ValueError:
        raise ArgumentError(
            f"A {kind.__qualname__} cannot be a memory id, as it has no lasting form. "
            "Use a string, a number, a UUID, or a tuple or frozen dataclass of those."
        ) from None


class ChatMemory:
    """Reminds the model of the latest turns, up to `max_messages` or an estimated `max_tokens`.

    Turns are left out whole, and the newest always stays. With no `store`, that window lasts until
    the process ends. A store on disk or of your own keeps the whole conversation under `id`.
    """

    def __init__(
        self,
        id: Hashable = None,
        *,
        max_messages: int | None = None,
        max_tokens: int | None = None,
        store: MemoryStore | None = None,
    ) -> None:
        for name, limit in (("max_messages", max_messages), ("max_tokens", max_tokens)):
            if limit is not None and limit < 1:
                raise DeclarationError(f"{name} of a memory must be 1 or more, not {limit}.")
        if store is not None and id is None:
            raise DeclarationError(
                "A memory in a store needs an id, or all users would share it: "
                "ChatMemory(memory_id, store=store)."
            )
        self.id = id
        self.max_messages = max_messages
        self.max_tokens = max_tokens
        self._store = InMemoryStore() if store is None else store
        self._key = memory_key("default" if id is None else id)
        self._rows = _row_store(self._store) if type(self).add is ChatMemory.add else None

    @property
    def messages(self) -> tuple[Message, ...]:
        """The turns in the window."""
        if self._rows:
            return self._rows.latest(self._key, self._window)
        return self._fitting(tuple(self._store.read(self._key)))

    def add(self, *messages: Message) -> None:
        """Append whole turns. A turn starts with a user's message."""
        if self._rows:
            self._rows.append(self._key, messages)
        elif isinstance(self._store, InMemoryStore):
            self._store.update(self._key, lambda earlier: self._fitting((*earlier, *messages)))
        else:
            self._store.update(self._key, lambda earlier: (*earlier, *messages))

    def clear(self) -> None:
        """Erase the whole conversation, not only the window."""
        if self._rows:
            self._rows.clear(self._key)
        else:
            self._store.update(self._key, lambda earlier: ())

    def with_window_of(self, other: ChatMemory) -> ChatMemory:
        """Return a memory of these same messages, with the limits of `other`."""
        resized = copy.copy(self)
        resized.max_messages, resized.max_tokens = other.max_messages, other.max_tokens
        return resized

    def _fitting(self, messages: tuple[Message, ...]) -> tuple[Message, ...]:
        if self.max_messages is None and self.max_tokens is None:
            return messages
        return self._window(reversed(messages))

    def _window(self, newest_first: Iterable[Message]) -> tuple[Message, ...]:
        taken: list[Message] = []
        whole_turns = tokens = 0
        for message in newest_first:
            too_many = self.max_messages is not None and len(taken) >= self.max_messages
            if self.max_tokens is not None:
                tokens += estimate_message_tokens(message)
                too_many = too_many or tokens > self.max_tokens
            if too_many and whole_turns:
                del taken[whole_turns:]
                break
            taken.append(message)
            if isinstance(message, UserMessage):
                whole_turns = len(taken)
        return tuple(reversed(taken))


def _row_store(store: MemoryStore) -> SqliteMemoryStore | None:
    """A subclass with its own `read` or `update`, say to encrypt, is used through those alone."""
    if not isinstance(store, SqliteMemoryStore):
        return None
    kind = type(store)
    is_plain = kind.read is SqliteMemoryStore.read and kind.update is SqliteMemoryStore.update
    return store if is_plain else None


class TurnMemory:
    """A memory as one turn uses it: queued, and through the gate."""

    def __init__(self, memory: ChatMemory) -> None:
        self._memory = memory
        root = gate.current_step()
        while root and root.parent:
            root = root.parent
        self._draft = PendingTurn(memory._key, root.id if root else None)
        self._saving = asyncio.Lock()

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        store = self._memory._store
        async with turn_on((store if isinstance(store, Hashable) else id(store), self._draft.key)):
            try:
                yield
            finally:
                if rows := self._memory._rows:
                    rows.release(self._draft)

    async def history_before(self, message: UserMessage) -> tuple[Message, ...]:
        """Return the earlier turns that fit the window together with `message`."""

        def before(stored: Sequence[Message]) -> tuple[Message, ...]:
            return self._memory._fitting((*stored, message))[:-1]

        async def read(step: gate.OpenStep) -> MemoryOutput:
            return MemoryOutput(before(await self._off_loop(lambda: self._memory.messages)))

        return before((await gate.perform(MemoryInput(), read, "read")).messages or ())

    async def checkpoint(self, turn: Sequence[Message]) -> None:
        """Save what the next turn is to be told, should this one never reach `commit`."""
        rows = self._memory._rows
        if rows and not gate.is_rerun():  # there the recording stands in for the store
            async with self._saving:
                await self._off_loop(lambda: rows.save(self._draft, turn))

    async def commit(self, turn: Sequence[Message]) -> None:
        def add() -> None:
            if rows := self._memory._rows:
                rows.append(self._draft.key, turn, self._draft)
            else:
                self._memory.add(*turn)

        async def write(step: gate.OpenStep) -> MemoryOutput:
            await self._off_loop(add)
            return MemoryOutput()

        await gate.perform(MemoryInput(tuple(turn)), write, "write")

    async def _off_loop(self, work: Callable[[], T]) -> T:
        if isinstance(self._memory._store, InMemoryStore):
            return work()
        task = asyncio.ensure_future(in_thread(work))
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            await asyncio.wait([task])  # the next call must not overtake a write
            raise
