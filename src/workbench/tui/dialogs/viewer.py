"""A dialog for reading: a request, a step, the memory, a passage, the help."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Static

from workbench.tui.dialogs.frame import CANCEL, close, frame, key_hints
from workbench.tui.widgets.clipboard import copy
from workbench.tui.widgets.find_bar import FindBar
from workbench.tui.widgets.item_list import Item
from workbench.tui.widgets.page_view import PageView
from workbench.tui.widgets.strips import FAINT, Target

FOCUS = Target(part="focus")
"""Marks the item that a page opens on."""


@dataclass(frozen=True)
class Page:
    """One tab. Its items are made when it is opened, and its `text` when it is copied."""

    title: str
    items: Callable[[], Iterable[Item]]
    text: Callable[[], str] | None = None


class Viewer(ModalScreen[str | None]):
    """Closes with the key that was pressed, if that is one of `actions`."""

    AUTO_FOCUS = "PageView"
    BINDINGS: ClassVar[list[BindingType]] = [
        CANCEL,
        Binding("right,tab", "turn(1)", "Next page", priority=True),
        Binding("left,shift+tab", "turn(-1)", "Previous page", priority=True),
        Binding("y", "copy", "Copy"),
        Binding("slash,ctrl+f", "find", "Find"),
        Binding("q", "app.close_dialog", "Close"),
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
        with frame(self._title, {}):
            if len(self._pages) > 1:
                yield Static(classes="tabs")
            yield (page := PageView())
            yield FindBar(page)

    def on_mount(self) -> None:
        self.action_open(self.page)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "turn" or not self.query_one(FindBar).display  # ← and → are the field's

    def action_find(self) -> None:
        self.query_one(FindBar).open()

    def on_key(self, event: events.Key) -> None:
        if event.character in self._actions and isinstance(self.focused, PageView):
            event.stop()
            close(self, event.character)

    def action_turn(self, direction: int) -> None:
        self.action_open((self.page + direction) % len(self._pages))

    def action_open(self, number: int) -> None:
        self.page = number
        document = self.query_one(PageView)
        document.rewind()
        document.show(self._pages[number].items())
        if at := document.find(FOCUS):
            self.call_after_refresh(document.centre, at)
        keys = {"←→": "page"} if len(self._pages) > 1 else {}
        keys |= {"/": "find"} | ({"enter": "fold", "f": "all"} if document.folds else {})
        keys |= {"y": "copy"} if self._pages[number].text else {}
        self.query_one(".dialog").border_subtitle = key_hints(
            keys | self._actions | {"esc": "close"}
        )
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
