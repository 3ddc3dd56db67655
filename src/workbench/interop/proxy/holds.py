"""The calls that wait for the user. The proxy and the screen meet here, each on its own thread."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from workbench.core.chat import ChatResponse
from workbench.core.errors import UsageError
from workbench.core.events import Failure
from workbench.core.jsondata import JsonObject
from workbench.interop.proxy.breakpoints import Breakpoint
from workbench.interop.proxy.reply_edits import ReplyEdit
from workbench.interop.proxy.request_edits import Outgoing, RequestEdit


@dataclass(frozen=True)
class GoOn:
    """`until` is where to hold next, besides the breakpoints."""

    until: Literal["reply", "call"] | None = None


@dataclass(frozen=True)
class AskAgain:
    pass


@dataclass(frozen=True)
class Fail:
    status: int


Decision: TypeAlias = GoOn | AskAgain | Fail | RequestEdit | ReplyEdit


@dataclass(frozen=True, eq=False)
class Hold:
    """One wait of one call. After an edit, the call waits again in a new one."""

    step: str
    reason: str
    outgoing: Outgoing
    outcome: ChatResponse | Failure | None
    """What the program would get. None while the request has not been sent."""
    whole: JsonObject | None = None
    """The reply in its protocol's own words."""
    is_edited: bool = False
    since: float = field(default_factory=time.monotonic)
    decision: Future[Decision] = field(default_factory=Future)

    def decide(self, decision: Decision) -> None:
        with suppress(InvalidStateError):  # a second key, or the program has just given up
            self.decision.set_result(decision)


class Holds:
    """`changed` and `gave_up` are called on any thread."""

    def __init__(self, breakpoints: Iterable[Breakpoint] = ()) -> None:
        self.breakpoints = tuple(dict.fromkeys(breakpoints))
        self.holds_next = False
        self.is_closing = False
        """Whether we are stopping the program, whose calls then end without its giving up."""
        self.met: set[Breakpoint] = set()
        self.edited_answers: set[str] = set()
        """The ids of the answers whose history a server remembers otherwise than the program."""
        self.changed: Callable[[], object] = lambda: None
        self.gave_up: Callable[[str], object] = lambda words: None
        self._waiting: dict[str, Hold] = {}
        self._lock = threading.Lock()

    @property
    def waiting(self) -> list[Hold]:
        """The oldest first."""
        with self._lock:
            return sorted(self._waiting.values(), key=lambda hold: hold.since)

    def toggle(self, point: Breakpoint) -> None:
        others = tuple(other for other in self.breakpoints if other != point)
        self.breakpoints = others if point in self.breakpoints else (*others, point)
        self.changed()

    def reason_for_request(self, outgoing: Outgoing) -> str | None:
        is_next, self.holds_next = self.holds_next, False
        hit = []
        for point in self.breakpoints:
            try:
                hit += [point] * point.holds_request(outgoing.model, outgoing.request)
            except UsageError:  # it may be the very call that the user waits for
                self.met.add(point)
                return f"regex too slow: {point.value}"
        self.met.update(hit)
        return next(map(str, hit), "next call" if is_next else None)

    def reason_for_reply(self, outcome: ChatResponse | Failure) -> str | None:
        hit = [point for point in self.breakpoints if point.holds_reply(outcome)]
        self.met.update(hit)
        return next(map(str, hit), None)

    @property
    def watches_replies(self) -> bool:
        return any(point.is_on_replies for point in self.breakpoints)

    async def wait(self, hold: Hold) -> Decision:
        """The hold stays listed until it is replaced or released, so an edit does not blink."""
        with self._lock:
            self._waiting[hold.step] = hold
        self.changed()
        return await asyncio.wrap_future(hold.decision)

    def release(self, step: str) -> None:
        with self._lock:
            was_waiting = self._waiting.pop(step, None)
        if was_waiting:
            self.changed()
