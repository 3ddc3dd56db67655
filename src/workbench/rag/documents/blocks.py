"""What the readers of formatted documents make of a file, and how that is written as text."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from workbench.rag.documents.outline import DocumentPart, Heading, TextTable, short_title

_LONGEST_CELL = 1000
_LONGEST_REPEATED = 200
_MOST_COLUMNS = 200
_INVISIBLE = dict.fromkeys(map(ord, "\0\xad\u200b\u2060\ufeff"))  # they would split a word


class Title(NamedTuple):
    level: int
    text: str


class ListEntry(NamedTuple):
    """An item of a list, with its bullet or number."""

    text: str


class CellRows(NamedTuple):
    """A table whose first row names its columns."""

    rows: list[list[str]]


Block: TypeAlias = str | Title | ListEntry | CellRows


class TableCell(NamedTuple):
    """With no `blocks`, it is the lower part of the cell above it."""

    blocks: Sequence[Block] | None
    columns: int = 1
    rows: int = 1


def table_blocks(rows: Sequence[Sequence[TableCell]], header_rows: int = 1) -> list[Block]:
    """Return a table, or just what its cells hold if it only lays out a page."""
    held = [cell.blocks or () for row in rows for cell in row]
    if all(len(row) < 2 for row in rows) or any(map(_is_a_page, held)):
        return [block for blocks in held for block in blocks]
    grid = list(_filled(rows))
    captions: list[Block] = []
    for row, cells in zip(rows[: header_rows + 1], grid, strict=False):
        if len(row) != 1:
            break
        captions += cells[:1]
    grid, header_rows = grid[len(captions) :], max(header_rows - len(captions), 1)
    if 1 < header_rows < len(grid):
        width = max(map(len, grid[:header_rows]))
        above = ([row[n] for row in grid[:header_rows] if n < len(row)] for n in range(width))
        grid[:header_rows] = [[" ".join(dict.fromkeys(names)).strip() for names in above]]
    grid = [row for row in grid if any(row)]
    return [*captions, CellRows(grid)] if grid else captions


def _is_a_page(blocks: Sequence[Block]) -> bool:
    is_long = len(blocks) > 1 or any(isinstance(block, CellRows) for block in blocks)
    return is_long and len(flat_text(blocks)) > _LONGEST_CELL


def _filled(rows: Sequence[Sequence[TableCell]]) -> Iterator[list[str]]:
    """Repeat a merged cell wherever it reaches, so that each row can be read by itself."""
    above: list[str] = []
    last_rows: dict[int, int] = {}
    for number, row in enumerate(rows):
        texts: list[str] = []
        for cell in (*row, None):
            while last_rows.get(len(texts), -1) >= number:
                texts.append(_repeated(above, len(texts)))
            if cell is None:
                break
            text = _repeated(above, len(texts)) if cell.blocks is None else flat_text(cell.blocks)
            more = "" if len(row) == 1 and not texts else _repeated([text], 0)
            for part in (text, *[more] * (min(cell.columns, _MOST_COLUMNS - len(texts)) - 1)):
                last_rows[len(texts)] = number + cell.rows - 1
                texts.append(part)
        yield (above := texts)


def _repeated(row: list[str], column: int) -> str:
    return row[column] if column < len(row) and len(row[column]) <= _LONGEST_REPEATED else ""


def flat_text(blocks: Iterable[Block]) -> str:
    texts = []
    for block in blocks:
        if isinstance(block, CellRows):
            texts.append("; ".join(", ".join(filter(None, row)) for row in block.rows))
        else:
            texts.append(block if isinstance(block, str) else block.text)
    return " ".join(" ".join(texts).split())


def part_of(
    blocks: Iterable[Block], hide: Callable[[str], str], page: int | None = None
) -> DocumentPart:
    """Write blocks as Markdown. `hide` takes credentials out, and keeps the lines' numbers."""
    lines: list[str] = []
    titles, tables, in_list = [], [], False
    for block in blocks:
        text = _written(block).translate(_INVISIBLE)
        if not text.strip():
            continue
        if lines and not (in_list and isinstance(block, ListEntry)):
            lines.append("")
        start, in_list = len(lines), isinstance(block, ListEntry)
        lines += text.split("\n")
        if isinstance(block, Title):
            titles.append((start, block.level))
        elif isinstance(block, CellRows) and len(block.rows) > 1:
            tables.append(TextTable(start, range(start + 2, len(lines) + 1), "|"))
    text = hide("\n".join(lines))
    lines = text.split("\n")
    headings = [
        Heading(start, start + 1, level, short_title(lines[start].lstrip("#")))
        for start, level in titles
    ]
    return DocumentPart(text, headings, tables, page)


def _written(block: Block) -> str:
    match block:
        case Title(level, text):
            return text.strip() and f"{'#' * min(level, 6)} {' '.join(text.split())}"
        case ListEntry(text):
            return text
        case CellRows([header, *body]):
            rows = [header, ["---"] * len(header), *body] if body else [header]
            escaped = ((cell.replace("|", "\\|") for cell in row) for row in rows)
            return "\n".join(f"| {' | '.join(row)} |" for row in escaped)
    return str(block)


def raised(before: str, text: str) -> str:
    """Return a superscript so that 10 to the 6 is not read as 106."""
    return f"^{text}" if before[-1:].isalnum() and text[:1] in set("0123456789-−+") else text


def numeral(number: int, style: str) -> str:
    """Write a list's number. `style` is one of HTML's: 1, a, A, i or I."""
    if style in ("a", "A") and 0 < number <= 26:
        return chr(ord(style) + number - 1)
    if style not in ("i", "I") or not 0 < number < 4000:
        return str(number)
    text = "i" * number
    for run, sign in zip(("iiiii", "vv", "xxxxx", "ll", "ccccc", "dd"), "vxlcdm", strict=True):
        text = text.replace(run, sign)
    for one, five, ten in ("cdm", "xlc", "ivx"):
        text = text.replace(five + one * 4, one + ten).replace(one * 4, one + five)
    return text if style == "i" else text.upper()
