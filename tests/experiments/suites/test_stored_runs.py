import json
from math import comb

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.server import says, serve
from tests.support.suites import shop
from workbench.experiments.suites.comparison import Pairing, Score
from workbench.experiments.suites.stored_runs import load_run
from workbench.project.config.paths import state_folder

KEY = "sk-proj-" + "Ab3dE6gH9jK2mN5pQ8sT1vW4yZ7" * 2
SUITE = 'expect.contains = "yes"\n' + "".join(f'[[cases]]\ninput = "q{n}"\n' for n in range(6))
BOTH = "--live", "--prompt", "brief", "--prompt", "kind"
VERSION_1 = """{"format": "workbench-test-run", "version": 1, "id": "0badcafe",
"started": 1790000000,
"suites": ["suites/a.toml"], "cases": 1, "planned": 2, "finished": 1, "notes": ["A note."],
"columns": [{"label": "kind", "title": "kind@2", "passed": 0, "judged": 1}],
"rows": [{"name": "Hi", "suite": "suites/a.toml", "input": "Hi", "recording": "r.json"}],
"runs": [{"row": 0, "column": 0, "outcome": "failed", "repeat": 1, "movement": "regressed",
"answer": "No.", "problems": ["Wrong."], "turns": [{"input": "Hi", "answer": "No.", "trace": "ab"}],
"trace": "ab", "prompt": "kind@2", "seconds": 1.5, "spent": {"known_usage": {"input_tokens": 7,
"output_tokens": 2}, "known_cost": 0.5, "uncounted": 0, "unpriced": 1}}]}"""


@pytest.fixture
def project(tmp_path):
    def answer(request):
        system, asked = (message["content"] for message in request["messages"][:2])
        return says(f"{'yes' if system == 'Be kind.' else 'no'} to {asked}", usage=(10, 1))

    with serve(otherwise=answer) as server:
        yield shop(tmp_path, server, SUITE)


def files():
    return sorted(state_folder(None).glob("runs/*"))


def store(text):
    path = state_folder(None) / "runs" / "001790000000000-0badcafe.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, encoding="utf-8")


@given(st.integers(0, 400), st.integers(0, 400))
def test_the_p_value_is_that_of_the_binomial_distribution(better, worse):
    changed = better + worse
    exact = 2 * sum(comb(changed, n) for n in range(min(better, worse) + 1)) / 2**changed
    assert Pairing(better, worse, 9).p_value == pytest.approx(min(exact, 1), rel=1e-9)


def test_a_case_counts_once_and_only_with_a_verdict_on_both_sides():
    scores = [((0, 20), (20, 20)), ((2, 3), (1, 3)), ((1, 2), (2, 4)), ((0, 0), (1, 1))]
    assert Pairing.of((Score(*a), Score(*b)) for a, b in scores) == Pairing(1, 1, 1)
    assert Pairing(5, 0, 0).is_within_chance and not Pairing(6, 0, 100).is_within_chance


def test_a_past_run_gives_the_page_that_it_gave_then(project):
    ran = project.test(*BOTH, "--html", "then.html")
    verdict = "6 cases better, 0 worse, 0 the same: better, beyond chance (p = 0.031)"
    assert ran.status == 1 and f"2 against 1: {verdict}" in ran.out
    project.test("--live", "-k", "q1")
    project.test()  # an offline run is not kept
    latest, first = project.test("--runs", "--json").json["runs"]
    assert (latest["cases"], [one["passed"] for one in first["columns"]]) == (1, [0, 6])
    assert f"{first['id']}  20" in project.test("--runs").out
    assert project.test("--open", first["id"][:6], "--html", "now.html").status == 0
    page = (project.folder / "now.html").read_text()
    assert page == (project.folder / "then.html").read_text()
    assert "beyond chance" in page and "yes to q5" in page


def test_no_credential_is_stored_or_sent(project):
    project.write("suites/shop.toml", f'[[cases]]\ninput = "Use {KEY}"\nexpect.equals = "{KEY}"')
    project.test("--live", "--system", f"The key is {KEY}", "--html", "out.html")
    [stored] = files()
    assert stored.stat().st_mode & 0o077 == 0
    for text in (stored.read_text(), (project.folder / "out.html").read_text()):
        assert "no to Use" in text and KEY[8:20] not in text


def test_pruning_traces_takes_their_answers_out_of_the_runs(project):
    project.test("--live", "-j", 1)
    assert project.run("traces", "prune", "--keep", 2).status == 0
    assert "no to q0" not in files()[0].read_text()
    grid = load_run(state_folder(None), "last")
    assert [run.answer for run in grid.runs] == [None] * 4 + ["no to q4", "no to q5"]
    assert grid.columns[0].judged == 6
    project.run("traces", "prune", "--older-than", "2100-01-01")
    assert files() == []


@pytest.mark.parametrize("text", [VERSION_1, "\ufeff" + VERSION_1.replace("\n", "\r\n")])
def test_version_1_opens_whole(text):
    store(text)
    grid = load_run(state_folder(None), "0bad")
    [run], [column] = grid.runs, grid.columns
    assert (column.title, column.spent.tokens, column.median_seconds) == ("kind@2", 9, 1.5)
    assert (run.problems, run.traces, grid.notes) == (("Wrong.",), ["ab"], ["A note."])
    assert grid.matching("regressed", None) == [0]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (json.dumps({"format": "workbench-test-run", "version": 2}), "Upgrade workbench"),
        (VERSION_1[:200], "is damaged"),
        (VERSION_1.replace('"row": 0', '"row": 5'), "is damaged"),
        (VERSION_1.replace("1790000000", "1e300"), "is damaged"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(project, text, said):
    store(text)
    ran = project.test("--open", "last", "--html", "out.html")
    assert ran.status and said in ran.err and "0badcafe.json" in ran.err
    assert project.test("--runs").status == 0


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--live", "--html", "out.json"], "names another format"),
        (["--live", "--view"], "needs a terminal"),
        (["--open", "last", "--live"], "--live does not go with --open"),
        (["--runs", "--html", "a.html"], "--html does not go with --runs"),
        (["--open", "last", "--html", "a.html"], "No run is stored yet"),
    ],
)
def test_flags_that_cannot_be_honoured_run_nothing(project, flags, said):
    ran = project.test(*flags)
    assert ran.status == 2 and said in ran.err and files() == []
