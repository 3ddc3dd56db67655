"""Markdown blocks as lines. HTML stays text; a link shows its address and opens nothing."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.tree import SyntaxTreeNode as Node
from rich.text import Text
from textual.strip import Strip

from workbench.core.text import printable
from workbench.tui.transcript.tables import TableBlock
from workbench.tui.widgets.code import CodeBlock
from workbench.tui.widgets.strips import BLANK, MUTED, Placed, draw, hang

LISTS = ("bullet_list", "ordered_list")
CONTAINERS = (*LISTS, "list_item", "blockquote")
FILLER = "\ufdd0"
"""Counts as a letter for the parser, and is not drawn. Unicode keeps it free for such uses."""
_FILLED = re.compile(f"{FILLER} ?")
_INLINE_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "link": "underline"}
_HEADING_STYLES = {"h1": "bold underline blue", "h2": "bold blue"}
_CITATION = re.compile(r"\[\d{1,4}(?:, ?\d{1,4})*\]")


@cache
def _parser() -> MarkdownIt:
    # Without references, `[1]: notes.md` stays in sight and no block depends on a later one.
    parser = MarkdownIt("commonmark", {"html": False, "maxNesting": 100})
    parser.block.ruler.before("table", "indents", _note_indents)
    return parser.enable(["table", "strikethrough"]).disable("reference")


def _note_indents(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    state.env["indents"][len(state.tokens)] = state.blkIndent, state.sCount[line]
    return False


def parse(source: str) -> list[Node]:
    """Return the top-level blocks, with each item of a list as a block of its own."""
    noted: dict[int, tuple[int, int]] = {}
    tokens = _parser().parse(source, {"indents": noted})
    for index, columns in noted.items():
        tokens[index].meta["indents"] = columns
    blocks = Node(tokens).children
    return [
        unit for block in blocks for unit in (block.children if block.type in LISTS else [block])
    ]


def indents(node: Node) -> tuple[int, int]:
    """Return the columns at which a block's container and the block begin, within any quote."""
    around, own = node.meta["indents"]
    return around, own


def draw_block(node: Node, width: int, without: Sequence[Node] = ()) -> list[Strip]:
    """Each block in `without` is drawn as one empty line."""
    if node in without:
        return [BLANK]
    match node.type:
        case "heading":
            return draw(_inline(node, _HEADING_STYLES.get(node.tag, "bold")), width)
        case "fence" | "code_block" | "table":
            return _lines_with(_growable(node, width), node)
        case "blockquote" | "bullet_list" | "ordered_list" | "list_item":
            return _marked(node, _stack(node.children, inner_width([node], width), without))
        case "hr":
            return draw(Text("─" * width, MUTED), width)
        case _:
            return draw(_inline(node), width)


def inner_width(containers: Iterable[Node], width: int) -> int:
    return max(width - sum(len(_marker(node)) for node in containers), 4)


class GrowingBlock:
    """Code or a table at the end of `path`, which goes on in later parts of the text.

    `margin` is what stands to the left of its first line.
    """

    def __init__(self, path: Sequence[Node], margin: Strip, width: int) -> None:
        self._block = _growable(path[-1], inner_width(path[:-1], width))
        self.add(path[-1])
        below = [BLANK, BLANK]
        for container in reversed(path[:-1]):
            below = _marked(container, below)
        self._placed = Placed(lambda line, first: Strip([*(margin if first else below[1]), *line]))
        self._is_nested = len(path) > 1

    def add(self, part: Node) -> None:
        if isinstance(self._block, CodeBlock):
            self._block.add(_code(part))
        else:
            self._block.add(_rows(part))

    def lines(self, unfinished: Node) -> list[Strip]:
        lines = _lines_with(self._block, unfinished)
        return self._placed.lines(lines) if self._is_nested else lines


def _marker(container: Node) -> str:
    if container.type == "list_item":
        return f"{container.info}. " if container.info else "• "
    return "▎ " if container.type == "blockquote" else ""


def _marked(container: Node, lines: list[Strip]) -> list[Strip]:
    marker = _marker(container)
    if container.type == "blockquote":
        return hang(lines, marker, MUTED, marker)
    return hang(lines, marker, "blue") if marker else lines


def _stack(nodes: Iterable[Node], width: int, without: Sequence[Node]) -> list[Strip]:
    lines: list[Strip] = []
    for node in nodes:
        if lines and node.type not in (*LISTS, "list_item"):
            lines.append(BLANK)
        lines += draw_block(node, width, without)
    return lines or [BLANK]


def _inline(node: Node, style: str = "") -> Text:
    text = Text(style=style, overflow="fold")
    for child in node.children:
        match child.type:
            case "text":
                plain = Text(printable(_FILLED.sub("", child.content)))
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


def _growable(node: Node, width: int) -> CodeBlock | TableBlock:
    if node.type != "table":
        return CodeBlock(next(iter(node.info.split()), ""), width)
    head = node.children[0].children[0].children
    alignments = [str(cell.attrs.get("style", "")).removeprefix("text-align:") for cell in head]
    return TableBlock([_inline(cell.children[0], "bold") for cell in head], alignments, width)


def _lines_with(block: CodeBlock | TableBlock, node: Node) -> list[Strip]:
    return block.lines(_code(node)) if isinstance(block, CodeBlock) else block.lines(_rows(node))


def _code(node: Node) -> str:
    return node.content.removeprefix(f"{FILLER}\n").replace(FILLER, "")


def _rows(table: Node) -> list[list[Text]]:
    rows = [row for body in table.children[1:] for row in body.children]
    return [[_inline(cell.children[0]) for cell in row.children] for row in rows]
