"""Turns of programs that do more between two model calls than our own tool loop does."""

import json

import pytest

from tests.support import server as mock
from tests.support.cli import run, write_project

SYSTEM = {"role": "system", "content": "Use the tool."}
QUESTION = {"role": "user", "content": "Time in Oslo?"}
CALL = {"id": "c1", "type": "function", "function": {"name": "now", "arguments": '{"in": "Oslo"}'}}
ASKING = {"role": "assistant", "content": None, "tool_calls": [CALL]}
RESULT = {"role": "tool", "tool_call_id": "c1", "content": "12:00"}
NOW = {"type": "function", "function": {"name": "now", "parameters": {"type": "object"}}}
FIRST = {"model": "m", "messages": [SYSTEM, QUESTION], "tools": [NOW]}
SECOND = {**FIRST, "messages": [SYSTEM, QUESTION, ASKING, RESULT]}
OTHER_SYSTEM = {"role": "system", "content": "Now answer."}


def log(second, first=FIRST, said=None):
    return [
        {"request": first, "response": mock.completion(said, tool_calls=[CALL]).body},
        {"request": second, "response": mock.completion("Noon").body},
    ]


LOGS = {
    "tools withdrawn": log({**SECOND, "tools": []}, {**FIRST, "tool_choice": "required"}),
    "settings changed": log({**SECOND, "temperature": 0.9}),
    "prompt changed": log({**SECOND, "messages": [OTHER_SYSTEM, QUESTION, ASKING, RESULT]}),
    "remark dropped": log(SECOND, said="Let me look."),
    "no schemas": [*SECOND["messages"], {"role": "assistant", "content": "Noon"}],
}


def rerun(folder, name, replies, *flags):
    (folder / "log.json").write_text(json.dumps(LOGS[name]))
    with mock.serve(*replies) as server:
        write_project(folder, server.url)
        ran = run("replay", "log.json", "--live", *flags, "--json", cwd=folder)
    assert ran.status == 0, ran.out + ran.err
    return server.requests


@pytest.mark.parametrize("name", LOGS)
def test_the_turn_becomes_a_case_that_is_not_stale_with_no_project(name, tmp_path):
    (tmp_path / "log.json").write_text(json.dumps(LOGS[name]))
    assert run("test", "--add", "log.json", cwd=tmp_path).status == 0
    ran = run("test", cwd=tmp_path)
    assert ran.status == 1 and "1 skipped" in ran.out, ran.out


def test_a_live_rerun_withdraws_the_tools_as_the_program_did(tmp_path):
    replies = mock.calls("now", **{"in": "Oslo"}), mock.says("Mittag")
    first, second = rerun(tmp_path, "tools withdrawn", replies, "--system", "German.")
    assert first["tool_choice"] == "required" and second["tools"] == []
    assert second["messages"][0]["content"] == "German."


def test_an_edited_result_is_not_replaced_by_the_recorded_messages(tmp_path):
    [sent] = rerun(tmp_path, "prompt changed", [mock.says("One")], "--result", "tool:now=13:00")
    assert sent["messages"][-1]["content"] == "13:00"


def test_a_schema_is_guessed_for_a_new_request_when_the_log_has_none(tmp_path):
    replies = mock.calls("now", **{"in": "Oslo"}), mock.says("Mittag")
    first, second = rerun(tmp_path, "no schemas", replies, "--system", "German.", "--model", "mock")
    assert first["tools"][0]["function"]["parameters"]["properties"] == {"in": {"type": "string"}}
    assert second["messages"][-1]["content"] == "12:00"
