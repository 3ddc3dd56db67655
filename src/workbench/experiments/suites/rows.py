"""The rows of a CSV or JSON Lines file, as the keys of one case each."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path

from workbench.core.errors import FileError, suggest
from workbench.core.jsondata import Json, JsonObject
from workbench.core.text import one_line
from workbench.experiments.suites.format import MAX_CASES, Expect
from workbench.storage.files import decode_document, read_bytes
from workbench.traces.jsontext import json_lines, read_json

_CASE_KEYS = ("name", "input", "description", "history", "stubs", "variables", "expect")
_KEYS = (*_CASE_KEYS, *Expect.model_fields)
_JSON_CELLS = ("history", "stubs", "variables", "expect", "json_schema", "tool_called")
_FLAGS = {"true": True, "yes": True, "false": False, "no": False, "1": True, "0": False}
_NUMBERS = ("max_tokens", "max_cost")
# A comma is a decimal one, unless it could also mark thousands, as in 1,500.
_AMOUNT = re.compile(r"\$? ?(?![1-9][0-9]*,[0-9]{3}$)([0-9]*[.,]?[0-9]+(?:[eE][-+]?[0-9]+)?)")
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 20
IGNORED = "ignore"


class Columns:
    """Says which key or variable a column fills. With `variables` unknown, any name may be one."""

    def __init__(self, renamed: Mapping[str, str], variables: Collection[str] | None) -> None:
        self._is_open = variables is None
        self._meanings = {_folded(name): name for name in (*_KEYS, *(variables or ()))}
        self._variables = set(variables or ())
        self._renamed = {_folded(title): meaning for title, meaning in renamed.items()}

    def knows(self, title: str) -> bool:
        return _folded(title) in self._meanings or _folded(title) in self._renamed

    def meaning(self, title: str, where: str) -> str:
        wanted = self._renamed.get(_folded(title), title)
        if wanted == IGNORED:
            return IGNORED
        if found := self._meanings.get(_folded(wanted)):
            return found
        if self._is_open:
            return wanted.strip()
        shown = one_line(title, 40)
        raise FileError(
            f"{where}: the column {shown!r} is neither a key of a case nor a variable. "
            f"{suggest(_folded(wanted), self._meanings.values())} Say in the suite what it holds, "
            f'as in columns = {{ "{shown}" = "input" }}, or "{IGNORED}" to pass over it.'
        )

    def case_keys(self, row: JsonObject) -> JsonObject:
        """Sort a row's values into the tables of a case."""
        keys: JsonObject = {}
        expect, variables = {}, {}
        for meaning, value in row.items():
            if meaning in self._variables or meaning not in _KEYS:
                variables[meaning] = value
            elif value is None or (isinstance(value, str) and not value.strip()):
                continue
            elif meaning in _CASE_KEYS:
                is_text = meaning in ("name", "input") and type(value) in (int, float)
                keys[meaning] = str(value) if is_text else value
            else:
                expect[meaning] = value
        for table, values in (("expect", expect), ("variables", variables)):
            if values and isinstance(keys.setdefault(table, {}), dict):
                keys[table] |= values
        return keys

    def is_variable(self, meaning: str) -> bool:
        return meaning in self._variables


def read_rows(path: Path, shown: str, columns: Columns) -> list[tuple[str, JsonObject]]:
    """Return where each row stands, for messages, and the keys that it gives its case."""
    kind = path.suffix.lower()
    if kind in (".csv", ".tsv", ".txt"):
        rows = _csv_rows(decode_document(read_bytes(path), str(path)), shown, columns)
    elif kind in (".jsonl", ".ndjson", ".json"):
        rows = _json_rows(decode_document(read_bytes(path), str(path)), shown, columns)
    else:
        raise FileError(f"{shown} is neither CSV nor JSON Lines. Save it as .csv or .jsonl.")
    found = [(where, columns.case_keys(row)) for where, row in islice(rows, MAX_CASES + 1)]
    if len(found) > MAX_CASES:
        raise FileError(f"{shown} has more than the limit of {MAX_CASES:,} cases. Split it.")
    if not found:
        raise FileError(f"{shown} has no rows, so it gives no cases.")
    return found


def _json_rows(text: str, shown: str, columns: Columns) -> Iterator[tuple[str, JsonObject]]:
    for where, record in _json_records(text, shown):
        if not isinstance(record, dict):
            raise FileError(f'{where} must be an object, such as {{"input": "Hello"}}.')
        meanings = _meanings(list(record), where, columns)
        yield where, _typed(zip(meanings, record.values(), strict=True), where, columns)


