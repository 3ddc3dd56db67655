"""The rows of a CSV or JSON Lines file, as the keys of one case each."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from itertools import islice
from pathlib import Path

from workbench.core.errors import FileError, suggest
from workbench.core.jsondata import Json, JsonObject
from workbench.core.text import one_line
from workbench.experiments.suites.format import MAX_CASES, Expect
from workbench.experiments.tables import IGNORED, folded, table_rows
from workbench.traces.jsontext import read_json

_CASE_KEYS = ("name", "input", "description", "history", "stubs", "variables", "expect")
_KEYS = (*_CASE_KEYS, *Expect.model_fields)
_JSON_CELLS = ("history", "stubs", "variables", "expect", "json_schema", "tool_called")
_FLAGS = {"true": True, "yes": True, "false": False, "no": False, "1": True, "0": False}
_NUMBERS = ("max_tokens", "max_cost")
# A comma is a decimal one, unless it could also mark thousands, as in 1,500.
_AMOUNT = re.compile(r"\$? ?(?![1-9][0-9]*,[0-9]{3}$)([0-9]*[.,]?[0-9]+(?:[eE][-+]?[0-9]+)?)")


class Columns:
    """Says which key or variable a column fills. With `variables` unknown, any name may be one."""

    def __init__(self, renamed: Mapping[str, str], variables: Collection[str] | None) -> None:
        self._is_open = variables is None
        self._meanings = {folded(name): name for name in (*_KEYS, *(variables or ()))}
        self._variables = set(variables or ())
        self._renamed = {folded(title): meaning for title, meaning in renamed.items()}

    def knows(self, title: str) -> bool:
        return folded(title) in self._meanings or folded(title) in self._renamed

    def meaning(self, title: str, where: str) -> str:
        wanted = self._renamed.get(folded(title), title)
        if wanted == IGNORED:
            return IGNORED
        if found := self._meanings.get(folded(wanted)):
            return found
        if self._is_open:
            return wanted.strip()
        shown = one_line(title, 40)
        raise FileError(
            f"{where}: the column {shown!r} is neither a key of a case nor a variable. "
            f"{suggest(folded(wanted), self._meanings.values())} Say in the suite what it holds, "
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
    rows = islice(table_rows(path, shown, columns, '{"input": "Hello"}'), MAX_CASES + 1)
    found = [(where, columns.case_keys(_typed(row.items(), where, columns))) for where, row in rows]
    if len(found) > MAX_CASES:
        raise FileError(f"{shown} has more than the limit of {MAX_CASES:,} cases. Split it.")
    if not found:
        raise FileError(f"{shown} has no rows, so it gives no cases.")
    return found


def _typed(cells: Iterable[tuple[str, Json]], where: str, columns: Columns) -> JsonObject:
    """JSON that was exported from a spreadsheet has "1500" or 1500.0 for a number too."""
    row = {}
    for meaning, cell in cells:
        if columns.is_variable(meaning):
            row[meaning] = cell
        else:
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
