"""Embedding beside a conversation, and what retrieval leaves in a trace."""

import asyncio
import shutil
import subprocess
import sys
import threading

import pytest

from tests.support.documents import HANDBOOK, WordEmbedder, retrieval_step, write_files
from workbench.core import gate
from workbench.core.errors import ModelError
from workbench.core.events import Progressed, Started
from workbench.core.notes import WarningNote
from workbench.rag import DocumentIndex, Query, embedding
from workbench.rag.keyword_choice import offering_keywords

LARGE = {**HANDBOOK, **{f"docs/note{n}.md": f"Note on topic{n}." for n in range(40)}}


@pytest.fixture(autouse=True)
def short_rests(monkeypatch):
    monkeypatch.setattr(embedding, "_QUIET_SECONDS", 0.005)


class Finish(threading.Event):
    """A listener that is set once the embedding has ended."""

    def __call__(self, event):
        if isinstance(event, Progressed) and embedding.LABEL in event.label and event.finished:
            self.set()


def method(step):
    return step.children[0].output.search.method


def warnings(step):
    return " ".join(note.message for note in step.children[0].noted(WarningNote))


async def test_the_first_searches_embed_every_passage_once_and_show_progress(index_of):
    embedder, events = WordEmbedder(), []
    index = index_of(LARGE, embedder=embedder)
    with gate.listening(events.append):
        steps = await asyncio.gather(*(retrieval_step(index.retriever(), "kitten") for _ in "abc"))
    for step in steps:
        assert (method(step), warnings(step)) == ("fused", "")
        assert step.output.sources[0].source == "docs/office.txt"
    assert len(embedder.texts) == 44 + 3
    assert any(
        type(e) is Progressed and (e.label, e.total) == (embedding.LABEL, 44) for e in events
    )


async def test_a_search_finishes_what_the_background_began(index_of):
    entered, release = threading.Event(), threading.Event()
    embedder = WordEmbedder(before=lambda texts: (entered.set(), release.wait(60)))
    index = index_of(LARGE, embedder=embedder)
    index.update_in_background()
    assert entered.wait(60)
    with gate.listening(lambda event: isinstance(event, Progressed) and release.set()):
        step = await retrieval_step(index.retriever(), "kitten")
    assert step.output.sources[0].source == "docs/office.txt"
    assert len(embedder.texts) == 44 + 1


async def test_a_person_may_choose_keywords_and_the_background_goes_on_after_the_turn(index_of):
    entered, release, finish = threading.Event(), threading.Event(), Finish()
    embedder = WordEmbedder(before=lambda texts: (entered.set(), release.wait(60)))
    index = index_of(LARGE, embedder=embedder)
    index.update_in_background(finish)
    assert entered.wait(60)

    async def choose():
        pass

    early = await offering_keywords(choose, retrieval_step(index.retriever(), "refunds"))
    assert method(early) == "keyword"
    assert "Searched by keyword only, as chosen with Esc" in warnings(early)
    release.set()
    assert finish.wait(60)
    assert len(embedder.texts) == 44


async def test_only_the_querys_embedding_is_a_step(index_of):
    started = []
    listen = lambda event: isinstance(event, Started) and started.append(event)  # noqa: E731
    with gate.listening(listen, all_threads=True):
        await retrieval_step(index_of(embedder=WordEmbedder()).retriever(), "kitten")
    assert [event.kind for event in started] == ["retrieval", "retriever", "embedding"]
    assert started[-1].input.texts == ("kitten",)


@pytest.mark.parametrize("fails_on", ["Biscuit", "kitten"], ids=["passages", "query"])
async def test_a_failing_embedder_fails_the_search_until_it_works_again(index_of, fails_on):
    def fail(texts):
        if fails_on in " ".join(texts):
            raise ModelError("The server is down.")

    embedder = WordEmbedder(before=fail)
    retriever = index_of(embedder=embedder).retriever()
    for _ in range(2):
        with pytest.raises(ModelError, match=r'The server is down\. search = "keyword"'):
            await retriever.retrieve("kitten")
    embedder.before = None
    assert (await retriever.retrieve("kitten"))[0].source == "docs/office.txt"


async def test_the_fingerprint_follows_content_and_settings_and_nothing_else(tmp_path):
    async def fingerprint(root, top_k=3, **settings):
        embedder = WordEmbedder(before=lambda texts: pytest.fail("no model is needed"))
        index = DocumentIndex("docs", root=root, store=root / "i.db", embedder=embedder, **settings)
        return await index.retriever(top_k=top_k).fingerprint(Query("q"))

    original = await fingerprint(write_files(tmp_path / "a", HANDBOOK))
    clone = write_files(tmp_path / "b", {n: t.replace("\n", "\r\n") for n, t in HANDBOOK.items()})
    assert await fingerprint(clone) == original
    assert not (clone / "i.db").exists()

    others = [await fingerprint(clone, top_k=4), await fingerprint(clone, chunk_size=400)]
    shutil.move(clone / "docs/seats.md", clone / "docs/prices.md")
    others.append(await fingerprint(clone))
    others.append(await fingerprint(write_files(clone, {"docs/office.txt": "A dog."})))
    assert len({original, *others}) == 5


EXITING = """
import sys, threading
from workbench.rag import DocumentIndex

busy = threading.Event()
DocumentIndex(sys.argv[1]).update_in_background(
    lambda event: "Embedding passages" in event.label and event.done and busy.set()
)
sys.exit(0 if busy.wait(100) else 3)
"""


@pytest.mark.real_model
def test_a_program_exits_cleanly_while_the_local_model_is_embedding(tmp_path):
    sections = (f"# Part {n}\n\n{f'Some words on topic {n}. ' * 25}\n" for n in range(3000))
    write_files(tmp_path, {"book.md": "\n".join(sections)})
    ran = subprocess.run([sys.executable, "-c", EXITING, tmp_path], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
