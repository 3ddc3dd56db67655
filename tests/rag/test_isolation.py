"""No search gets what is another's: across collections, poolers, projects and forks."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli import run
from tests.support.documents import (
    SERVERS,
    STORES,
    WordEmbedder,
    store_options,
    write_files,
)
from workbench.core.errors import FileError
from workbench.core.jsondata import digest
from workbench.rag import DocumentIndex


@pytest.fixture(params=STORES)
def options(request, tmp_path):
    with store_options(request.param, tmp_path) as options:
        yield {"collection": "test", **options}


@pytest.fixture
def customer(tmp_path, options):
    opened = []

    def open_index(name, collection):
        root = write_files(tmp_path / name, {"docs/deal.md": f"The price for {name}."})
        settings = {**options, "collection": collection, "embedder": WordEmbedder()}
        opened.append(DocumentIndex("docs", root=root, **settings))
        return opened[-1]

    yield open_index
    for index in opened:
        index.close()


async def texts(index):
    return [source.text for source in await index.retriever().retrieve("price")]


async def test_collections_in_one_store_stay_apart_however_alike_their_names(customer, options):
    base = options["collection"]
    endings = ["", "_a", "_A", "-a", ".a", "_é", "x" * 80 + "1", "x" * 80 + "2", "'; {c} %s $own"]
    indexes = [customer(f"c{n}", base + ending) for n, ending in enumerate(endings)]
    for _ in range(3):
        found = await asyncio.gather(*map(texts, indexes))
        assert found == [[f"The price for c{n}."] for n in range(len(indexes))]
    lookalike = customer("late", f"{base}_a{digest(f'{base}_A')[:8]}")
    assert await texts(lookalike) == ["The price for late."]
    for index in indexes:
        report = await index.update()
        assert (report.added, report.changed, report.embedded) == ((), (), 0)


async def test_two_folders_in_one_collection_get_their_own_or_an_error(customer, options):
    indexes = {name: customer(name, options["collection"]) for name in ("acme", "globex")}
    for name, index in indexes.items():
        assert await texts(index) == [f"The price for {name}."]
    for _ in range(8):
        found = await asyncio.gather(*map(texts, indexes.values()), return_exceptions=True)
        for name, outcome in zip(indexes, found, strict=True):
            if isinstance(outcome, FileError):
                assert outcome.code == "shared_collection"
            else:
                assert outcome == [f"The price for {name}."]


@pytest.mark.server
async def test_nothing_is_left_in_a_pooled_session(tmp_path):
    with store_options("pgbouncer", tmp_path) as options:
        import psycopg

        index = DocumentIndex(
            write_files(tmp_path, {"a.md": "The price."}), embedder=WordEmbedder(), **options
        )
        for _ in range(8):
            assert await texts(index) == ["The price."]
        index.close()
        with psycopg.connect(options["store"], autocommit=True, prepare_threshold=None) as db:
            left = db.execute(
                """SELECT name FROM pg_settings WHERE source = 'session'
                    AND name ~ 'search_path|jit|hnsw|enable_'
                UNION ALL SELECT name FROM pg_prepared_statements
                UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory'"""
            )
            assert left.fetchall() == []


@pytest.mark.parametrize("kind", SERVERS)
def test_projects_in_folders_of_one_name_have_their_own_collections(kind, tmp_path):
    with store_options(kind, tmp_path) as options:
        import psycopg

        name = options["collection"]
        config = (
            '[assistants.default]\ndocuments = "docs"\nsearch = "keyword"\n'
            f'store = "{options["store"]}"\n'
        )
        first, second = (
            write_files(tmp_path / n / name, {"workbench.toml": config, f"docs/{n}.md": "Text."})
            / "workbench.toml"
            for n in "ab"
        )

        def added(path):
            return run("index", "--json", "--config", str(path)).json["added"]

        # What version 1 made for the first project is taken over, not made again.
        former = {**options, "collection": f"{name}_default"}
        index = DocumentIndex("docs", root=first.parent, embedder=None, **former)
        asyncio.run(index.update())
        index.close()
        with psycopg.connect(options["store"], autocommit=True) as db:
            db.execute(f"ALTER TABLE workbench_{name}_default.state DROP COLUMN collection")
            db.execute(f"UPDATE workbench_{name}_default.state SET format = 1")
        assert [added(path) for path in (first, second, first, second)] == [
            [],
            ["docs/b.md"],
            [],
            [],
        ]


async def test_a_file_of_version_1_opens_and_takes_a_second_collection(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "promises/v1", tmp_path / "v1")
    settings = {"root": folder, "store": folder / "state/index/default.db", "embedder": None}
    for path, collection, added, changed in [
        ("policy.md", "default", (), ("policy.md",)),  # today's reader takes it in again, once
        ("order.txt", "orders", ("order.txt",), ()),
        ("policy.md", "default", (), ()),
    ]:
        index = DocumentIndex(path, collection=collection, **settings)
        report = await index.update()
        index.close()
        assert (report.added, report.changed, report.removed) == (added, changed, ())


FORKING = """
import asyncio, json, os, signal, sys, warnings
from tests.support.documents import WordEmbedder
from workbench.rag import DocumentIndex

warnings.simplefilter("ignore", DeprecationWarning)
settings = {"embedder": WordEmbedder(), **json.loads(sys.argv[2])}
index = DocumentIndex("docs", root=sys.argv[1], **settings)

def finds(number):
    found = asyncio.run(index.retriever().retrieve(f"topic{number}"))
    return found[0].source == f"docs/{number}.md"

def fork(number):
    if child := os.fork():
        return child
    signal.alarm(90)
    right = all(finds(number) for _ in range(5))
    index.close()
    os._exit(not right)

index.update_in_background()
children = [fork(1)]  # while the files are read
assert finds(0)
children += [fork(2), fork(3)]  # with the connection open and the model loaded
assert all(finds(4) for _ in range(5))
assert [os.waitpid(child, 0)[1] for child in children] == [0, 0, 0]
assert finds(5)
"""


def fork_and_search(folder, settings):
    write_files(folder, {f"docs/{n}.md": f"A note on topic{n}." for n in range(30)})
    command = [sys.executable, "-c", FORKING, folder, json.dumps(settings, default=str)]
    ran = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    return ran.returncode, ran.stderr


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_forked_workers_search_beside_their_parent(options, tmp_path):
    assert fork_and_search(tmp_path, options) == (0, "")


@pytest.mark.real_model
@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_forked_workers_keep_an_index_in_memory_and_the_local_model(tmp_path):
    assert fork_and_search(tmp_path, {"embedder": "local"}) == (0, "")
