"""The rows of a CSV or JSON Lines file, as the keys of one case each."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from workbench.core.errors import FileError, suggest
from workbench.core.jsondata import Json, JsonObject
from workbench.core.text import one_line
from workbench.experiments.suites import promptfoo
from workbench.experiments.suites.format import MAX_CASES, Expect
from workbench.experiments.tables import IGNORED, folded, table_rows
from workbench.traces.jsontext import read_json

_OF_A_CHAT = ("turns", "user", "conversation", "context", "approve")
_TABLES = ("history", "stubs", "variables", "expect")
_CASE_KEYS = ("name", "input", "description", *_TABLES, *_OF_A_CHAT)
_KEYS = (*_CASE_KEYS, *Expect.DEFAULTS)
# A target's code may well have a parameter of such a name, which no row may lose.
_ONLY_FOR_ASSISTANTS = (*_OF_A_CHAT, "verdict", "retrieved", "goal_met")
_JSON_CELLS = (
    *(*_TABLES, "turns", "user", "context", "json_schema", "verdict", "retrieved"),
    *("tool_called", "tool_not_called", "tool_order"),
)
_FLAGS = {"true": True, "yes": True, "false": False, "no": False, "1": True, "0": False}
_TEXTS = ("name", "input", "conversation")
_NUMBERS = ("max_tokens", "max_cost")
# A comma is a decimal one, unless it could also mark thousands, as in 1,500.
_AMOUNT = re.compile(r"\$? ?(?![1-9][0-9]*,[0-9]{3}$)([0-9]*[.,]?[0-9]+(?:[eE][-+]?[0-9]+)?)")


class Columns:
    """Says which key or variable a column fills. With `variables` unknown, any name may be one."""

    def __init__(
        self, renamed: Mapping[str, str], variables: Collection[str] | None, *, needs_input: bool
    ) -> None:
        self._is_open = variables is None
        self._needs_input = needs_input
        self._variables = set(_ONLY_FOR_ASSISTANTS if variables is None else variables)
        keys = (key for key in _KEYS if key not in self._variables)
        self._meanings = {folded(name): name for name in (*keys, *(variables or ()))}
        self._titles: dict[str, str] = {}
        self._unknown: dict[str, FileError] = {}
        self._described: Counter[str] = Counter()
        self._renamed = {folded(title): meaning for title, meaning in renamed.items()}

    def knows(self, title: str) -> bool:
        is_special = promptfoo.special_column(title) is not None
        return is_special or folded(title) in self._meanings or folded(title) in self._renamed

    def meaning(self, title: str, where: str) -> str:
        meaning = self._meaning(title, where)
        self._titles[meaning] = title
        return meaning

    def _meaning(self, title: str, where: str) -> str:
        wanted = self._renamed.get(folded(title), title)
        if wanted == IGNORED:
            return IGNORED
        special = promptfoo.special_column(title)
        if special and (wanted == title or special.startswith("__expected")):
            return special
        if found := self._meanings.get(folded(wanted)):
            return found
        if self._is_open:
            return wanted.strip()
        shown = one_line(title, 40)
        # It may yet turn out to be the input, for which promptfoo's files have no fixed title.
        self._unknown[f"?{title}"] = FileError(
            f"{where}: the column {shown!r} is neither a key of a case nor a variable. "
            f"{suggest(folded(wanted), self._meanings.values())} Say in the suite what it holds, "
            f'as in columns = {{ "{shown}" = "input" }}, or "{IGNORED}" to pass over it.'
        )
        return f"?{title}"

    def case_keys(self, row: JsonObject, where: str) -> JsonObject:
        """Sort a row's cells into the tables of a case."""
        own, special = {}, {}
        for meaning, cell in row.items():
            if not promptfoo.special_column(meaning):
                own[meaning] = cell
            elif folded(meaning) in self._renamed and not promptfoo.has_prefix(str(cell)):
                own[self._meaning(self._renamed[folded(meaning)], where)] = cell
            else:
                special[meaning] = cell
        if unknown := [meaning for meaning in own if meaning in self._unknown]:
            if not (special and self._needs_input) or "input" in own:
                raise self._unknown[unknown[0]]
            if unknown[1:]:
                titles = ", ".join(repr(one_line(self._titles[one], 40)) for one in unknown)
                raise FileError(f"{self._unknown[unknown[0]]} The input may be any of {titles}.")
            own["input"] = own.pop(unknown[0])
        keys = self._sorted(_typed(own.items(), where, self))
        if special:
            try:
                titled = {self._titles[meaning]: cell for meaning, cell in row.items()}
                promptfoo.add_special_cells(keys, special, titled)
            except ValueError as error:
                raise FileError(f"{where}: {error}") from None
            if "__description" in special and "name" not in keys and "description" in keys:
                keys["name"] = self._numbered(str(keys["description"]))
        return keys

    def _numbered(self, description: str) -> str:
        """Descriptions may repeat, and names may not."""
        self._described[description] += 1
        count = self._described[description]
        return f"{description} ({count})" if count > 1 else description

    def _sorted(self, row: JsonObject) -> JsonObject:
        keys: JsonObject = {}
        expect, variables = {}, {}
        for meaning, value in row.items():
            if meaning in self._variables or meaning not in _KEYS:
                variables[meaning] = value
            elif value is None or (isinstance(value, str) and not value.strip()):
                continue
            elif meaning in _CASE_KEYS:
                is_text = meaning in _TEXTS and type(value) in (int, float)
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
    rows = table_rows(path, shown, columns, '{"input": "Hello"}', spaced=("__prefix", "__suffix"))
    found = [(where, columns.case_keys(row, where)) for where, row in islice(rows, MAX_CASES + 1)]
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
    if key in ("no_other_tools", "cites", "approve", "goal_met"):
        return _FLAGS.get(cell.casefold(), cell)
    if key in _NUMBERS and cell:
        if key == "max_tokens" and (whole := re.fullmatch(r"([0-9]{1,15})(\.00?)?", cell)):
            return int(whole[1])
        if key == "max_cost" and (amount := _AMOUNT.fullmatch(cell)):
            return float(amount[1].replace(",", "."))
        example = "1500" if key == "max_tokens" else "0.02"
        raise FileError(f"{where}: {key} is {one_line(cell, 40)!r}. Write it like {example}.")
    if key in ("contains", "not_contains") and cell.startswith('["'):
        with suppress(ValueError):  # any other cell, such as [1], is the words themselves
            return read_json(cell)
    if key in _JSON_CELLS and cell.startswith(("[", "{")):
        try:
            return read_json(cell)
        except ValueError as error:
            raise FileError(f"{where}: {key} {error}.") from None
    return cell
