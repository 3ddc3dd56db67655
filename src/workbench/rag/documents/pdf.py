"""The text of a PDF's pages, under its bookmarks."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from workbench.core import forks
from workbench.rag.documents.outline import DocumentPart, Heading

_pdfium_lock = forks.Lock()  # PDFium is not thread-safe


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
            # PDFium marks a hyphen that only ends a line with U+0002 or U+FFFE.
            text = hide(re.sub("[\0\x02\ufffe\r]", "", _page_text(pdf, index)))
            parts.append(
                DocumentPart(text, _bookmarked(text, bookmarks.get(index, [])), page=index + 1)
            )
        return parts


def _page_text(pdf: Any, index: int) -> str:
    """What was typed into a form is not in the page's own text until the page is flattened."""
    from pypdfium2 import raw

    page = pdf[index]
    if raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY) == raw.FLATTEN_SUCCESS:
        page.close()
        page = pdf[index]
    text: str = page.get_textpage().get_text_bounded()
    page.close()
    return text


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
