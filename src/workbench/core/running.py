"""Crossing between sync and async code, with the caller's context."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, Generic, TypeVar

from workbench.core import forks
from workbench.core.errors import UsageError

T = TypeVar("T")

_CLEAN_UP_SECONDS = 5
_SIGNAL_SECONDS = 0.2
_loop: asyncio.AbstractEventLoop | None = None
_loop_lock = forks.Lock()
_this_thread = threading.local()
_caller: contextvars.ContextVar[int] = contextvars.ContextVar("workbench.caller")
_blocked: contextvars.ContextVar[list[asyncio.AbstractEventLoop]] = contextvars.ContextVar(
    "workbench.blocked"
)


def blocked_loop() -> asyncio.AbstractEventLoop | None:
    """Return the event loop that stands still until this work ends, as in a notebook's cell."""
    return next(iter(_blocked.get([])), None)


def calling_thread() -> int:
    """Return the id of the thread whose work this is, also when the background loop does it."""
    return _caller.get(threading.get_ident())


def background_loop() -> asyncio.AbstractEventLoop:
    """Return the one loop that does the work of all sync calls."""
    global _loop
    with _loop_lock:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            threading.Thread(target=_loop.run_forever, name="workbench", daemon=True).start()
        return _loop


def _forget_loop() -> None:
    """Its thread does not survive a fork, nor does the caller that a thread was working for."""
    global _loop
    forks.abandon(_loop)
    _loop = _this_thread.calls = None


forks.reset_in_child(_forget_loop)


def refuse_to_block_background_loop() -> None:
    """Raise where waiting for the background loop would stop that very loop."""
    try:
        running = asyncio.get_running_loop()
    except RuntimeError:
        return
    if running is _loop:
        raise UsageError(
            "A sync method was called from async code that another sync call is running, and would "
            "wait forever. Declare the method `async def` and await it, or make the calling tool, "
            "guardrail or hook a plain `def`.",
            code="blocking_call",
        )


class BackgroundTask(Generic[T]):
    """Work on the background loop. `future` settles only once the work has cleaned up."""

    def __init__(self, work: Coroutine[Any, Any, T]) -> None:
        self.future: concurrent.futures.Future[T] = concurrent.futures.Future()
        self._loop = background_loop()
        context = contextvars.copy_context()
        context.run(_caller.set, calling_thread())
        self._loop.call_soon_threadsafe(self._start, work, context=context)

    def cancel(self) -> None:
        # One more turn of the loop lets the task start, so that its cancellation is recorded.
        self._loop.call_soon_threadsafe(lambda: self._loop.call_soon(self._task.cancel))

    def _start(self, work: Coroutine[Any, Any, T]) -> None:
        self._task = self._loop.create_task(self._settle(work))

    async def _settle(self, work: Coroutine[Any, Any, T]) -> None:
        try:
            self.future.set_result(await work)
        except BaseException as error:  # even SystemExit belongs to the caller, not to the loop
            self.future.set_exception(error)


class _SyncCalls:
    """The sync calls of one thread of `in_thread`, which end when its caller is cancelled."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: BackgroundTask[Any] | None = None
        self._cancelled = False

    def start(self, work: Coroutine[Any, Any, T]) -> BackgroundTask[T]:
        with self._lock:
            if self._cancelled:
                work.close()
                raise asyncio.CancelledError
            self._latest = BackgroundTask(work)
            return self._latest

    async def cancel(self) -> None:
        with self._lock:
            self._cancelled = True
        if self._latest and not self._latest.future.done():
            self._latest.cancel()
            ended = asyncio.wrap_future(self._latest.future)
            ended.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
            await asyncio.wait([ended], timeout=_CLEAN_UP_SECONDS)


def run_sync(work: Coroutine[Any, Any, T]) -> T:
    """Run `work` on the background loop and wait for it. Ctrl+C cancels it."""
    try:
        refuse_to_block_background_loop()
    except UsageError:
        work.close()
        raise
    calls: _SyncCalls | None = getattr(_this_thread, "calls", None)
    context, blocked = contextvars.copy_context(), []
    with contextlib.suppress(RuntimeError):
        blocked.append(asyncio.get_running_loop())
        context.run(_blocked.set, blocked)
    task = context.run(lambda: calls.start(work) if calls else BackgroundTask(work))
    try:
        while not task.future.done():
            # A signal that reaches another thread does not end a wait, so the waits are short.
            with contextlib.suppress(TimeoutError):
                task.future.exception(_SIGNAL_SECONDS)
        return task.future.result()
    except KeyboardInterrupt:
        task.cancel()
        concurrent.futures.wait([task.future], _CLEAN_UP_SECONDS)
        raise
    finally:
        blocked.clear()  # a task that the work started may outlive it


async def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Run blocking code on a thread of its own, and drop its result if the caller is cancelled.

    A cancel also reaches a sync call of ours that the code is waiting for, or goes on to make.
    A pool would not do: its threads hold up the exit when one hangs, and nested calls exhaust it.
    """
    loop = asyncio.get_running_loop()
    outcome: asyncio.Future[T] = loop.create_future()
    calls = _SyncCalls()

    def settle(setter: Callable[[Any], None], value: object) -> None:
        if not outcome.done():
            setter(value)

    def work() -> None:
        _this_thread.calls = calls
        result: tuple[Callable[[Any], None], object]
        try:
            result = outcome.set_result, function(*args, **kwargs)
        except (StopIteration, SystemExit) as error:  # neither may pass through a future
            result = outcome.set_exception, RuntimeError(f"The code raised {error!r}.")
        except BaseException as error:
            result = outcome.set_exception, error
        with contextlib.suppress(RuntimeError):  # the loop has closed meanwhile
            loop.call_soon_threadsafe(settle, *result)

    context = contextvars.copy_context()
    context.run(_caller.set, calling_thread())
    threading.Thread(target=context.run, args=(work,), daemon=True).start()
    try:
        return await outcome
    except asyncio.CancelledError:
        await calls.cancel()
        raise


async def call_user(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's sync or async function without blocking the loop."""
    if inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    ):
        return await function(*args, **kwargs)
    result = await in_thread(function, *args, **kwargs)
    return await result if inspect.isawaitable(result) else result


async def all_of(work: Iterable[Awaitable[T]]) -> list[T]:
    """Await all concurrently, in order. The first error cancels the rest and is raised as it is."""
    tasks = [asyncio.ensure_future(item) for item in work]
    try:
        return list(await asyncio.gather(*tasks))
    except BaseException:
        for task in tasks:
            if not task.cancelling():  # a second cancel would break off its clean-up
                task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise
