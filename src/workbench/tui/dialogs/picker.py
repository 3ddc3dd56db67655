"""A dialog that picks one of a list, which typing narrows."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen
from textual.widgets import Input

from workbench.core.errors import WorkbenchError
from workbench.core.text import caseless, one_line
from workbench.tui.dialogs.frame import CANCEL, close, frame
from workbench.tui.widgets.item_list import Item, ItemList, hint
from workbench.tui.widgets.lazy_list import Cursor, LazyList
from workbench.tui.widgets.line_field import LineField
from workbench.tui.widgets.strips import MUTED, Excerpt, Target, clipped, spread

_FRAME_ROWS, _MOST_ROWS = 6, 22


@dataclass(frozen=True)
class PickerOption:
    value: str
    label: str = ""
    aside: str = ""
    current: bool = False


Search = Callable[[], Awaitable[Iterable[PickerOption]]]


class Choices(ItemList, can_focus=False):
    CURSOR_NEEDS_FOCUS = False

    def action_move(self, direction: int) -> None:
        """Go by number, so that a key that comes before the first paint is not lost."""
        entry = self.cursor.entry + direction if self.cursor else -1
        if 0 <= entry < len(self.items) and (target := self.items[entry].target):
            self.select(Cursor(entry, target))
        else:
            self.scroll_lines(direction)

    def clicks_to_choose(self, target: Target) -> int:
        return 1


class Picker(ModalScreen[str | None]):
    """`more` adds choices that take time to find. With `other`, what was typed is a choice too."""

    BINDINGS: ClassVar[list[BindingType]] = [
        CANCEL,
        Binding("up", "move(-1)", "Previous"),
        Binding("down", "move(1)", "Next"),
        Binding("pageup", "page(-1)", "Page up"),
        Binding("pagedown", "page(1)", "Page down"),
    ]

    def __init__(
        self,
        title: str,
        choices: Iterable[PickerOption],
        *,
        placeholder: str = "Type to narrow the list",
        more: Sequence[Search] = (),
        other: bool = False,
    ) -> None:
        super().__init__()
        self._title, self._placeholder = title, placeholder
        self._choices = list(choices)
        self._more = more
        self._other = other
        self._footnotes = dict.fromkeys(more, hint("  Asking a server for more…"))

    def compose(self) -> ComposeResult:
        with frame(self._title, {"↑↓": "move", "enter": "choose", "esc": "close"}) as box:
            if not (self._more or self._other):  # the list cannot grow
                box.styles.height = min(max(len(self._choices), 1) + _FRAME_ROWS, _MOST_ROWS)
            yield LineField(placeholder=self._placeholder, compact=True)
            yield Choices()

    def on_mount(self) -> None:
        self._list()
        for search in self._more:
            self.run_worker(self._add(search))

    def on_input_changed(self) -> None:
        self.query_one(Choices).rewind()
        self._list()

    def on_input_submitted(self) -> None:
        if at := self.query_one(Choices).cursor:
            close(self, at.target.key)

    def on_lazy_list_chosen(self, event: LazyList.Chosen) -> None:
        close(self, event.at.target.key)

    def action_move(self, direction: int) -> None:
        self.query_one(Choices).action_move(direction)

    def action_page(self, direction: int) -> None:
        self.query_one(Choices).action_page(direction)

    async def _add(self, search: Search) -> None:
        try:
            found = await search()
            known = {choice.value for choice in self._choices}
            self._choices += [choice for choice in found if choice.value not in known]
            del self._footnotes[search]
        except WorkbenchError as error:
            self._footnotes[search] = Item(Excerpt(str(error), 3, "yellow"))
        self._list()

    def _list(self) -> None:
        typed = self.query_one(Input).value.strip()
        words = caseless(typed).split()
        shown = [
            choice
            for choice in self._choices
            if all(
                word in caseless(f"{choice.value} {choice.label} {choice.aside}") for word in words
            )
        ]
        if self._other and typed and all(choice.value != typed for choice in shown):
            shown.append(PickerOption(typed, aside="as typed"))
        choices = self.query_one(Choices)
        choices.show([*map(_item, shown), *self._footnotes.values()] or [hint("Nothing matches.")])
        if shown and choices.cursor is None:
            choices.select(Cursor(0, Target(key=shown[0].value)))


def _item(choice: PickerOption) -> Item:
    label = one_line(choice.label or choice.value, 200)
    line = clipped(("● " if choice.current else "  ", "green"), label)
    return Item(
        spread(line, clipped((one_line(choice.aside, 50), MUTED))), Target(key=choice.value)
    )