def _json_records(text: str, shown: str) -> Iterator[tuple[str, Json]]:
    """A file that is one JSON list has an item in place of each line."""
    is_list = text.lstrip().startswith("[")
    for number, data in [(1, text)] if is_list else json_lines(text):
        where = shown if is_list else f"{shown}, line {number}"
        try:
            value = read_json(data)
        except ValueError as error:
            problem = str(error) if is_list else str(error).replace("line 1, ", "")
            raise FileError(f"{where} {problem}. Write one object on each line.") from None
        if is_list:
            yield from ((f"{shown}, item {n}", item) for n, item in enumerate(value, 1))
        else:
            yield where, value


def _csv_rows(text: str, shown: str, columns: Columns) -> Iterator[tuple[str, JsonObject]]:
    lines = text.split("\n")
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
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:  # a spreadsheet pads every row to its widest
                cells.pop()
            if not titles:
                titles, meanings = cells, _meanings(cells, where, columns)
            elif cells and cells != titles:  # joined files repeat their header
                yield where, _row(cells, titles, meanings, where, columns)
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


def _find_header(lines: list[str], columns: Columns) -> tuple[int, str]:
    """Return the line and the separator that give the most known columns, or else the most."""

    def merit(place: tuple[int, str]) -> tuple[int, int]:
        line = lines[place[0]][: csv.field_size_limit()]
        cells = next(csv.reader([line], delimiter=place[1], skipinitialspace=True), [])
        titles = [cell for cell in cells if cell.strip()]
        return sum(map(columns.knows, titles)), len(titles)

    filled = (n for n, line in enumerate(lines) if line.strip(_SEPARATORS + ' "'))
    places = [(n, separator) for n in islice(filled, _HEADER_WITHIN) for separator in _SEPARATORS]
    return max(places, key=merit, default=(0, ","))


def _meanings(titles: list[str], where: str, columns: Columns) -> list[str]:
    meanings = [columns.meaning(title, where) if title.strip() else IGNORED for title in titles]
    for meaning, count in Counter(meanings).items():
        if meaning != IGNORED and count > 1:
            raise FileError(f"{where}: two columns hold {meaning!r}. Rename or remove one.")
    return meanings


def _row(
    cells: list[str], titles: list[str], meanings: list[str], where: str, columns: Columns
) -> JsonObject:
    for index, cell in enumerate(cells):
        # A first column with no title holds the row numbers that some programs add.
        if cell and (index >= len(titles) or (index and not titles[index])):
            raise FileError(
                f"{where}: {one_line(cell, 40)!r} stands in column {index + 1}, which has no "
                "title. Give it one, or put quotes around a cell that holds the separator."
            )
    padded = [*cells, *[""] * (len(titles) - len(cells))]
    return _typed(zip(meanings, padded, strict=True), where, columns)


def _typed(cells: Iterable[tuple[str, Json]], where: str, columns: Columns) -> JsonObject:
    """JSON that was exported from a spreadsheet has "1500" or 1500.0 for a number too."""
    row = {}
    for meaning, cell in cells:
        if columns.is_variable(meaning):
            row[meaning] = cell
        elif meaning != IGNORED:
            is_text = isinstance(cell, str) or (meaning in _NUMBERS and type(cell) is float)
            row[meaning] = _value(meaning, str(cell), where) if is_text else cell
    return row


def _value(key: str, cell: str, where: str) -> Json:
    """A cell is text, unless its key takes something else."""
    if key in ("no_other_tools", "cites"):
        return _FLAGS.get(cell.casefold(), cell)
    if key in _NUMBERS and cell:
        if key == "max_tokens" and (whole := re.fullmatch(r"([0-9]{1,15})(\.00?)?", cell)):
            return int(whole[1])
        if key == "max_cost" and (amount := _AMOUNT.fullmatch(cell)):
            return float(amount[1].replace(",", "."))
        example = "1500" if key == "max_tokens" else "0.02"
        raise FileError(f"{where}: {key} is {one_line(cell, 40)!r}. Write it like {example}.")
    if key in _JSON_CELLS and cell.startswith(("[", "{")):
        try:
            return read_json(cell)
        except ValueError as error:
            raise FileError(f"{where}: {key} {error}.") from None
    return cell


def _folded(title: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", title).casefold()))
