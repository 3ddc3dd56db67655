import csv
import re
import shlex
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.cli import run, write_project
from tests.support.documents import (
    HANDBOOK,
    retrieval_server,
    store_options,
    write_files,
)
from tests.support.server import Whole, error, says, serve
from workbench.project.project import Project

# Files of one length, so that by keyword the one with more of a word comes first.
ORCHARD = {
    "docs/a.txt": "apple apple apple pear",
    "docs/b.txt": "apple apple plum plum",
    "docs/c.txt": "apple pear pear pear",
    "docs/d.txt": "lime lime lime lime",
    **{f"docs/other{n}.txt": "rock rock rock rock" for n in range(6)},
}
FRUIT = """question,source
lime,docs/d.txt
pear,docs/a.txt
apple,docs/c.txt
plum,docs/d.txt
"""
LONG = " ".join(f"Sentence number {n} is about topic{n}." for n in range(12))


def chat(request):
    if sentence := re.search(r"One of its sentences: (.*)\.", request["messages"][-1]["content"]):
        return says(f"Sure:\n1. =Is it so that {sentence[1]}? Hope that helps.")
    return says("1")


@pytest.fixture
def server():
    with retrieval_server(chat, "plum") as running:
        yield running


@pytest.fixture
def project(tmp_path, server):
    def write(table=FRUIT, keys='search = "keyword"', files=ORCHARD, model=""):
        documents = "" if "documents" in keys else 'documents = ["docs"]\n'
        assistant = f'{documents}embedder = "mock"\n{keys}'
        write_project(tmp_path, server.url, model=model, assistant=assistant)
        write_files(tmp_path, {**files, "q.csv": table})
        return lambda *arguments: run("search", *arguments, cwd=tmp_path)

    return write


def rows(search, *arguments):
    ran = search("--eval", "q.csv", "--json", *arguments)
    assert ran.status == 0, ran.err
    return ran.json["rows"]


def own_index(folder):
    with closing(Project.open(folder / "workbench.toml")) as project:
        [file] = (project.state / "index").glob("*.db")
    with closing(sqlite3.connect(file)) as db:
        tables = ("revision", "passages", "vectors")
        return [db.execute(f"SELECT * FROM {table}").fetchall() for table in tables]


def embedded(server):
    return [text for request in server.requests for text in request.get("input", ())]


def test_the_figures_are_those_worked_out_on_paper(project, server):
    # The right file comes 1st for lime, 2nd for pear and 3rd for apple, and never for plum.
    one, two, three = rows(project(), *(f"--set=top_k={k}" for k in (1, 2, 3)))
    assert [row["settings"] for row in (one, two, three)] == [{"top_k": k} for k in (1, 2, 3)]
    assert (one["recall"], two["recall"], three["recall"]) == (1 / 4, 2 / 4, 3 / 4)
    assert (one["mrr"], two["mrr"]) == (1 / 4, (1 + 1 / 2) / 4)
    assert three["mrr"] == pytest.approx((1 + 1 / 2 + 1 / 3) / 4)
    assert (three["questions"], three["places"]) == (4, [1, 2, 3, None])
    # Wilson for 2 of 4: 0.5 ± 1.96 · √(1/16 + 1.96²/64) / (1 + 1.96²/4)
    assert two["recall_interval"] == pytest.approx([0.15, 0.85], abs=0.0001)
    assert [(miss["question"], miss["lost"]) for miss in two["misses"]] == [
        ("apple", "past_top_k"),
        ("plum", "not_found"),
    ]
    assert server.requests == []


def test_the_table_compares_each_row_with_the_first(project):
    ran = project()("--eval", "q.csv", "--set", "top_k=2", "--set", "top_k=3", "--explain")
    lines = [" ".join(line.split()) for line in ran.out.splitlines()]
    assert lines[:4] == [
        "Missed with top_k=2: 1 ranked too low, 1 not found",
        "apple",
        "docs/c.txt:1 It ranked 3.",
        "Got docs/a.txt:1, docs/b.txt:1",
    ]
    assert "top_k=2 0.500 0.15–0.85 0.375 0.09–0.78 31" in lines
    assert "top_k=3 0.750 0.30–0.95 0.458 0.13–0.83 +1 -0 36" in lines


def test_a_repeated_question_has_several_right_answers(project):
    [row] = rows(project("question,source\napple,docs/c.txt\napple,docs/b.txt\n"))
    assert (row["questions"], row["places"]) == (1, [2])


@pytest.mark.parametrize(
    ("label", "place"),
    [
        ("docs/seats.md,SCHOOLS  **pay** half,", 1),
        ("docs/seats.md,,discounts", 1),
        ("docs/seats.md,23 dollars,", None),
        ("docs/seats.md,,Discount", None),
        (".\\docs\\Seats.md,,", 1),
        ("seats.md,,", 1),
    ],
)
def test_a_label_narrows_to_words_or_a_heading(project, label, place):
    table = f"question,source,contains,heading\nschools,{label}\n"
    assert rows(project(table, files=HANDBOOK))[0]["places"] == [place]


