"""What a store of remembered messages must do, and the simplest one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

from workbench.core import forks
from workbench.core.messages import Message


class MemoryStore(Protocol):
    """Keeps one list of messages for each key. Its methods may block, and run on any thread."""

    def read(self, key: str) -> Sequence[Message]:
        """Return the messages, or none for a new key."""

    def update(self, key: str, change: Callable[[Sequence[Message]], Sequence[Message]]) -> None:
        """Replace the messages with `change(messages)`, whole or not at all."""


class InMemoryStore:
    """Keeps each memory's window until the process ends."""

    def __init__(self) -> None:
        self._histories: dict[str, tuple[Message, ...]] = {}
        self._lock = forks.Lock()

    def read(self, key: str) -> Sequence[Message]:
        """Return the messages, or none for a new key."""
        return self._histories.get(key, ())

    def update(self, key: str, change: Callable[[Sequence[Message]], Sequence[Message]]) -> None:
        """Replace the messages with `change(messages)`."""
        with self._lock:
            self._histories[key] = tuple(change(self.read(key)))
