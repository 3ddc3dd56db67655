"""promptfoo's `tests.csv`: its special columns, and the assertions in `__expected` cells.

An assertion means here what it means there, so `contains` minds letter case, and a cell without
a known prefix is the whole answer.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from workbench.core.jsondata import Json, JsonObject
from workbench.core.patterns import user_pattern
from workbench.core.text import one_line
from workbench.rerun.values import as_text, quoted
from workbench.traces.jsontext import read_json

_LISTS = ("contains-any", "contains-all", "icontains-any", "icontains-all")
_OF_JSON = ("is-json", "contains-json")
_SUPPORTED = (
    *("equals", "contains", "icontains", *_LISTS, "starts-with", "regex", *_OF_JSON),
    *("llm-rubric", "cost"),
)
_OTHERS = """
    answer-relevance assert-set bleu classifier contains-html contains-sql contains-xml
    context-faithfulness context-recall context-relevance conversation-relevance eval factuality
    finish-reason fn g-eval gleu guardrails human is-html is-refusal is-sql is-valid-function-call
    is-valid-openai-function-call is-valid-openai-tools-call is-xml javascript latency levenshtein
    max-score meteor model-graded-closedqa model-graded-factuality moderation numeric-match
    perplexity perplexity-score pi python rouge-l rouge-n rouge-s ruby search-rubric select-best
    similar skill-used tool-call-f1 trace-error-spans trace-span-count trace-span-duration
    trajectory webhook word-count
"""
_NAMES = "|".join([*_SUPPORTED, "grade", *_OTHERS.split()])
_ASSERTION = re.compile(rf"(not-)?({_NAMES})(?:\((\d+(?:\.\d+)?)\))?(?::(.*))?", re.DOTALL)
_ITEM = re.compile(r'\s*(?:"((?:[^"\\]|\\.|"")*+)"\s*|([^,"][^,]*|))(?:,|\Z)', re.DOTALL)
_COLUMN = re.compile(
    r"__(expected\w*|description|prefix|suffix|metric|threshold|provideroutput"
    r"|metadata(:.*)?|config:.*)"
)
_VARIABLE = re.compile(r"\{\{\s*(\w+)\s*\}\}")
FILE = "file://"


@dataclass(frozen=True)
class Assertion:
    """One cell. `name` is its prefix as it is written, and `kind` that without `not-`."""

    kind: str
    value: str = ""
    negated: bool = False
    threshold: float | None = None

    @property
    def name(self) -> str:
        return "not-" * self.negated + self.kind

    @classmethod
    def read(cls, cell: str) -> Assertion:
        """Raise a ValueError for one that cannot be checked as promptfoo checks it."""
        if (found := _ASSERTION.fullmatch(cell.strip())) is None:
            read = cls("equals", cell.strip())
        else:
            kind = "llm-rubric" if found[2] == "grade" else found[2]
            threshold = float(found[3]) if found[3] else None
            read = cls(kind, (found[4] or "").strip(), bool(found[1]), threshold)
        read._check()
        return read

    def _check(self) -> None:
        if self.kind not in _SUPPORTED or self.name in ("not-llm-rubric", "not-cost"):
            raise ValueError(
                f"promptfoo's assertion {self.name} is not supported. These are: "
                f"{', '.join(_SUPPORTED)}. For any other, write an expect.python function."
            )
        if self.value.startswith(FILE) and self.kind not in _OF_JSON:
            raise ValueError(f"{FILE} is read only as a JSON schema. Put the value in the cell.")
        if self.kind == "cost" and (self.threshold is None or self.value):
            raise ValueError("cost needs its limit in dollars, as in cost(0.01).")
        if self.kind != "cost" and self.threshold is not None:
            raise ValueError(f"{self.name} takes no threshold here: it passes or it fails.")
        if self.kind not in ("cost", *_OF_JSON) and not self.terms:
            raise ValueError(f'{self.name} needs a value, as in "{self.name}: Paris".')
        if self.kind == "regex":
            try:
                user_pattern(self.value, re.ASCII)
            except ValueError as error:
                raise ValueError(f"Python cannot read this regex ({error}).") from None

    @property
    def terms(self) -> list[str]:
        """In a list, a term that holds a comma stands in quotes."""
        if self.kind not in _LISTS:
            return [self.value] if self.value else []
        terms, position = [], 0
        while position < len(self.value):
            if (item := _ITEM.match(self.value, position)) is None:
                raise ValueError(f"a quoted term of {self.name} must end before the next comma.")
            is_quoted = item[1] is not None
            terms.append(
                re.sub(r'\\(["\\])|"(")', r"\1\2", item[1]) if is_quoted else item[2].strip()
            )
            position = item.end()
        return list(filter(None, terms))

    def fault_in(self, answer: str) -> str | None:
        """For the kinds that only compare text."""
        wanted = quoted(self.value)
        if self.kind == "equals":
            holds, yes, no = answer == self.value, f"is {wanted}", f"is not {wanted}"
        elif self.kind == "starts-with":
            holds = answer.startswith(self.value)
            yes, no = f"starts with {wanted}", f"does not start with {wanted}"
        elif self.kind == "regex":
            holds = user_pattern(self.value, re.ASCII).is_found_in(answer)
            yes, no = f"matches {wanted}", f"does not match {wanted}"
        else:
            fold = str.lower if self.kind.startswith("i") else str
            found = [term for term in self.terms if fold(term) in fold(answer)]
            missing = [term for term in self.terms if term not in found]
            holds = bool(found) if self.kind.endswith("-any") else not missing
            yes = f"has {', '.join(map(quoted, found))}"
            no = f"lacks {', '.join(map(quoted, missing))}"
        return None if holds != self.negated else f"The answer {yes if holds else no}."


def json_in(answer: str) -> list[str]:
    """Return each outermost JSON object or list that stands somewhere in a text."""
    from workbench.core.parsing.json_search import bracketed

    found = []
    for part in bracketed(answer):
        try:
            read_json(part.text)
        except ValueError:
            continue
        found.append(part.text)
    return found


def special_column(title: str) -> str | None:
    """Return the title in lower case, if it is one of promptfoo's own."""
    return folded if _COLUMN.fullmatch(folded := title.strip().lower()) else None


