import asyncio

import pytest

from tests.support.documents import ScoreBy, retrieval_step
from workbench.core import gate
from workbench.core.errors import DeclarationError, OutputError
from workbench.core.messages import AiMessage, Attachment, UserMessage
from workbench.core.payloads import RetrieverInput
from workbench.rag import (
    CompressQuery,
    ExpandQuery,
    ModelRouter,
    NumberedSources,
    RankFusion,
    Reranker,
    RetrievalAugmentor,
    Source,
)
from workbench.rag.augmentor import as_augmentor
from workbench.testing.scripted import ScriptedModel


def echo(text):
    return [f"about {text}"]


def billing(text):
    """Invoices and refunds."""
    return ["bill"]


def travel(text):
    """Trains and hotels."""
    return ["trip"]


async def sources(augmentor, question="q", history=()):
    return (await augmentor.augment(UserMessage(question), history)).sources


async def texts(augmentor, question="q", history=()):
    return [source.text for source in await sources(augmentor, question, history)]


async def test_the_users_text_comes_first_then_numbered_sources():
    found = [Source("Open {{14}} days.", "a.md", heading="Refunds"), "Bare text."]
    picture = Attachment("image/png", b"x")
    augmented = await as_augmentor(lambda text: found).augment(UserMessage("When?", (picture,)), ())
    assert augmented.message.text == (
        "When?\n\nAnswer using these sources, and cite them by number, as in [1]:\n\n"
        "[1] a.md · Refunds\nOpen {{14}} days.\n\n[2] Bare text."
    )
    assert (augmented.message.question, augmented.message.attachments) == ("When?", (picture,))


async def test_the_injector_shows_the_chosen_metadata():
    source = Source("Text.", "a.md", line=3, metadata={"tags": ["x", "y"], "owner": "hidden"})
    injector = NumberedSources(["location", "tags", "missing"], instruction="")
    augmented = await RetrievalAugmentor(lambda text: [source], injector=injector).augment(
        UserMessage("Q")
    )
    assert augmented.message.text == "Q\n\n[1] a.md:3 · tags: x, y\nText."


async def test_no_results_leave_the_message_as_it_was():
    message = UserMessage("Hello")
    augmented = await as_augmentor(lambda text: []).augment(message, ())
    assert (augmented.message, augmented.sources) == (message, ())


async def test_rankings_are_fused_by_reciprocal_rank():
    retrievers = (
        (lambda text: ["a", "b", "c"]),
        (lambda text: ["d", "c", "b", "b"]),
        lambda t: ["c"],
    )
    assert await texts(RetrievalAugmentor(*retrievers)) == ["c", "b", "a", "d"]
    assert await texts(RetrievalAugmentor(*retrievers, aggregator=RankFusion(2))) == ["c", "b"]


async def test_retrievers_run_concurrently_each_as_a_gated_step():
    both_started = asyncio.Barrier(2)

    class Waiting:
        def __init__(self, name):
            self.name = name

        def fingerprint(self, query):
            return f"{self.name}-v1"

        async def retrieve(self, query):
            await both_started.wait()
            return [Source(self.name)]

    step = await retrieval_step(RetrievalAugmentor(Waiting("a"), Waiting("b")), "q")
    assert [(s.kind, s.name, s.start.gated, s.input) for s in step.children] == [
        ("retriever", "a", True, RetrieverInput("q", "a-v1")),
        ("retriever", "b", True, RetrieverInput("q", "b-v1")),
    ]


async def test_compression_sees_the_users_own_words_and_needs_a_history():
    model = ScriptedModel('Here it is:\n"seat price for schools"')
    augmentor = RetrievalAugmentor(echo, transformer=CompressQuery(model))
    assert await texts(augmentor, "first") == ["about first"]

    history = [UserMessage("Seat price?").with_text("Seat price? INJECTED"), AiMessage("$23")]
    step = await retrieval_step(augmentor, "And for schools?", history)
    assert [s.name for s in step.children] == ["compress", "echo"]
    assert step.output.sources[0].text == "about seat price for schools"
    prompt = model.requests[0].messages[0].text
    assert "user: Seat price?\nassistant: $23" in prompt
    assert "INJECTED" not in prompt


