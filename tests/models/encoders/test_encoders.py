import math

import pytest

from tests.support.documents import HANDBOOK, write_files
from workbench.core.errors import ModelError
from workbench.core.messages import UserMessage
from workbench.models.encoders import local_embedder, local_scorer
from workbench.models.encoders.embedder import MiniLmEmbedder
from workbench.rag import DocumentIndex, Reranker, RetrievalAugmentor

AWKWARD = ["", "\ud800\0", "word " * 5000, "退款"]


@pytest.mark.real_model
async def test_the_cross_encoder_gives_its_model_cards_scores():
    passages = [
        "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square "
        "kilometers.",
        "Berlin is well known for its museums.",
    ]
    made = await local_scorer().score("How many people live in Berlin?", [*passages, *AWKWARD])
    assert made.scores[:2] == pytest.approx([8.607138, -4.320078], abs=0.005)
    assert len(made.scores) == 6
    assert all(score < 0 for score in made.scores[2:])


@pytest.mark.real_model
async def test_a_vector_has_unit_length_and_does_not_depend_on_its_batch():
    [alone] = (await local_embedder().embed(["A cat."])).vectors
    together = (await local_embedder().embed(["A cat.", *AWKWARD])).vectors
    assert together[0] == alone
    assert len(alone) == 384
    assert [math.hypot(*vector) for vector in together] == pytest.approx([1] * 5)


@pytest.mark.real_model
async def test_a_paraphrase_is_found_and_small_talk_is_not(tmp_path):
    index = DocumentIndex("docs", root=write_files(tmp_path, HANDBOOK))
    await index.update()
    question = "How long do I have to get my money back?"
    [best] = await index.retriever(top_k=1, min_score=0.25).retrieve(question)
    assert best.source == "docs/refunds.md"
    assert await index.retriever(min_score=0.25).retrieve("Hello, how are you?") == []

    reranked = RetrievalAugmentor(index.retriever(), aggregator=Reranker(local_scorer(), 3, 0.5))
    [source] = (await reranked.augment(UserMessage("Where does the office cat sleep?"))).sources
    assert source.source == "docs/office.txt"


async def test_damaged_model_files_are_named_with_the_fix(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path))
    embedder = MiniLmEmbedder()
    folder = tmp_path / "models/Xenova/all-MiniLM-L6-v2"
    write_files(folder, {"tokenizer.json": "{", "onnx/model_quantized.onnx": "no"})
    with pytest.raises(ModelError, match="Delete that folder"):
        await embedder.embed(["text"])