def has_prefix(cell: str) -> bool:
    return _ASSERTION.fullmatch(cell.strip()) is not None


def add_special_cells(keys: JsonObject, cells: Mapping[str, Json], row: Mapping[str, Json]) -> None:
    """Put a row's special `cells` into the `keys` of its case. `row` has all its cells by title.

    A ValueError begins with the title of its column. `__metric` and `__metadata` only label a row.
    """
    for title, value in row.items():
        if title.lower() not in cells and isinstance(value, str) and value.startswith(FILE):
            raise ValueError(f"{title}: {FILE} is not read. Put the file's text in the cell.")
    for title, cell in cells.items():
        text = "" if cell is None else as_text(cell)
        if not text.strip() or title.startswith(("__metric", "__metadata")):
            continue
        try:
            _add(keys, title, text, row)
        except ValueError as error:
            raise ValueError(f"{title}: {error}") from None


def _add(keys: JsonObject, title: str, text: str, row: Mapping[str, Json]) -> None:
    if title.startswith("__expected"):
        cell = _filled(text.strip(), row)
        Assertion.read(cell)
        if isinstance(expect := keys.setdefault("expect", {}), dict):
            given = expect.get("promptfoo", [])
            expect["promptfoo"] = [*(given if isinstance(given, list) else [given]), cell]
    elif title == "__description":
        keys["description"] = text.strip()
    elif title in ("__prefix", "__suffix"):
        if not isinstance(asked := keys.get("input"), str):
            raise ValueError("this goes around the input, and the row has none.")
        keys["input"] = text + asked if title == "__prefix" else asked + text
    elif title != "__threshold" or text.strip() not in ("1", "1.0"):
        raise ValueError(
            "this column of promptfoo is not supported: a case asks the model, and passes if all "
            f'its assertions hold. To pass over it, write columns = {{ "{title}" = "ignore" }}.'
        )


def _filled(cell: str, row: Mapping[str, Json]) -> str:
    """promptfoo renders a value as a template. Only a column's name is filled in here."""
    if tag := re.search(r"\{[{%].*", _VARIABLE.sub("", cell), re.DOTALL):
        raise ValueError(f"the template {one_line(tag[0], 40)!r} is more than {{{{column}}}}.")
    for name in _VARIABLE.findall(cell):
        if name not in row:
            raise ValueError(f"it names {{{{{name}}}}}, and there is no such column.")
    filled = _VARIABLE.sub(lambda hit: as_text(row[hit[1]]), cell)
    return filled if filled == cell or has_prefix(cell) else f"equals:{filled}"
