"""Cases with a `command`, which run the recorded program itself."""

import json
import os
import re
import shlex
import sys
from xml.etree import ElementTree

import pytest

from tests.support import server as mock
from tests.support.mcp import is_running
from tests.support.processes import wait_until
from tests.support.suites import Shop
from workbench.experiments.suites import program_process

KEY = "sk-proj-" + "Ab1cD2eF3gH4iJ5kL6mN7oP8" * 2
APP = """
import json, os, sys, urllib.request

def ask(messages):
    tool = {"type": "function", "function": {"name": "refund", "parameters": {"type": "object"}}}
    body = json.dumps({"model": "m", "messages": messages, "tools": [tool]}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    return json.load(urllib.request.urlopen(url, body))["choices"][0]["message"]

for question in sys.argv[1:] or sys.stdin.read().splitlines():
    messages = [{"role": "system", "content": "Be brief." + os.environ.get("NOW", "")}]
    messages.append({"role": "user", "content": question})
    while (answer := ask(messages)).get("tool_calls"):
        print("refund", file=open("ran.txt", "a"))
        call = answer["tool_calls"][0]["id"]
        messages += [answer, {"role": "tool", "tool_call_id": call, "content": "Refunded 120."}]
    print("Bot:", answer["content"])
"""
PYTHON = [sys.executable, "-S", "app.py"]
SUITE = "suites/saved.toml"
KEY = "sk-proj-" + "Ab1cD2eF3gH4iJ5kL6mN7oP8" * 2


def _model(request):
    last = request["messages"][-1]
    if last["role"] == "user" and "refund" in last["content"]:
        function = {"name": "refund", "arguments": '{"order": "A"}'}
        call = {"id": "c1", "type": "function", "function": function}
        return mock.completion(tool_calls=[call], finish_reason="tool_calls", usage=(5, 5))
    return mock.completion("Done." if last["role"] == "tool" else "Hello.", usage=(5, 5))


@pytest.fixture
def server(monkeypatch):
    with mock.serve(otherwise=_model) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server


@pytest.fixture
def app(tmp_path, server):
    project = Shop(tmp_path)
    project.write("app.py", APP)
    project.write("workbench.toml", "")
    return project


def _keep(app, *questions):
    """Record a run, and follow the line that `record` ends with."""
    last = app.run("record", "--", *PYTHON, *questions).err.splitlines()[-1]
    return app.run(*shlex.split(last.partition(": workbench ")[2]))


def _add(app, text):
    app.write(SUITE, (app.folder / SUITE).read_text() + text + "\n")


def _suite(app, *questions, keys=""):
    app.write(SUITE, f"[[cases]]\ncommand = {json.dumps([*PYTHON, *questions])}\n{keys}\n")


@pytest.mark.parametrize(
    ("old", "new", "outcome", "words"),
    [
        ("Be brief.", "Be kind.", "stale", "kind"),
        ("Refunded 120.", "Refunded 12.", "stale", "Refunded 12."),
        ("sys.argv[1:] or", "sys.argv[2:] or", "stale", "was never asked"),
        ("sys.argv[1:] or", "sys.argv[1:] * 2 or", "stale", "more often than"),
        ("sys.argv[1:] or", "", "stale", "No model call came through"),
        ('answer["content"]', 'answer["text"]', "failed", "KeyError: 'text'"),
        ('answer["content"]', 'answer["role"]', "failed", "Bot: assistant"),
    ],
)
def test_a_kept_run_passes_offline_until_the_program_breaks(app, server, old, new, outcome, words):
    assert "1 passed" in _keep(app, "Hi", "A refund, please").out
    _add(app, 'expect.stdout = "bot: done"')
    app.edit("app.py", old, new)
    ran = app.test()
    assert ran.status == 1 and f"1 {outcome}" in ran.out and words in ran.out, ran.out
    assert len(server.requests) == 3


