"""The memory of a rerun, which is seeded from the trace and never reaches a store."""

from __future__ import annotations

from workbench.core.invocation import Invocation
from workbench.core.messages import Message
from workbench.core.payloads import MemoryOutput
from workbench.core.steps import MemoryStep, Step
from workbench.traces.fingerprints import canonical

_Messages = tuple[Message, ...]


class ScratchMemory:
    """A read gives the recorded history, so each turn reruns on what it had.

    With `follows_writes`, calls within one turn see what the earlier ones now answered.
    With `carries`, only the first read of a memory does: later turns see what it now holds.
    `first_history` is what the first memory that is read holds, where nothing was recorded.
    """

    def __init__(
        self, *, follows_writes: bool = False, carries: bool = False, first_history: _Messages = ()
    ) -> None:
        self._carries = carries
        self._first_history = first_history
        self._follows_writes = follows_writes
        self._histories: dict[str, _Messages] = {}
        self._rewritten: dict[Step, list[tuple[_Messages, _Messages]]] = {}

    def answer(self, live: MemoryStep, recorded: Step | None) -> MemoryOutput:
        owner = Invocation(live.parent or live).input
        recorded = recorded if isinstance(recorded, MemoryStep) else None
        key = canonical([owner.service, owner.memory_id])
        recorded = None if self._carries and key in self._histories else recorded
        history = self._histories.setdefault(key, () if self._histories else self._first_history)
        if live.name == "write":
            written = live.input.messages
            self._histories[key] = history + written
            if self._follows_writes and recorded and recorded.input.messages:
                rewritten = self._rewritten.setdefault(live.root, [])
                rewritten.append((recorded.input.messages, written))
            return MemoryOutput()
        if live.input.replaces:
            self._histories[key] = live.input.messages + history[live.input.replaces :]
            return MemoryOutput()
        if recorded is not None and recorded.output.messages is not None:
            history = recorded.output.messages
            for old, new in self._rewritten.get(live.root, ()):
                history = _replaced(history, old, new)
            self._histories[key] = history
        return MemoryOutput(history)


def _replaced(history: _Messages, old: _Messages, new: _Messages) -> _Messages:
    for start in reversed(range(len(history))):
        if history[start : start + len(old)] == old:
            return history[:start] + new + history[start + len(old) :]
    return history
