import os
import signal
import subprocess
import sys

import pytest

from tests.support import server as mock
from tests.support.cli import run, write_project
from workbench.interop.proxy.program import pointed_at
from workbench.traces.file import load_trace

APP = """
import json, os, sys, urllib.request
messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "1 + 2?"}]
tools = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]
while True:
    body = json.dumps({"model": "m", "messages": messages, "tools": tools}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    message = json.load(urllib.request.urlopen(url, body))["choices"][0]["message"]
    if not message.get("tool_calls"):
        break
    messages += [message, {"role": "tool", "tool_call_id": "c1", "content": "3"}]
print(message["content"], *sys.argv[1:], flush=True)
if "wait" in sys.argv:
    sys.stdin.read()
sys.exit(7)
"""
CALL = {"id": "c1", "function": {"name": "add", "arguments": '{"a": 1, "b": 2}'}}
REPLIES = mock.completion(tool_calls=[CALL]), mock.completion("Three")
COMMAND = sys.executable, "-S", "app.py"


@pytest.fixture
def server(tmp_path, monkeypatch):
    (tmp_path / "app.py").write_text(APP)
    monkeypatch.chdir(tmp_path)
    with mock.serve(*REPLIES) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server


def test_a_program_is_recorded_with_its_output_and_status_and_runs_offline(server, capfd):
    recorded = run("record", "--trace", "run.json", "--", *COMMAND, "--trace")
    assert (recorded.status, recorded.out, capfd.readouterr().out) == (7, "", "Three --trace\n")
    assert "Recorded 2 calls in 1 turn" in recorded.err
    assert load_trace("run.json").turns[0].name == "app.py"
    for reference in ("run.json", "last"):
        replayed = run("record", "--replay", reference, *COMMAND)
        assert (replayed.status, capfd.readouterr().out) == (7, "Three\n")
    assert len(server.requests) == 2
    assert len(run("traces", "--json").json["traces"]) == 1


def test_a_recording_reruns_live_on_another_model_and_prompt(server, tmp_path):
    run("record", "--trace", "run.json", "--", *COMMAND)
    with mock.serve(mock.calls("add", a=1, b=2), mock.says("Drei")) as other:
        config = write_project(tmp_path / "elsewhere", other.url) / "workbench.toml"
        flags = "--model", "mock", "--system", "German.", "--config", config, "--trace", "new.json"
        assert run("replay", "run.json", "--live", *flags, "--json").json["text"] == "Drei"
    sent = other.requests[1]["messages"]
    assert (sent[0]["content"], sent[-1]["content"]) == ("German.", "3")
    assert "Drei" in run("diff", "run.json", "new.json").out


@pytest.mark.skipif(os.name == "nt", reason="POSIX signals")
@pytest.mark.parametrize(("sent", "status"), [("SIGTERM", 143), ("SIGKILL", -9)])
def test_signals_reach_the_program_and_finished_calls_outlive_a_kill(server, sent, status):
    workbench = sys.executable, "-c", "from workbench.cli import main; main()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*workbench, "record", "--", *COMMAND, "wait"], **pipes) as process:
        assert process.stdout.readline() == b"Three wait\n"
        process.send_signal(getattr(signal, sent))
        assert process.wait() == status
    assert run("replay", "last", "--json").json["text"] == "Three"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--", "no-such-program"], "Cannot run no-such-program"),
        (["--upstream", "nowhere", "--", "x"], "--upstream 'nowhere' is not an address"),
        (["--upstream", "u", "--replay", "r", "--", "x"], "either --replay or --upstream"),
        (["--replay", "gone.json", "--", "x"], "gone.json"),
        (["--trace", ".", "--", "x"], "is a folder"),
    ],
)
def test_bad_usage_is_explained(server, arguments, message):
    ran = run("record", *arguments)
    assert ran.status == 2 and message in ran.err


def test_a_program_that_made_no_call_is_explained(server):
    ran = run("record", "--", sys.executable, "-S", "-c", "")
    assert ran.status == 0 and "must take its server's address from OPENAI_BASE_URL" in ran.err


def test_the_proxy_is_exempt_from_an_http_proxy():
    changed = pointed_at({"OPENAI_API_BASE": "address"}, {"HTTP_PROXY": "p", "NO_PROXY": "inside"})
    assert (changed["NO_PROXY"], changed["OPENAI_API_BASE"]) == ("inside,127.0.0.1", "address")


@pytest.mark.parametrize(
    "arguments",
    [
        ["--", sys.executable, "-S", "-c", ""],
        ["--", "no-such-program"],
        ["--", *COMMAND],  # the server has no more replies
        ["--replay", "run.json", "--", *COMMAND],
        ["--replay", "last", "--", sys.executable, "-S", "changed.py"],
    ],
)
def test_a_run_that_fails_or_makes_no_call_leaves_the_file(server, tmp_path, arguments):
    (tmp_path / "changed.py").write_text(APP.replace('"content": "3"', '"content": "4"'))
    run("record", "--trace", "run.json", "--", *COMMAND)
    before = (tmp_path / "run.json").read_bytes()
    run("record", "--trace", "run.json", *arguments)
    assert (tmp_path / "run.json").read_bytes() == before


def test_a_run_with_as_many_answers_replaces_the_file(server):
    run("record", "--trace", "run.json", "--", *COMMAND)
    server.replies.extend([REPLIES[0], mock.completion("Drei")])
    run("record", "--trace", "run.json", "--", *COMMAND)
    assert load_trace("run.json").turns[0].text == "Drei"


@pytest.mark.parametrize("code", ["", "try: import changed\nexcept OSError: pass"])
def test_a_replay_that_did_not_answer_the_program_fails(server, tmp_path, code):
    (tmp_path / "changed.py").write_text(APP.replace("1 + 2?", "2 + 2?"))
    run("record", "--", *COMMAND)
    assert run("record", "--replay", "last", "--", sys.executable, "-S", "-c", code).status == 1
