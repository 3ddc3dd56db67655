"""Events from any thread, handed to the screen in batches."""

from __future__ import annotations

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from textual.message_pump import MessagePump

if TYPE_CHECKING:
    from workbench.core.events import Event

FRAME_SECONDS = 1 / 12
_TYPING_SECONDS = 0.2
_ECHO_SECONDS = 0.01


class Feed:
    """A listener. The first event after a lull is shown at once; a flood, once a frame."""

    def __init__(self, screen: MessagePump, show: Callable[[list[Event]], None]) -> None:
        self._screen = screen
        self._show = show
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[Event] = deque()
        self._awake = False
        self._typing_until = self._shown_at = 0.0

    def __call__(self, event: Event) -> None:
        self._waiting.append(event)
        if not self._awake:
            self._awake = True
            with contextlib.suppress(RuntimeError):  # the app has ended, and a thread goes on
                self._loop.call_soon_threadsafe(self._frame)

    def give_way_to_typing(self) -> None:
        """Paint just after each key, when the next is furthest away, and not across it."""
        now = self._loop.time()
        self._typing_until = now + _TYPING_SECONDS
        if self._waiting and now - self._shown_at >= FRAME_SECONDS:
            self._loop.call_later(_ECHO_SECONDS, self._screen.call_later, self.flush)

    def flush(self) -> None:
        """Show what has arrived, now. Only the screen's own thread calls this."""
        if batch := [self._waiting.popleft() for _ in range(len(self._waiting))]:
            self._shown_at = self._loop.time()
            self._show(batch)

    def _frame(self) -> None:
        self._awake = False  # before the look, so that an event arriving meanwhile wakes us
        if self._waiting and not self._awake:
            self._awake = True
            if self._loop.time() >= self._typing_until:
                self._screen.call_later(self.flush)
            self._loop.call_later(FRAME_SECONDS, self._frame)
