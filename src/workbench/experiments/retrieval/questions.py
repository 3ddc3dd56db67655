"""A table of questions, each with the passages that answer it."""

from __future__ import annotations

import difflib
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from workbench.core.errors import FileError, suggest
from workbench.core.jsondata import JsonObject
from workbench.core.sources import Source
from workbench.core.text import caseless, one_line
from workbench.experiments.tables import IGNORED, folded, table_rows

MODEL_LABELLED = "model-labelled"
_COLUMNS = ("question", "source", "contains", "heading", "labels")
_EXAMPLE = '{"question": "Can I get a refund?", "source": "docs/refunds.md"}'
# Emphasis is not seen by whoever copies from a rendered page, and editors curl quotes.
_PLAIN = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"", "*`")


@dataclass(frozen=True)
class Label:
    """Which passages answer a question. `where` is its row, for messages."""

    where: str
    source: str
    contains: str = ""
    heading: str = ""

    def fits(self, passage: Source) -> bool:
        return (
            passage.source == self.source
            and self.heads(passage)
            and plain(self.contains) in plain(passage.text)
        )

    def heads(self, passage: Source) -> bool:
        trail = f" › {plain(passage.heading or '')} › "
        return not self.heading or f" › {plain(self.heading)} › " in trail


@dataclass(frozen=True)
class LabelledQuestion:
    """A passage that fits any one of the labels is right."""

    text: str
    labels: tuple[Label, ...]

    def is_answered_by(self, passage: Source) -> bool:
        return any(label.fits(passage) for label in self.labels)


@dataclass(frozen=True)
class QuestionTable:
    """`unread` has the titles of the columns that were passed over."""

    questions: tuple[LabelledQuestion, ...]
    model_labelled: int
    unread: tuple[str, ...]


def plain(text: str) -> str:
    return " ".join(caseless(unicodedata.normalize("NFKC", text)).translate(_PLAIN).split())


def read_questions(path: Path) -> QuestionTable:
    """Rows that have the same question give it several right answers."""
    titles = _Titles()
    labels: dict[str, list[Label]] = {}
    by_model = set()
    for where, row in table_rows(path, str(path), titles, _EXAMPLE):
        question, source, contains, heading, mark = (_text(row, key, where) for key in _COLUMNS)
        for key, value in (("question", question), ("source", source)):
            if not value:
                raise FileError(
                    f"{where} has no {key}. Each row needs the columns question, and source for "
                    "the file that answers it."
                )
        labels.setdefault(question, []).append(Label(where, source, contains, heading))
        if MODEL_LABELLED in mark.casefold():
            by_model.add(question)
    if not labels:
        raise FileError(f"{path} has no questions. Write a row for each, under question,source.")
    questions = tuple(LabelledQuestion(text, tuple(own)) for text, own in labels.items())
    return QuestionTable(questions, len(by_model), tuple(titles.unread))


def document_name(label: Label, documents: Collection[str], root: Path) -> str:
    """Return the name that the label's file has among sources. It need not be one of them."""
    if label.source in documents:
        return label.source
    path = Path(unicodedata.normalize("NFC", label.source.replace("\\", "/")))
    written = (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()
    if written in documents:
        return written
    whole = [name for name in documents if caseless(name) == caseless(written)]
    if not whole and _is_file(root / written):
        return written
    ending = f"/{caseless(written)}"
    found = whole or [name for name in documents if caseless(name).endswith(ending)]
    if len(found) == 1:
        return found[0]
    start = f"{label.where}: the source {one_line(label.source, 100)!r}"
    if found:
        raise FileError(f"{start} could be {found[0]} or {found[1]}. Write its whole path.")
    near = difflib.get_close_matches(written, documents, n=1)
    near = near or [name for name in documents if PurePosixPath(name).name == path.name][:1]
    advice = suggest(near[0], near) if near else "Name a file as `workbench search` shows it."
    raise FileError(f"{start} is not a file in {root}. {advice}")


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # a name too long for the file system
        return False


def _text(row: JsonObject, key: str, where: str) -> str:
    value = row.get(key)
    if isinstance(value, list | dict | bool):
        advice = "For several right answers, repeat the question in a row for each."
        raise FileError(f"{where}: {key} must be a text. {advice}")
    return "" if value is None else " ".join(str(value).split())


class _Titles:
    """Other columns, such as answers or notes, are passed over, but not a misspelt one of ours."""

    def __init__(self) -> None:
        self.unread: dict[str, None] = {}

    def knows(self, title: str) -> bool:
        return folded(title) in _COLUMNS

    def meaning(self, title: str, where: str) -> str:
        if self.knows(title):
            return folded(title)
        if near := difflib.get_close_matches(folded(title), _COLUMNS[:4], n=1, cutoff=0.85):
            shown = one_line(title, 40)
            raise FileError(f"{where}: there is no column {shown!r}. {suggest(near[0], near)}")
        self.unread[title] = None
        return IGNORED
