"""Crossing between sync and async code, with the caller's context."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from functools import partial
from typing import Any, Generic, TypeVar

from workbench.core import forks, threads, user_code
from workbench.core.errors import UsageError

T = TypeVar("T")

_CLEAN_UP_SECONDS = 5
_YIELD_SECONDS = 1
_SIGNAL_SECONDS = 0.2
_loop: asyncio.AbstractEventLoop | None = None
_loop_lock = forks.Lock()
_user_loops: dict[asyncio.AbstractEventLoop, bool] = {}
"""Where a command runs the user's async code, each with whether that code is blocking it."""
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
            _loop = _start_loop("workbench")
        return _loop


def _start_loop(name: str) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()

    def run() -> None:
        while True:
            with contextlib.suppress(SystemExit, KeyboardInterrupt):  # its task has it too
                loop.run_forever()

    threading.Thread(target=run, name=name, daemon=True).start()
    return loop


def _loop_for_user() -> asyncio.AbstractEventLoop:
    here = asyncio.get_running_loop()
    if not user_code.has_own_loop or here is not _loop:
        return here
    if all(_user_loops.values()):
        _user_loops[_start_loop("user code")] = False
    return next(loop for loop, is_blocked in _user_loops.items() if not is_blocked)


def _forget_loop() -> None:
    """Its thread does not survive a fork, nor does the caller that a thread was working for."""
    global _loop
    forks.abandon(_loop)
    while _user_loops:
        forks.abandon(_user_loops.popitem()[0])
    _loop = _this_thread.calls = None


forks.reset_in_child(_forget_loop)


def refuse_to_block_background_loop() -> None:
    """Raise where waiting for the background loop would stop that very loop."""
    try:
        running = asyncio.get_running_loop()
    except RuntimeError:
        return
    if running is _loop or running in _user_loops:
        raise UsageError(
            "A sync method was called from async code that another sync call is running, and would "
            "wait forever. Declare the method `async def` and await it, or make the calling tool, "
            "guardrail or hook a plain `def`.",
            code="blocking_call",
        )


class BackgroundTask(Generic[T]):
    """Work on the background loop. `future` settles only once the work has cleaned up."""

    def __init__(
        self, work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop | None = None
    ) -> None:
        self.future: concurrent.futures.Future[T] = concurrent.futures.Future()
        self._loop = loop or background_loop()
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
    """Run blocking code on a free thread, and drop its result if the caller is cancelled.

    A cancel also reaches a sync call of ours that the code is waiting for, or goes on to make.
    A pool would not do: its threads hold up the exit when one hangs, and nested calls exhaust it.
    """
    loop = asyncio.get_running_loop()
    outcome: asyncio.Future[T] = loop.create_future()
    calls = _SyncCalls()

    def settle(setter: Callable[[Any], None], value: object) -> None:
        if not outcome.done():
            setter(value)

    def tell(setter: Callable[[Any], None], value: object) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed meanwhile
            loop.call_soon_threadsafe(settle, setter, value)

    def work() -> Callable[[], None]:
        _this_thread.calls = calls
        result: tuple[Callable[[Any], None], object]
        try:
            result = outcome.set_result, function(*args, **kwargs)
        except (StopIteration, SystemExit) as error:  # neither may pass through a future
            result = outcome.set_exception, RuntimeError(f"The code raised {error!r}.")
        except BaseException as error:
            result = outcome.set_exception, error
        return partial(tell, *result)

    context = contextvars.copy_context()
    context.run(_caller.set, calling_thread())
    threads.start(partial(context.run, work))
    try:
        return await outcome
    except asyncio.CancelledError:
        await calls.cancel()
        raise


async def in_task(work: Awaitable[T], on_end: Callable[[], None] = lambda: None) -> T:
    """Await the user's async code. A cancel gets through, even if that code swallows it."""
    here, ended, is_given_up = asyncio.get_running_loop(), asyncio.Event(), False
    loop = work.get_loop() if asyncio.isfuture(work) else _loop_for_user()

    async def run() -> T:
        try:
            if is_given_up and inspect.iscoroutine(work):  # it had to wait for a blocked loop
                work.close()
                raise asyncio.CancelledError
            return await _without_exit(work)
        finally:
            on_end()

    def tell(_: object) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed meanwhile
            here.call_soon_threadsafe(ended.set)

    task = BackgroundTask(run(), loop)
    task.future.add_done_callback(tell)
    try:
        await ended.wait()
    except asyncio.CancelledError:
        is_given_up = True
        task.cancel()
        if loop in _user_loops:  # until it shows that it is not
            _user_loops[loop] = True
            loop.call_soon_threadsafe(_user_loops.__setitem__, loop, False)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_YIELD_SECONDS):
                await ended.wait()
        raise
    return task.future.result()


async def _without_exit(work: Awaitable[T]) -> T:
    try:
        return await work
    except SystemExit as error:
        raise RuntimeError(f"The code raised {error!r}.") from error


def is_async(function: Callable[..., Any]) -> bool:
    if inspect.iscoroutinefunction(function):
        return True
    return not inspect.isfunction(function) and inspect.iscoroutinefunction(type(function).__call__)


def is_ours(work: object) -> bool:
    frame = getattr(work, "cr_frame", None)
    return frame is not None and frame.f_globals.get("__name__", "").startswith("workbench.")


async def call_user(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's sync or async function without blocking the loop."""
    if is_async(function):
        result = function(*args, **kwargs)
    else:
        result = await in_thread(function, *args, **kwargs)
    if not inspect.isawaitable(result):
        return result
    if not user_code.has_own_loop or is_ours(result):
        return await _without_exit(result)
    return await in_task(result)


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
