import io
import re

import pytest
from rich.cells import cell_len
from rich.console import Console

from tests.support.documents import (
    HANDBOOK,
    ScoreBy,
    WordEmbedder,
    pdf_of,
    retrieval_step,
    write_files,
)
from workbench.core.payloads import IndexSearch, Ranking, RetrieverOutput
from workbench.rag import DocumentIndex, ExpandQuery, Reranker, RetrievalAugmentor, Source
from workbench.reports.retrieval import explain, in_context, list_sources
from workbench.testing.scripted import ScriptedModel


def drawn(renderable, width=120):
    console = Console(file=io.StringIO(), width=width)
    console.print(renderable)
    return console.file.getvalue()


def squeezed(renderable, width=120):
    return re.sub(" +", " ", drawn(renderable, width))


@pytest.fixture
def index(tmp_path):
    write_files(tmp_path, {**HANDBOOK, "docs/scan.pdf": pdf_of([])})
    return DocumentIndex("docs", root=tmp_path, embedder=WordEmbedder())


async def test_it_tells_never_read_from_ranked_too_low_from_ignored(index):
    step = await retrieval_step(index.retriever(top_k=2, min_score=0.1), "seat costs kitten")
    text = squeezed(explain(step, "It costs 23 dollars [1], see [9]."))
    assert "Words seat costs kitten" in text
    assert "Not read docs/scan.pdf: It has no text." in text
    assert "score keyword vector fused passage" in text
    assert re.search(r"\[1\] cited 0\.\d\d 1 1 1 docs/seats.md:1", text)
    assert re.search(r"\[2\] injected 0\.\d\d – 2 2 docs/office.txt:1", text)
    assert re.search(r"score too low 0\.0\d – \d \d docs/refunds.md:1", text)
    assert "Injected 2 sources (top_k 2, min_score 0.1)\nCited [1]" in text
    assert "Cited none of them" in squeezed(explain(step, "No idea."))


async def test_it_shows_every_query_and_the_merged_and_reranked_places(index):
    augmentor = RetrievalAugmentor(
        index.retriever(top_k=2),
        transformer=ExpandQuery(ScriptedModel("reimbursement")),
        aggregator=Reranker(ScoreBy(lambda text: 0.9 if "Refunds" in text else 0.2), top_k=1),
    )
    step = await retrieval_step(augmentor, "seat costs")
    text = squeezed(explain(step))
    assert "Query seat costs" in text
    assert "Query reimbursement" in text
    assert "keyword vector fused merged re-rank" in text
    assert re.search(r"\[1\] injected 0.90 – 1 1 \d 1 docs/refunds.md:1", text)
    assert re.search(r"ranked too low 0.20 1 1 1 \d 2 docs/seats.md:1", text)

    narrow = drawn(explain(step), 40)
    assert "[1] injected 0.90 docs/refunds.md:1" in narrow
    assert max(map(cell_len, narrow.splitlines())) <= 40


async def test_foreign_text_stays_text():
    nasty = "[/bold] [red]x \x1b[2J :smile:"
    source = Source(nasty, nasty, 0.5, heading=nasty)
    step = await retrieval_step(lambda text: [source], nasty)
    for renderable in (explain(step), list_sources([source]), in_context(source).text):
        for width in (50, 200):
            assert "[/bold] [red]x ␛[2J :smile:" in drawn(renderable, width)
            assert "\x1b" not in drawn(renderable, width)


@pytest.mark.parametrize("rows", [(), (Ranking(), Ranking(missed=Source("[/x]")), Ranking())])
async def test_a_trace_with_few_details_is_still_explained(index, rows):
    step = await retrieval_step(index.retriever(), "refunds")
    search = step.children[0]
    search.output = RetrieverOutput(search.output.sources, IndexSearch(), rows)
    assert "docs/refunds.md:1" in drawn(explain(step))


async def test_a_passage_opens_in_its_file_even_after_it_has_moved(index, tmp_path):
    [source] = await index.retriever(top_k=1).retrieve("schools")
    write_files(tmp_path, {"docs/seats.md": "New line.\n" + HANDBOOK["docs/seats.md"] + "\nEnd."})
    context = in_context(source, tmp_path, ["docs"])
    lines = [line.rstrip() for line in context.text.plain.split("\n")]
    assert context.title == "docs/seats.md:5 · Pricing › Discounts"
    assert (lines[0], lines[-1]) == ("    1   New line.", "   10   End.")
    assert lines[context.focus] == "    6 ▌ ## Discounts"


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("docs/seats.md", "has changed"),
        ("docs/gone.md", "no longer exists"),
        ("private.txt", "not among"),
        ("docs/../private.txt", "not among"),
        ("docs/link.txt", "not among"),
    ],
)
def test_otherwise_it_is_shown_alone_with_the_reason(tmp_path, name, reason):
    write_files(tmp_path, {**HANDBOOK, "private.txt": "recorded words, and hidden ones"})
    (tmp_path / "docs/link.txt").symlink_to(tmp_path / "private.txt")
    text = in_context(Source("recorded words", name), tmp_path, ["docs"]).text.plain
    assert reason in text
    assert text.endswith("▌ recorded words")
