"""The queue in which calls on one memory wait, whatever thread or event loop they come from."""

from __future__ import annotations

import asyncio
import concurrent.futures
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import islice

from workbench.core import forks, gate
from workbench.core.concurrency import blocked_loop
from workbench.core.errors import UsageError

_LONGEST_WAIT_SECONDS = 600  # processes cannot see that they wait for each other
_LONGEST_POLL_SECONDS = 0.1
_WAITING = "Waiting for another process's turn in this conversation"


@dataclass(eq=False)
class _Place:
    step: gate.OpenStep | None
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    reached: concurrent.futures.Future[None] = field(default_factory=concurrent.futures.Future)


_lock = forks.Lock()
# One line for each memory, and one more inside each call that holds it, for its nested calls.
_lines: dict[tuple[Hashable, _Place | None], deque[_Place]] = {}
forks.reset_in_child(_lines.clear)  # the calls that were in line go on in the parent alone


@asynccontextmanager
async def turn_on(memory: Hashable) -> AsyncIterator[None]:
    """Hold `memory` for the current step, after the calls that asked for it earlier."""
    place = _Place(gate.current_step())
    with _lock:
        name = memory, _enclosing_holder(memory, place.step)
        line = _lines.setdefault(name, deque())
        if line and _waits_for(line[0], _ancestors(place.step)):
            raise UsageError(
                "Two calls each hold a memory that the other's nested call needs, and would wait "
                "forever. Give the nested calls a memory id of their own.",
                code="deadlock",
            )
        if (blocked := blocked_loop()) and any(ahead.loop is blocked for ahead in line):
            raise UsageError(
                "This sync call stops the event loop on which an earlier call is using the same "
                "memory, and would wait forever. Await that call first, or make this one async.",
                code="blocking_call",
            )
        line.append(place)
        must_wait = len(line) > 1
    try:
        if must_wait:
            await asyncio.shield(asyncio.wrap_future(place.reached))
        yield
    finally:
        with _lock:
            was_first = line[0] is place
            line.remove(place)
            if _lines.get(name) is not line:
                pass  # this is a forked child, and the line was its parent's
            elif not line:
                del _lines[name]
            elif was_first:
                line[0].reached.set_result(None)


async def wait_for_other_processes(hold: Callable[[], Awaitable[bool]]) -> None:
    """Try `hold` until it succeeds. Neither a thread nor a connection is kept meanwhile."""
    began, delay, is_shown = time.monotonic(), 0.005, False
    try:
        while not await hold():
            waited = time.monotonic() - began
            if waited > _LONGEST_WAIT_SECONDS:
                raise UsageError(
                    f"Another process has been running this conversation for {waited:.0f} seconds. "
                    "Try again when its turn has ended.",
                    code="conversation_busy",
                )
            if waited > 1 and not is_shown:
                is_shown = True
                gate.report_progress(_WAITING, 0, None)
            await asyncio.sleep(delay)
            delay = min(delay * 2, _LONGEST_POLL_SECONDS)
    finally:
        if is_shown:
            gate.report_progress(_WAITING, 1, 1)


def _enclosing_holder(memory: Hashable, step: gate.OpenStep | None) -> _Place | None:
    """Return the innermost call that holds `memory` and, through its tools, started `step`."""
    ancestors, holder = _ancestors(step), None
    while (line := _lines.get((memory, holder))) and line[0].step in ancestors:
        holder = line[0]
    return holder


def _ancestors(step: gate.OpenStep | None) -> set[gate.OpenStep]:
    ancestors = set()
    while step := step and step.parent:
        ancestors.add(step)
    return ancestors


def _waits_for(holder: _Place, steps: set[gate.OpenStep]) -> bool:
    """Say whether `holder` is one of `steps`, or has a nested call that queues behind one."""
    if not steps or holder.step in steps:
        return bool(steps)
    blocked = (
        line[0]
        for line in _lines.values()
        if any(holder.step in _ancestors(place.step) for place in islice(line, 1, None))
    )
    return any(_waits_for(other, steps) for other in blocked)
