"""The dialog that F1 opens."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import TypeAlias

from rich.table import Table
from rich.text import Text

from workbench.tui.dialogs.viewer import Page, Viewer
from workbench.tui.widgets.item_list import Item
from workbench.tui.widgets.items import SPACE, heading

Sections: TypeAlias = Mapping[str, Mapping[str, str]]
"""Under each heading, what each key or command does."""


def help_dialog(**pages: Sections) -> Viewer:
    return Viewer("Help", [Page(name.title(), partial(_items, pages[name])) for name in pages])


def _items(sections: Sections) -> Iterator[Item]:
    width = max(len(key) for keys in sections.values() for key in keys) + 1
    for title, keys in sections.items():
        table = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
        table.add_column(width=width, style="bold")
        for key, what in keys.items():
            table.add_row(Text(key), Text(what))
        yield from (heading(title), Item(table), SPACE)
