"""Documents, stores and small models for the tests of retrieval."""

import io
import os
import re
import uuid
import zlib
from contextlib import contextmanager

import pytest

from tests.support.server import Whole, serve
from workbench.core import gate
from workbench.core.messages import UserMessage
from workbench.core.payloads import RetrievalInput, RetrievalOutput
from workbench.core.steps import StepTree
from workbench.models.protocols import Embeddings, Scores
from workbench.rag.augmentor import as_augmentor

HANDBOOK = {
    "docs/refunds.md": "# Refunds\n\nRefunds are open for 14 days after a purchase.\n",
    "docs/seats.md": "# Pricing\n\nA seat costs 23 dollars a month.\n\n"
    "## Discounts\n\nSchools pay half.\n",
    "docs/office.txt": "The office cat is called Biscuit, and sleeps on the printer.\n",
}
SERVERS = [pytest.param(kind, marks=pytest.mark.server) for kind in ("postgres", "pgbouncer")]
STORES = ["sqlite", *SERVERS]
_SYNONYMS = {"reimbursement": "refunds", "kitten": "cat", "price": "costs"}


def write_files(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


@contextmanager
def store_options(kind, folder):
    """Give the keywords of `DocumentIndex` for an empty store of one kind."""
    if kind == "sqlite":
        yield {"store": folder / ".state" / "index.db"}
        return
    variable = f"WORKBENCH_TEST_{kind.upper()}_URL"
    if not (address := os.environ.get(variable)):
        pytest.skip(f"{variable} is not set")
    import psycopg

    collection = f"test_{uuid.uuid4().hex[:16]}"
    try:
        yield {"store": address, "collection": collection}
    finally:
        with psycopg.connect(address, autocommit=True, prepare_threshold=None) as connection:
            made = "SELECT nspname FROM pg_namespace WHERE nspname LIKE %s"
            for (schema,) in connection.execute(made, (f"workbench_{collection}%",)).fetchall():
                connection.execute(f"DROP SCHEMA {schema} CASCADE")


def word_vector(text, size=509):
    """Count words, with a few synonyms as the same word: a meaning that keywords miss."""
    vector = [0.0] * size
    for word in re.findall(r"\w{3,}", text.lower()):
        vector[zlib.crc32(_SYNONYMS.get(word, word).encode()) % size] += 1
    return vector


class WordEmbedder:
    """Embeds with `word_vector`, and keeps the texts that it got."""

    def __init__(self, name="words", *, size=509, batch_size=4, before=None):
        self.name, self.size, self.batch_size = name, size, batch_size
        self.before = before
        self.texts = []

    async def embed(self, texts):
        if self.before:
            self.before(texts)
        self.texts += texts
        return Embeddings([word_vector(text, self.size) for text in texts])


class ScoreBy:
    name = "scorer"

    def __init__(self, score):
        self._score = score

    async def score(self, query, texts):
        return Scores([self._score(text) for text in texts])


async def retrieval_step(retrieval, question, history=()):
    """Run retrieval under the step that the pipeline opens for it."""
    tree = StepTree()
    with gate.listening(tree.add), gate.span(RetrievalInput(question)) as step:
        augmented = await as_augmentor(retrieval).augment(UserMessage(question), history)
        step.output = RetrievalOutput(augmented.sources)
    return tree.roots[0]


def pdf_of(*pages, bookmarks=(), pictures=None):
    """Return a PDF with a list of lines for each page. A bookmark is a title and a page index.

    `pictures` has the width and height of a picture, by its page's index.
    """
    first_bookmark = 5 + 2 * len(pages)
    kids = " ".join(f"{5 + 2 * n} 0 R" for n in range(len(pages)))
    outline = f"/First {first_bookmark} 0 R" if bookmarks else ""
    objects = [
        "<< /Type /Catalog /Pages 2 0 R /Outlines 4 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
        f"<< /Type /Outlines {outline} >>",
    ]
    for n, lines in enumerate(pages):
        drawn = (
            "BT /F 12 Tf 16 TL 72 720 Td " + "".join(f"({line}) Tj T* " for line in lines) + "ET"
        )
        if size := (pictures or {}).get(n):
            image = "BI /W 1 /H 1 /BPC 8 /CS /G /F /AHx ID 80> EI"
            drawn += f" q {size[0]} 0 0 {size[1]} 0 0 cm {image} Q"
        objects += [
            f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents {6 + 2 * n} 0 R "
            "/Resources << /Font << /F 3 0 R >> >> >>",
            f"<< /Length {len(drawn)} >>\nstream\n{drawn}\nendstream",
        ]
    for n, (title, page) in enumerate(bookmarks, 1):
        following = f"/Next {first_bookmark + n} 0 R" if n < len(bookmarks) else ""
        objects.append(
            f"<< /Title ({title}) /Parent 4 0 R /Dest [{5 + 2 * page} 0 R /Fit] {following} >>"
        )
    text, table = "%PDF-1.4\n", "0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    size = len(objects) + 1
    trailer = f"trailer << /Size {size} /Root 1 0 R >>\nstartxref\n{len(text)}\n%%EOF"
    return f"{text}xref\n0 {size}\n{table}{trailer}".encode()


def docx_of(build):
    import docx

    document, data = docx.Document(), io.BytesIO()
    build(document)
    document.save(data)
    return data.getvalue()


def embeddings_reply(request):
    vectors = map(word_vector, request["input"])
    return Whole({"data": [{"index": n, "embedding": v} for n, v in enumerate(vectors)]})


def retrieval_server(chat, preferred):
    """Serve `chat`, embeddings, and a re-ranker that prefers the passages with a word."""

    def reply(request):
        if "messages" in request:
            return chat(request)
        if "documents" not in request:
            return embeddings_reply(request)
        scores = [4.0 if preferred in text else -4.0 for text in request["documents"]]
        return Whole(
            {"results": [{"index": n, "relevance_score": s} for n, s in enumerate(scores)]}
        )

    return serve(otherwise=reply)
