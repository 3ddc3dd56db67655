"""One memory for each id, made on first use."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from workbench.core import forks
from workbench.core.errors import ArgumentError, DeclarationError
from workbench.memory.ids import memory_key
from workbench.memory.window import ChatMemory


class ProvidedMemories:
    """Asks the provider once for each id, however many threads come at the same time."""

    def __init__(self, provider: Callable[[Any], ChatMemory]) -> None:
        self._provider = provider
        self._memories: dict[str, ChatMemory] = {}
        self._lock = forks.Lock()

    def of(self, memory_id: Hashable) -> ChatMemory:
        if memory_id is None:
            raise ArgumentError("The memory id is None, so all such calls would share one memory.")
        key = memory_key(memory_id)
        if memory := self._memories.get(key):
            return memory
        with self._lock:
            memory = self._memories.get(key) or self._provider(memory_id)
            if not isinstance(memory, ChatMemory):
                raise DeclarationError(
                    f"The memory provider returned a {type(memory).__name__}. Return a ChatMemory."
                )
            self._memories[key] = memory
            return memory

    def evict(self, memory_id: Hashable) -> bool:
        return self._memories.pop(memory_key(memory_id), None) is not None
