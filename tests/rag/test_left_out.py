"""What must not reach a model stays out of a search, and what is missing from one is named."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.documents import WordEmbedder, pdf_of, retrieval_step
from workbench.core.errors import ConfigError
from workbench.rag import RetrievalAugmentor, corpus
from workbench.rag.documents import readers
from workbench.rag.documents.front_matter import FrontMatter
from workbench.rag.explanation import Explanation

NOT_INTERNAL = {"audience": {"not": "internal"}}
READABLE = {
    "plain": "---\naudience: internal\n---\n",
    "bom": "\ufeff\ufeff---\naudience: internal\n---\n",
    "crlf": "---\r\naudience: internal\r\n---\r\n",
    "blank_line": "\n \n---\naudience: internal\n---\n",
    "comment": "<!-- generated\nfile -->\n---\naudience: internal\n---\n",
    "indented": "  ---\n  audience: internal\n  ---\n",
    "long_fence": "----\naudience: internal\n---- \n",
    "language": "---yaml\naudience: internal\n...\n",
    "list": "---\naudience: [staff, internal]\n---\n",
    "nested_list": "---\naudience:\n  - [internal]\n---\n",
    "mapping": "---\naudience: {level: internal}\n---\n",
    "commas": "---\naudience: staff, internal\n---\n",
    "key_case": "---\nAudience: internal\n---\n",
    "value_case": "---\naudience: ' INTERNAL '\n---\n",
    "toml": '+++\naudience = "internal"\n+++\n',
    "json": '{\n"audience": "internal"\n}\n',
    "long": f"---\nabout: {'a ' * 15_000}\naudience: internal\n---\n",
}
DOUBTFUL = {
    "colon": "---\ntitle: a: b\naudience: internal\n---\n",
    "tab": "---\n\taudience: internal\n---\n",
    "no_space": "---\naudience:internal\n---\n",
    "unclosed": "---\naudience: internal\n",
    "unopened": "audience: internal\n---\n",
    "one_line": "--- audience: internal\n---\n",
    "below_title": "# Title\n\n---\naudience: internal\n---\n",
    "twice": "---\naudience: internal\naudience: public\n---\n",
    "twice_by_case": "---\nAudience: internal\naudience: public\n---\n",
    "two_blocks": "---\ntitle: a\n---\n---\naudience: internal\n---\n",
    "sequence": "---\n- audience: internal\n---\n",
    "bad_toml": "+++\naudience = internal\n+++\n",
    "toml_in_dashes": '---\naudience = "internal"\n---\n',
    "misspelt": "---\naudiance: internal\n---\n",
    "nested_key": '+++\n[params]\naudience = "internal"\n+++\n',
}
PUBLIC = {
    "public": "---\naudience: public\n---\n",
    "none": "",
    "empty": "---\n---\n",
    "rules": "---\nA motto\n---\n",
    "later_rule": "# Title\n\nNote: this.\n\n---\n\n",
}
BODY = "bWFkZXVwa2V5MDAwMDAwMDAwMDAx"
PEM = f"-----BEGIN KIND-----\n{BODY}\n-----END KIND-----\n".replace("KIND", "RSA PRIVATE KEY")
TOKEN = "ghp" + "_madeup7Qw3Zr9Lk2Vb8Nc4Hs6"


def pages(fronts):
    return {f"docs/{name}.md": f"{front}The discount.\n" for name, front in fronts.items()}


async def searched(index, query="discount", **settings):
    step = await retrieval_step(index.retriever(top_k=100, **settings), query)
    return {source.source for source in step.output.sources}, Explanation.of(step)


async def test_no_way_of_writing_front_matter_gets_past_a_filter(stored_index):
    files = pages(READABLE | DOUBTFUL | PUBLIC)
    files["docs/plain.txt"] = files["docs/page.html"] = files["docs/plain.md"]
    index = stored_index(files)
    found, explanation = await searched(index, filter=NOT_INTERNAL)
    assert found == pages(PUBLIC).keys()
    assert explanation.left_out.keys() == pages(DOUBTFUL).keys()
    assert all(name in " ".join(explanation.warnings) for name in pages(DOUBTFUL))

    found, explanation = await searched(index)
    assert (found, explanation.warnings) == (files.keys(), [])


@pytest.mark.parametrize(
    ("front", "filter"),
    [
        ('draft: "true"', {"draft": {"not": True}}),
        ("country: NO", {"country": {"not": "no"}}),
        ('tenant: "7"', {"tenant": {"not": {7: "acme"}.keys()}}),
        ('level: "10"', {"level": {"at_most": "3"}}),
        ("level: yes", {"level": {"at_most": 3}}),
        ("tenant: true", {"tenant": 1}),
        ("tenant: Acme", {"tenant": "acme"}),
        ("a: b", {"source": {"not": "docs\\hr"}}),
        ("a: b", {"Source": {"not": "docs/HR/"}}),
        ("a: b", {"source": {"not": "hr"}}),
        ("a: b", {"source": {"not": "*/hr"}}),
        ("a: b", {"source": {"not": "docs/**/hr/**"}}),
    ],
)
async def test_a_near_value_neither_admits_nor_escapes(index_of, front, filter):
    index = index_of({"docs/hr/a.md": f"---\n{front}\n---\nThe discount."})
    assert (await searched(index))[0] == {"docs/hr/a.md"}
    assert (await searched(index, filter=filter))[0] == set()


@pytest.mark.parametrize(
    "filter",
    [
        {"audience": {}},
        {"audience": {"not": {"at_least": 1}}},
        {"audience": {"not": iter("ab")}},
        {"source": ""},
        {"source": {"not": "/srv/docs/hr"}},
        lambda query: None,
        "",
    ],
)
async def test_a_filter_that_would_admit_everything_by_mistake_is_refused(index_of, filter):
    with pytest.raises(ConfigError, match="filter"):
        await searched(index_of(), filter=filter)


async def test_a_broken_exclude_pattern_is_refused(index_of):
    with pytest.raises(ConfigError, match="exclude has"):
        await index_of(exclude=["private\\"]).update()


KEY_FILES = {
    "docs/id_ed25519": PEM,
    "docs/backup.txt": PEM,
    "docs/deploy.json": '{"type": "x", "private_key": "' + PEM.replace("\n", "\\n") + '"}',
    "docs/Prod.ENV": "DATABASE=hunter2hunter2\n",
    "docs/secrets.yaml": f"github: {TOKEN}\nother: hunter2hunter2\n",
}


async def test_keys_reach_neither_a_source_nor_the_embedder(stored_index):
    shown = "Set the key to sk-your-api-key-goes-here-123 or sk-xxxxxxxxxxxxxxxxxxxxxxxx."
    files = {
        "docs/setup.md": shown,
        "docs/app.env.example": "API_KEY=your-key-here\n",
        "docs/notes.md": f"---\nlogin: {TOKEN}\n---\nThe key:\n{PEM}\n# Next\n\nUse {TOKEN}.",
    }
    embedder = WordEmbedder()
    index = stored_index(KEY_FILES | files, embedder=embedder)
    found, explanation = await searched(index, "key")
    assert found == files.keys()
    assert explanation.left_out == dict.fromkeys(KEY_FILES, "It holds credentials.")
    places = {source.location: source.text for source in explanation.sources}
    assert places["docs/setup.md:1"] == shown
    assert places["docs/notes.md:9"] == "# Next\n\nUse [secret]."
    assert {s.source for s in explanation.sources if s.metadata.get("masked")} == {"docs/notes.md"}
    for secret in (BODY, TOKEN, "hunter2"):
        assert secret not in repr([explanation, embedder.texts])


async def test_an_index_of_the_first_release_is_read_again(stored_index, monkeypatch):
    files = KEY_FILES | pages({"colon": DOUBTFUL["colon"], "none": ""})
    with monkeypatch.context() as old:
        old.setattr(corpus.Corpus, "_version", corpus.Corpus._content)
        old.setattr(readers, "refuse_key_file", lambda name: None)
        old.setattr(readers, "without_keys", lambda text, name, is_prose: text)
        old.setattr(readers, "read_front_matter", lambda text, bare_json: FrontMatter())
        assert (await stored_index(files, embedder=WordEmbedder()).update()).documents == 7
    embedder = WordEmbedder()
    found, _ = await searched(stored_index({}, embedder=embedder), "key", filter=NOT_INTERNAL)
    assert (found, embedder.texts) == ({"docs/none.md"}, ["key"])


async def test_a_removed_passage_leaves_the_file(index_of, tmp_path):
    store = tmp_path / "index.db"
    for text in ("The code is Hunter-Two.", "It is gone."):
        await index_of({"docs/a.md": text}, store=store).update()
    with closing(sqlite3.connect(store)) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    assert b"Hunter-Two" not in store.read_bytes()


async def test_a_retrieval_names_once_what_it_could_not_read_and_not_what_was_excluded(index_of):
    files = {"docs/a.md": "Text.", "docs/b.pdf": "no", "docs/c.png": "x", "docs/old/d.md": "x"}
    index = index_of(files | {"docs/e.md": "", "docs/f.xlsx": "x"}, exclude=["old"])
    twice = RetrievalAugmentor(index.retriever(), transformer=lambda query: ["one", "two"])
    warnings = Explanation.of(await retrieval_step(twice, "q")).warnings
    assert [warning.split(". ")[0] for warning in warnings] == [
        "docs/b.pdf was not searched",
        "docs/f.xlsx was not searched",
    ]


async def test_the_scanned_pages_of_a_pdf_with_text_are_named(stored_index):
    whole, logo, figure = (612, 792), (100, 50), (500, 400)
    prose = ["A discount is given to every customer who orders ten bikes or more."]
    pages = prose, [], ["Scanned on Monday"], [], ["Figure 1"], [], []
    pictures = {0: whole, 1: whole, 2: whole, 3: logo, 4: figure, 6: figure}
    index = stored_index({"docs/a.pdf": pdf_of(*pages, pictures=pictures), "docs/b.md": "Discount"})
    assert (await index.update()).scanned_pages == {"docs/a.pdf": "2-3, 7"}
    assert (await index.update()).scanned_pages == {"docs/a.pdf": "2-3, 7"}  # from the store
    _, explanation = await searched(index)
    assert "OCR" in explanation.left_out["docs/a.pdf p.2-3, 7"]
    assert not (await searched(index, filter={"type": "md"}))[1].left_out
