import json
import os
import signal
import socket
import subprocess
import sys

import pytest

from tests.support.cli import SUMS, run, write_project
from tests.support.server import HANG, calls, delta, error, says, serve

WORKBENCH = [sys.executable, "-c", "from workbench.cli import main; main()"]


def test_only_the_answer_goes_to_standard_output(tmp_path):
    noisy = {"tools/sums.py": SUMS.replace("    return", "    print('adding')\n    return")}
    with serve([delta(content="Let me see. "), *calls("add", a=1, b=2)], says("3")) as server:
        ran = run("ask", "Sum?", cwd=write_project(tmp_path, server.url, files=noisy))
    assert (ran.status, ran.out) == (0, "3\n")
    assert "✓ add(a=1, b=2) → 3" in ran.err
    assert "adding" in ran.err


def test_the_json_object_tells_the_whole_turn(tmp_path):
    replies = (
        calls("add", a=1, b=2, usage=(5, 1)),
        says("3", usage=(7, 1)),
        says("OK 3", usage=(9, 2)),
    )
    with serve(*replies) as server:
        assistant = 'output_guardrails = [{ kind = "regex", require = "OK" }]'
        write_project(tmp_path, server.url, assistant=assistant)
        summary = run("ask", "Sum?", "--json", "--trace", "t.json", cwd=tmp_path).json
    assert (summary["status"], summary["output"], summary["text"]) == ("ok", "OK 3", "OK 3")
    assert summary["usage"] == summary["total_usage"] == {"input_tokens": 21, "output_tokens": 4}
    assert summary["cost"] is summary["error"] is summary["reasoning"] is None
    assert summary["tool_executions"] == [
        {"name": "add", "arguments": {"a": 1, "b": 2}, "result": "3", "failed": False}
    ]
    verdicts = [(verdict["attempt"], verdict["outcome"]) for verdict in summary["guardrails"]]
    assert verdicts == [(1, "reprompt"), (2, "pass")]
    assert run("replay", "t.json", "--json", cwd=tmp_path).json == summary


def test_a_config_error_is_the_same_object_with_status_2(tmp_path):
    with serve(says("hi")) as server:
        good = run("ask", "hi", "--json", cwd=write_project(tmp_path, server.url)).json
    ran = run("ask", "hi", "--json", "--assistant", "defualt", cwd=tmp_path)
    assert (ran.status, ran.json["status"], ran.json["error"]["code"]) == (2, "failed", "config")
    assert ran.json.keys() == good.keys()


def test_piped_input_is_appended_and_flags_shape_the_request(tmp_path):
    with serve(says("ok")) as server:
        write_project(tmp_path, server.url)
        run(
            "ask", "Sum up", "--system", "{{x}}", "--no-tools", cwd=tmp_path, stdin="\ufeffa\r\nb\n"
        )
    assert [message["content"] for message in server.requests[0]["messages"]] == [
        "{{x}}",
        "Sum up\n\na\nb",
    ]
    assert "tools" not in server.requests[0]


def test_only_a_named_conversation_is_continued(tmp_path):
    with serve(otherwise=says("ok")) as server:
        write_project(tmp_path, server.url)
        for flags in (["--conversation", "c"], [], ["--conversation", "c"]):
            run("ask", "hi", *flags, cwd=tmp_path)
    assert [len(request["messages"]) for request in server.requests] == [1, 1, 3]


def test_with_no_terminal_a_tool_that_needs_approval_does_not_run(tmp_path):
    files = {"tools/sums.py": SUMS.replace("@tool", "@tool(approval=True)")}
    with serve(calls("add", a=1, b=2), says("I may not.")) as server:
        ran = run("ask", "Sum?", "--json", cwd=write_project(tmp_path, server.url, files=files))
    assert ran.json["tool_executions"][0]["failed"]
    assert "no terminal" in server.requests[1]["messages"][-1]["content"]


def test_an_echoed_key_reaches_no_output_or_file(tmp_path, monkeypatch):
    key = "sk-test-0123456789abcdef"
    monkeypatch.setenv("WORK_KEY", key)
    monkeypatch.setenv("WORKBENCH_HOME", str(tmp_path / "state"))
    with serve(says("\x1b[2J[b]", key[:9], key[9:]), error(401, f"Bad key {key}")) as server:
        write_project(tmp_path, server.url, model='api_key_env = "WORK_KEY"')
        first = run("ask", "hi", "--no-tools", "--trace", "t.json", cwd=tmp_path)
        second = run("ask", "hi", cwd=tmp_path)
    assert first.out == "\x1b[2J[b][secret]\n"
    assert "Bad key [secret]" in second.err
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in files if key.encode() in path.read_bytes()] == []


def test_a_missing_key_names_its_variable(tmp_path):
    with serve() as server:
        write_project(tmp_path, server.url, model='api_key_env = "NOT_SET_KEY"')
        ran = run("ask", "hi", cwd=tmp_path)
    assert (ran.status, server.requests) == (2, [])
    assert "NOT_SET_KEY" in ran.err


def test_an_address_where_nothing_listens_is_named(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        ran = run("ask", "hi", cwd=write_project(tmp_path, f"http://{address}/v1"))
    assert (ran.status, ran.out) == (1, "")
    assert address in ran.err


def test_nothing_to_ask_is_bad_usage(tmp_path):
    ran = run("ask", " ", cwd=tmp_path)
    assert ran.status == 2
    assert "nothing to ask" in ran.err


def test_an_interrupt_still_prints_the_object_and_saves_the_trace(tmp_path):
    with serve([delta(content="Part"), HANG]) as server:
        process = subprocess.Popen(
            [*WORKBENCH, "ask", "hi", "--json", "--trace", "t.json"],
            cwd=write_project(tmp_path, server.url),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
        )
        assert server.hanging.wait(60)
        process.send_signal(signal.SIGINT)
        out, _ = process.communicate()
    assert (process.returncode, json.loads(out)["status"]) == (130, "cancelled")
    assert run("replay", "t.json", "--json", cwd=tmp_path).json["status"] == "cancelled"


def test_a_closed_pipe_ends_quietly(tmp_path):
    with serve(says(*["word\n"] * 50_000)) as server:
        process = subprocess.Popen(
            [*WORKBENCH, "ask", "hi", "--no-tools"],
            cwd=write_project(tmp_path, server.url),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""
        process.wait()


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_reader_that_has_gone_ends_it_with_status_1(tmp_path, stream):
    gone, pipe = os.pipe()
    os.close(gone)
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL) | {stream: pipe}
    with serve(says("Fine.")) as server:
        folder = write_project(tmp_path, server.url)
        ran = subprocess.run([*WORKBENCH, "ask", "Hi"], cwd=folder, **streams)
    os.close(pipe)
    assert ran.returncode == 1
