"""The text that Word shows of a document, with its tracked changes accepted."""

from __future__ import annotations

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from workbench.core.errors import FileError
from workbench.rag.documents.archives import Archive
from workbench.rag.documents.blocks import (
    Block,
    ListEntry,
    TableCell,
    Title,
    flat_text,
    raised,
    table_blocks,
)
from workbench.rag.documents.slides import diagram_blocks
from workbench.rag.documents.word_styles import Numbering, Style, Styles, is_on, value_of

_SIGNS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_UNSEEN = ("del", "moveFrom", "pPr", "rPr", "sdtPr", "rt")
# A paragraph whose end was deleted, or that is a drop cap, runs on into the next.
_RUNS_ON = ("pPr/rPr/del", "pPr/rPr/moveFrom", "pPr/framePr[@dropCap][@lines]")
_NOTES = {"footnoteReference": "footnotes", "endnoteReference": "endnotes"}
# Without these signs, the parts of a formula would run together: 1 over 2 would read as 12.
_MATH = {"num": ("(", ")/"), "den": ("(", ")"), "sup": ("^(", ")"), "sub": ("_(", ")")}
_MATH |= {"rad": ("√(", ")"), "d": ("(", ")")}
_SYMBOLS = {
    "Symbol": {
        **dict(zip(b"abgdelmpsWD-", "αβγδελμπσΩΔ−", strict=True)),
        **dict(zip(b"\xa3\xb3\xb1\xb0\xb4\xb8\xb9\xbb\xae\xa5", "≤≥±°×÷≠≈→∞", strict=True)),
    },
    "Wingdings": dict(zip(b"\xfb\xfc\xfd\xfe\xa8o\xe0", "✗✓☒☑☐☐→", strict=True)),
}


def word_blocks(archive: Archive) -> list[Block]:
    return _WordReader(archive).read()


