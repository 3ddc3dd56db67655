"""The text that a browser shows of an HTML page."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING, TypeAlias

from workbench.rag.documents.blocks import (
    Block,
    ListEntry,
    TableCell,
    Title,
    flat_text,
    numeral,
    raised,
    table_blocks,
)
from workbench.storage.files import decode_document

if TYPE_CHECKING:
    from selectolax.lexbor import LexborNode

_Children: TypeAlias = "Iterator[LexborNode]"

_UNSEEN = re.compile(
    r"head|title|script|style|template|nav|svg|iframe|noframes|noembed|datalist|rp|rt|audio|video"
    r"|annotation|annotation-xml"
)
_BLOCK = re.compile(
    r"address|article|aside|blockquote|body|caption|center|dd|details|dialog|div|dl|dt|fieldset"
    r"|figcaption|figure|footer|form|header|hgroup|hr|legend|main|option|p|section|summary|textarea"
)
_HIDING_STYLE = re.compile(r"(?:^|;)\s*(?:display\s*:\s*none|visibility\s*:\s*hidden)", re.I)
_SELF_CLOSED = re.compile(r"<(?!br\b)([\w:]++)((?:\s[^<>]*)?)/>")
_CHARSET = re.compile(
    rb"""<(?:meta\b[^<>]*?charset|\?xml[^<>]*?encoding)\s*=\s*["']?([\w-]+)""", re.I
)


def decode_html(data: bytes) -> str:
    declared = _CHARSET.search(data, 0, 4096)
    return decode_document(data, "It", declared and declared[1].decode())


def html_blocks(html: str) -> list[Block]:
    from selectolax.lexbor import LexborHTMLParser

    if "http://www.w3.org/1999/xhtml" in html[:2000]:  # as HTML, <script/> would never end
        html = _SELF_CLOSED.sub(r"<\1\2></\1>", html)
    page = LexborHTMLParser(html)
    blocks = _HtmlReader().read(page.root) if page.root else []
    title = page.css_first("head > title")
    if title and not any(isinstance(block, Title) and block.level == 1 for block in blocks):
        return [Title(1, title.text()), *blocks]
    return blocks


