"""Markdown blocks as lines. HTML stays text; a link shows its address and opens nothing."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode as Node
from rich import box
from rich.console import JustifyMethod
from rich.table import Table
from rich.text import Text
from textual.strip import Strip

from workbench.core.text import printable
from workbench.tui.widgets.code import CodeBlock
from workbench.tui.widgets.drawing import BLANK, MUTED, draw, hang

LISTS = ("bullet_list", "ordered_list")
_INLINE_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "link": "underline"}
_HEADING_STYLES = {"h1": "bold underline blue", "h2": "bold blue"}
_ALIGNMENTS: dict[object, JustifyMethod] = {
    "text-align:right": "right",
    "text-align:center": "center",
}
_CITATION = re.compile(r"\[\d{1,4}(?:, ?\d{1,4})*\]")


@cache
def _parser() -> MarkdownIt:
    # Without references, `[1]: notes.md` stays in sight and no block depends on a later one.
    parser = MarkdownIt("commonmark", {"html": False})
    return parser.enable(["table", "strikethrough"]).disable("reference")


def parse(source: str) -> list[Node]:
    """Return the top-level blocks, with each item of a list as a block of its own."""
    blocks = Node(_parser().parse(source)).children
    return [
        unit for block in blocks for unit in (block.children if block.type in LISTS else [block])
    ]


def language_of(fence: Node) -> str:
    return next(iter(fence.info.split()), "")


def draw_block(node: Node, width: int) -> list[Strip]:
    match node.type:
        case "heading":
            return draw(_inline(node, _HEADING_STYLES.get(node.tag, "bold")), width)
        case "fence" | "code_block":
            code = CodeBlock(language_of(node), width)
            return code.lines(node.content)
        case "blockquote":
            return hang(_stack(node.children, width - 2), "▎ ", MUTED, "▎ ")
        case "bullet_list" | "ordered_list":
            return _stack(node.children, width)
        case "list_item":
            marker = f"{node.info}. " if node.info else "• "
            return hang(_stack(node.children, width - len(marker)), marker, "blue")
        case "hr":
            return draw(Text("─" * width, MUTED), width)
        case "table":
            return draw(_table(node), width)
        case _:
            return draw(_inline(node), width)


def _stack(nodes: Iterable[Node], width: int) -> list[Strip]:
    lines: list[Strip] = []
    for node in nodes:
        if lines and node.type not in (*LISTS, "list_item"):
            lines.append(BLANK)
        lines += draw_block(node, max(width, 4))
    return lines or [BLANK]


def _inline(node: Node, style: str = "") -> Text:
    text = Text(style=style, overflow="fold")
    for child in node.children:
        match child.type:
            case "text":
                plain = Text(printable(child.content))
                plain.highlight_regex(_CITATION, "magenta")
                text.append_text(plain)
            case "code_inline":
                text.append(printable(child.content), "cyan")
            case "softbreak" | "hardbreak":
                text.append("\n")
            case kind:
                inner = _inline(child, _INLINE_STYLES.get(kind, ""))
                text.append_text(inner)
                address = str(child.attrs.get("href") or child.attrs.get("src") or "")
                if address and address != inner.plain:
                    text.append(f" ({printable(address)})", MUTED)
    return text


def _table(node: Node) -> Table:
    head, *rows = [row for section in node.children for row in section.children]
    table = Table(box=box.ROUNDED, border_style=MUTED, header_style="bold")
    for cell in head.children:
        justify = _ALIGNMENTS.get(cell.attrs.get("style"), "left")
        table.add_column(_inline(cell), justify=justify, overflow="fold")
    for row in rows:
        table.add_row(*map(_inline, row.children))
    return table