@pytest.mark.parametrize(
    ("keys", "row", "lost", "reason"),
    [
        ('exclude = ["d.txt"]', "lime,docs/d.txt,", "not_indexed", "It is excluded."),
        ('exclude = ["old"]', "lime,docs/old/e.txt,", "not_indexed", "It is excluded."),
        ("", "lime,workbench.toml,", "not_indexed", "not among the documents"),
        ("", "lime,docs/empty.txt,", "not_indexed", "It is empty."),
        ("", "lime,docs/d.txt,lemon", "not_in_file", "holds 'lemon'"),
        ("chunk_size = 50", "topic1,docs/long.txt,topic1. Sentence number 2", "split", "cut"),
        ('filter = { source = "docs/old" }', "lime,docs/d.txt,", "filtered", "filter"),
        ("min_score = 0.9", "pear plum,docs/b.txt,", "below_min_score", "below min_score 0.9"),
        ("top_k = 1\nmin_score = 0.99", "apple,docs/c.txt,", "past_top_k", "also below min_score"),
        ("top_k = 1", "rock,docs/old/e.txt,", "past_top_k", "It ranked 7."),
        (
            'top_k = 1\nreranker = "mock"',
            "apple,docs/a.txt,",
            "past_top_k",
            "The re-ranker put it at 2, and the search at 1.",
        ),
        (
            'top_k = 1\nreranker = "mock"\nrerank_candidates = 2',
            "apple,docs/c.txt,",
            "past_top_k",
            "It ranked 3, past the 2 that are re-ranked.",
        ),
        ('reranker = "mock"\nmin_score = 0.5', "lime,docs/d.txt,", "below_min_score", "0.018"),
        (
            'route_query = true\ndocuments = [{path = "docs/a.txt", description = "A"},'
            '{path = "docs/d.txt", description = "D"}]',
            "lime,docs/d.txt,",
            "routed",
            "router",
        ),
    ],
)
def test_a_miss_says_where_the_passage_was_lost(project, keys, row, lost, reason):
    more = {"docs/old/e.txt": "rock and sand, with no end", "docs/empty.txt": ""}
    files = {**ORCHARD, **more, "docs/long.txt": LONG}
    search = project(f"question,source,contains\n{row}\n", f'search = "keyword"\n{keys}', files)
    [miss] = rows(search)[0]["misses"]
    assert miss["lost"] == lost
    assert reason in miss["reason"]


def test_comparing_embeds_no_text_twice_and_leaves_the_index_alone(project, server, tmp_path):
    twins = {f"docs/twin{n:02}.txt": "The same words." for n in range(70)}
    files = {**HANDBOOK, **twins, "docs/long.txt": LONG}
    table = "question,source\nreimbursement,docs/refunds.md\nkitten,docs/seats.md\n"
    search = project(table, 'collection = "shared"', files)
    assert run("index", cwd=tmp_path).status == 0
    before = own_index(tmp_path)
    sizes = [f"--set=chunk_size={size}" for size in (100, 110, 800)]

    scored = rows(search, *sizes, "--set=top_k=1", "--set=top_k=2")
    assert [row["places"][0] for row in scored] == [1] * 6
    assert scored[0]["passages"] > scored[4]["passages"]
    assert scored[0]["embedded"] > 0 == scored[1]["embedded"] == scored[4]["embedded"]
    assert Counter(embedded(server)).most_common(1)[0][1] == 1
    assert not any("messages" in request for request in server.requests)

    server.requests.clear()
    rows(search, *sizes)
    assert embedded(server) == ["reimbursement", "kitten"]
    assert own_index(tmp_path) == before


@pytest.mark.server
def test_vectors_are_borrowed_from_postgres(project, server, tmp_path):
    with store_options("postgres", tmp_path) as options:
        search = project(keys="\n".join(f'{key} = "{value}"' for key, value in options.items()))
        assert run("index", cwd=tmp_path).status == 0
        [row] = rows(search)
    assert (row["embedded"], row["places"][:3]) == (0, [1, 2, 3])


def test_embedders_of_one_name_share_no_vectors(project):
    def flat(request):
        return Whole({"data": [{"embedding": [1.0] * 509} for _ in request["input"]]})

    with serve(otherwise=flat) as other:
        model = f'[models.flat]\nmodel = "m"\nbase_url = "{other.url}"'
        search = project(keys='search = "vector"\ntop_k = 1', model=model)
        good, bad = rows(search, "--set=embedder=mock", "--set=embedder=flat")
    assert (good["places"][0], bad["places"][0]) == (1, None)
    assert {"lime", "lime lime lime lime"} <= set(embedded(other))


