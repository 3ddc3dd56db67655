"""A check after the documents have changed differs exactly if the sources do."""

from typing import Protocol

import pytest

from tests.support.documents import ScoreBy, WordEmbedder, word_vector, write_files
from workbench import ConfigError, ReplayError, ai_service, replay
from workbench.core import gate
from workbench.models.encoders.embedder import MiniLmEmbedder
from workbench.models.encoders.scorer import CrossEncoder
from workbench.models.protocols import Embeddings
from workbench.rag import Reranker, RetrievalAugmentor
from workbench.testing import ScriptedModel
from workbench.traces.diff import diff_traces
from workbench.traces.file import Trace

QUESTION = "Reimbursement?"  # no document has this word, so keywords cannot stand in
UNRELATED = {"docs/parking.md": "Bicycles go in the shed."}
RELATED = {"docs/short.md": "Refunds."}


class Desk(Protocol):
    def answer(self, question: str) -> str: ...


class LocalWords(MiniLmEmbedder):
    async def embed(self, texts):
        return Embeddings(list(map(word_vector, texts)))


class LocalScorer(CrossEncoder):
    score = ScoreBy(lambda text: text.count("Refunds") / len(text)).score


def run(retrieval):
    events = []
    with gate.listening(events.append):
        ai_service(Desk, model=ScriptedModel("Yes."), retriever=retrieval).answer(QUESTION)
    return Trace(tuple(events))


def check(trace, retrieval):
    with replay(trace):
        again = run(retrieval)
    assert diff_traces(trace, again).first is None


def plain(index):
    return index.retriever(top_k=1)


def reranked(index):
    aggregator = Reranker(LocalScorer(), top_k=1)
    return RetrievalAugmentor(index.retriever(top_k=20), aggregator=aggregator)


@pytest.mark.parametrize("retrieval", [plain, reranked])
def test_local_models_decide_it_even_with_no_stored_index(index_of, retrieval):
    trace = run(retrieval(index_of(embedder=LocalWords())))
    check(trace, retrieval(index_of(UNRELATED, embedder=LocalWords())))
    with pytest.raises(ReplayError, match="differs from the recording"):
        check(trace, retrieval(index_of(RELATED, embedder=LocalWords())))


async def test_with_another_embedder_it_waits_for_the_index_and_never_guesses(index_of, tmp_path):
    index = index_of(embedder=(embedder := WordEmbedder()))
    trace = run(plain(index))
    write_files(tmp_path, UNRELATED)
    embedder.texts.clear()
    with pytest.raises(ConfigError, match="workbench index"):
        check(trace, plain(index))
    assert not embedder.texts
    await index.update()
    check(trace, plain(index))
    write_files(tmp_path, RELATED)
    await index.update()
    with pytest.raises(ReplayError, match="differs from the recording"):
        check(trace, plain(index))


async def test_one_embedders_query_is_never_held_against_anothers_passages(index_of):
    trace = run(plain(index_of(embedder=WordEmbedder("old"))))
    check(trace, plain(index_of(embedder=LocalWords())))
    other = index_of(embedder=WordEmbedder("new", size=7))
    await other.update()
    with pytest.raises(ConfigError, match="no vector of its query"):
        check(trace, plain(other))