def test_expectations_see_the_calls_of_every_turn(app):
    _keep(app, "A refund, please", "Hi")
    _add(app, 'expect.max_tokens = 30\nexpect.contains = "Hello"\nexpect.stdout = "Bot: Done."')
    assert 'name = "refund"' in (app.folder / SUITE).read_text() and app.test().status == 0
    app.edit(SUITE, "max_tokens = 30", "max_tokens = 29")
    _add(app, 'expect.not_contains = "Done"')
    said = app.test().out
    assert "30 tokens" in said and "not_contains" in said


def test_tools_run_only_with_permission(app):
    app.run("record", "--", *PYTHON, "A refund, please")
    adding = "--add", "last", "--command", shlex.join([*PYTHON, "A refund, please"])
    refused = app.test(*adding)
    assert refused.status == 2 and "--run-tools" in refused.err
    assert not (app.folder / "suites").exists()
    assert app.test(*adding, "--run-tools").status == 0 and len(app.ran) == 2

    app.edit(SUITE, "run_tools = true", 'run_tools = ["other"]')
    for flags in ((), ("--live",)):
        ran = app.test(*flags)
        assert ran.status and "1 error" in ran.out and "run_tools = true" in ran.out
    assert len(app.ran) == 2
    assert app.outcomes("--live", "--run-tools") == ["passed"] and len(app.ran) == 3


def test_a_forbidden_call_fails_the_case_and_never_reaches_the_program(app):
    _keep(app, "A refund, please")
    _add(app, 'expect.tool_not_called = "refund"')
    assert app.outcomes() == app.outcomes("--live") == ["failed"] and len(app.ran) == 2


def test_update_records_and_live_compares(app, server, monkeypatch):
    app.write("sub/app.py", APP)
    _suite(app, keys='cwd = "sub"\nstdin = "Hi\\nHo"\nexpect.contains = "Hello"')
    (app.folder / "app.py").unlink()
    assert app.outcomes() == ["stale"] and not server.requests
    assert app.outcomes("--update") == ["passed"] and len(server.requests) == 2
    assert app.outcomes() == ["passed"] and len(server.requests) == 2

    kept, refusal = app.recordings, mock.error(401, "Wrong key")
    with mock.serve(*[mock.completion("Bye.")] * 2, refusal) as other:
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        (case,) = app.cases("--live")
        assert app.outcomes("--update") == ["error"] and app.recordings == kept
    assert (case["outcome"], case["change"]) == ("failed", "regressed")
    assert "Bye." in app.run("replay", case["trace"]).out


@pytest.mark.parametrize("kept_by", ["--add", "--update"])
def test_what_was_printed_counts_on_both_sides_of_a_change(app, kept_by):
    def change(words):
        _suite(app, "Hi", keys=f'name = "hi"\nexpect.stdout = "{words}"')
        (case,) = app.cases("--live")
        return case["outcome"], case["change"]

    app.write("app.py", f"{APP}\nprint('Key: {KEY}')")
    if kept_by == "--add":
        app.run("record", "--", *PYTHON, "Hi")
        app.test("--add", "last", "--command", shlex.join([*PYTHON, "Hi"]), "--name", "hi")
    else:
        _suite(app, "Hi", keys='name = "hi"')
        app.test("--update")
    (path,) = app.folder.glob("suites/recordings/*/*")
    assert "Key: " in path.read_text() and KEY not in path.read_text()
    assert change("Robot: Hello") == ("failed", "unchanged")
    app.edit("app.py", "Bot:", "Robot:")
    assert change("Robot: Hello") == ("passed", "fixed")
    app.edit("app.py", "Robot:", "Desk:")
    assert change("Bot: Hello") == ("failed", "regressed")
    path.write_text(re.sub(r', ?"stdout": ?"[^"]*"', "", path.read_text()))
    assert change("Bot: Hello") == ("failed", "new")


def test_a_miss_by_a_time_names_the_ignore_that_mends_it(app, monkeypatch):
    monkeypatch.setenv("NOW", " It is 2026-03-01 10:15:02.")
    _keep(app, "Hi")
    monkeypatch.setenv("NOW", " It is 2026-03-02 11:00:00.")
    hint = app.cases()[0]["problems"][-1]["message"]
    _add(app, hint.partition("add: ")[2])
    assert app.outcomes() == ["passed"]


