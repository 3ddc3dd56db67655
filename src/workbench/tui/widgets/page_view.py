"""A list that is read like a page, whose messages fold."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import ClassVar

from textual.binding import Binding, BindingType

from workbench.tui.widgets.item_list import Item, ItemList
from workbench.tui.widgets.strips import Target


class PageView(ItemList):
    """The arrow keys scroll it, or go from one heading that folds to the next."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("f", "fold_all", "Fold all", show=False)]

    def __init__(self, items: Iterable[Item] = (), *, classes: str | None = None) -> None:
        super().__init__(items, classes=classes)
        self._whole = self.items
        self._headings: set[Target] = set()
        self._folded: set[Target] = set()

    @property
    def folds(self) -> bool:
        return bool(self._headings)

    def show(self, items: Iterable[Item]) -> None:
        self._whole, self._headings = [], set()
        for item in items:
            if item.folded:
                self._headings.add(heading := Target(part="fold", key=str(len(self._headings))))
                item = item._replace(target=heading)
            self._whole.append(item)
        super().show(self._shown())

    def rewind(self) -> None:
        self._folded = set()
        super().rewind()

    def action_move(self, direction: int) -> None:
        if self.folds:
            super().action_move(direction)
        else:
            self.scroll_lines(direction)

    def action_choose(self) -> None:
        if self.cursor and self.cursor.target in self._headings:
            self._fold(self._folded ^ {self.cursor.target})
        else:
            super().action_choose()

    def action_fold_all(self) -> None:
        self._fold(set() if self._folded >= self._headings else set(self._headings))

    def clicks_to_choose(self, target: Target) -> int:
        return 1

    def prepare_search(self, pattern: re.Pattern[str]) -> None:
        holding, heading = set(), None
        for item in self._whole if self._folded else ():
            heading = item.target if item.folded else heading
            if item.in_fold and pattern.search(item.text):
                holding.add(heading)
        if holding & self._folded:
            self._fold(self._folded - holding)

    def _fold(self, folded: set[Target]) -> None:
        self._folded = folded
        super().show(self._shown())
        self.select(self.cursor)

    def _shown(self) -> Iterator[Item]:
        hiding = False
        for item in self._whole:
            if item.folded:
                hiding = item.target in self._folded
                yield Item(item.folded, item.target) if hiding else item
            elif not (hiding and item.in_fold):
                yield item
