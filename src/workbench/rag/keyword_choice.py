"""Letting a person who waits for embeddings choose a search by keyword, for one turn."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
_Work: TypeAlias = Callable[[], Coroutine[Any, Any, object]]


class _Offer:
    """One offer serves all the searches of a turn, and stands while any of them waits."""

    def __init__(self, choose: Callable[[], Awaitable[None]]) -> None:
        self.loop = asyncio.get_running_loop()
        self._choose = choose
        self._choice: asyncio.Future[Any] | None = None
        self._waiting = 0

    async def race(self, work: _Work) -> bool:
        choice = self._choice = self._choice or asyncio.ensure_future(self._choose())
        if not choice.done():
            task: asyncio.Future[Any] = asyncio.create_task(work())
            self._waiting += 1
            try:
                await asyncio.wait([task, choice], return_when=asyncio.FIRST_COMPLETED)
            finally:
                self._waiting -= 1
                if not self._waiting and not choice.done():
                    self._choice = None
                    choice.cancel()
                task.cancel()
                await asyncio.wait([task] if self._choice else [task, choice])
            if not task.cancelled() or choice.cancelled():
                task.result()
                return True
        choice.result()
        return False


_offer: ContextVar[_Offer | None] = ContextVar("workbench_keyword_offer", default=None)


async def offering_keywords(choose: Callable[[], Awaitable[None]], turn: Awaitable[T]) -> T:
    """Run `turn`. While it waits for embeddings, `choose` runs, and returns to end that wait."""
    token = _offer.set(_Offer(choose))
    try:
        return await turn
    finally:
        _offer.reset(token)


async def unless_keywords_are_chosen(work: _Work) -> bool:
    """Do `work`, and return True; or stop it once a person chooses keywords, and return False."""
    offer = _offer.get()
    if offer is not None and offer.loop is asyncio.get_running_loop():
        return await offer.race(work)
    await work()
    return True
