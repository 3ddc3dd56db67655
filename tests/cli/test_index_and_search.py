import pytest

from tests.support.cli import run, write_project
from tests.support.documents import (
    HANDBOOK,
    retrieval_server,
    store_options,
    write_files,
)
from tests.support.server import error, says


@pytest.fixture
def server():
    with retrieval_server(lambda _: says("Fourteen days [1]."), "Schools") as running:
        yield running


@pytest.fixture
def project(tmp_path, server):
    def write(keys="", documents='["docs"]', files=None, model=""):
        assistant = f'documents = {documents}\nembedder = "mock"\n{keys}'
        write_project(
            tmp_path,
            server.url,
            model=model,
            assistant=assistant,
            files={**HANDBOOK, **(files or {})},
        )
        return lambda *arguments: run(*arguments, cwd=tmp_path)

    return write


def places(ran):
    return [f"{source['source']}:{source['line']}" for source in ran.json["sources"]]


def test_index_reports_what_changed_and_what_it_skipped(project, tmp_path):
    workbench = project(files={"docs/[red]empty\x1b.md": ""})
    first = workbench("index", "--no-embed")
    assert first.out == (
        "Skipped docs/[red]empty␛.md: It is empty.\n"
        "3 files added. The index holds 4 passages of 3 files, 4 still to embed.\n"
    )
    assert "Reading documents" in first.err
    assert "4 passages embedded." in workbench("index").out
    assert "Nothing has changed." in workbench("index").out

    write_files(tmp_path, {"docs/office.txt": "A dog."})
    (tmp_path / "docs/seats.md").unlink()
    report = workbench("index", "--json").json
    assert (report["changed"], report["removed"]) == (["docs/office.txt"], ["docs/seats.md"])


def test_adding_a_folder_embeds_only_that(project):
    project()("index")
    workbench = project(documents='["docs", "more"]', files={"more/a.md": "More."})
    assert workbench("index", "--json").json["embedded"] == 1


def test_search_prints_sources_and_flags_override_the_config(project):
    workbench = project("top_k = 1")
    shown = workbench("search", "a", "kitten").out
    assert shown.startswith("[1] docs/office.txt:1  0.")
    assert "called Biscuit" in shown
    assert list(workbench("search", "kitten", "--json").json) == ["sources"]
    assert len(places(workbench("search", "kitten", "--json", "--top-k", 3))) == 3
    for flags in (["--by", "keyword"], ["--min-score", 0.99]):
        nothing = workbench("search", "kitten", *flags)
        assert (nothing.status, nothing.out) == (0, "")
        assert "No passage was found" in nothing.err


def test_explain_gives_each_place_through_a_rerank_endpoint(project, server):
    workbench = project('reranker = "mock"\nmin_score = 0.5')
    result = workbench("search", "seat costs", "--explain", "--json").json
    winner, loser, *_ = result["searches"][0]["candidates"]
    assert [source["line"] for source in result["sources"]] == [5]
    assert (winner["fused"], winner["reranked"], winner["fate"]) == (2, 1, "injected")
    assert (loser["keyword"], loser["vector"], loser["fate"]) == (1, 1, "below_min_score")
    assert server.paths[-1] == "/v1/rerank"
    assert "re-rank" in workbench("search", "seat costs", "--explain").out


def test_ask_sends_the_sources_and_its_trace_checks_until_they_change(project, server, tmp_path):
    workbench = project('top_k = 1\nsource_fields = ["location"]\nsource_instruction = "Notes:"')
    asked = workbench("ask", "reimbursement?", "--json", "--trace", "t.json")
    assert places(asked) == ["docs/refunds.md:1"]
    sent = server.requests[-1]["messages"][-1]["content"]
    assert sent.startswith("reimbursement?\n\nNotes:\n\n[1] docs/refunds.md:1\n# Refunds")

    requests = len(server.requests)
    assert workbench("replay", "t.json", "--check").status == 0
    assert len(server.requests) == requests

    write_files(tmp_path, {"docs/refunds.md": "# Refunds\n\nRefunds are open for 30 days."})
    changed = workbench("replay", "t.json", "--check")
    assert (changed.status, len(server.requests)) == (1, requests)
    assert "Differs at turn1/retrieval#0/retriever:documents#0" in changed.out

    workbench("index")
    assert "30 days" in workbench("replay", "t.json", "--check").out


