"""A call counts once the model asks for it, even if no tool step follows."""

import json

import pytest

from tests.support import anthropic
from tests.support.server import calls, serve
from tests.support.suites import Shop

SUITE = "suites/saved.toml"
REFUND = {"id": "c1", "type": "function", "function": {"name": "refund", "arguments": '{"a": 1}'}}
QUESTION = {"role": "user", "content": "Refund it."}
UNANSWERED = [QUESTION, {"role": "assistant", "tool_calls": [REFUND]}]
HOSTED = {
    "request": {"model": "claude-x", "max_tokens": 9, "messages": [QUESTION]},
    "response": anthropic.message(anthropic.SEARCH, anthropic.FOUND, anthropic.text("Done.")),
}


def outcome(project, expectation, *flags):
    project.write(SUITE, f'[[cases]]\nname = "c"\nas_recorded = true\nexpect.{expectation}\n')
    return project.outcomes(*flags)[0]


def kept(folder, log):
    project = Shop(folder)
    project.write("log.json", json.dumps(log))
    assert "1 skipped" in project.test("--add", "log.json", "--name", "c").out
    return project


@pytest.mark.parametrize(("log", "tool"), [(UNANSWERED, "refund"), (HOSTED, "web_search")])
def test_a_call_with_no_result_and_a_hosted_one_count(tmp_path, log, tool):
    project = kept(tmp_path, log)
    assert f'name = "{tool}"' in (tmp_path / SUITE).read_text()
    assert outcome(project, f'tool_not_called = "{tool}"') == "failed"
    assert outcome(project, "no_other_tools = true") == "failed"
    assert outcome(project, f'tool_called = "{tool}"') == "skipped"  # as it passes, offline


def test_a_live_model_that_asks_for_a_forbidden_tool_fails(tmp_path):
    project = kept(tmp_path, UNANSWERED)
    with serve(otherwise=calls("refund", a=2)) as server:
        project.write("workbench.toml", f'[models.own]\nbase_url = "{server.url}"\nmodel = "m"')
        live = "--live", "--model", "own"
        assert outcome(project, 'tool_not_called = "refund"', *live) == "failed"
        assert (
            outcome(project, 'tool_called = {name = "refund", arguments.a = 2}', *live) == "passed"
        )
        refused = project.test(*live, "--assistant", "default")
        assert refused.status == 2 and "assistant default" in refused.err
