"""Two checks before a tool runs: no masked key in its arguments, and no same call running."""

from __future__ import annotations

import inspect
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from workbench.core import forks, gate, user_code
from workbench.core.concurrency import in_task, in_thread, is_async, is_ours
from workbench.core.errors import ToolError
from workbench.core.jsondata import digest, to_json
from workbench.core.masks import holds_mask
from workbench.core.secrets import PLACEHOLDER
from workbench.tools.results import drained, drained_async

OUTCOME_UNKNOWN = "It may have taken effect, or may still do so. Check before you repeat it."

_lock = forks.Lock()
_left_running: dict[object, tuple[object, str]] = {}
"""Calls whose callers gave up. A thread cannot be stopped, and a task may refuse, so they go on."""
forks.reset_in_child(_left_running.clear)


def refuse_masks(name: str, arguments: Mapping[str, Any]) -> None:
    if holds_mask(to_json(arguments)):
        raise ToolError(
            f"{name} was not run. Its arguments hold {PLACEHOLDER}, a mask that stands for a "
            "hidden key, and the real value would be lost. Leave that part as it is, or ask the "
            "user to make this change.",
            code="masked_argument",
        )


def call_key(arguments: Mapping[str, Any]) -> str:
    """Return what two calls of one tool share if they are the same call."""
    context = gate.current_context()
    return digest(to_json([context and context.memory_id, arguments]))


async def call_once(
    name: str,
    function: Callable[..., Any],
    arguments: Mapping[str, Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    drains: bool = False,
) -> Any:
    """Call `function`, unless a call with these `arguments` was given up and is still running.

    If it `drains`, a generator is run to its end as part of the call.
    """
    with _lock:
        if _left_running and (function, call_key(arguments)) in _left_running.values():
            raise ToolError(
                f"{name} was not started again: an earlier call with the same arguments is still "
                "running, and may take effect.",
                code="still_running",
            )

    def work(end: Callable[[], None]) -> Any:
        try:
            returned = function(*args, **kwargs)
            return drained(returned) if drains else returned
        finally:
            end()

    if is_awaited := is_async(function):
        result = function(*args, **kwargs)
        if is_ours(result):  # it can be trusted to stop, and hands the user's code on to here
            return await result
    call = (function, call_key(arguments))
    with user_code.collecting_output():
        if not is_awaited:
            with _until_ended(call) as end:
                result = await in_thread(work, end)
        if inspect.isawaitable(result):
            with _until_ended(call) as end:
                result = await in_task(result, end)
        if isinstance(result, AsyncGenerator) and drains:
            with _until_ended(call) as end:
                result = await in_task(drained_async(result), end)
    return result


@contextmanager
def _until_ended(call: tuple[object, str]) -> Iterator[Callable[[], None]]:
    """If the block is given up, `call` counts as running until the yielded function is called."""
    key, has_ended = object(), False

    def end() -> None:
        nonlocal has_ended
        with _lock:
            has_ended = True
            _left_running.pop(key, None)

    try:
        yield end
    except BaseException as error:
        with _lock:
            if not has_ended and not isinstance(error, Exception):
                _left_running[key] = call
        raise
