"""Indexing and search. Every test that takes `stored_index` runs on SQLite and on PostgreSQL."""

import asyncio
import os
from contextlib import closing

import pytest

from tests.support.documents import HANDBOOK, WordEmbedder, retrieval_step, store_options
from workbench.core import gate
from workbench.core.errors import ConfigError, FileError, ModelError
from workbench.core.events import Progressed
from workbench.core.notes import WarningNote
from workbench.rag import DocumentIndex, Query
from workbench.rag.documents.chunking import Chunk
from workbench.rag.stores.postgres import PostgresStore
from workbench.rag.stores.protocol import StoredDocument

MANY = {f"docs/note{number:02}.md": f"Note about topic{number}." for number in range(40)}


async def found(index, query, **settings):
    return [source.location for source in await index.retriever(**settings).retrieve(query)]


async def test_keywords_are_stemmed_and_rare_ones_count_most(stored_index):
    common = {f"docs/{n}.md": f"The plan and the other plan, number {n}." for n in range(8)}
    index = stored_index({**common, "docs/z.md": "We refunded it."})
    assert (await found(index, "Is there a plan for refunding?"))[0] == "docs/z.md:1"


async def test_a_file_name_and_a_heading_are_searched_too(stored_index):
    index = stored_index()
    assert await found(index, "office") == ["docs/office.txt:1"]
    assert set(await found(index, "pricing")) == {"docs/seats.md:1", "docs/seats.md:5"}


async def test_any_script_is_found(stored_index):
    texts = {
        "退款": "我们的退款期限是十四天。",
        "返金はできますか": "返金は14日以内に可能です。",
        "환불": "환불은 14일 이내에 가능합니다.",
        "คืนเงิน": "สามารถคืนเงินได้ภายในสิบสี่วัน",
        "ВОЗВРАТ": "Возврат возможен.",
        "वापसी": "धन वापसी संभव है।",
        "استرداد": "يمكن اِسترداد المبلغ",
        "STRASSE cafe": "Das Café in der Straße.",
        "ｆｉｎａｌ": "The ﬁnal word.",
        "deployed": "\x1b[32mDeployed\x1b[0m\xa0today",
        "max tokens": "Set max_tokens here.",
        "samefileerror": "It raises SameFileError.",
    }
    index = stored_index({f"docs/{n}.txt": text for n, text in enumerate(texts.values())})
    for query, text in texts.items():
        assert (await index.retriever().retrieve(query))[0].text == text


async def test_any_question_is_a_valid_query(stored_index):
    index = stored_index(embedder=WordEmbedder())
    noise = ['"', "'; DROP TABLE passages; --", "a AND (b OR", "NEAR(x y)", "title: *", "-^+", "%s"]
    noise += ["\\", "a & !b <-> c:*", "\0", "\ud800", "🙂", "_", "x" * 5000, "1e5 0x1 9" * 9]
    for text in noise:
        await found(index, text)
        assert (await found(index, f"refunds {text}", search="keyword"))[0] == "docs/refunds.md:1"
    assert await found(index, "  ") == await found(index, "?!", search="keyword") == []


async def test_vectors_find_what_keywords_miss_and_fusion_finds_both(stored_index):
    index = stored_index(embedder=WordEmbedder())
    assert await found(index, "kitten", search="keyword") == []
    assert await found(index, "kitten", search="vector", top_k=1) == ["docs/office.txt:1"]
    both = await index.retriever(top_k=2).retrieve("kitten school")
    assert {source.location for source in both} == {"docs/office.txt:1", "docs/seats.md:5"}
    assert 1 >= both[0].score >= both[1].score > 0


async def test_min_score_keeps_small_talk_and_sums_from_getting_sources(stored_index):
    index = stored_index({**HANDBOOK, "docs/greeting.md": "Say hello, and thank you."})
    for chatter in ("Hello!", "thank you", "What is 14 * 23?", "Is the moon made of cheese?"):
        assert await found(index, chatter, min_score=0.3) == []
    assert await found(index, "What does a seat cost?", min_score=0.3) != []


