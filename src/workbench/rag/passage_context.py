"""Finding a retrieved passage again in its document."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.core.errors import FileError
from workbench.core.secrets import redact
from workbench.core.sources import Source
from workbench.rag.documents.folders import Folders
from workbench.rag.documents.outline import DocumentPart
from workbench.rag.documents.readers import kind_of, read_document, size_limit
from workbench.rag.documents.tables import rows_holding
from workbench.storage.files import read_bytes

_LINES_AROUND = 40
_MOST_CHARACTERS_AROUND = 8000


@dataclass(frozen=True)
class PassageContext:
    """The text on each side of a passage. `first_line` is None where a file has no lines."""

    before: str
    after: str
    first_line: int | None


def passage_context(source: Source, folders: Folders) -> PassageContext:
    """Read the passage's document as it is now. A FileError says why the passage is not there."""
    path = folders.locate(source.source)
    if path is None:
        raise FileError("Its file is not among this project's documents.")
    if not path.is_file():
        raise FileError("Its file no longer exists.")
    data = read_bytes(path, limit=size_limit(kind_of(source.source)))
    document = read_document(source.source, data)
    for part in sorted(document.parts, key=lambda part: part.page != source.page):
        text = redact(part.text)
        # Prefer the place where it was, since the same words may stand in a file twice.
        skipped = text.split("\n")[: max((source.line or 1) - 1, 0)]
        start = text.find(source.text, sum(len(line) + 1 for line in skipped))
        if start < 0:
            start = text.rfind(source.text)
        end = start + len(source.text)
        if part.tables and (start < 0 or text.count("\n", 0, start) + 1 < (source.line or 0)):
            start, end = _among_rows(text, part, source) or (start, end)
        if start >= 0 and source.text:
            above = text[:start][-_MOST_CHARACTERS_AROUND:].split("\n")[-_LINES_AROUND - 1 :]
            below = text[end:][:_MOST_CHARACTERS_AROUND].split("\n")[: _LINES_AROUND + 1]
            first_line = text.count("\n", 0, start) + 2 - len(above)
            return PassageContext(
                "\n".join(above), "\n".join(below), first_line if document.has_lines else None
            )
    raise FileError("Its file has changed, and no longer holds this passage.")


def _among_rows(text: str, part: DocumentPart, source: Source) -> tuple[int, int] | None:
    """Find a passage of a table, which names the columns and so is not in the text as it is."""
    lines = text.split("\n")
    whole = (table for table in part.tables if table.end <= len(lines))
    found = [rows for table in whole for rows in rows_holding(table, lines, source.text)]
    if not found:
        return None
    first, end = min(found, key=lambda rows: abs(rows[0] + 1 - (source.line or 1)))
    start = sum(len(line) + 1 for line in lines[:first])
    return start, start + len("\n".join(lines[first:end]))
