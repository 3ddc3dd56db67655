"""A lazy list of Rich renderables."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from rich.console import RenderableType

from workbench.tui.widgets.drawing import Line, Target, draw
from workbench.tui.widgets.lazy_list import Cursor, LazyList


class Item(NamedTuple):
    """Something to show. With a target, the cursor can rest on it."""

    renderable: RenderableType
    target: Target | None = None


class ItemList(LazyList):
    """Shows items, and keeps the cursor on its target when they change."""

    def __init__(
        self, items: Iterable[Item] = (), *, id: str | None = None, classes: str | None = None
    ) -> None:
        super().__init__(id=id, classes=classes)
        self.items = list(items)

    @property
    def entry_count(self) -> int:
        return len(self.items)

    def draw_entry(self, index: int, width: int) -> list[Line]:
        renderable, target = self.items[index]
        return [Line(strip, target) for strip in draw(renderable, width)]

    def show(self, items: Iterable[Item]) -> None:
        self.items = list(items)
        self.cursor = self.find(self.cursor.target) if self.cursor else None
        self.redraw()

    def find(self, target: Target) -> Cursor | None:
        matches = (n for n, item in enumerate(self.items) if item.target == target)
        return next((Cursor(n, target) for n in matches), None)
