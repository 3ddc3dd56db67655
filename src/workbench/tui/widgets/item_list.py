"""A lazy list of Rich renderables."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from rich.console import RenderableType
from rich.text import Text

from workbench.tui.widgets.lazy_list import Cursor, LazyList
from workbench.tui.widgets.strips import MUTED, Line, Target, draw


class Item(NamedTuple):
    """Something to show. With a target, the cursor can rest on it."""

    renderable: RenderableType
    target: Target | None = None
    text: str = ""
    """All of a long item's words, so that a search need not draw it."""
    folded: RenderableType | None = None
    """For a heading that folds the `in_fold` items after it: how it looks then."""
    in_fold: bool = False


class Deferred:
    """A renderable that is made only if it comes into view."""

    def __init__(self, make: Callable[..., RenderableType], *arguments: object) -> None:
        self._make, self._arguments = make, arguments

    def __rich__(self) -> RenderableType:
        return self._make(*self._arguments)


def hint(words: str) -> Item:
    return Item(Text(words, f"italic {MUTED}"))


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
        item = self.items[index]
        return [Line(strip, item.target) for strip in draw(item.renderable, width)]

    def entry_texts(self, index: int) -> list[tuple[Target | None, str]] | None:
        return [(None, text)] if (text := self.items[index].text) else None

    def show(self, items: Iterable[Item]) -> None:
        self.items = list(items)
        self.cursor = self.find(self.cursor.target) if self.cursor else None
        self.redraw()

    def find(self, target: Target) -> Cursor | None:
        matches = (n for n, item in enumerate(self.items) if item.target == target)
        return next((Cursor(n, target) for n in matches), None)
