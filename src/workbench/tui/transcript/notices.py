"""What the workbench itself says between turns."""

from __future__ import annotations

from typing import TypeAlias

from rich.table import Table
from rich.text import Text

from workbench.core.errors import WorkbenchError
from workbench.core.secrets import redact_error
from workbench.tui.widgets.item_list import Item
from workbench.tui.widgets.strips import MUTED, foreign

Notice: TypeAlias = tuple[Item, ...]


def remark(words: str) -> Notice:
    return (signed("·", MUTED, foreign(words, MUTED)),)


def problem(words: str) -> Notice:
    return (signed("✗", "bold red", foreign(words, "red")),)


def explanation(error: Exception) -> str:
    """Our own errors name their fix. Any other needs its type to make sense."""
    kind = "" if isinstance(error, WorkbenchError) else f"{type(error).__name__}: "
    return redact_error(f"{kind}{error}")


def signed(sign: str, style: str, text: Text) -> Item:
    row = Table.grid(padding=(0, 1, 0, 0))
    row.add_column(no_wrap=True)
    row.add_column(overflow="fold")
    row.add_row(Text(sign, style), text)
    return Item(row)