async def test_filters_choose_documents_before_ranking(stored_index):
    def page(**fields):
        front = "".join(f"{key}: {value}\n" for key, value in fields.items())
        return f"---\n{front}---\nThe holiday rules."

    files = {
        "docs/eu/a.md": page(team="sales", year=2024, tags="[hr, law]"),
        "docs/us/b.md": page(team="support", year=2026),
        "docs/c.txt": "Holiday holiday holiday.",
    }
    index = stored_index(files, embedder=WordEmbedder())
    for filter, expected in [
        ({"team": "sales"}, "a"),
        ({"team": ["sales", "support"]}, "ab"),
        ({"team": {"not": "sales"}}, "bc"),
        ({"tags": "law"}, "a"),
        ({"year": {"at_least": 2025}}, "b"),
        ({"year": {"at_most": 2025}, "team": "support"}, ""),
        ({"source": "docs/us"}, "b"),
        ({"source": "./docs/us"}, "b"),
        ({"source": "*.txt"}, "c"),
        ({"type": "md"}, "ab"),
    ]:
        for search in ("keyword", "vector"):
            places = await found(index, "holiday", filter=filter, search=search)
            assert "".join(sorted(place.rpartition("/")[2][0] for place in places)) == expected
    own_team = index.retriever(top_k=1, filter=lambda query: {"team": query.memory_id})
    [source] = await own_team.retrieve(Query("holiday", memory_id="support"))
    assert source.source == "docs/us/b.md"


async def test_edits_deletions_and_renames_show_in_the_next_search(stored_index, tmp_path):
    embedder = WordEmbedder()
    index = stored_index(embedder=embedder)
    await index.update()
    refunds = tmp_path / "docs/refunds.md"
    before = refunds.stat()
    refunds.write_text(refunds.read_text().replace("14", "30"))
    os.utime(refunds, ns=(before.st_atime_ns, before.st_mtime_ns))
    (tmp_path / "docs/office.txt").unlink()
    (tmp_path / "docs/seats.md").rename(tmp_path / "docs/prices.md")
    embedder.texts.clear()

    sources = await index.retriever(top_k=10).retrieve("refunds cat seat")
    assert sorted(source.location for source in sources) == [
        "docs/prices.md:1",
        "docs/prices.md:5",
        "docs/refunds.md:1",
    ]
    assert not any("14" in source.text for source in sources)
    edited, _query = embedder.texts
    assert "30 days" in edited


async def test_a_file_that_turns_unreadable_loses_its_passages(stored_index, tmp_path):
    index = stored_index()
    assert await found(index, "cat")
    (tmp_path / "docs/office.txt").write_bytes(b"cat \0")
    assert await found(index, "cat") == []


async def test_only_a_change_of_content_or_settings_causes_work(stored_index):
    first = await stored_index(embedder=WordEmbedder()).update()
    assert (len(first.added), first.passages, first.embedded) == (3, 4, 4)

    rewritten = await stored_index(embedder=WordEmbedder()).update()
    assert (rewritten.added, rewritten.changed, rewritten.embedded) == ((), (), 0)

    other_model = await stored_index(embedder=WordEmbedder("other", size=16)).update()
    assert (other_model.changed, other_model.embedded) == ((), 4)

    smaller = await stored_index(embedder=WordEmbedder(), chunk_size=50).update()
    assert len(smaller.changed) == 3
    assert 0 < smaller.embedded < smaller.passages


async def test_an_interrupted_update_goes_on_where_it_stopped(stored_index):
    def fail_late(texts):
        if any("topic36" in text for text in texts):
            raise ModelError("The server is down.")

    with pytest.raises(ModelError):
        await stored_index(MANY, embedder=WordEmbedder(before=fail_late)).update()
    report = await stored_index({}, embedder=WordEmbedder()).update()
    assert (report.added, report.passages, report.unembedded) == ((), 40, 0)
    assert 4 <= report.embedded < 40


async def test_a_crash_while_reading_keeps_the_files_before_it(stored_index):
    class Crash(BaseException):
        pass

    def crash(event):
        if isinstance(event, Progressed) and event.done == 10 and not event.finished:
            raise Crash

    with pytest.raises(Crash), gate.listening(crash):
        await stored_index(MANY).update()
    report = await stored_index({}).update()
    assert (len(report.added), report.passages) == (30, 40)


async def test_indexes_that_share_a_store_never_double_a_passage(stored_index):
    indexes = [stored_index(MANY, embedder=WordEmbedder()) for _ in range(3)]
    await asyncio.gather(*(index.update() for index in indexes))
    for index in indexes:
        assert sorted(await found(index, "note", top_k=100)) == [f"{name}:1" for name in MANY]


