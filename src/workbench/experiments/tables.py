"""The rows of a CSV or JSON Lines file, as people and spreadsheets save them."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Protocol

from workbench.core.errors import FileError
from workbench.core.jsondata import Json, JsonObject
from workbench.core.text import one_line
from workbench.storage.files import decode_document, read_bytes
from workbench.traces.jsontext import json_lines, read_json

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 20
IGNORED = "ignore"


class ColumnTitles(Protocol):
    """What the titles of one kind of table mean."""

    def knows(self, title: str) -> bool:
        """Whether this title marks a line as the header."""

    def meaning(self, title: str, where: str) -> str:
        """Return the key that the column fills, or `IGNORED`."""


def table_rows(
    path: Path, shown: str, columns: ColumnTitles, example: str, spaced: Collection[str] = ()
) -> Iterator[tuple[str, JsonObject]]:
    """Yield where each row stands, and its cells by their meanings. `example` is a row in JSON.

    Cells lose the spaces around them, but for those of the meanings in `spaced`.
    """
    kind = path.suffix.lower()
    if kind in (".csv", ".tsv", ".txt"):
        return _csv_rows(decode_document(read_bytes(path), str(path)), shown, columns, spaced)
    if kind in (".jsonl", ".ndjson", ".json"):
        return _json_rows(decode_document(read_bytes(path), str(path)), shown, columns, example)
    raise FileError(f"{shown} is neither CSV nor JSON Lines. Save it as .csv or .jsonl.")


def _json_rows(
    text: str, shown: str, columns: ColumnTitles, example: str
) -> Iterator[tuple[str, JsonObject]]:
    for where, record in _json_records(text, shown):
        if not isinstance(record, dict):
            raise FileError(f"{where} must be an object, such as {example}.")
        meanings = _meanings(list(record), where, columns)
        yield where, _cells(meanings, record.values())


def _json_records(text: str, shown: str) -> Iterator[tuple[str, Json]]:
    """A file that is one JSON list has an item in place of each line."""
    is_list = text.lstrip().startswith("[")
    for number, data in [(1, text)] if is_list else json_lines(text):
        where = shown if is_list else f"{shown}, line {number}"
        try:
            value = read_json(data, is_typed=True)
        except ValueError as error:
            problem = str(error) if is_list else str(error).replace("line 1, ", "")
            advice = " Write one object on each line." if "valid JSON" in problem else ""
            raise FileError(f"{where} {problem}.{advice}") from None
        if is_list:
            yield from ((f"{shown}, item {n}", item) for n, item in enumerate(value, 1))
        else:
            yield where, value


def _csv_rows(
    text: str, shown: str, columns: ColumnTitles, spaced: Collection[str]
) -> Iterator[tuple[str, JsonObject]]:
    lines = text.replace("\n\ufeff", "\n").split("\n")  # joined files keep their byte order marks
    start, separator = _find_header(lines, columns)
    reader = csv.reader(
        io.StringIO("\n".join(lines[start:])),
        delimiter=separator,
        skipinitialspace=True,
        strict=True,
    )
    line = start + 1
    titles: list[str] = []
    meanings: list[str] = []
    try:
        for cells in reader:
            where, line = f"{shown}, line {line}", start + reader.line_num + 1
            kept = {n for n, key in enumerate(meanings) if key in spaced}
            cells = [c if n in kept and c.strip() else c.strip() for n, c in enumerate(cells)]
            while cells and not cells[-1]:  # a spreadsheet pads every row to its widest
                cells.pop()
            if not titles:
                titles, meanings = cells, _meanings(cells, where, columns)
            # Joined files repeat their header, and one that was pasted from a chat ends in a fence.
            elif cells and cells not in (titles, ["```"]):
                yield where, _row(cells, titles, meanings, where)
    except csv.Error as error:
        if "field limit" in str(error):
            raise FileError(
                f"{shown}, line {line} has a cell past the limit of {csv.field_size_limit():,} "
                "characters. Close its quotes, or if it is that long, use JSON Lines."
            ) from None
        raise FileError(
            f"{shown}, line {line} is not valid CSV ({error}). A cell in quotes must end with "
            "one, and a quote inside it is written twice."
        ) from None


def _find_header(lines: list[str], columns: ColumnTitles) -> tuple[int, str]:
    """Return the line and the separator that give the most known columns, or else the most."""

    def merit(place: tuple[int, str]) -> tuple[int, int]:
        line = lines[place[0]][: csv.field_size_limit()]
        cells = next(csv.reader([line], delimiter=place[1], skipinitialspace=True), [])
        titles = [cell for cell in cells if cell.strip()]
        return sum(map(columns.knows, titles)), len(titles)

    filled = (n for n, line in enumerate(lines) if line.strip(_SEPARATORS + ' "'))
    places = [(n, separator) for n in islice(filled, _HEADER_WITHIN) for separator in _SEPARATORS]
    return max(places, key=merit, default=(0, ","))


def _meanings(titles: list[str], where: str, columns: ColumnTitles) -> list[str]:
    meanings = [columns.meaning(title, where) if title.strip() else IGNORED for title in titles]
    for meaning, count in Counter(meanings).items():
        if meaning != IGNORED and count > 1:
            raise FileError(f"{where}: two columns hold {meaning!r}. Rename or remove one.")
    return meanings


def _row(cells: list[str], titles: list[str], meanings: list[str], where: str) -> JsonObject:
    for index, cell in enumerate(cells):
        # A first column with no title holds the row numbers that some programs add.
        if cell and (index >= len(titles) or (index and not titles[index])):
            raise FileError(
                f"{where}: {one_line(cell, 40)!r} stands in column {index + 1}, which has no "
                "title. Give it one, or put quotes around a cell that holds the separator."
            )
    padded = [*cells, *[""] * (len(titles) - len(cells))]
    return _cells(meanings, padded)


def _cells(meanings: list[str], cells: Iterable[Json]) -> JsonObject:
    return {key: cell for key, cell in zip(meanings, cells, strict=True) if key != IGNORED}


def folded(title: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", title).casefold()))
