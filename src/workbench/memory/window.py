"""A conversation's memory: the latest whole turns that fit a window."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Sequence
from contextlib import asynccontextmanager
from math import inf
from typing import TypeVar

from workbench.core import gate
from workbench.core.concurrency import in_thread
from workbench.core.errors import ArgumentError, DeclarationError, ReplayError, UsageError
from workbench.core.failures import describe_failure
from workbench.core.messages import Message, UserMessage
from workbench.core.notes import SummaryNote, TrimmedNote
from workbench.core.payloads import MemoryInput, MemoryOutput
from workbench.memory import summary as summaries
from workbench.memory.database import DatabaseMemoryStore, PendingTurn
from workbench.memory.ids import memory_key
from workbench.memory.queue import turn_on, wait_for_other_processes
from workbench.memory.stores import InMemoryStore, MemoryStore
from workbench.memory.summary import StoredSummary, split_summary, summary_key, summary_turn
from workbench.memory.trimming import (
    Messages,
    joined,
    shortened_tools,
    tokens_of,
    turns_from_newest,
    turns_of,
    with_results_cut,
)
from workbench.models.protocols import ChatModel

T = TypeVar("T")

_SUMMARIES_PER_TURN = 4  # a long conversation that has no summary yet catches up over some turns
_TOKENS_PER_SUMMARY = 8000


class ChatMemory:
    """Reminds the model of the latest turns, up to `max_messages` or an estimated `max_tokens`.

    Turns are left out whole, and the newest always stays. With no `store`, that window lasts until
    the process ends. A store on disk or of your own keeps the whole conversation under `id`.
    A `summary_model` sums up the turns that leave the window, and that summary is sent too.
    """

    def __init__(
        self,
        id: Hashable = None,
        *,
        max_messages: int | None = None,
        max_tokens: int | None = None,
        store: MemoryStore | None = None,
        summary_model: ChatModel | None = None,
    ) -> None:
        for name, limit in (("max_messages", max_messages), ("max_tokens", max_tokens)):
            if limit is not None and limit < 1:
                raise DeclarationError(f"{name} of a memory must be 1 or more, not {limit}.")
        if store is not None and id is None:
            raise DeclarationError(
                "A memory in a store needs an id, or all users would share it: "
                "ChatMemory(memory_id, store=store)."
            )
        if summary_model is not None and not callable(getattr(summary_model, "chat", None)):
            raise DeclarationError(
                f"summary_model must be a chat model, not a {type(summary_model).__name__}: "
                'chat_model("NAME") makes one.'
            )
        if summary_model is not None and max_messages is None and max_tokens is None:
            raise DeclarationError(
                "A memory with a summary_model needs max_messages or max_tokens, since it "
                "summarises the turns that leave that window."
            )
        self.id = id
        self.summary_model = summary_model
        self.max_messages = max_messages
        self.max_tokens = max_tokens
        self._store = InMemoryStore() if store is None else store
        self._key = memory_key("default" if id is None else id)
        self._rows = row_store(self._store) if type(self).add is ChatMemory.add else None

    @property
    def messages(self) -> tuple[Message, ...]:
        """The turns in the window, after one that holds the summary, if there is a summary."""
        if self.summary_model:
            summary, rest = split_summary(self._unsummarised()[0])
            return summary + self._fitting(rest)
        if self._rows:
            return self._rows.latest(self._key, self._window)
        return self._fitting(tuple(self._store.read(self._key)))

    @property
    def summary(self) -> str | None:
        """What the model is told of the turns that have left the window."""
        summary, _ = split_summary(self.messages)
        return summary[1].text if summary else None

    def add(self, *messages: Message) -> None:
        """Append whole turns. A turn starts with a user's message."""
        if not all(issubclass(kind, Message) for kind in set(map(type, messages))):
            raise ArgumentError("add takes messages, each as an argument: memory.add(*messages).")
        if self._rows:
            self._rows.append(self._key, messages)
        elif isinstance(self._store, InMemoryStore) and not self.summary_model:
            self._store.update(self._key, lambda earlier: self._fitting((*earlier, *messages)))
        else:
            self._store.update(self._key, lambda earlier: (*earlier, *messages))

    def clear(self) -> None:
        """Erase the whole conversation, not only the window."""
        # A store of the user's own meets the summary's key only if it was asked to keep one.
        may_have_summary = self.summary_model or self._rows or type(self._store) is InMemoryStore
        if may_have_summary and self._store.read(summary_key(self._key)):
            self._store.update(summary_key(self._key), lambda earlier: ())
        if self._rows:
            self._rows.clear(self._key)
        else:
            self._store.update(self._key, lambda earlier: ())

    def with_window_of(self, other: ChatMemory) -> ChatMemory:
        """Return a memory of these same messages, with the limits of `other`."""
        resized = copy.copy(self)
        resized.max_messages, resized.max_tokens = other.max_messages, other.max_tokens
        resized.summary_model = other.summary_model
        return resized

    def _fitting(self, messages: Messages, share: float = 1) -> Messages:
        if self.max_tokens is not None:
            return self._window(reversed(messages), share)
        if self.max_messages is None:
            return messages
        # Counting needs no look at each turn, and this runs several times in every call.
        first = max(0, len(messages) - int(self.max_messages * share))
        while 0 < first < len(messages) and not isinstance(messages[first], UserMessage):
            first += 1
        return messages[first:] or self._window(reversed(messages), share)

    def _window(self, newest_first: Iterable[Message], share: float = 1) -> Messages:
        """Return the latest turns that fit this `share` of the limits."""
        taken: list[Messages] = []
        room, tokens = (self.max_messages or inf) * share, (self.max_tokens or inf) * share
        for turn in map(self._sendable, turns_from_newest(newest_first)):
            room -= len(turn)
            tokens -= tokens_of(turn) if self.max_tokens else 0
            if taken and (room < 0 or tokens < 0):
                break
            taken.append(turn)
        return joined(reversed(taken))

    def _sendable(self, turn: Messages) -> Messages:
        """Cut the tool results of a turn that is larger than the window, so that it can stay."""
        if self.max_tokens is None or len(turn) < 3 or tokens_of(turn) <= self.max_tokens:
            return turn
        return with_results_cut(turn, self.max_tokens // 2)

    def _unsummarised(self) -> tuple[Messages, int]:
        """Return the summary and all turns after it, and the count of messages before those."""
        stored = StoredSummary.read(self._store.read(summary_key(self._key)))
        summary: Messages = ()
        covered, rest = 0, self._after(stored.covers - 1 if stored else 0)
        if stored and rest and summaries.mark_of(rest[0]) == stored.last:
            summary, covered, rest = summary_turn(stored.text), stored.covers, rest[1:]
        elif stored:
            rest = self._after(0)
        return summary + joined(map(self._sendable, turns_of(rest))), covered

    def _keep_summary(self, text: str, covers: int) -> None:
        if last := self._after(covers - 1)[:1]:  # else the memory was cleared meanwhile
            stored = StoredSummary(text, covers, summaries.mark_of(last[0]))
            self._store.update(summary_key(self._key), lambda earlier: stored.messages)

    def _after(self, skip: int) -> Messages:
        if self._rows:
            return self._rows.after(self._key, skip)
        return tuple(self._store.read(self._key))[skip:]


def row_store(store: MemoryStore) -> DatabaseMemoryStore | None:
    """A subclass with its own `read` or `update`, say to encrypt, is used through those alone."""
    if not isinstance(store, DatabaseMemoryStore):
        return None
    kind = type(store)
    is_plain = kind.read is DatabaseMemoryStore.read and kind.update is DatabaseMemoryStore.update
    return store if is_plain else None


class TurnMemory:
    """A memory as one turn uses it: queued, and through the gate."""

    def __init__(self, memory: ChatMemory) -> None:
        self._memory = memory
        steps = gate.open_steps()
        self._draft = PendingTurn(memory._key, steps[-1].id if steps else None)
        self._saving = asyncio.Lock()
        self._covered = 0
        """How many of the store's messages the summary stands for."""

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        store = self._memory._store
        async with turn_on((store if isinstance(store, Hashable) else id(store), self._draft.key)):
            resumed = gate.resumption()
            rows = self._memory._rows if resumed or not gate.is_rerun() else None
            try:
                if rows:
                    await wait_for_other_processes(
                        lambda: self._off_loop(lambda: rows.hold(self._draft))
                    )
                yield
            finally:
                if rows and self._draft.hold:
                    is_paused = resumed is not None and resumed.is_paused
                    await self._off_loop(lambda: rows.release(self._draft, is_paused=is_paused))

    async def history_before(self, message: UserMessage) -> Messages:
        """Return the earlier turns that fit the window together with `message`."""
        memory = self._memory

        def stored() -> Messages:
            if memory.summary_model is None:
                return self._fitting(memory.messages, message)
            messages, self._covered = memory._unsummarised()
            return messages

        async def read(step: gate.OpenStep) -> MemoryOutput:
            return MemoryOutput(await self._off_loop(stored))

        found = (await gate.perform(MemoryInput(), read, "read")).messages or ()
        if memory.summary_model:
            history = await self._summarised(memory.summary_model, found, message)
        else:
            history = self._fitting(found, message)
        if tools := shortened_tools(history):
            gate.note(TrimmedNote("window", results=tuple(tools)))
        return history

    def _fitting(self, turns: Messages, message: UserMessage, share: float = 1) -> Messages:
        return self._memory._fitting((*turns, message), share)[:-1]

    async def _summarised(
        self, model: ChatModel, found: Messages, message: UserMessage
    ) -> Messages:
        """Once the window is full, half of it goes into the summary, so most turns need no call."""
        summary, rest = split_summary(found)
        if len(window := self._fitting(rest, message)) == len(rest):
            return summary + window
        leaving = turns_of(rest[: len(rest) - len(self._fitting(rest, message, 0.5))])
        tokens = max(self._memory.max_tokens or 0, _TOKENS_PER_SUMMARY)
        # A chat that was forked from another begins with the summary as a stored turn.
        covered = self._covered or len(summary)
        problem = "The summary has not caught up with the conversation yet. The next turn goes on."
        for _ in range(_SUMMARIES_PER_TURN):
            try:
                text, count = await summaries.summarise(model, summary, leaving, tokens)
            except (ReplayError, UsageError):
                raise
            except Exception as error:
                reason = describe_failure(error).message
                problem = f"The summary was not updated, so the next turn tries again: {reason}"
                break
            taken = len(joined(leaving[:count]))
            covered += taken
            await self._keep_summary(text, covered, len(summary) + taken)
            gate.note(SummaryNote(count))
            summary, rest, leaving = summary_turn(text), rest[taken:], leaving[count:]
            if not leaving:
                return summary + self._fitting(rest, message)
        window = self._fitting(rest, message, 2)
        gate.warn(problem)
        if waiting := len(turns_of(rest[: len(rest) - len(window)])):
            gate.note(TrimmedNote("summary", turns=waiting))
        return summary + window

    async def _keep_summary(self, text: str, covers: int, replaces: int) -> None:
        async def write(step: gate.OpenStep) -> MemoryOutput:
            await self._off_loop(lambda: self._memory._keep_summary(text, covers))
            return MemoryOutput()

        await gate.perform(MemoryInput(summary_turn(text), replaces), write, summaries.PURPOSE)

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