class _HtmlReader:
    """Each method yields the nodes to read inside its own, so that depth takes no stack."""

    def __init__(self) -> None:
        self._blocks: list[Block] = []
        self._text: list[str] = []
        self._marker = ""
        self._lists: list[tuple[Iterator[int] | None, str]] = []
        self._preformatted = 0

    def read(self, root: LexborNode) -> list[Block]:
        open_elements = [iter([root])]
        while open_elements:
            node = next(open_elements[-1], None)
            if node is None:
                open_elements.pop()
            elif node.is_text_node:
                text = node.text_content or ""
                self._text += [text if self._preformatted else text.replace("\n", " ")] * bool(text)
            elif node.is_element_node and _is_shown(node):
                open_elements.append(self._element(node))
        self._end_paragraph()
        return self._blocks

    def _end_paragraph(self) -> None:
        text, self._text = "".join(self._text), []
        if self._preformatted:
            self._text = [text, "\n"] if text else []
        elif text.strip():
            text = "\n".join(" ".join(line.split()) for line in text.strip().split("\n"))
            self._blocks.append(ListEntry(self._marker + text) if self._marker else text)
            self._marker = ""

    def _element(self, node: LexborNode) -> _Children:
        tag, start = node.tag or "", len(self._text)
        if tag == "br":
            self._text.append("\n")
        elif tag == "table":
            yield from self._table(node)
        elif tag == "pre" and not self._preformatted:
            self._end_paragraph()
            self._preformatted += 1
            yield from _children(node)
            self._preformatted -= 1
            text, self._text = "".join(self._text).strip("\n"), []
            self._blocks += [f"```\n{text}\n```"] if text.strip() else []
        elif re.fullmatch("h[1-6]", tag):
            inner: list[Block] = []
            yield from self._apart(node, inner)
            self._blocks.append(Title(int(tag[1]), flat_text(inner)))
        elif tag in ("ul", "ol", "menu", "li") or _BLOCK.fullmatch(tag):
            self._end_paragraph()
            yield from self._listed(node, tag)
            self._end_paragraph()
            self._marker = "" if tag == "li" else self._marker
        else:
            yield from _children(node)
            if tag == "sup" and 0 < start < len(self._text):
                self._text[start] = raised(self._text[start - 1], self._text[start])
            elif tag in ("s", "del", "strike") and start < len(self._text):
                self._text[start] = f"~~{self._text[start]}"
                self._text.append("~~")
            elif tag in ("button", "label", "mi", "mn", "mo"):
                self._text.append(" ")

    def _listed(self, node: LexborNode, tag: str) -> _Children:
        if tag in ("ul", "ol", "menu"):
            step, first = 1, 1
            if "reversed" in node.attributes:
                step, first = -1, sum(child.tag == "li" for child in node.iter())
            numbers: Iterator[int] | None
            numbers = count(_number(node, "start", first), step) if tag == "ol" else None
            self._lists.append((numbers, node.attributes.get("type") or "1"))
            yield from _children(node)
            self._lists.pop()
            return
        if tag == "li":
            numbers, style = self._lists[-1] if self._lists else (None, "")
            if numbers and "value" in node.attributes:
                numbers = count(_number(node, "value", 1))
                self._lists[-1] = numbers, style
            sign = f"{numeral(next(numbers), style)}." if numbers else "-"
            self._marker = f"{'  ' * min(len(self._lists) - 1, 8)}{sign} "
        yield from _children(node)

    def _apart(self, node: LexborNode, blocks: list[Block]) -> _Children:
        """Read what is inside `node` into `blocks`."""
        self._end_paragraph()
        outer = self._blocks, self._marker, self._preformatted, self._text
        self._blocks, self._marker, self._preformatted, self._text = blocks, "", 0, []
        yield from _children(node)
        self._end_paragraph()
        self._blocks, self._marker, self._preformatted, self._text = outer

    def _table(self, table: LexborNode) -> _Children:
        self._end_paragraph()
        rows: list[list[TableCell]] = []
        header_rows = 0
        for group in filter(_is_shown, table.iter()):
            if group.tag == "caption":
                yield group
            lines = [line for line in group.iter() if line.tag == "tr" and _is_shown(line)]
            for number, line in enumerate(lines):
                cells = [c for c in line.iter() if c.tag in ("td", "th") and _is_shown(c)]
                if group.tag == "thead" or all(cell.tag == "th" for cell in cells):
                    header_rows += header_rows == len(rows)
                rows.append([])
                for cell in cells:
                    blocks: list[Block] = []
                    yield from self._apart(cell, blocks)
                    below = len(lines) - number  # a cell ends with its group of rows
                    tall = min(_number(cell, "rowspan", 1) or below, below)
                    rows[-1].append(TableCell(blocks, _number(cell, "colspan", 1), tall))
        self._blocks += table_blocks(rows, header_rows)


def _children(node: LexborNode) -> _Children:
    return node.iter(include_text=True)


def _is_shown(node: LexborNode) -> bool:
    """A tab that is not the open one counts as shown: a click opens it."""
    if not node.is_element_node or _UNSEEN.fullmatch(node.tag or ""):
        return False
    given = node.attributes
    if given.get("role") == "tabpanel" or node.tag in ("html", "body"):
        return True
    is_hidden = "hidden" in given and given["hidden"] != "until-found"
    is_anchor = node.tag == "a" and "headerlink" in (given.get("class") or "")
    return not (is_hidden or is_anchor or _HIDING_STYLE.search(given.get("style") or ""))


def _number(node: LexborNode, attribute: str, default: int) -> int:
    with suppress(ValueError):
        return int(node.attributes.get(attribute) or "")
    return default
