"""An answer that arrives in pieces."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Generic, Self, TypeAlias, TypeVar

from workbench.core import forks
from workbench.core.concurrency import background_loop
from workbench.core.errors import UsageError, WorkbenchError
from workbench.core.events import Event, Listener
from workbench.core.invocation import Invocation
from workbench.services.pipeline import invoke
from workbench.services.plan import Plan
from workbench.services.result import Result

T = TypeVar("T")
R = TypeVar("R")
StreamedRun: TypeAlias = Callable[[Callable[[T], None], Listener], Awaitable[Result[Any]]]
"""Runs an invocation, given what takes its items and what hears its events."""
_Work: TypeAlias = Callable[[], Awaitable[Result[Any]]]
_Waiter: TypeAlias = "asyncio.Future[None] | concurrent.futures.Future[None]"
_running: set[asyncio.Task[None]] = set()  # a loop keeps only weak references to its tasks


class _Feed(Generic[T]):
    """A growing list that any number of threads and tasks may follow.

    It needs no lock, since a reader asks to be woken before it looks for news a last time.
    """

    def __init__(self) -> None:
        self.items: list[T] = []
        self.closed = False
        self._waiters: deque[_Waiter] = deque()

    def add(self, item: T) -> None:
        self.items.append(item)
        if self._waiters:
            self._wake()

    def close(self) -> None:
        self.closed = True
        self._wake()

    def must_wait(self, seen: int, waiter: _Waiter) -> bool:
        """Have `waiter` settled at the next news. Return False if there is news already."""
        self._waiters.append(waiter)
        return not self.closed and len(self.items) == seen

    def close_unheard(self) -> None:
        """Close it without waking anybody: in a forked child, the waiters are the parent's."""
        self.closed = True
        self._waiters.clear()

    def _wake(self) -> None:
        for _ in range(len(self._waiters)):
            try:
                waiter = self._waiters.popleft()
            except IndexError:  # another thread has woken the rest
                return
            if isinstance(waiter, asyncio.Future) and waiter.get_loop() is not _running_loop():
                with contextlib.suppress(RuntimeError):  # the loop has closed
                    waiter.get_loop().call_soon_threadsafe(_settle, waiter)
            else:
                _settle(waiter)


def _settle(waiter: _Waiter) -> None:
    if not waiter.done():
        waiter.set_result(None)


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


class Following(Generic[T]):
    """Iterates, with `for` or `async for`, from the start. It ends with the stream's error."""

    def __init__(self, feed: _Feed[T], stream: Stream[Any, Any]) -> None:
        self._feed = feed
        self._stream = stream

    def __iter__(self) -> Iterator[T]:
        feed, seen = self._feed, 0
        while not feed.closed or seen < len(feed.items):
            if seen == len(feed.items):
                news: concurrent.futures.Future[None] = concurrent.futures.Future()
                if feed.must_wait(seen, news):
                    self._stream._wait_for(news)
            fresh = feed.items[seen:]
            seen += len(fresh)
            yield from fresh
        self._stream._raise_failure()

    async def __aiter__(self) -> AsyncIterator[T]:
        feed, seen = self._feed, 0
        while not feed.closed or seen < len(feed.items):
            if seen == len(feed.items):
                news = asyncio.get_running_loop().create_future()
                if feed.must_wait(seen, news):
                    await news
            for item in feed.items[seen:]:
                seen += 1
                yield item
        self._stream._raise_failure()