async def test_a_model_that_changes_under_its_name_gets_new_vectors(stored_index):
    await stored_index(embedder=WordEmbedder(size=16)).update()
    index = stored_index(embedder=WordEmbedder(size=509))
    step = await retrieval_step(index.retriever(), "cat")
    assert "has changed" in step.children[0].noted(WarningNote)[0].message
    assert step.output.sources[0].source == "docs/office.txt"
    assert await found(index, "kitten", top_k=1) == ["docs/office.txt:1"]


async def test_an_empty_folder_finds_nothing(stored_index):
    assert await found(stored_index({"docs/.keep": ""}, embedder=WordEmbedder()), "cat") == []


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: DocumentIndex(), "at least one"),
        (lambda: DocumentIndex("d", chunk_size=5), "chunk_size must be from 50"),
        (lambda: DocumentIndex("d", chunk_overlap=500), "half of chunk_size"),
        (lambda: DocumentIndex("d", store="mysql://host/db"), "cannot be mysql://"),
        (lambda: DocumentIndex("d", embedder="big"), "embedding_model"),
        (lambda: DocumentIndex("d").retriever(top_k=0), "top_k"),
        (lambda: DocumentIndex("d").retriever(min_score=70), "from 0 to 1"),
        (lambda: DocumentIndex("d").retriever(search="keywords"), "Did you mean 'keyword'"),
        (lambda: DocumentIndex("d").retriever(filter={"a": {"atleast": 1}}), "'at_least'"),
        (lambda: DocumentIndex("d", embedder=None).retriever(search="vector"), "an embedder"),
    ],
)
def test_bad_settings_are_refused_at_once(make, message):
    with pytest.raises(ConfigError, match=message):
        make()


async def test_a_damaged_database_is_named_and_left_alone(index_of, tmp_path):
    (tmp_path / "index.db").write_text("no database " * 100)
    with pytest.raises(FileError, match=r"index\.db.*Move it away"):
        await index_of(store=tmp_path / "index.db").update()
    assert (tmp_path / "index.db").read_text() == "no database " * 100


async def test_a_server_that_cannot_be_reached_is_named_without_its_password(index_of, tmp_path):
    address = f"postgresql://me:hunter2-hunter2@/db?host={tmp_path}/none"
    with pytest.raises(FileError, match="Cannot use the PostgreSQL store") as raised:
        await index_of(store=address).update()
    assert "hunter2" not in str(raised.value)


@pytest.mark.server
async def test_postgres_reconnects_and_refuses_a_newer_format(index_of, tmp_path):
    with store_options("postgres", tmp_path) as options:
        import psycopg

        name = options["collection"]
        joiner = "&" if "?" in options["store"] else "?"
        index = index_of(
            collection=name, store=f"{options['store']}{joiner}application_name={name}"
        )
        assert await found(index, "cat")
        with psycopg.connect(options["store"], autocommit=True) as admin:
            admin.execute(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
                "WHERE application_name = %s",
                (name,),
            )
            assert await found(index, "cat")
            admin.execute(f"UPDATE workbench_{name}.state SET format = 99")
        with pytest.raises(FileError, match="format version 99"):
            await index_of(**options).update()


@pytest.mark.server
def test_a_filtered_search_gives_every_result_where_the_hnsw_scan_gives_up(tmp_path):
    with store_options("postgres", tmp_path) as options:
        # These bring about with 1,000 vectors what the defaults do with 20,000.
        limits = "?options=-chnsw.max_scan_tuples%3D1%20-cenable_sort%3Doff"
        with closing(PostgresStore(options["store"] + limits, options["collection"])) as store:
            for name, count, side in ("near", 1000, 1), ("far", 50, -1):
                chunks = [Chunk(f"{name} {n}") for n in range(count)]
                store.put(name, StoredDocument("1", count), chunks)
                store.put_vectors(
                    "e", {c.key: [side - n / 2e3, n / 2e3] for n, c in enumerate(chunks)}
                )
            assert len(store.nearest("e", [1, 0], 50, ["far"])) == 50


async def test_a_store_lists_a_documents_passages_and_lends_their_vectors(stored_index):
    index = stored_index(embedder=WordEmbedder())
    await index.update()
    store = index.corpus.store
    ids = store.passage_ids("docs/seats.md")
    first, second = (store.passages(ids)[id] for id in ids)
    assert (first.line, second.line) == (1, 5)
    key = Chunk(first.text, first.heading).key
    [(lent, vector)] = store.vectors("words", [key, "unknown"]).items()
    assert lent == key
    assert store.nearest("words", vector, 1, None) == pytest.approx({ids[0]: 1})
