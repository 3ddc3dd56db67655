"""A line of styled text, as plain data."""

from typing import TypeAlias

from workbench.core.text import printable

Line: TypeAlias = list[tuple[str, str]]
"""Pieces of text, each with a style such as `bold red`. The text is never read as markup."""


def plain_text(line: Line) -> str:
    return "".join(printable(text) for text, _ in line)
