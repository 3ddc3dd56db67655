"""The text of an EPUB book: its chapters, in the order of reading."""

from __future__ import annotations

from collections.abc import Iterator

from workbench.core.errors import FileError
from workbench.rag.documents.archives import Archive, beside
from workbench.rag.documents.blocks import Block
from workbench.rag.documents.web_pages import decode_html, html_blocks


def book_blocks(archive: Archive) -> Iterator[Block]:
    name = next(archive.xml("META-INF/container.xml").iter("rootfile")).attrib["full-path"]
    package = archive.xml(name)
    items = {item.get("id"): item for item in package.iterfind("manifest/item")}
    for entry in package.iterfind("spine/itemref"):
        item = items[entry.get("idref")]
        if "html" in item.get("media-type", ""):
            data = archive.read(beside(name, item.attrib["href"]))
            try:
                html = decode_html(data)
            except FileError:
                raise FileError("Its chapters are not text. It may be copy-protected.") from None
            yield from html_blocks(html)