def test_a_credential_in_a_prompt_stays_out_of_the_files(app, monkeypatch):
    monkeypatch.setenv("NOW", f" The key is {KEY} today.")
    assert "1 passed" in _keep(app, "Hi").out
    assert app.outcomes("--update") == ["passed"]
    assert not any(KEY.encode() in data for data in app.recordings.values())
    refused = app.test("--add", "last", "--command", f"python app.py --key {KEY}")
    assert refused.status == 2 and "credential" in refused.err
    assert KEY not in app.run("record", "--", *PYTHON, KEY).err


@pytest.mark.parametrize(
    "key",
    ["stubs.refund = 1", 'system = "x"', "temperature = 0", "tools = false", 'input = "Hi"'],
)
def test_a_key_that_cannot_reach_the_program_is_refused(app, key):
    _suite(app, "Hi", keys=key)
    ran = app.test()
    assert ran.status == 2 and "cannot reach the program" in ran.err


@pytest.mark.parametrize("flags", [("--system", "x"), ("--no-tools",), ("--set", "seed=1")])
def test_a_flag_that_cannot_reach_the_program_is_refused(app, server, flags):
    _suite(app, "Hi")
    ran = app.test("--live", *flags)
    assert ran.status == 2 and "cannot reach the program" in ran.out and not server.requests


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ('command = "python app.py"', "give a list"),
        ('input = "Hi"\nexpect.stdout = "x"', "no effect without a command"),
        ('input = "Hi"\nignore = "x"', "no effect without a command"),
        ('command = ["python"]\nignore = "("', "not a regex"),
        ('command = ["python"]\ncwd = "gone"', "not a folder"),
    ],
)
def test_a_faulty_case_is_explained(app, keys, words):
    app.write(SUITE, f"[[cases]]\n{keys}")
    ran = app.test()
    assert ran.status == 2 and words in ran.err


@pytest.mark.skipif(os.name == "nt", reason="It has no process groups.")
def test_a_program_that_hangs_is_stopped_with_what_it_started(app, monkeypatch, tmp_path):
    start, pid = program_process.start_program, tmp_path / "child.pid"

    def start_and_see_its_child(*command, **options):
        started = start(*command, **options)
        wait_until(lambda: pid.exists() and pid.read_text())
        return started

    _keep(app, "Hi")
    _add(app, "timeout = 0.1")
    monkeypatch.setattr(program_process, "start_program", start_and_see_its_child)
    child = ["sh", "-c", f"echo $$ > '{pid}'; exec sleep 600"]
    app.write("app.py", f"import subprocess; subprocess.run({child!r})")
    assert "stopped after 0.1 s" in app.test().out
    wait_until(lambda: not is_running(int(pid.read_text())))


def test_a_case_without_a_command_is_skipped_in_every_report(app):
    app.run("record", "--trace", "run.json", "--", *PYTHON, "Hi")
    assert app.test("--add", "run.json").status == 0
    ran = app.test("--junit", "j.xml", "--csv", "r.csv")
    assert ran.status == 1 and "1 skipped" in ran.out and "runs nothing of today's" in ran.out
    junit = ElementTree.parse(app.folder / "j.xml").getroot()
    assert [junit.get(key) for key in ("skipped", "errors", "failures")] == ["1", "0", "0"]
    assert "no command" in junit.find(".//testcase/skipped").get("message")
    assert '"skipped"' in (app.folder / "r.csv").read_text()

    _keep(app, "Hi")
    ran = app.test("--json")
    assert ran.status == 0 and ran.json["passed"] and ran.json["counts"]["skipped"] == 1


def test_a_live_run_is_compared_with_every_turn_of_the_recording(app):
    _keep(app, "Hi", "A refund, please")
    _add(app, 'expect.contains = "Done"')
    assert [case["change"] for case in app.cases("--live")] == ["unchanged"]
