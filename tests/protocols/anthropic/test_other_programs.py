"""Other programs' calls: recorded, replayed, imported and sent again."""

import json
import sys

import pytest

from tests.support import server as mock
from tests.support.anthropic import (
    CALL,
    CITATION,
    FOUND,
    REDACTED,
    SEARCH,
    THOUGHT,
    event,
    message,
    refusal,
    says,
    stream,
    text,
)
from tests.support.cli import run, write_project
from workbench import load_trace
from workbench.core.steps import HttpStep
from workbench.models.wire.rebuild import wire_body
from workbench.protocols.registry import PROTOCOLS

APP = """
import sys, anthropic
client = anthropic.Anthropic(max_retries=0, _strict_response_validation=True)

def ask(streams, messages):
    tools = [{"name": "add", "input_schema": {"type": "object"}}]
    asked = dict(model="claude-x", max_tokens=99, system="Brief.", messages=messages, tools=tools)
    if not streams:
        return client.messages.create(**asked)
    with client.messages.stream(**asked) as events:
        return events.get_final_message()

for question, mode in enumerate(sys.argv[1:]):
    messages = [{"role": "user", "content": f"Question {question}"}]
    while True:
        reply = ask(mode == "stream", messages)
        print(reply.model_dump_json(exclude_none=True))
        messages.append({"role": "assistant", "content": reply.content})
        if reply.stop_reason == "tool_use":
            result = {"type": "tool_result", "tool_use_id": reply.content[-1].id, "content": "3"}
            messages.append({"role": "user", "content": [result]})
        elif reply.stop_reason != "pause_turn":
            break
try:
    ask(True, [{"role": "user", "content": "Fail"}])
except anthropic.APIStatusError as error:
    print(error.status_code, error.body)
"""
CITED = text("Three", citations=[CITATION])
TURN = says(THOUGHT, REDACTED, "Adding.", CALL), says(SEARCH, stop="pause_turn"), says(FOUND, CITED)
FAILS = [
    stream(message())[0],
    event("error", error={"type": "overloaded_error", "message": "Busy"}),
]


def test_the_sdk_is_recorded_and_replayed_streamed_and_not(tmp_path, monkeypatch, capfd):
    (tmp_path / "app.py").write_text(APP)
    monkeypatch.chdir(tmp_path)
    app = sys.executable, "app.py"
    with mock.serve(*TURN, *TURN, FAILS) as server, monkeypatch.context() as recording:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url.removesuffix("/v1"))
        recording.setenv("ANTHROPIC_API_KEY", "sk-ant-api03-Zq81xTT0aa77bbKK")
        recorded = run("record", "--trace", "run.json", "--", *app, "stream", "whole")
    printed = capfd.readouterr()
    assert recorded.status == 0 and "7 calls in 3 turns" in recorded.err, printed.err
    assert set(server.paths) == {"/v1/messages"} and "200 {'type': 'error'" in printed.out
    assert "Zq81xTT0" not in (tmp_path / "run.json").read_text()
    trace = load_trace("run.json")
    steps = [step for step in trace.tree.steps.values() if isinstance(step, HttpStep)]
    assert list(map(wire_body, steps)) == server.requests
    assert [turn.summary()["text"] for turn in trace.turns[:2]] == ["Three", "Three"]
    for modes in (("stream", "whole"), ("whole", "stream")):
        replayed = run("record", "--replay", "run.json", "--", *app, *modes)
        assert (replayed.status, capfd.readouterr().out) == (0, printed.out), replayed.err


BETA_APP = """
import json, os, sys, urllib.request
server = {"name": "x", "url": "https://example.com", "authorization_token": "Zq81xTT0aa"}
body = {"model": "claude-x", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
body |= {"mcp_servers": [server]} if "mcp" in sys.argv else {}
url, headers = os.environ["ANTHROPIC_API_BASE"] + "/v1/messages", {"anthropic-beta": sys.argv[1]}
urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).read()
"""


def test_beta_features_are_compared_and_sent_again_and_a_token_is_not_kept(tmp_path, monkeypatch):
    (tmp_path / "app.py").write_text(BETA_APP)
    monkeypatch.chdir(tmp_path)
    app = "--", sys.executable, "-S", "app.py"
    with mock.serve(otherwise=says("Hello")) as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        run("record", "--trace", "mcp.json", *app, "a", "mcp")
        run("record", "--trace", "run.json", *app, "a-2025, b")
        write_project(tmp_path, server.url)
        ran = run("replay", "run.json", "--live", "--model", "anthropic:claude-y")
        missed = run("record", "--replay", "run.json", *app, "a-2025")
    assert (ran.status, server.headers[2]["anthropic-beta"]) == (0, "a-2025,b")
    assert missed.status == 1 and "the header anthropic-beta was" in missed.err
    assert "Zq81xTT0" not in (tmp_path / "mcp.json").read_text()


