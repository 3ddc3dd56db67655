"""`capture`: the invocations that a block of code starts."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.core import forks, gate
from workbench.core.events import Event, Started
from workbench.core.payloads import InvocationInput
from workbench.core.steps import StepTree
from workbench.testing.assertions import CapturedInvocation
from workbench.testing.tree import tree_text

if TYPE_CHECKING:
    from workbench.traces.file import Trace


class Capture:
    """The invocations that `capture` has seen so far. Read it inside the block or after it."""

    def __init__(self) -> None:
        self._lock = forks.Lock()
        self._events: list[Event] = []
        self._tree = StepTree()
        self._live: dict[str, gate.OpenStep] = {}
        self._checked: set[str] = set()

    def _hear(self, event: Event) -> None:
        with self._lock:
            if isinstance(event, Started):
                if isinstance(event.input, InvocationInput) and (step := gate.current_step()):
                    self._live[event.step] = step
                elif event.parent not in self._tree.steps:
                    return  # work outside any invocation, such as indexing
            if self._tree.add(event):
                self._events.append(event)

    @property
    def invocations(self) -> list[CapturedInvocation]:
        """The outermost invocations, in start order. Each has the others as its `nested`."""
        return [CapturedInvocation(root, self._live, self._checked) for root in self._tree.roots]

    @property
    def invocation(self) -> CapturedInvocation:
        """The only outermost invocation."""
        __tracebackhide__ = True
        found = self.invocations
        if not found:
            raise AssertionError(
                "No invocation was captured. Call the service inside the block, and read a stream "
                "to its end. For a thread of your own, use capture(all_threads=True)."
            )
        if len(found) > 1:
            trees = "\n".join(map(tree_text, self._tree.roots[:10]))
            raise AssertionError(
                f"{len(found)} invocations were captured, not one. Use .invocations.\n\n{trees}"
            )
        return found[0]

    @property
    def trace(self) -> Trace:
        """All that was captured, as a trace."""
        from workbench.traces.file import Trace

        return Trace.of(self._events[:])

    def save(self, path: str | PathLike[str]) -> Path:
        """Write a trace that `workbench replay` and `replay()` read."""
        __tracebackhide__ = True
        from workbench.traces.file import save_trace

        if not self._events:
            raise AssertionError(f"No invocation was captured, so {path} was not written.")
        save_trace(self.trace, path)
        return Path(path)


@contextmanager
def capture(*, all_threads: bool = False) -> Iterator[Capture]:
    """Capture what the block starts, in its own tasks and in tools on any thread.

    Captures that run side by side see only their own. A thread that you start does not inherit the
    block; `all_threads` captures the whole process instead.
    """
    captured = Capture()
    with gate.listening(captured._hear, all_threads=all_threads):
        yield captured