class _WordReader:
    def __init__(self, archive: Archive) -> None:
        self._archive, self._main = archive, archive.main_part()
        self._relations = archive.relations(self._main)
        parts = {
            kind: archive.xml(part)
            for kind, part in self._relations.values()
            if kind in ("styles", "numbering", *_NOTES.values())
        }
        self._styles = Styles(parts.get("styles"))
        self._numbering = Numbering(parts.get("numbering"))
        self._notes = {
            (kind, note.get("id")): note for kind in _NOTES.values() for note in parts.get(kind, ())
        }
        self._note_count = 0
        self._fields: list[bool] = []
        """For each open field, whether its result has begun. Before that comes its code."""

    def read(self) -> list[Block]:
        body = self._archive.xml(self._main).find("body")
        if body is None:
            raise FileError("It is not a Word document.")
        blocks = self._blocks(body)
        margins: dict[str, list[str]] = {"headerReference": [], "footerReference": []}
        for tag, texts in margins.items():
            for id in dict.fromkeys(reference.get("r:id", "") for reference in body.iter(tag)):
                if id in self._relations:
                    texts.append(
                        flat_text(self._blocks(self._archive.xml(self._relations[id].part)))
                    )
        above, below = (
            [t for t in dict.fromkeys(m) if not t.isdecimal()] for m in margins.values()
        )
        return [*above, *blocks, *below]

    def _blocks(self, holder: Element) -> list[Block]:
        blocks: list[Block] = []
        carried = ""
        for element in _within(holder, "p", "tbl", "altChunk"):
            if element.tag == "altChunk":
                raise FileError("It embeds another file's text. Open it in Word, and save it.")
            if element.tag == "tbl":
                blocks += [carried, *self._table(element)]
                carried = ""
                continue
            beside: list[Block] = []
            pieces = [carried]
            self._add_text(element, pieces, beside, self._styles.of_paragraph(element))
            text, carried = "".join(pieces), ""
            if any(element.find(path) is not None for path in _RUNS_ON):
                carried = text
            else:
                blocks.append(self._paragraph(element, text.strip()))
            blocks += beside
        return [block for block in (*blocks, carried) if block]

    def _paragraph(self, paragraph: Element, text: str) -> Block:
        style = self._styles.of_paragraph(paragraph)
        own = paragraph.find("pPr")
        number = self._numbering.next_label(
            value_of(own, "numPr/numId") or style.list_id,
            value_of(own, "numPr/ilvl") or style.list_level,
        )
        outline = value_of(own, "outlineLvl") or style.outline_level
        if not text:
            return ""
        if style.name == "title":
            return Title(1, text)
        if outline and re.fullmatch("[0-8]", outline):
            return Title(int(outline) + 2, f"{number} {text}")
        if number or re.match("list (bullet|number)", style.name):
            return ListEntry(f"{number or '-'} {text}")
        return text

    def _add_text(
        self, holder: Element, pieces: list[str], beside: list[Block], style: Style
    ) -> None:
        """Add what stands in a paragraph to `pieces`, and its notes and text boxes to `beside`."""
        for element in holder:
            tag = element.tag
            if tag == "fldChar":
                self._mark_field(element.get("fldCharType"))
            elif tag in _UNSEEN or (tag != "r" and not all(self._fields) and not len(element)):
                continue
            elif tag == "r":
                self._add_run(element, pieces, beside, style)
            elif tag in ("t", *_SIGNS):
                pieces.append(_SIGNS.get(tag, element.text or ""))
            elif tag == "sym":
                pieces.append(_symbol(element))
            elif tag == "txbxContent":
                beside += self._blocks(element)
            elif tag == "relIds" and element.get("r:dm") in self._relations:
                beside += diagram_blocks(self._archive, self._relations[element.attrib["r:dm"]])
            elif note := list(self._notes.pop((_NOTES.get(tag, ""), element.get("id")), ())):
                self._note_count += 1
                label, body = f"[^{self._note_count}]", Element("note")
                body.extend(note)
                pieces.append(label)
                beside.append(f"{label}: {flat_text(self._blocks(body))}")
            elif len(element):
                before, after = _MATH.get(tag, ("", ""))
                pieces.append(before)
                self._add_text(element, pieces, beside, style)
                pieces.append(after)

    def _add_run(self, run: Element, pieces: list[str], beside: list[Block], style: Style) -> None:
        looks = run.find("rPr")
        if self._styles.has(looks, style, "vanish"):
            for mark in run.iterfind("fldChar"):
                self._mark_field(mark.get("fldCharType"))
            return
        inner: list[str] = []
        self._add_text(run, inner, beside, style)
        if not (text := "".join(inner)):
            return
        if value_of(looks, "vertAlign") == "superscript":
            text = raised(pieces[-1], text)
        if text.strip() and any(self._styles.has(looks, style, s) for s in ("strike", "dstrike")):
            text = f"~~{text}~~"
            if pieces[-1].endswith("~~"):  # Word cuts runs anywhere, even inside a word
                text = pieces.pop()[:-2] + text[2:]
        pieces.append(text)

    def _mark_field(self, kind: str | None) -> None:
        if kind == "begin":
            self._fields.append(False)
        else:
            self._fields[-1:] = [True] if kind == "separate" and self._fields else []

    def _table(self, table: Element) -> list[Block]:
        rows: list[list[TableCell]] = []
        header_rows = 0
        for row in _within(table, "tr"):
            if row.find("trPr/del") is not None:
                continue
            header_rows += header_rows == len(rows) and bool(is_on(row.find("trPr"), "tblHeader"))
            skipped = int(value_of(row, "trPr/gridBefore") or 0)
            cells = [TableCell([], skipped)] if skipped else []
            for cell in _within(row, "tc"):
                merge = cell.find("tcPr/vMerge")
                continues = merge is not None and merge.get("val") != "restart"
                columns = int(value_of(cell, "tcPr/gridSpan") or 1)
                cells.append(TableCell(None if continues else self._blocks(cell), columns))
            rows.append(cells)
        return table_blocks(rows, header_rows)


def _within(holder: Element, *tags: str) -> Iterator[Element]:
    """Yield the nearest elements of these kinds, through content controls and other wrappers."""
    for element in holder:
        if element.tag in tags:
            yield element
        elif element.tag not in _UNSEEN:
            yield from _within(element, *tags)


def _symbol(element: Element) -> str:
    """A symbol font has its own signs at the codes of letters. An unknown one leaves a gap."""
    code = int(element.get("char", "20"), 16)
    font = element.get("font", "")
    if font not in ("Symbol", "Wingdings") and not 0xD800 <= code <= 0xF8FF and code > 0xFF:
        return chr(code)
    return _SYMBOLS.get(font, {}).get(code & 0xFF, " ")
