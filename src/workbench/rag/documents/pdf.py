"""The text of a PDF's pages, under its bookmarks."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import closing
from typing import Any

from workbench.core import forks
from workbench.rag.documents.outline import DocumentPart, Heading

_pdfium_lock = forks.Lock()  # PDFium is not thread-safe
_LONGEST_STAMP = 50  # a scanner or an archive may add a line of real text to each page


def pdf_pages(data: bytes, hide: Callable[[str], str]) -> list[DocumentPart]:
    import pypdfium2

    with _pdfium_lock, pypdfium2.PdfDocument(data) as pdf:
        bookmarks: dict[int, list[tuple[int, str]]] = {}
        for bookmark in pdf.get_toc():
            if destination := bookmark.get_dest():
                entry = bookmark.level, " ".join(bookmark.get_title().split())
                bookmarks.setdefault(destination.get_index(), []).append(entry)
        parts = []
        for index in range(len(pdf)):
            with closing(_flattened(pdf, index)) as page:
                text = page.get_textpage().get_text_bounded()
                # PDFium marks a hyphen that only ends a line with U+0002 or U+FFFE.
                text = hide(re.sub("[\0\x02\ufffe\r]", "", text))
                is_picture = _is_picture(page, text.strip())
            headings = _bookmarked(text, bookmarks.get(index, []))
            parts.append(DocumentPart(text, headings, page=index + 1, is_picture=is_picture))
        return parts


def _flattened(pdf: Any, index: int) -> Any:
    """What was typed into a form is not in the page's own text until the page is flattened."""
    from pypdfium2 import raw

    page = pdf[index]
    if raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY) == raw.FLATTEN_SUCCESS:
        page.close()
        page = pdf[index]
    return page


def _is_picture(page: Any, text: str) -> bool:
    """A blank page with a logo is not one, nor is a figure with its caption."""
    from pypdfium2 import raw

    if len(text) > _LONGEST_STAMP:
        return False
    area = 0.0
    for drawn in page.get_objects(max_depth=1):
        is_group = drawn.type == raw.FPDF_PAGEOBJ_FORM
        within = page.get_objects(form=drawn) if is_group else [drawn]
        if any(part.type == raw.FPDF_PAGEOBJ_IMAGE for part in within):
            left, bottom, right, top = drawn.get_bounds()
            area += (right - left) * (top - bottom)
    return bool(area > page.get_width() * page.get_height() * (0.75 if text else 0.1))


def _bookmarked(text: str, bookmarks: list[tuple[int, str]]) -> list[Heading]:
    """Place each bookmark at the line that has its title, or else where the last one was."""
    lines = [" ".join(line.split()).casefold() for line in text.split("\n")]
    headings, start = [], 0
    for level, title in bookmarks:
        found = (n for n in range(start, len(lines)) if lines[n].endswith(title.casefold()))
        line = next(found, None)
        start = start if line is None else line
        headings.append(Heading(start, start if line is None else start + 1, level, title))
    return headings
