"""Questions that a model writes from the documents, as a start for a table of one's own."""

from __future__ import annotations

import csv
import io
import random
import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from workbench.core import gate
from workbench.core.errors import FileError, OutputError, UsageError
from workbench.core.sources import Source
from workbench.core.text import one_line
from workbench.experiments.retrieval.indexes import trial_index
from workbench.experiments.retrieval.questions import MODEL_LABELLED
from workbench.models.protocols import ChatModel
from workbench.project.config.retrieval import RetrievalConfig
from workbench.project.project import Project
from workbench.rag.corpus import Corpus
from workbench.rag.filters import admission
from workbench.rag.query_transformers import ask
from workbench.storage.files import write_atomically

_LABEL = "Drafting questions"
_SHORTEST_SENTENCE = 30
_LONGEST_LABEL = 40  # characters: a longer label is more often cut by another chunk size
_TRIES = 3  # passages asked about, for each question wanted
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])|\n\s*\n")
# It starts at a word, so that no spreadsheet takes the cell for a formula.
_QUESTION = re.compile(r"^\W*?(?:(?:\d+[.)](?!\d)|Question:)\W*?)?(¿?\w.*?[?\uff1f\u061f])", re.M)


async def draft_questions(
    project: Project, config: RetrievalConfig, model: ChatModel, count: int, path: Path
) -> int:
    """Write up to `count` questions to a new CSV file, and return how many.

    Each label is taken from the passage itself, so it is true whatever the model writes.
    """
    if path.suffix.lower() != ".csv":
        raise UsageError(f"Drafts are written as CSV. Name the file {path.stem}.csv.")
    if path.exists():
        raise FileError(f"{path} exists, and is not overwritten. Name a new file for the drafts.")
    rows: dict[str, list[str]] = {}
    asked, answer = 0, ""
    with closing(trial_index(project, config.replace(search="keyword"))) as index:
        await index.update()
        try:
            for passage, sentence in _spread(index.corpus, config):
                gate.report_progress(_LABEL, len(rows), count, "questions")
                answer, asked = await ask(model, _prompt(passage, sentence), "draft"), asked + 1
                if question := _QUESTION.search(answer):
                    source = re.sub(r"^(?=[-=+@\s])", "./", passage.source)
                    mark = f"{MODEL_LABELLED} by {model.name}"
                    rows.setdefault(question[1], [question[1], source, _opening(sentence), mark])
                if len(rows) == count or asked == _TRIES * count:
                    break
        finally:  # what was paid for is kept after an error or an interrupt
            gate.report_progress(_LABEL, count, count, "questions")
            if rows:
                _write(path, list(rows.values()))
    if not asked:
        raise FileError("The documents have no sentence that is long enough to ask about.")
    if not rows:
        raise OutputError(
            f"{model.name} wrote no question. Its last answer was {one_line(answer)!r}. "
            "Name a more capable model with --model.",
            code="no_query",
            text=answer,
        )
    return len(rows)


def _spread(corpus: Corpus, config: RetrievalConfig) -> Iterator[tuple[Source, str]]:
    """Yield passages with their longest sentences, in an order that is random but repeatable."""
    ids = [
        id
        for name, document in sorted(corpus.contents().documents.items())
        if admission(config.filter, name, document.metadata, document.problem)[0]
        for id in corpus.store.passage_ids(name)
    ]
    random.Random(0).shuffle(ids)
    for id in ids:
        for passage in corpus.store.passages([id]).values():
            pieces = [" ".join(piece.split()) for piece in _SENTENCE_END.split(passage.text)]
            prose = [piece for piece in pieces if piece[:1].isalnum() and "|" not in piece]
            if len(sentence := max(prose or pieces, key=len)) >= _SHORTEST_SENTENCE:
                yield passage, sentence


def _opening(sentence: str) -> str:
    words = re.sub(r"^\W+", "", sentence)
    if len(words) <= _LONGEST_LABEL:
        return words
    return words[: _LONGEST_LABEL + 1].rpartition(" ")[0] or words[:_LONGEST_LABEL]


def _prompt(passage: Source, sentence: str) -> str:
    return (
        f"A passage of {passage.heading or passage.source}:\n{passage.text}\n\n"
        f"One of its sentences: {sentence}\n\n"
        "Write one question that this sentence answers, as someone would ask it who has not read "
        "the passage: in other words, in the passage's language, and clear without the passage. "
        "Write only the question."
    )


def _write(path: Path, rows: list[list[str]]) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([["question", "source", "contains", "labels"], *rows])
    write_atomically(path, text.getvalue())