def test_prefixes_reach_the_embedder_and_a_new_one_embeds_again(project, server):
    for passage in ("passage: ", "text: "):
        prefixes = f'query_prefix = "query: "\npassage_prefix = "{passage}"'
        search = project(keys="", files={"docs/d.txt": "lime"}, model=prefixes)
        assert search("lime", "--json").json["sources"][0]["text"] == "lime"
    assert embedded(server) == ["passage: lime", "query: lime", "text: lime", "query: lime"]


def test_much_paid_embedding_needs_a_yes(project, server):
    many = {"docs/d.txt": "\n\n".join(f"lime {n:040}" for n in range(501))}
    table = "question,source\nlime,docs/d.txt\n"
    search = project(table, "chunk_size = 50", many, "prices = { input = 1 }")
    assert "Give --yes" in search("--eval", "q.csv").err
    assert server.requests == []
    assert rows(search, "--yes")[0]["embedded"] == 501


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.csv", "\ufeffMy questions;;\r\n;;\r\nSource;Notes;Question\r\ndocs/a.txt;hm;pear\r\n"),
        ("x.jsonl", '{"question": "pear", "source": "docs/a.txt", "contains": null}\n'),
    ],
)
def test_a_table_is_read_as_people_save_it(project, tmp_path, name, content):
    search = project(files={**ORCHARD, name: content})
    assert search("--eval", name, "--json").json["rows"][0]["places"] == [2]


@pytest.mark.parametrize(
    ("table", "arguments", "message"),
    [
        ("question,source\nlime,docs/dd.txt\n", "", "line 2: the source 'docs/dd.txt' is not a"),
        ("question,source\nlime,docs\n", "", "line 2: the source 'docs' is not a file"),
        ("question,source\nlime,docs/d.txt\npear,\n", "", "q.csv, line 3 has no source"),
        ("input,source\nlime,docs/d.txt\n", "", "q.csv, line 2 has no question"),
        ("question,source,contians\na,docs/d.txt,b\n", "", "Did you mean 'contains'?"),
        ("question,source\n", "", "q.csv has no questions"),
        (FRUIT, "--set embedder=mock --set embedder=gone", "no model 'gone'"),
        (FRUIT, "--set top_k=1 --set top_k=0", "top_k"),
        (FRUIT, "--set temperature=0", "no effect"),
        (FRUIT, "--set collection=x", "no effect"),
        (FRUIT, "--model mock", "only for --draft"),
        (FRUIT, "lime", "only one of"),
    ],
)
def test_bad_input_is_named_before_anything_is_embedded(project, server, table, arguments, message):
    ran = project(table, keys="")("--eval", "q.csv", "--json", *arguments.split())
    assert (ran.status, ran.json["rows"]) == (2, [])
    assert message in ran.json["error"]["message"]
    assert server.requests == []


def test_drafts_are_marked_and_can_be_scored(project, tmp_path):
    search = project(keys='filter = { source = { not = "docs/office.txt" } }', files=HANDBOOK)
    assert "Wrote 2 model-labelled questions" in search("--draft", "new.csv").out
    drafts = list(csv.DictReader((tmp_path / "new.csv").read_text().splitlines()))
    assert min(drafts, key=lambda row: row["source"]) == {
        "question": "Is it so that Refunds are open for 14 days after a purchase?",
        "source": "docs/refunds.md",
        "contains": "Refunds are open for 14 days after a",
        "labels": "model-labelled by m",
    }
    scored = search("--eval", "new.csv").out
    assert "1.000" in scored
    assert "2 questions, model-labelled" in scored
    assert "is not overwritten" in search("--draft", "new.csv").err


def test_drafts_survive_a_failure_and_a_model_that_asks_nothing_is_named(tmp_path):
    keys = 'documents = ["docs"]'
    with serve(says("Why?"), error(400, "No more."), otherwise=says("Yes.")) as server:
        write_project(tmp_path, server.url, assistant=keys, files=HANDBOOK)
        assert "No more." in run("search", "--draft", "a.csv", cwd=tmp_path).err
        assert "wrote no question" in run("search", "--draft", "b.csv", cwd=tmp_path).err
    assert "Why?" in (tmp_path / "a.csv").read_text()
    assert not (tmp_path / "b.csv").exists()


def test_the_manuals_commands_run(project):
    docs = Path(__file__).parents[2] / "docs"
    page = "\n".join(path.read_text(encoding="utf-8") for path in docs.glob("retrieval*.md"))
    [table] = re.findall(r"```csv\n(.*?)```", page, re.DOTALL)
    search = project(keys="", files={**HANDBOOK, "questions.csv": table})
    commands = re.findall(r"^workbench search (.*)", page, re.MULTILINE)
    assert len(commands) >= 3
    for command in commands:
        ran = search(*shlex.split(command, comments=True))
        assert ran.status == 0, ran.err
