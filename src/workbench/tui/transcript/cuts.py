"""Cutting a long Markdown block in two, so that its beginning need not be read again.

The rest is read after an opener: a few made-up lines that put the parser back inside the same
quotes, list items, code block, table or paragraph. The opener itself is never shown.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from markdown_it.tree import SyntaxTreeNode as Node

from workbench.tui.transcript.blocks import CONTAINERS, FILLER, draw_block, indents, inner_width
from workbench.tui.transcript.inline_spans import LONGEST_SPAN, MASK, masked

_EARLIEST_LINE_CUT, _EARLIEST_CUT, _LATEST_CUT = 500, 900, 2_000
LONG_BLOCK = _LATEST_CUT + LONGEST_SPAN  # a span that begins before a cut has ended by then
_MOST_BLANK_LINES = 20
_CUTS = (
    # A line of dashes may make a heading or a table of the line above it.
    (re.compile(r".*\n(?![ >|:]*[-=][ |:=-]*\n)", re.DOTALL), _EARLIEST_LINE_CUT),
    (re.compile(r".*\n", re.DOTALL), _EARLIEST_LINE_CUT),
    (re.compile(r".*[.!?] (?=[^\W\d_])", re.DOTALL), _EARLIEST_CUT),
    (re.compile(r".* (?=\S)", re.DOTALL), _EARLIEST_CUT),
    (re.compile(f".*[^{MASK}]", re.DOTALL), _EARLIEST_CUT),
)
_MARKS = "*_~`[]()<>\\!"
_WITHOUT_MARKS = str.maketrans("", "", f"{_MARKS} \t")
_CELL_END = re.compile(r"(?<!\\)\|")


class Opener(NamedTuple):
    lines: str
    leaf_line: int
    """The line at which the innermost block begins."""
    lead: str
    """What goes before the rest of a line that was cut in the middle."""


def cut_in(text: str, start: int) -> int:
    """Return where to cut a block that begins at `start`: after a line, a sentence or a word."""
    outside = masked(text[start : start + LONG_BLOCK])
    found = (cut.match(outside, least, _LATEST_CUT) for cut, least in _CUTS)
    return start + next((match.end() for match in found if match), _LATEST_CUT)


def without_last_row(text: str, block: Node, width: int) -> str:
    """Return `text`, in which `block` ends, up to a screen row: a cut there leaves no seam."""
    path = last_path(block)
    rows = draw_block(path[-1], inner_width(path[:-1], width))
    line = text.rpartition("\n")[2].rstrip(" ")
    if path[-1].type in ("fence", "code_block") and len(rows) > 2:
        row = rows[-2].text[1:].rstrip()
        if row and line.endswith(row) and 2 * len(row) < len(line):
            return text.rstrip(" ").removesuffix(row)
    elif path[-1].type == "paragraph":
        outside, at = masked(text), len(text)
        earliest = len(text.rstrip(" ")) - len(line) // 2
        for strip in reversed(rows):
            at = _row_start(text, at, strip.text)
            if at <= earliest:
                break
            if outside[at - 1] != MASK:
                return text[:at]
    return text


def _row_start(source: str, end: int, row: str) -> int:
    """Count back over what `row` shows. The source has marks besides."""
    at, left = end, len(row.translate(_WITHOUT_MARKS))
    while left and at:
        at -= 1
        left -= len(source[at].translate(_WITHOUT_MARKS))
    before = source[:at].rstrip(_MARKS)
    return len(before) if before.endswith(" ") else at


def last_path(block: Node) -> list[Node]:
    """Return the blocks, each within the one before, in which `block` ends."""
    path = [block]
    while path[-1].type in CONTAINERS and path[-1].children:
        path.append(path[-1].children[-1])
    return path


def block_at(block: Node, line: int) -> Node:
    """Return the innermost block that holds a line."""
    inner = reversed(block.children) if block.type in CONTAINERS else ()
    child = next((child for child in inner if lines_of(child).start <= line), None)
    return block_at(child, line) if child else block


def lines_of(block: Node) -> range:
    return range(*block.map) if block.map else range(0)


def can_grow(leaf: Node) -> bool:
    """Whether this is code or a table that the next line may belong to."""
    if leaf.type == "fence":
        return len(lines_of(leaf)) < leaf.content.count("\n") + 2
    return leaf.type in ("table", "code_block")


def opener_for(path: Sequence[Node], source: Sequence[str]) -> Opener:
    """`source` is the whole lines before the cut, and `path` the blocks in which they end."""
    lines: list[str] = []
    prefix, indent = "", 0
    for node in path:
        if node.type == "blockquote":
            prefix, indent = f"{prefix}> ", 0
        elif node.type == "list_item":
            marker = node.info + node.markup
            size = indents(node.children[0])[0] - indent if node.children else len(marker) + 1
            lines.append(f"{prefix}{marker.ljust(min(size, len(marker) + 4)):>{size}}# {FILLER}")
            prefix, indent = prefix + " " * size, indent + size
    leaf = path[-1]
    leaf_line, (own, lead) = len(lines), _leaf_opener(leaf, source[-1])
    lines += (prefix + line for line in own)
    end = lines_of(leaf).start + 1 if leaf.type in CONTAINERS else lines_of(leaf).stop
    blanks = [line.rstrip() for line in source[end:]]  # they may have ended some of the blocks
    lines += blanks if len(blanks) <= _MOST_BLANK_LINES else dict.fromkeys(blanks)
    # Right after a letter, some marks would not open a span.
    space = "" if leaf.type in ("fence", "code_block") else " "
    return Opener("\n".join(lines) + "\n", leaf_line, prefix + lead + FILLER + space)


def _leaf_opener(leaf: Node, last_line: str) -> tuple[list[str], str]:
    match leaf.type:
        case "paragraph":
            return [FILLER], ""
        case "fence" if can_grow(leaf):
            around, own = indents(leaf)
            return [" " * (own - around) + leaf.markup], " " * (own - around)
        case "code_block":
            return [f"    {FILLER}"], "    "
        case "table":
            columns = len(leaf.children[0].children[0].children)
            ended = len(_CELL_END.findall(last_line.lstrip("> \t").removeprefix("|")))
            lead = "|" * min(ended + 1, columns)
            return [f"|{FILLER}" * columns + "|", "|-" * columns + "|"], lead
        case "heading" if leaf.markup.startswith("#"):
            return [f"# {FILLER}"], f"{leaf.markup} "
        case _:
            return [f"# {FILLER}"], ""
