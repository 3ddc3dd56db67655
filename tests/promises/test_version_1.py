"""What version 1 stored opens whole. Never regenerate v1/: add a folder for a new version."""

import json
from pathlib import Path

import pytest

from tests.support.cli import point_at, run
from tests.support.server import says, serve
from workbench import Attachment, TraceStore, load_trace, save_trace
from workbench.project.state.typed_history import TypedHistory

STORED = Path(__file__).with_name("v1")


@pytest.mark.parametrize("trace", ["trace.json", "shop"])
def test_the_trace_file_and_the_store_give_what_was_printed_at_the_time(project, trace):
    then = json.loads((project / "first_turn.json").read_text())
    now = run("replay", trace, "--turn", "1", "--json").json
    assert {key: now[key] for key in then} == then
    assert run("replay", trace, "--json").json["status"] == "failed"
    assert run("replay", trace, "--check").status == 0


def test_a_trace_is_saved_again_with_all_that_it_held(project):
    trace = load_trace("trace.json")
    save_trace(trace, "again.json")
    assert load_trace("again.json") == trace
    turn = trace.turns[0]
    assert turn.user_message.attachments == (
        Attachment("text/plain", b"Order 12\n", None, "order.txt"),
    )
    assert turn.chat_calls[-1].streamed("reasoning") == "Cite it."


def test_branches_search_and_typed_history_are_kept(project):
    store = TraceStore(".workbench/traces.db")
    [found] = store.search("refund", tool="add", branches=False)
    [branch] = store.branches(found.id)
    assert store.load(branch.id).turns[0].text == "Two weeks [1]."
    assert TypedHistory(project / ".workbench").entries() == ["How long does a refund take?"]


def test_the_config_the_memory_and_the_index_carry_the_conversation_on(project):
    assert run("index", "--json").json["added"] == []
    with serve(says("Yes [1].")) as server:
        point_at(server, project)
        assert run("ask", "A refund, really?", "--conversation", "shop").out == "Yes [1].\n"
    request = server.requests[0]
    system, question, call, result, answer, latest = request["messages"]
    assert (system["content"], request["temperature"]) == ("You work at Café Nord.", 0.2)
    assert (
        "Order 12" in str(question["content"])
        and call["tool_calls"][0]["function"]["name"] == "add"
    )
    assert (result["content"], answer["content"]) == ("14", "14 days [1].")
    assert "A refund takes 14 days." in latest["content"]


def test_the_suite_passes_on_its_recording(project):
    assert run("test", "--json").json["counts"]["passed"] == 1
