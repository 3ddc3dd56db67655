"""Cutting a table into passages that each name its columns."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, pairwise, zip_longest

from workbench.core.secrets import redact
from workbench.rag.documents.outline import TextTable

_SEPARATORS = "\t;,|"
_HEADER_WITHIN = 20
_BAR = re.compile(r"(?<!\\)\|")


def csv_tables(text: str) -> list[TextTable]:
    """The header is the first row that is as full as most, since a title may stand above it."""
    lines = [f"{line}\n" for line in text.split("\n")]

    def shape(separator: str) -> tuple[int, int]:
        rows = islice(csv.reader(lines, delimiter=separator), 5 * _HEADER_WITHIN)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    with suppress(csv.Error):  # a cell past the reader's limit: the file is cut as plain text
        separator = max(_SEPARATORS, key=shape)
        reader = csv.reader(lines, delimiter=separator)
        rows = [(sum(bool(cell.strip()) for cell in row), reader.line_num) for row in reader]
        starts = [0, *(end for _, end in rows)]
        fullest = max(filled for filled, _ in rows[:_HEADER_WITHIN])
        for number, (filled, _) in enumerate(rows[:_HEADER_WITHIN]):
            if filled > 1 and 2 * filled > fullest:
                top = islice(csv.reader(lines[starts[number] :], delimiter=separator), 2)
                body = number + (2 if _is_grouped(*top) else 1)
                return [TextTable(starts[number], starts[body:], separator, is_csv=True)]
    return []


def _is_grouped(first: list[str], second: Sequence[str] = ()) -> bool:
    """Whether the first row only groups columns, which the second then names one by one."""
    groups = first[: len(second)]
    has_gaps = not all(groups[1:]) or len(set(groups)) < len(groups)
    are_names = all(re.search(r"[^\W\d]", name) for name in second)
    return has_gaps and are_names and len(set(second)) == len(second)


def table_passages(
    table: TextTable, lines: Sequence[str], size: int, split: Callable[[str], Iterator[str]]
) -> Iterator[tuple[int, str]]:
    """Yield each passage's first line and its text: the header, and as many rows as fit."""
    header = redact("\n".join(lines[table.start : table.rows[0]]))
    first, held, length = table.start, [header], len(header)
    for start, end in pairwise(table.rows):
        row = redact("\n".join(lines[start:end]))
        if not row.strip(f'{table.separator}" '):
            continue
        if len(held) > 1 and length + 1 + len(row) > size:
            yield first, "\n".join(held)
            held, length = [header], len(header)
        if length + 1 + len(row) > size:
            if start == table.rows[0]:
                yield from ((table.start, text) for text in split(header))
            yield from ((start, text) for text in split(_labelled(table, header, row)))
            continue
        if len(held) == 1 and start != table.rows[0]:
            first = start
        held.append(row)
        length += 1 + len(row)
    if len(held) > 1:
        yield first, "\n".join(held)
    elif not any(line.strip(f'{table.separator}" ') for line in lines[table.rows[0] : table.end]):
        yield from ((table.start, text) for text in split(header))


def _labelled(table: TextTable, header: str, row: str) -> str:
    """Write a row that is too long for one passage with its column's name before each value."""
    names, values = _cells(table, header), _cells(table, row)
    if len(names) < 3 and not table.is_csv:  # often names and values, with no header
        return row
    pairs = zip_longest(names, values, fillvalue="")
    return "\n".join(f"{name}: {value}" if name else value for name, value in pairs if value)


def _cells(table: TextTable, row: str) -> list[str]:
    if table.is_csv:
        rows = csv.reader(io.StringIO(row), delimiter=table.separator)
        cells = [" ".join(column) for column in zip_longest(*rows, fillvalue="")]
    else:
        cells = _BAR.split(row.partition("\n")[0].strip().removeprefix("|"))
        cells = cells if cells[-1] else cells[:-1]
    return [cell.strip() for cell in cells]


def rows_holding(table: TextTable, lines: Sequence[str], passage: str) -> Iterator[tuple[int, int]]:
    """Yield the first line and the end of each run of rows that `passage` may have been made of."""
    header = "\n".join(lines[table.start : table.rows[0]])
    spans = [(s, e) for s, e in pairwise(table.rows) if lines[s].strip(f'{table.separator}" ')]
    rows = ["\n".join(lines[start:end]) for start, end in spans]
    body = passage.removeprefix(f"{header}\n")
    for number, row in enumerate(rows):
        if body != passage and body.startswith(row):
            last, length = number, len(row)
            while length < len(body) and last + 1 < len(rows):
                last += 1
                length += 1 + len(rows[last])
            if "\n".join(rows[number : last + 1]) == body:
                yield spans[number][0], spans[last][1]
        elif body == passage and passage in _labelled(table, header, row):
            yield spans[number]
