"""A structured answer that grows while it arrives."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from workbench.services.plan import Plan
from workbench.services.result import Result
from workbench.services.stream import Stream

T = TypeVar("T")
_GROWTH = 1.02  # each reading parses the whole text, so they thin out to keep the time linear


class PartialStream(Stream[T, T]):
    """A running invocation that gives ever fuller values of `T`. The last is the answer.

    Each is a valid `T`: a field that has not come yet has its default. In all else it is like a
    TokenStream.
    """

    def __init__(
        self,
        plan: Plan,
        read: Callable[[str], list[T]],
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        self._read = read
        super().__init__(plan, loop)

    def _feeding(self, plan: Plan) -> Plan:
        return replace(plan, output=replace(plan.output, drafts=self._draft))

    def _accept(self, result: Result[Any]) -> None:
        self._add(result.output)

    def _draft(self) -> Callable[[str], None]:
        pieces: list[str] = []
        length = read_at = 0

        def take(piece: str) -> None:
            nonlocal length, read_at
            pieces.append(piece)
            length += len(piece)
            if length >= read_at * _GROWTH:
                read_at = length
                for value in self._read("".join(pieces)):
                    self._add(value)

        return take

    def _add(self, value: T) -> None:
        if self._items.items[-1:] != [value]:
            self._items.add(value)
