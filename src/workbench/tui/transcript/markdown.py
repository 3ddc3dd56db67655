"""Markdown that arrives in pieces. Only the unfinished block is parsed and drawn again."""

from __future__ import annotations

import re
from itertools import accumulate

from markdown_it.tree import SyntaxTreeNode as Node
from textual.strip import Strip

from workbench.tui.transcript.blocks import draw_block, language_of, parse
from workbench.tui.widgets.code import CodeBlock
from workbench.tui.widgets.drawing import BLANK

_LONG_PARAGRAPH = 1_500
_PARAGRAPH_CUT = re.compile(r"(?:\n|(?<=[.!?]) )(?=[^\W\d_])")
_WORD_CUT = re.compile(r" (?=[^\W\d_])")


class MarkdownStream:
    """The lines of a growing text at one width."""

    def __init__(self, width: int) -> None:
        self.width = width
        self._settled: list[Strip] = []
        self._tail = ""
        self._joins = ""
        """The kind of block that may follow the settled lines with no blank line between."""
        self._code: CodeBlock | None = None
        self._closing_fence = re.compile("")
        self._carriage_return = False

    def add(self, piece: str) -> None:
        if piece:
            whole = piece.removeprefix("\n") if self._carriage_return else piece
            self._carriage_return = piece.endswith("\r")
            self._tail += whole.replace("\r\n", "\n").replace("\r", "\n")

    def lines(self) -> list[Strip]:
        while True:
            if self._code and not self._advance_code(self._code):
                closing = self._closing_fence.match(self._tail + "\n")
                return self._settled + self._code.lines("" if closing else self._tail)
            if (unsettled := self._advance_blocks()) is not None:
                return self._settled + unsettled

    def _advance_code(self, code: CodeBlock) -> bool:
        """Hand whole lines to the open code block, and say whether that has ended."""
        closing = self._closing_fence.search(self._tail)
        end = closing.start() if closing else self._tail.rfind("\n") + 1
        code.add(self._tail[:end])
        self._tail = self._tail[closing.end() if closing else end :]
        if closing:
            self._settled += code.lines()
            self._code, self._joins = None, ""
        return closing is not None

    def _advance_blocks(self) -> list[Strip] | None:
        """Settle what can no longer change and draw the rest. None asks for another pass."""
        source = self._tail.split("\n")
        starts = [0, *accumulate(len(line) + 1 for line in source)]
        blocks = parse(self._tail)
        firsts = [block.map[0] if block.map else 0 for block in blocks]
        tail, joins = self._tail, self._joins
        unsettled: list[Strip] = []
        for index, (block, first) in enumerate(zip(blocks, firsts, strict=True)):
            following = firsts[index + 1] if index + 1 < len(blocks) else None
            gap = [BLANK] if (self._settled or unsettled) and block.type != joins else []
            if following is None and _opens_code(block, source, first):
                self._settled += unsettled + gap
                self._open_code(block)
                self._tail = tail[starts[first + 1] :]
                return None
            if following is None and (cut := _long_paragraph_cut(block, tail, starts[first])):
                head = parse(tail[starts[first] : cut])[0]
                self._settled += unsettled + gap + draw_block(head, self.width)
                self._tail, self._joins = tail[cut:], "paragraph"
                return None
            unsettled += gap + draw_block(block, self.width)
            tight = following is not None and source[following - 1].strip()
            joins = "list_item" if block.type == "list_item" and tight else ""
            # A block's first two lines decide what it is, and so where the one before it ends.
            if following is not None and following + 2 < len(source):
                self._settled += unsettled
                self._tail, self._joins, unsettled = tail[starts[following] :], joins, []
        return unsettled

    def _open_code(self, fence: Node) -> None:
        self._code = CodeBlock(language_of(fence), self.width)
        marks = f"{fence.markup}{fence.markup[0]}*"
        self._closing_fence = re.compile(rf"^ {{0,3}}{marks}[ \t]*\n", re.MULTILINE)


def _opens_code(block: Node, source: list[str], first: int) -> bool:
    return block.type == "fence" and first + 1 < len(source) and not source[first].startswith(" ")


def _long_paragraph_cut(block: Node, text: str, start: int) -> int | None:
    """Return where to break a paragraph that has grown too long to wrap in every frame."""
    if block.type != "paragraph" or len(text) - start < 2 * _LONG_PARAGRAPH:
        return None
    span = start + _LONG_PARAGRAPH, start + 2 * _LONG_PARAGRAPH
    cut = _PARAGRAPH_CUT.search(text, *span) or _WORD_CUT.search(text, *span)
    return cut.end() if cut else None