class Stream(Generic[T, R]):
    """A running invocation that gives items of `T` on its way to a Result of `R`."""

    def __init__(
        self, run: Plan | StreamedRun[T], loop: asyncio.AbstractEventLoop | None = None
    ) -> None:
        self._items: _Feed[T] = _Feed()
        self._events: _Feed[Event] = _Feed()
        self._ended: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._ended.set_running_or_notify_cancel()
        self._result: Result[R] | None = None
        self._error: BaseException | None = None
        self._loop = loop or background_loop()
        if isinstance(run, Plan):
            plan = replace(self._feeding(run), listeners=(*run.listeners, self._events.add))
            work: _Work = partial(invoke, plan)
        else:
            work = partial(run, self._items.add, self._events.add)
        forks.reset_in_child(self._leave_to_parent)
        self._loop.call_soon_threadsafe(self._start, work)  # this copies the caller's context

    def _feeding(self, plan: Plan) -> Plan:
        """Return the plan, set up to add this stream's items."""
        raise NotImplementedError

    def _accept(self, result: Result[Any]) -> None:
        """Add what is known only at the end."""

    def __iter__(self) -> Iterator[T]:
        return iter(Following(self._items, self))

    def __aiter__(self) -> AsyncIterator[T]:
        return aiter(Following(self._items, self))

    def events(self) -> Following[Event]:
        """Follow every event. Unlike the text, these include attempts that were rejected."""
        return Following(self._events, self)

    @property
    def done(self) -> bool:
        """Whether the invocation has ended."""
        return self._ended.done()

    def result(self, timeout: float | None = None) -> Result[R]:
        """Wait for the end. Raises the invocation's error, or one with the code `cancelled`."""
        self._wait_for(self._ended, timeout)
        self._raise_failure()
        if self._result is None:
            error = WorkbenchError("The stream was cancelled before it ended.", code="cancelled")
            if self._events.items:
                error.invocation = Invocation.following(self._events.items)
            raise error
        return self._result

    def __await__(self) -> Generator[Any, None, Result[R]]:
        try:
            yield from asyncio.wrap_future(self._ended).__await__()
        except asyncio.CancelledError:
            self.cancel()
            raise
        return self.result()

    def cancel(self) -> None:
        """Stop the invocation and close its connection. Iteration then ends without an error."""
        # One more turn of the loop lets the task start, so that its cancellation is recorded.
        self._soon(lambda: self._loop.call_soon(self._cancel_once))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.cancel()
        if not self._is_on_own_loop():
            self._ended.result()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        self.cancel()
        await asyncio.wrap_future(self._ended)

    def _soon(self, action: Callable[[], object]) -> None:
        if not self.done:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(action)

    def _cancel_once(self) -> None:
        if not self._task.cancelling():  # a second one would break off the clean-up
            self._task.cancel()

    def _start(self, work: _Work) -> None:
        self._task = self._loop.create_task(self._run(work))
        _running.add(self._task)
        self._task.add_done_callback(self._finish)

    async def _run(self, work: _Work) -> None:
        try:
            self._result = await work()
            self._accept(self._result)
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # even SystemExit belongs to the reader, not to the loop
            self._error = error

    def _finish(self, task: asyncio.Task[None]) -> None:
        _running.discard(task)
        self._ended.set_result(None)
        self._items.close()
        self._events.close()

    def _leave_to_parent(self) -> None:
        """Its task does not run in a forked child, where a reader would wait for ever."""
        if self._result is None and self._error is None and not self._events.closed:
            self._error = UsageError(
                "This stream began before the process forked, and goes on only in the parent. "
                "Read it there, or make the call again.",
                code="forked",
            )
        self._ended = concurrent.futures.Future()
        self._ended.set_result(None)
        self._items.close_unheard()
        self._events.close_unheard()

    def _raise_failure(self) -> None:
        if self._error is not None:
            raise self._error

    def _is_on_own_loop(self) -> bool:
        return _running_loop() is self._loop

    def _wait_for(
        self, change: concurrent.futures.Future[None], timeout: float | None = None
    ) -> None:
        if not change.done() and self._is_on_own_loop():
            raise UsageError(
                "Waiting here would stop the event loop that runs the stream. "
                "Use `async for` and `await stream`.",
                code="blocking_call",
            )
        try:
            change.result(timeout)
        except KeyboardInterrupt:
            self.cancel()
            raise


class TokenStream(Stream[str, str]):
    """A running invocation. It goes on to its end whether or not anybody reads it.

    `for` and `async for` give its text. `result()` or `await` gives its Result. Leaving a `with`
    block around it cancels it, if it has not ended.
    """

    def _feeding(self, plan: Plan) -> Plan:
        return replace(plan, on_text=self._items.add)


class TextIterator(TokenStream):
    """What a method returns as an `Iterator[str]` or an `AsyncIterator[str]`. It is read once."""

    def __init__(self, plan: Plan, loop: asyncio.AbstractEventLoop | None = None) -> None:
        super().__init__(plan, loop)
        self._pieces, self._async_pieces = super().__iter__(), super().__aiter__()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        return next(self._pieces)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        return await anext(self._async_pieces)
