"""Cutting a document into passages that stay within a section."""

from __future__ import annotations

import hashlib
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from workbench.core.secrets import redact
from workbench.rag.documents.outline import DocumentPart, Heading, TextTable
from workbench.rag.documents.readers import Document
from workbench.rag.documents.tables import table_passages

if TYPE_CHECKING:
    from semantic_text_splitter import MarkdownSplitter, TextSplitter

_PASSAGES_AT_ONCE = 32
_SEPARATOR = " › "
_DECORATION = re.compile(r"([^\w\s])\1{3,}")
_WORD_CHARACTER = re.compile(r"\w")


@dataclass(frozen=True)
class Chunk:
    """A passage of a document. `heading` is the trail of titles above it."""

    text: str
    heading: str | None = None
    line: int | None = None
    page: int | None = None

    @property
    def key(self) -> str:
        """Names its vector, which therefore survives when the passage or its file moves."""
        text = model_text(self.heading, self.text)
        return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()


def model_text(heading: str | None, text: str) -> str:
    """Return a passage as encoders read it: under its heading, with no rules or indentation."""
    body = " ".join(_DECORATION.sub(" ", text).split())
    return f"{heading}\n{body}" if heading else body


def chunk_document(document: Document, size: int, overlap: int = 0) -> list[Chunk]:
    """Return passages of at most `size` characters, cut at the largest boundary that fits."""
    from semantic_text_splitter import MarkdownSplitter, TextSplitter

    is_plain = document.kind in ("text", "code", "csv", "pdf")
    cutter = _PassageCutter((TextSplitter if is_plain else MarkdownSplitter)(size, overlap), size)
    trail: list[Heading] = []
    chunks = []
    for part in document.parts:
        lines = part.text.split("\n")
        for start, end, heading in _sections(part, lines, trail):
            first, last = (bisect_left(part.tables, n, key=lambda t: t.start) for n in (start, end))
            for line, text in cutter.section(lines, start, end, part.tables[first:last]):
                if _WORD_CHARACTER.search(text):
                    place = line + 1 if document.has_lines else None
                    chunks.append(Chunk(text, heading, place, part.page))
    return chunks


@dataclass(frozen=True)
class _PassageCutter:
    """Yields passages with their first lines."""

    splitter: MarkdownSplitter | TextSplitter
    size: int

    def section(
        self, lines: list[str], start: int, end: int, tables: Sequence[TextTable]
    ) -> Iterator[tuple[int, str]]:
        for table in tables:
            length = sum(len(line) + 1 for line in lines[table.start : table.end]) - 1
            if table.is_csv or length > self.size:  # the splitter keeps a shorter one whole
                yield from self._lines(lines, start, table.start)
                yield from table_passages(table, lines, self.size, self._texts)
                start = table.end
        yield from self._lines(lines, start, end)

    def _lines(self, lines: list[str], line: int, end: int) -> Iterator[tuple[int, str]]:
        text, counted = redact("\n".join(lines[line:end])), 0
        for offset, passage in self._split(text):
            line += text.count("\n", counted, offset)
            counted = offset
            yield line, passage

    def _texts(self, text: str) -> Iterator[str]:
        return (passage for _, passage in self._split(text))

    def _split(self, text: str) -> Iterator[tuple[int, str]]:
        """The splitter's time grows by the square of a text with few breaks, so it gets windows."""
        start, window = 0, _PASSAGES_AT_ONCE * self.size
        while start < len(text):
            found = self.splitter.chunk_indices(text[start : start + window])
            step = window
            if start + window < len(text) and found and found[-1][0] > window // 2:
                step = found.pop()[0]  # the window may have cut it short
            yield from ((start + offset, passage) for offset, passage in found)
            start += step


def _sections(
    part: DocumentPart, lines: list[str], trail: list[Heading]
) -> Iterator[tuple[int, int, str | None]]:
    """Yield each section's first line, end and heading. `trail` carries over to the next page."""
    start = body = 0
    for heading in part.headings:
        # A heading with nothing under it joins the section that follows.
        if any(map(str.strip, lines[body : heading.start])):
            yield start, heading.start, _trail_text(trail)
            start = heading.start
        body = heading.body
        while trail and trail[-1].level >= heading.level:
            trail.pop()
        trail.append(heading)
    yield start, len(lines), _trail_text(trail)


def _trail_text(trail: list[Heading]) -> str | None:
    """Keep the document's title and the two nearest: more would crowd out the passage."""
    titles = [heading.title for heading in trail if heading.title]
    return redact(_SEPARATOR.join(titles[:1] + titles[1:][-2:])) or None