async def test_expansion_adds_three_distinct_wordings():
    model = ScriptedModel("1. one\n2) Q\n\n- two\n* one\nthree\nfour")
    augmentor = RetrievalAugmentor(echo, transformer=ExpandQuery(model))
    assert await texts(augmentor) == ["about q", "about one", "about two", "about three"]


async def test_every_stage_can_be_a_plain_function():
    augmentor = RetrievalAugmentor(
        billing,
        echo,
        transformer=[lambda query: [f"{query.text}1", f"{query.text}2"], lambda q: q.text.upper()],
        router=lambda query, retrievers: retrievers[1:],
        aggregator=lambda query, rankings: rankings[-1],
        injector=lambda message, found: message.with_text(f"{found[0].text}: {message.text}"),
    )
    assert (await augmentor.augment(UserMessage("q"))).message.text == "about Q2: q"


async def test_a_retriever_knows_whose_conversation_it_is():
    class Personal:
        def retrieve(self, query):
            return [Source(f"notes of {query.memory_id}")]

    with gate.invocation("Service", memory_id=7):
        assert await texts(as_augmentor(Personal())) == ["notes of 7"]


@pytest.mark.parametrize(
    ("answer", "fallback", "expected"),
    [
        ("2", "all", ["trip"]),
        ("1, 2.", "none", ["bill", "trip"]),
        ("2: Trains and hotels", "raise", ["trip"]),
        ("0", "all", []),
        ("No idea", "all", ["bill", "trip"]),
        ("9", "none", []),
    ],
)
async def test_a_model_routes_by_descriptions(answer, fallback, expected):
    model = ScriptedModel(answer)
    router = ModelRouter(model, fallback)
    assert await texts(RetrievalAugmentor(billing, travel, router=router)) == expected
    assert "1: Invoices and refunds.\n2: Trains and hotels." in model.requests[0].messages[0].text


@pytest.mark.parametrize("answer", ["No idea", "", "9", "1, 9", "Not 1.", "0 or 2", "1-2"])
async def test_a_routers_unreadable_answer_fails_the_call(answer):
    router = ModelRouter(ScriptedModel(answer))
    with pytest.raises(OutputError, match="not a choice of collections"):
        await texts(RetrievalAugmentor(billing, travel, router=router))


@pytest.mark.parametrize("transformer", [CompressQuery, ExpandQuery])
async def test_a_rewriter_that_gives_no_query_fails_the_call(transformer):
    augmentor = RetrievalAugmentor(echo, transformer=transformer(ScriptedModel("Here it is:")))
    with pytest.raises(OutputError, match="gave no query"):
        await retrieval_step(augmentor, "And then?", [UserMessage("Hi"), AiMessage("Hello")])


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ({"a": 0.1, "b": 0.6, "c": 0.9}, [("c", 0.9), ("b", 0.6)]),
        ({"a": -5000, "b": 0, "c": -3}, [("b", 0.5)]),
    ],
    ids=["probabilities", "logits"],
)
async def test_a_reranker_orders_cuts_and_scores_from_0_to_1(scores, expected):
    reranker = Reranker(ScoreBy(scores.get), top_k=2, min_score=0.3)
    step = await retrieval_step(RetrievalAugmentor(lambda t: list("abc"), aggregator=reranker), "q")
    assert [(source.text, source.score) for source in step.output.sources] == expected
    assert [child.kind for child in step.children] == ["retriever", "scoring"]


async def test_what_is_no_retriever_or_no_source_is_named():
    with pytest.raises(DeclarationError, match="A str is not a retriever"):
        as_augmentor("docs")
    with pytest.raises(DeclarationError, match="returned a dict"):
        await texts(as_augmentor(lambda text: [{"text": "a"}]))


async def test_one_field_needs_no_list():
    message = await NumberedSources("source", "")(UserMessage("q"), [Source("text", "a.md")])
    assert message.text == "q\n\n[1] a.md\ntext"


async def test_a_dicts_keys_are_not_taken_for_sources():
    with pytest.raises(DeclarationError, match="returned a dict"):
        await sources(as_augmentor(lambda text: {"text": "Refunds", "source": "a.md"}))