MARK = {"type": "ephemeral", "ttl": "1h"}
REQUEST = {
    "model": "claude-x",
    "max_tokens": 4000,
    "system": [text("Be brief.", cache_control=MARK)],
    "thinking": {"type": "enabled", "budget_tokens": 1024},
    "top_k": 5,
    "tools": [{"name": "add", "input_schema": {"type": "object"}, "strict": True}],
    "messages": [
        {"role": "user", "content": "Search"},
        {"role": "assistant", "content": [THOUGHT, SEARCH, FOUND, CITED]},
        {
            "role": "user",
            "content": [
                {"type": "document", "source": {"type": "file", "file_id": "file_1"}},
                text("1 + 2?", cache_control=MARK),
            ],
        },
    ],
}


@pytest.fixture
def rerun(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def rerun(*flags, replies, model="claude-x", api="anthropic", request=REQUEST):
        log = {"request": request, "response": message(text("3"))}
        (tmp_path / "log.json").write_text(json.dumps(log))
        assert run("traces", "import", "log.json", "--trace", "run.json").status == 0
        with mock.serve(*replies) as server:
            write_project(tmp_path, server.url)
            with (tmp_path / "workbench.toml").open("a") as config:
                config.write(f'\n[models.it]\nmodel = "{model}"\napi = "{api}"\n')
                config.write(f'base_url = "{server.url}"\n')
            ran = run("replay", "run.json", "--live", "--model", "it", *flags)
        assert ran.status == 0, ran.err
        return server.requests

    return rerun


def test_a_rerun_is_a_patch_on_what_was_sent(rerun):
    assert rerun("--from", "turn1/chat#0", replies=[says("3")]) == [REQUEST]
    (sent,) = rerun("--system", "German.", "--set", "reasoning_effort=high", replies=[says("3")])
    assert sent == REQUEST | {
        "system": [text("German.", cache_control=MARK)],
        "thinking": {"type": "adaptive", "display": "summarized"},
        "output_config": {"effort": "high"},
    }


def test_thinking_stays_behind_for_another_model_or_when_it_is_refused(rerun):
    refused = refusal("Invalid `signature` in `thinking` block. The `system` prompt differs.")
    (other,) = rerun(replies=[says("3")], model="claude-y")
    _, edited = rerun("--system", "German.", replies=[refused, says("3")])
    for sent in (other, edited):
        assert sent["messages"][1]["content"] == [SEARCH, FOUND, CITED]
        assert sent["messages"][2] == REQUEST["messages"][2]


def test_a_rerun_on_another_protocol_is_translated(rerun):
    request = REQUEST | {"messages": [*REQUEST["messages"][:2], {"role": "user", "content": "So?"}]}
    (sent,) = rerun(replies=[mock.says("3")], model="m", api="chat", request=request)
    assert [item["content"] for item in sent["messages"]] == ["Be brief.", "Search", "Three", "So?"]
    assert sent["tools"][0]["function"]["name"] == "add"


def test_a_message_and_its_stream_are_the_same():
    protocol = PROTOCOLS["anthropic"]
    cut = {"type": "incomplete_tool_use", "tool_use_id": "t", "name": "add", "partial_json": '{"a'}
    summary = {"type": "compaction", "content": "So far"}
    whole = message(summary, THOUGHT, SEARCH, FOUND, CITED, CALL, incomplete_content=[cut])
    assert protocol.join_stream(list(protocol.split_reply(whole, ["Th", "ree"], {}))) == whole


def test_a_rerun_goes_on_after_a_pause(rerun):
    _, second = rerun(replies=[says(SEARCH, stop="pause_turn"), says(FOUND, "3")], model="claude-y")
    assert second["messages"][-1] == {"role": "assistant", "content": [SEARCH]}


def test_a_stored_conversation_goes_on_with_its_paused_turn(tmp_path):
    with mock.serve(
        says(THOUGHT, SEARCH, stop="pause_turn"), says(FOUND, CITED), says("3")
    ) as server:
        write_project(tmp_path, server.url, model='api = "anthropic"')
        for question in ("Search", "So?"):
            assert run("ask", "--conversation", "c", question, cwd=tmp_path).status == 0
    answers = [item["content"] for item in server.requests[2]["messages"][1:-1]]
    assert answers == [[THOUGHT, SEARCH], [FOUND, CITED]]


def test_a_logged_role_is_read_in_any_letter_case():
    (read,) = PROTOCOLS["anthropic"].read_history([{"role": " USER", "content": "Hi"}], (), None)
    assert (read.role, read.text) == ("user", "Hi")
