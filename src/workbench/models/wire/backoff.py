"""The pause and the pace that all calls to one server keep once it has said that it is busy."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from workbench.core import forks, gate

LIMIT_WINDOW_SECONDS = 70.0
"""Most limits are counted by the minute, so one that lasts longer is not about to pass."""

_SECONDS_TO_REFUSE = 0.25
_FIRST_GAP_SECONDS = 0.01
_WIDEST_GAP_SECONDS = 2.0
_GAP_AFTER_ANSWER = 0.97

_lock = forks.Lock()
_servers: dict[str, Backoff] = {}
forks.reset_in_child(_servers.clear)


@dataclass(eq=False)
class Caller:
    """One call, over all its attempts. The counts are the server's when the call last looked."""

    answers: int
    pauses: int
    sent_at: float = math.inf
    """When its open request left."""
    refused_at: float = math.inf
    """When its last refused request had left."""
    sent_after_pause: int = 0


class Backoff:
    """Shared by threads and event loops. It only hands out times, so nobody has to be woken.

    After a pause, requests leave a gap apart. Each pause doubles the gap, and each answer narrows
    it, so the pace settles near what the server allows.
    """

    def __init__(self) -> None:
        self._callers: set[Caller] = set()
        self._answers = self._pauses = 0
        self._paused_until = self._next_turn = self._answered_at = self._crowded_at = -math.inf
        self._gap = 0.0
        self._has_answered_since_pause = True

    @staticmethod
    @contextmanager
    def joined(url: str) -> Iterator[tuple[Backoff, Caller]]:
        with _lock:
            server = _servers.get(url) or _servers.setdefault(url, Backoff())
            caller, now = Caller(server._answers, server._pauses), time.monotonic()
            if server._callers:
                server._crowded_at = now
            if now - server._paused_until > LIMIT_WINDOW_SECONDS:
                server._gap = 0.0
            server._callers.add(caller)
        try:
            yield server, caller
        finally:
            with _lock:
                server._callers.discard(caller)
                if not server._callers:  # nobody is left to take the turns that were handed out
                    server._next_turn = -math.inf

    async def wait_for_turn(self, caller: Caller, *, is_announced: bool) -> None:
        while True:
            with _lock:
                now, pauses = time.monotonic(), self._pauses
                turn = max(now, self._paused_until, self._next_turn)
                self._next_turn = turn + self._gap
            if turn > now:
                if not is_announced and turn - now >= 0.1:
                    is_announced = True
                    gate.warn(f"The server is limiting calls. Waiting {turn - now:.1f} s.")
                await asyncio.sleep(turn - now)
            if pauses == self._pauses and self._paused_until <= turn:
                caller.sent_at, caller.sent_after_pause = time.monotonic(), pauses
                return

    def answered(self) -> None:
        with _lock:
            self._answers += 1
            self._answered_at, self._has_answered_since_pause = time.monotonic(), True
            self._gap *= _GAP_AFTER_ANSWER

    def strikes(self, caller: Caller) -> int:
        """Return how many tries a refusal costs: none while others are answered.

        A pause that the call only sat through counts, or each waiting call would have to find out
        alone that the server stays busy.
        """
        with _lock:
            has_moved, sat_through = self._answers > caller.answers, self._pauses - caller.pauses
            caller.answers, caller.pauses = self._answers, self._pauses
            caller.refused_at, caller.sent_at = caller.sent_at, math.inf
            return 0 if has_moved else max(1, sat_through)

    def is_only_crowded(self, caller: Caller) -> bool:
        """Whether calls at once have run into a limit of a server that is otherwise working."""
        with _lock:
            now = time.monotonic()
            long_ago = caller.refused_at - _SECONDS_TO_REFUSE
            if any(other.sent_at < long_ago for other in self._callers):
                return True  # it took that request, and is still writing the answer
            crowded_at = now if len(self._callers) > 1 else self._crowded_at
            return now - min(self._answered_at, crowded_at) < LIMIT_WINDOW_SECONDS

    def pause(self, caller: Caller, seconds: float) -> None:
        """Hold every call back. Requests that were refused together make one pause."""
        with _lock:
            self._paused_until = max(self._paused_until, time.monotonic() + seconds)
            if caller.sent_after_pause == self._pauses:
                self._pauses += 1
                self._next_turn = self._paused_until
                if self._has_answered_since_pause:
                    self._gap = min(max(2 * self._gap, _FIRST_GAP_SECONDS), _WIDEST_GAP_SECONDS)
                self._has_answered_since_pause = False
            caller.pauses = self._pauses
