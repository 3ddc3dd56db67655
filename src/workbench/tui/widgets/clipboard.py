"""Copying, through the terminal, so that it also works over SSH."""

from __future__ import annotations

from typing import Any

from textual.app import App

from workbench.core.text import printable
from workbench.view.figures import plural


def copy(app: App[Any], text: str, what: str) -> None:
    app.copy_to_clipboard(printable(text))  # pasted into a terminal, an escape would be live
    app.notify(f"Copied the {what}: {plural(len(text), 'character')}.", timeout=2)
