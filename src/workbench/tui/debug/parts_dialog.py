"""The dialog in which a held request or reply is edited, one part at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, TypeVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Label

from workbench.core.errors import WorkbenchError
from workbench.core.text import one_line
from workbench.interop.proxy.editable_parts import EditablePart
from workbench.tui.branches.edit_dialog import Lines
from workbench.tui.dialogs.frame import CANCEL, close, frame
from workbench.tui.dialogs.picker import Choices
from workbench.tui.widgets.item_list import Item
from workbench.tui.widgets.lazy_list import Cursor, LazyList
from workbench.tui.widgets.strips import MUTED, Target, clipped

T = TypeVar("T")
_WIDEST_NAME = 30


class PartsDialog(ModalScreen[T | None]):
    """Closes with what `apply` makes of the changed texts, and stays open if that raises."""

    AUTO_FOCUS = "Lines"
    BINDINGS: ClassVar[list[BindingType]] = [
        CANCEL,
        Binding("tab", "turn(1)", priority=True),
        Binding("shift+tab", "turn(-1)", priority=True),
        Binding("ctrl+home", "go_to(0)", priority=True),
        Binding("ctrl+l", "clear", priority=True),
    ]

    def __init__(
        self,
        title: str,
        parts: Sequence[EditablePart],
        first: str,
        apply: Callable[[Mapping[str, str]], T | None],
    ) -> None:
        super().__init__()
        self._title, self._parts, self._apply = title, parts, apply
        self._at = [part.name for part in parts].index(first)
        self._changed: dict[str, str] = {}
        self._loaded = ""
        self._list = Choices()
        self._field = Lines(compact=True, highlight_cursor_line=False)
        self._label, self._fault = Label(classes="name"), Label(classes="fault")

    def compose(self) -> ComposeResult:
        keys = {"enter": "apply", "tab": "next part", "^j": "new line", "^l": "clear"}
        with frame(self._title, keys | {"esc": "cancel"}):
            yield from (self._list, self._label, self._field, self._fault)

    def on_mount(self) -> None:
        self._load()

    def on_resize(self) -> None:
        self._list.styles.height = min(len(self._parts), max(self.size.height // 3, 3))
        self.call_after_refresh(self._show_list)

    def on_lazy_list_chosen(self, event: LazyList.Chosen) -> None:
        self.action_go_to(event.at.entry)

    def on_text_area_changed(self) -> None:
        self._keep()
        self._show_list()

    def action_turn(self, direction: int) -> None:
        self.action_go_to((self._at + direction) % len(self._parts))

    def action_go_to(self, at: int) -> None:
        self._keep()
        self._at = at
        self._load()

    def action_clear(self) -> None:
        self._field.clear()

    def action_submit(self) -> None:
        self._keep()
        try:
            close(self, self._apply(self._changed))
        except WorkbenchError as error:
            self._fault.update(Content(one_line(str(error), 300)))

    def _load(self) -> None:
        part = self._parts[self._at]
        self._field.load_text(self._changed.get(part.name, part.text))
        self._field.placeholder = Content(part.hint)
        self._field.move_cursor(self._field.document.end)
        self._loaded = self._field.text  # not the part's own: the field evens out line endings
        self._label.update(Content(one_line(part.name)))
        self._show_list()

    def _keep(self) -> None:
        if (text := self._field.text) != self._loaded:
            self._changed[self._parts[self._at].name] = self._loaded = text

    def _show_list(self) -> None:
        width = min(max(len(part.name) for part in self._parts), _WIDEST_NAME)
        self._list.show(self._item(part, width) for part in self._parts)
        self._list.select(Cursor(self._at, Target(key=self._parts[self._at].name)))

    def _item(self, part: EditablePart, width: int) -> Item:
        text = self._changed.get(part.name, part.text)
        sign, style = ("✎ ", "yellow") if text != part.text else ("  ", MUTED)
        name = one_line(part.name, width).ljust(width + 2)
        shown = (one_line(text[:400], 200), style) if text else (part.hint, f"italic {MUTED}")
        line = clipped((sign, style), name, shown)
        return Item(line, Target(key=part.name))
