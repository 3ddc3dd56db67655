"""What keeps a call from doing harm: it gets no mask, and does not start twice."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from workbench.core import forks, gate
from workbench.core.errors import ToolError
from workbench.core.jsondata import digest, to_json
from workbench.core.masks import holds_mask
from workbench.core.running import call_user, in_thread
from workbench.core.secrets import PLACEHOLDER

OUTCOME_UNKNOWN = "It may have taken effect, or may still do so. Check before you repeat it."

_lock = forks.Lock()
_left_running: dict[threading.Event, tuple[object, str]] = {}
"""Calls whose callers gave up. Python cannot stop a thread, so they go on."""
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
    finish: Callable[[Any], Any] = lambda result: result,
) -> Any:
    """Call `function`, unless a call with these `arguments` was given up and is still running.

    `finish` gets a sync function's result on that function's thread.
    """
    if any(map(inspect.iscoroutinefunction, (function, type(function).__call__))):
        return await call_user(function, *args, **kwargs)
    call, ended = (function, call_key(arguments)), threading.Event()
    with _lock:
        if call in _left_running.values():
            raise ToolError(
                f"{name} was not started again: an earlier call with the same arguments is still "
                "running, and may take effect.",
                code="still_running",
            )

    def work() -> Any:
        try:
            return finish(function(*args, **kwargs))
        finally:
            with _lock:
                ended.set()
                _left_running.pop(ended, None)

    try:
        result = await in_thread(work)
    except BaseException as error:
        with _lock:
            if not ended.is_set() and not isinstance(error, Exception):
                _left_running[ended] = call
        raise
    return await result if inspect.isawaitable(result) else result
