"""Markdown that arrives in pieces. Only its last few thousand characters are ever read again."""

from __future__ import annotations

from collections.abc import Sequence

from markdown_it.tree import SyntaxTreeNode as Node
from textual.strip import Strip

from workbench.core.secrets import redact
from workbench.tui.transcript import cuts
from workbench.tui.transcript.blocks import FILLER, GrowingBlock, draw_block, parse
from workbench.tui.widgets.strips import BLANK

_MOST_OPEN_LINES = 8


class MarkdownStream:
    """The lines of a growing text at one width."""

    def __init__(self, width: int) -> None:
        self.width = width
        self._settled: list[Strip] = []
        self._tail = ""
        self._joins = False
        """Whether a list item follows the settled lines with no blank line between."""
        self._opener = ""
        """What is read before the tail, to go on with a block that was cut."""
        self._opener_rows = self._leaf_line = 0
        self._growing: GrowingBlock | None = None
        self._carriage_return = False

    def add(self, piece: str) -> None:
        if piece:
            whole = piece.removeprefix("\n") if self._carriage_return else piece
            self._carriage_return = piece.endswith("\r")
            self._tail += whole.replace("\r\n", "\n").replace("\r", "\n").replace(FILLER, "\ufffd")

    def lines(self) -> list[Strip]:
        if len(self._tail) >= cuts.LONG_BLOCK:
            tail, at = redact(self._tail), 0  # half a key would not be known
            while len(tail) - at >= cuts.LONG_BLOCK:
                at += self._take(tail[at : cuts.cut_in(tail, at)])
            self._tail = tail[at:]
        while True:
            source = (self._opener + self._tail).split("\n")
            blocks = parse(self._opener + self._tail)
            finished = _finished(blocks, source)
            self._tail = self._tail[self._settle(blocks, finished, source) :]
            certain = _certain_lines(blocks[-1], source) if blocks else range(0)
            if len(certain) < _MOST_OPEN_LINES + self._opener.count("\n"):
                return self._settled + self._drawn(blocks[finished:], source)
            rest = len("\n".join(source[certain.stop :]))
            self._tail = self._tail[self._take(self._tail[: len(self._tail) - rest]) :]

    def _take(self, text: str) -> int:
        """Settle the blocks that end in `text`, or else cut there. Return the length used up."""
        source, blocks = (self._opener + text).split("\n"), parse(self._opener + text)
        if finished := _finished(blocks, source):
            return self._settle(blocks, finished, source)
        if in_line := bool(source[-1].strip()):
            text = cuts.without_last_row(text, blocks[-1], self.width)
            head = f"{self._opener}{text}\n"
            source, blocks = head.split("\n"), parse(head)
        if blocks:
            self._cut(blocks, source, in_line)
        return len(text)

    def _settle(self, blocks: list[Node], count: int, source: list[str]) -> int:
        """Settle the first `count` blocks, and return how much of the tail they were."""
        if not count:
            return 0
        self._settled += self._drawn(blocks[:count], source)
        self._joins = _is_tight(blocks[count - 1], blocks[count], source)
        length = sum(len(line) + 1 for line in source[: cuts.lines_of(blocks[count]).start])
        used = max(length - len(self._opener), 0)
        self._opener, self._opener_rows, self._growing = self._opener[length:], 0, None
        return used

    def _cut(self, blocks: list[Node], source: list[str], in_line: bool) -> None:
        path = cuts.last_path(blocks[-1])
        leaf = path[-1]
        if not cuts.can_grow(leaf):
            self._settled += self._drawn(blocks, source)
            self._growing = None
        elif self._growing and cuts.lines_of(leaf).start == self._leaf_line:
            self._growing.add(leaf)
        else:
            *above, margin = self._drawn(blocks, source, without=[leaf])
            self._settled += above
            self._growing = GrowingBlock(path, margin, self.width)
        opener = cuts.opener_for(path, source[:-1])
        self._opener, self._leaf_line = opener.lines + opener.lead * in_line, opener.leaf_line
        block = parse(opener.lines)[0]
        self._opener_rows = len(draw_block(block, self.width, [cuts.last_path(block)[-1]]))

    def _drawn(
        self, blocks: list[Node], source: list[str], without: Sequence[Node] = ()
    ) -> list[Strip]:
        lines: list[Strip] = []
        for index, block in enumerate(blocks):
            if index == 0 and self._opener_rows:
                if self._growing:
                    leaf = cuts.block_at(block, self._leaf_line)
                    lines, without = self._growing.lines(leaf), [*without, leaf]
                lines += draw_block(block, self.width, without)[self._opener_rows :]
                continue
            joins = _is_tight(blocks[index - 1], block, source) if index else self._joins
            if (self._settled or lines) and not (joins and block.type == "list_item"):
                lines.append(BLANK)
            lines += draw_block(block, self.width, without)
        return lines


def _finished(blocks: list[Node], source: list[str]) -> int:
    """A block's first two lines decide what it is, and so where the one before it ends."""
    return sum(cuts.lines_of(block).start + 2 < len(source) for block in blocks[1:])


def _is_tight(block: Node, following: Node, source: list[str]) -> bool:
    leaf, line_before = cuts.last_path(block)[-1], source[cuts.lines_of(following).start - 1]
    is_in_code = leaf.type == "fence" and cuts.can_grow(leaf)
    return block.type == "list_item" and (is_in_code or bool(line_before.strip()))


def _certain_lines(block: Node, source: list[str]) -> range:
    """Return the lines of an unfinished block whose sense nothing that follows can change."""
    whole = len(source) - 1
    leaf = cuts.block_at(block, whole - 1)
    start = cuts.lines_of(leaf).start
    goes_by_lines = leaf.type in ("fence", "table") and start + 2 <= whole
    return range(cuts.lines_of(block).start, whole if goes_by_lines else start)