def test_the_model_expands_and_routes_when_the_config_asks(project, server):
    workbench = project(
        'expand_query = true\nroute_query = true\nsearch = "keyword"',
        documents='["docs", { path = "law", description = "Contracts" }]',
        files={"law/terms.md": "Refunds are final."},
    )
    server.replies.extend([says("refunds"), says("2"), says("2")])
    result = workbench("search", "money back", "--explain", "--json")
    assert places(result) == ["law/terms.md:1"]
    assert result.json["passed_over"] == {"money back": ["docs"], "refunds": ["docs"]}
    assert "1: docs\n2: Contracts" in server.requests[-1]["messages"][0]["content"]


@pytest.mark.parametrize("command", [["index"], ["search", "cat"], ["ask", "cat"]])
def test_a_refusing_embedder_fails_the_command(project, server, command):
    server.replies.extend([error(400, "no such model")] * 5)
    failed = project()(*command)
    assert (failed.status, failed.out) == (1, "")
    assert "no such model" in failed.err


@pytest.mark.parametrize("command", ["search", "ask"])
def test_much_is_embedded_on_a_paid_server_only_when_asked_for(project, server, command):
    book = "# Part\n\nText.\n\n" * 501
    workbench = project(files={"docs/book.md": book}, model="prices = { input = 0.1 }")
    refused = workbench(command, "kitten")
    assert (refused.status != 0, server.requests) == (True, [])
    assert "505 passages" in refused.err
    assert "Run `workbench index`" in refused.err
    assert workbench("index").status == 0
    assert places(workbench(command, "kitten", "--json"))[0] == "docs/office.txt:1"


def test_what_was_left_out_is_named_wherever_a_search_happens(project):
    files = {"docs/prod.env": "A=b", "docs/hr.md": "---\na: b: c\n---\nA cat."}
    workbench = project('filter = { audience = { not = "staff" } }', files=files)
    asked = workbench("ask", "cat", "--trace", "t.json")
    assert "Embedding passages" in asked.err
    replayed = workbench("replay", "t.json", "--plain")
    for shown in (asked.err, replayed.out, workbench("search", "cat").err, workbench("index").out):
        assert "docs/prod.env" in shown
        assert "Its front matter cannot be read: line 2 is not valid YAML." in shown
    assert workbench("search", "cat", "--json").json["left_out"].keys() == files.keys()


@pytest.mark.server
def test_one_address_moves_the_index_to_postgres(project, tmp_path):
    with store_options("postgres", tmp_path) as options:
        workbench = project("\n".join(f'{key} = "{value}"' for key, value in options.items()))
        assert workbench("index", "--json").json["embedded"] == 4
        assert places(workbench("search", "kitten", "--json"))[0] == "docs/office.txt:1"


@pytest.mark.parametrize(
    ("keys", "documents", "message"),
    [
        ("", "[]", 'Add documents = ["FOLDER"]'),
        ("", '"manual"', "manual do not exist"),
        ("", '["https://example.com"]', "file or folder on this machine"),
        ("", '[{ pat = "docs" }]', "documents[1]"),
        ("topk = 2", '"docs"', "Did you mean 'top_k'"),
        ("min_score = 70", '"docs"', "min_score"),
        ("chunk_size = 5", '"docs"', "chunk_size must be from 50"),
        ('store = "index.db"', '"docs"', "postgresql://"),
        ('reranker = "mok"', '"docs"', "Did you mean 'mock'"),
        ("filter = { year = { above = 1 } }", '"docs"', "no comparison 'above'"),
    ],
)
def test_a_bad_config_is_named(project, keys, documents, message):
    ran = project(keys, documents)("search", "cat", "--json")
    assert (ran.status, ran.json["sources"]) == (2, [])
    assert message in ran.err
    assert message in ran.json["error"]["message"]
