"""What version 2 stored opens whole. Never regenerate v2/: add a folder for a new version."""

import json
import os
import sys
from pathlib import Path

import pytest

from tests.support.cli import point_at, run
from tests.support.server import says, serve
from workbench import load_assistant, load_trace, save_trace
from workbench.experiments.suites.stored_runs import load_run, past_runs

STORED = Path(__file__).with_name("v2")


@pytest.mark.parametrize("trace", ["trace.json", "shop"])
def test_the_trace_file_and_the_store_give_what_was_printed_at_the_time(project, trace):
    then = json.loads((project / "first_turn.json").read_text("utf-8"))
    now = run("replay", trace, "--turn", "1", "--json").json
    assert {key: now[key] for key in then} == then
    assert run("replay", trace, "--check").status == 0


@pytest.mark.parametrize("name", ["trace.json", "app.json"])
def test_a_trace_is_saved_again_with_all_that_it_held(project, name):
    save_trace(load_trace(name), "again.json")
    assert load_trace("again.json") == load_trace(name)


def test_marks_and_prompt_versions_are_kept(project):
    marked = run("traces", "--marked", "good", "--tag", "refunds").out
    assert "Cites the policy." in marked
    versions = run("prompts", "log", "desk", "--json").json["versions"]
    assert sorted(entry["version"] for entry in versions) == [1, 2]
    assert run("prompts", "restore", "desk@1").status == 0
    assert (project / "prompts/desk.md").read_text() == "You work at {{shop}}.\n"


def test_the_memory_and_the_index_carry_the_conversation_on(project):
    assert run("index", "--json").json["added"] == []
    with serve(says("Yes [1].")) as server:
        point_at(server, project)
        assert run("ask", "A refund, then?", "--conversation", "shop").out == "Yes [1].\n"
    messages = server.requests[0]["messages"]
    assert "Order 12" in str(messages[1]["content"])
    assert [messages[at]["content"] for at in (3, 4, 6)] == ["14", "14 days [1].", "Yes [1]."]
    assert "A refund takes 14 days." in messages[7]["content"]


def test_a_paused_turn_resumes(project):
    with serve(says("Done.")) as server:
        point_at(server, project)
        with load_assistant(pause=True) as assistant:
            [pause] = assistant.pauses()
            assert (pause.tool, pause.arguments) == ("refund", {"order": "A-100"})
            assert assistant.resume_sync(pause.id, True).text == "Done."
    assert server.requests[0]["messages"][-1]["content"] == "Paid."


def test_the_conversation_and_the_program_pass_on_their_recordings(project, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    assert run("test", "--json").json["counts"]["passed"] == 2


def test_a_past_live_run_opens(project):
    [stored], problems = past_runs(project / ".workbench")
    assert problems == []
    assert [(column.passed, column.judged) for column in stored.columns] == [(1, 1)]
    assert len(load_run(project / ".workbench", stored.id).rows) == 1
