"""A dialog for reading: a request, a step, the memory, a passage, the help."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import Static

from workbench.tui.dialogs.dialog import Dialog
from workbench.tui.widgets.clipboard import copy
from workbench.tui.widgets.drawing import FAINT, Target
from workbench.tui.widgets.item_list import Item, ItemList

FOCUS = Target(part="focus")
"""Marks the item that a page opens on."""


@dataclass(frozen=True)
class Page:
    """One tab. Its items are made when it is opened, and its `text` when it is copied."""

    title: str
    items: Callable[[], Iterable[Item]]
    text: Callable[[], str] | None = None


class PageView(ItemList):
    """Items that the arrow keys scroll."""

    def action_move(self, direction: int) -> None:
        self.scroll_lines(direction)


class Viewer(Dialog[str]):
    """Closes with the key that was pressed, if that is one of `actions`."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right,tab", "turn(1)", "Next page", priority=True),
        Binding("left,shift+tab", "turn(-1)", "Previous page", priority=True),
        Binding("y", "copy", "Copy"),
        Binding("q", "close", "Close"),
    ]

    def __init__(
        self,
        title: str,
        pages: Sequence[Page],
        actions: Mapping[str, str] | None = None,
        page: int = 0,
    ) -> None:
        super().__init__()
        self._title = title
        self._pages = pages
        self._actions = dict(actions or {})
        self.page = min(page, len(pages) - 1)

    def compose(self) -> ComposeResult:
        keys = {"←→": "page"} if len(self._pages) > 1 else {}
        if any(page.text for page in self._pages):
            keys["y"] = "copy"
        with self.frame(self._title, keys | self._actions | {"esc": "close"}):
            if len(self._pages) > 1:
                yield Static(classes="tabs")
            yield PageView()

    def on_mount(self) -> None:
        self.action_open(self.page)

    def on_key(self, event: events.Key) -> None:
        if event.character in self._actions:
            event.stop()
            self.close(event.character)

    def action_turn(self, direction: int) -> None:
        self.action_open((self.page + direction) % len(self._pages))

    def action_open(self, number: int) -> None:
        self.page = number
        document = self.query_one(PageView)
        document.rewind()
        document.show(self._pages[number].items())
        if at := document.find(FOCUS):
            self.call_after_refresh(document.centre, at)
        for tabs in self.query(".tabs").results(Static):
            tabs.auto_links = False
            tabs.update(Content(" ").join(map(self._tab, range(len(self._pages)))))

    def action_copy(self) -> None:
        page = self._pages[self.page]
        if page.text:
            copy(self.app, page.text(), page.title.lower())

    def _tab(self, number: int) -> Content:
        style = "bold reverse $primary" if number == self.page else FAINT
        tab = Content.styled(f" {self._pages[number].title} ", style)
        return tab.stylize(f"@click=screen.open({number})")
