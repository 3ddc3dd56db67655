"""The text of a PowerPoint file: each slide that is shown, with its speaker's notes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from xml.etree.ElementTree import Element

from workbench.rag.documents.archives import Archive, Relation
from workbench.rag.documents.blocks import Block, ListEntry, TableCell, Title, raised, table_blocks

_ON = ("1", "true")
_FURNITURE = ("sldNum", "dt", "ftr", "hdr", "sldImg")


def slide_blocks(archive: Archive) -> Iterator[tuple[int, list[Block]]]:
    """Yield each slide's number and its blocks, the title first."""
    main = archive.main_part()
    slides = archive.relations(main)
    for number, entry in enumerate(archive.xml(main).iterfind("sldIdLst/sldId"), 1):
        part = slides[entry.attrib["r:id"]].part
        slide, relations = archive.xml(part), archive.relations(part)
        if slide.get("show", "1") not in _ON:
            continue
        blocks = list(_shapes(slide, archive, relations))
        for kind, notes in relations.values():
            if kind == "notesSlide":
                blocks += _shapes(archive.xml(notes), archive, {})
        yield number, sorted(blocks, key=lambda block: not isinstance(block, Title))


def diagram_blocks(archive: Archive, data: Relation) -> list[Block]:
    """Return the labels of a SmartArt diagram."""
    return [ListEntry(f"- {text}") for text in _paragraphs(archive.xml(data.part))]


def _shapes(
    holder: Element, archive: Archive, relations: Mapping[str, Relation]
) -> Iterator[Block]:
    for element in holder:
        about = element.find("*/cNvPr")
        if about is not None and about.get("hidden") in _ON:
            continue
        if element.tag == "sp":
            placeholder = element.find("nvSpPr/nvPr/ph")
            role = None if placeholder is None else placeholder.get("type")
            if role in ("title", "ctrTitle"):
                yield Title(1, " ".join(_paragraphs(element)))
            elif role not in _FURNITURE:
                yield "\n".join(_paragraphs(element))
        elif element.tag == "tbl":
            yield from table_blocks([list(_cells(row)) for row in element.iterfind("tr")])
        elif element.tag == "relIds" and element.get("r:dm") in relations:
            yield from diagram_blocks(archive, relations[element.attrib["r:dm"]])
        else:
            yield from _shapes(element, archive, relations)


def _cells(row: Element) -> Iterator[TableCell]:
    for cell in row.iterfind("tc"):
        if cell.get("vMerge") in _ON:
            yield TableCell(None)
        elif cell.get("hMerge") not in _ON:
            yield TableCell(list(_paragraphs(cell)), int(cell.get("gridSpan", 1)))


def _paragraphs(holder: Element) -> Iterator[str]:
    for paragraph in holder.iter("p"):
        text = ""
        for run in paragraph:
            own = "\n" if run.tag == "br" else "".join(t.text or "" for t in run.iter("t"))
            looks = run.find("rPr")
            is_raised = looks is not None and looks.get("baseline", "0")[:1] not in "0-"
            text += raised(text, own) if is_raised else own
        if text.strip():
            yield text.strip()
