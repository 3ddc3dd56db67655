import json

import pytest

from tests.support.cli import run, write_project
from tests.support.server import calls, error, says, serve


@pytest.fixture
def project(tmp_path):
    replies = [calls("add", a=1, b=2), says("3."), says("Noted, ann@acme.org."), error(400, "No.")]
    with serve(*replies) as server:
        write_project(tmp_path, server.url, assistant='system = "Refer to help@acme.org."')
        run("ask", "Add \x1b[2J[bold]up", "--conversation", "sums", cwd=tmp_path)
        run("ask", "I am ann@acme.org", "--conversation", "sums", cwd=tmp_path)
        run("ask", "Broken", cwd=tmp_path)
    return tmp_path


def titles(project, *arguments):
    ran = run("traces", *arguments, "--json", cwd=project)
    assert ran.status == 0, ran
    return [found["title"].split()[0] for found in ran.json["traces"]]


def test_an_empty_store_says_so(tmp_path):
    ran = run("traces", cwd=tmp_path)
    assert (ran.status, ran.out) == (0, "")
    assert "No trace is stored yet" in ran.err


def test_listing_and_searching(project):
    lines = run("traces", cwd=project).out.splitlines()
    assert [line.split()[3] for line in lines[1:]] == ["failed", "ok", "ok"]
    assert lines[3].endswith("Add ␛[2J[bold]up")

    assert titles(project) == titles(project, "--since", "1h") == ["Broken", "I", "Add"]
    assert titles(project, "--until", "today", "-n", "1") == ["Broken"]
    assert titles(project, "--status", "FAILED") == ["Broken"]
    assert titles(project, "search", "NOTED", "ann") == ["I"]
    assert titles(project, "--tool", "add") == ["Add"]
    assert titles(project, "--conversation", "su") == ["I", "Add"]
    assert titles(project, "--until", "yesterday") == titles(project, "--since", "2999-01-01") == []

    refused = run("traces", "--since", "01/02/2026", cwd=project)
    assert (refused.status, "--since cannot read '01/02/2026'" in refused.err) == (2, True)


def test_a_redacted_conversation_still_passes_the_check(project):
    turn = run("traces", "search", "noted", "--json", cwd=project).json["traces"][0]["id"]
    alone = run("traces", "export", turn, cwd=project)
    assert alone.out.isascii()
    assert sum(event.get("kind") == "invocation" for event in json.loads(alone.out)["events"]) == 1

    ran = run("traces", "export", turn, "t.json", "--conversation", "--redact", cwd=project)
    assert "email (2)" in ran.err
    assert "acme" not in (project / "t.json").read_text()
    assert "Noted, redacted2@example.com." in run("replay", "t.json", cwd=project).out
    checked = run("replay", "t.json", "--check", cwd=project)
    assert (checked.status, "2 turns" in checked.out) == (0, True), checked


def test_pruning(project):
    def prune(*arguments):
        return run("traces", "prune", *arguments, cwd=project)

    assert prune().status == prune("--conversation", "").status == 2
    assert prune("--older-than", "30d").out == "Erased 0 traces.\n"
    assert prune("--keep", "0", "--dry-run").out.endswith("Would erase 3 traces.\n")
    assert prune("--status", "failed").out == "Erased 1 trace.\n"
    run("replay", "sums", "--live", cwd=project)
    assert prune("--keep", "1").out == "Erased 2 traces.\n"
    assert titles(project) == ["I", "I"]
    assert run("replay", "last", "--check", cwd=project).status == 0


def test_marking(project):
    def mark(*arguments):
        return run("traces", "mark", *arguments, cwd=project)

    shown = mark("last", "--bad", "--note", "No \x1b[2Janswer", "--tag", "errors", "--tag", "x").out
    assert shown.splitlines()[1].endswith("#errors #x Broken · No ␛[2Janswer")
    changed = mark("last", "--untag", "X", "--json").json
    assert (changed["marked"], changed["tags"]) == ("bad", ["errors"])
    assert titles(project, "--marked", "bad") == titles(project, "--tag", "ERRORS") == ["Broken"]
    assert titles(project, "--marked", "good") == []
    assert mark("last", "--clear", "--good", "--json").json["note"] is None

    for wrong in [], ["--good", "--bad"], ["--tag", ""], ["--tag", "x" * 41]:
        assert mark("last", *wrong).status == 2
    assert "has 2 turns" in mark("sums", "--bad").err
    assert titles(project, "--marked", "any") == ["Broken"]


def test_suite_runs_are_hidden_and_show_the_outcome_of_their_case(tmp_path):
    with serve(says("Yes.")) as server:
        write_project(tmp_path, server.url)
        (tmp_path / "suites").mkdir()
        case = '[[cases]]\nname = "Refuses"\ninput = "Refund?"\nexpect.contains = "No"\n'
        (tmp_path / "suites" / "a.toml").write_text(case)
        assert run("test", "--live", cwd=tmp_path).status == 1

    hidden = run("traces", "search", "refund", cwd=tmp_path)
    assert (hidden.out, "--all lists them" in hidden.err) == ("", True)
    heading, row = run("traces", "--all", cwd=tmp_path).out.splitlines()
    assert (heading.split()[2:4], row.split()[3:5]) == (["STATUS", "OUTCOME"], ["ok", "failed"])
    assert row.endswith("Refuses · Refund?")
    assert titles(tmp_path, "--outcome", "failed") == ["Refund?"]
