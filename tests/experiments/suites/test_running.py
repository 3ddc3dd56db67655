import json
import signal
import subprocess
import sys
import threading

import pytest

from tests.support.server import HANG, calls, error, says, serve
from tests.support.suites import shop

PRICE = """
[[cases]]
name = "price"
input = "What do 17 seats cost?"
expect.contains = "391"
"""
TWO = PRICE + '[[cases]]\nname = "hello"\ninput = "Hello"\nexpect.contains = "hi"\n'


def test_a_recorded_suite_passes_with_the_model_gone(tmp_path):
    with serve(calls("price", seats=17), says("It is 391.")) as server:
        project = shop(tmp_path, server, PRICE)
        assert project.outcomes() == ["stale"]
        recorded = project.test("--update", "--run-tools")
    assert recorded.status == 0 and "Recorded 1 case." in recorded.out
    checked = project.test()
    assert checked.status == 0 and "1 passed" in checked.out
    assert project.ran == ["price"]
    (case,) = project.cases()
    assert project.run("replay", case["trace"], "--json").json["text"] == "It is 391."


def test_offline_needs_no_key_opens_no_socket_and_stores_nothing(tmp_path, monkeypatch):
    suite = PRICE + 'expect.judge = "It names a price."'
    monkeypatch.setenv("SHOP_KEY", "a-key-for-the-shop")
    with serve(says("391"), says('{"reason": "", "passed": true}')) as server:
        project = shop(tmp_path, server, suite, model='api_key_env = "SHOP_KEY"')
        assert project.outcomes("--update") == ["passed"]
    assert not any(b"a-key-for-the-shop" in data for data in project.recordings.values())
    monkeypatch.delenv("SHOP_KEY")
    stored = project.run("traces", "--json").out
    watched = (
        "import os, socket, sys\n"
        "def hear(event, arguments):\n"
        "    made = event == 'socket.__new__' and arguments[1] != socket.AF_UNIX\n"
        "    if made or event in ('socket.connect', 'socket.getaddrinfo'): os._exit(99)\n"
        "sys.addaudithook(hear)\n"
        "from workbench.cli import main\n"
        "main(['test'])"
    )
    assert subprocess.run([sys.executable, "-c", watched], cwd=tmp_path).returncode == 0
    assert project.run("traces", "--json").out == stored


@pytest.mark.parametrize(
    ("file", "old", "new", "outcome", "said"),
    [
        ("suites/shop.toml", '"391"', '"392"', "failed", 'The answer lacks "392"'),
        ("prompts/brief.md", "brief", "terse", "stale", 'was "Be brief." and is now "Be terse."'),
        ("suites/shop.toml", "17 seats", "18 seats", "stale", "18 seats"),
        ("suites/shop.toml", "price = 391", "price = 390", "stale", "tool:price#0"),
        ("suites/shop.toml", "I am Ada", "I am Bo", "stale", "memory:read#0"),
        ("tools/shop.py", "The price of", "The cost of", "stale", "tool price"),
        ("workbench.toml", 'model = "m"', 'model = "n"', "stale", 'model was "m"'),
    ],
)
def test_a_stale_recording_is_told_from_a_failed_expectation(
    tmp_path, file, old, new, outcome, said
):
    history = 'history = [{role = "user", text = "I am Ada"}, {role = "assistant", text = "Hi"}]\n'
    with serve(calls("price", seats=17), says("It is 391.")) as server:
        project = shop(tmp_path, server, PRICE + history + "stubs.price = 391")
        assert project.outcomes("--update") == ["passed"]
        assert server.requests[0]["messages"][1]["content"] == "I am Ada"
    project.edit(file, old, new)
    ran = project.test()
    assert (ran.status, project.outcomes()) == (1, [outcome])
    assert said in ran.out and "workbench replay suites/recordings/shop/price-" in ran.out


def test_todays_guardrails_run_on_the_recorded_answer(tmp_path):
    with serve(says("It is 391.")) as server:
        project = shop(tmp_path, server, PRICE)
        project.test("--update")
    guard = (
        'prompt = "brief"\noutput_guardrails = [{kind = "regex", forbid = "zzz", on_fail = "fail"}]'
    )
    project.edit("workbench.toml", 'prompt = "brief"', guard)
    assert project.outcomes() == ["passed"]
    project.edit("workbench.toml", "zzz", "391")
    assert project.outcomes() == ["failed"]
    project.edit("workbench.toml", '"fail"', '"retry"')
    assert project.outcomes() == ["stale"]


def test_live_reports_fixed_regressed_unchanged_and_new(tmp_path):
    suite = "".join(f'[[cases]]\ninput = "{name}"\nexpect.contains = "yes"\n' for name in "abc")
    before, after = map(says, ["no", "yes", "yes"]), map(says, ["yes", "no", "yes", "yes"])
    with serve(*before, *after) as server:
        project = shop(tmp_path, server, suite)
        project.test("--update", "-j", 1)
        recordings = project.recordings
        project.write("suites/shop.toml", suite + '[[cases]]\ninput = "d"')
        project.write("prompts/brief.md", "Say yes.")
        cases = project.cases("--live", "-j", 1)
    assert [case["change"] for case in cases] == ["fixed", "regressed", "unchanged", "new"]
    assert project.recordings == recordings
    assert project.run("replay", cases[1]["trace"], "--json").json["text"] == "no"


def test_live_cases_run_at_the_same_time(tmp_path):
    both = threading.Barrier(2, timeout=60)
    with serve(otherwise=lambda request: (both.wait(), says("hi 391"))[1]) as server:
        assert shop(tmp_path, server, TWO).outcomes("--live") == ["passed", "passed"]


def test_no_tool_runs_unasked(tmp_path):
    def answer(request):
        last = request["messages"][-1]
        return says(last["content"]) if last["role"] == "tool" else calls("price", seats=seats)

    seats = 17
    with serve(otherwise=answer) as server:
        project = shop(tmp_path, server, PRICE)
        (refused,) = project.cases("--update")
        assert refused["outcome"] == "error" and "--run-tools" in refused["problems"][0]["message"]
        assert (project.ran, project.recordings) == ([], {})

        assert project.outcomes("--update", "--run-tools") == ["passed"]
        assert project.outcomes("--live") == ["passed"]  # the same call gets its recorded result
        seats = 18
        assert project.outcomes("--live") == ["error"]
        assert project.ran == ["price"]

        project.write("suites/shop.toml", 'run_tools = ["price"]' + PRICE)
        assert project.cases("--live")[0]["answer"] == "414"
        assert project.ran == ["price", "price"]


def test_a_tool_that_needs_approval_runs_for_no_flag_but_takes_a_stub(tmp_path):
    with serve(calls("refund", order="7"), calls("refund", order="7"), says("391")) as server:
        project = shop(tmp_path, server, PRICE)
        assert project.outcomes("--live", "--run-tools") == ["error"]
        project.write("suites/shop.toml", PRICE + 'stubs.refund = "done"')
        assert project.outcomes("--update", "--run-tools") == ["passed"]
    assert (project.outcomes(), project.ran) == (["passed"], [])


def test_stubs_answer_by_arguments(tmp_path):
    stubs = """stubs.price = [
        {arguments = {seats = 1}, result = {usd = 5}},
        {error = "Sold out."},
    ]"""
    with serve(calls("price", seats=1), calls("price", seats=2), says("391")) as server:
        project = shop(tmp_path, server, PRICE + stubs)
        assert project.outcomes("--update") == ["passed"]
    results = [m["content"] for m in server.requests[-1]["messages"] if m["role"] == "tool"]
    assert results == ['{"usd": 5}', "Sold out."]
    assert (project.outcomes(), project.ran) == (["passed"], [])


def test_an_outage_replaces_no_recording(tmp_path):
    with serve(says("391"), otherwise=error(401, "bad key")) as server:
        project = shop(tmp_path, server, PRICE)
        project.test("--update")
        recordings = project.recordings
        assert project.outcomes("--update") == ["error"]
    assert project.recordings == recordings


def test_only_stale_and_damaged_cases_are_recorded_again(tmp_path):
    with serve(otherwise=says("hi 391")) as server:
        project = shop(tmp_path, server, TWO)
        project.test("--update")
        assert project.cases("--update", "--stale") == []
        next(path for path in project.recordings if "hello" in path.name).write_text("<<<<<<< HEAD")
        assert project.outcomes() == ["passed", "error"]
        assert [case["name"] for case in project.cases("--update", "--stale")] == ["hello"]
    assert project.outcomes() == ["passed", "passed"]


@pytest.mark.parametrize(("sign", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_update_leaves_every_recording_whole(tmp_path, sign, status):
    with serve(says("old 391"), says("old hi"), says("new 391"), [says("ne")[0], HANG]) as server:
        project = shop(tmp_path, server, TWO)
        project.test("--update", "-j", 1)
        code = "from workbench.cli import main; main(['test', '--update', '-j', '1'])"
        process = subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path)
        assert server.hanging.wait(50)
        process.send_signal(sign)
        assert process.wait(60) == status
    assert [case["answer"] for case in project.cases()] == ["new 391", "old hi"]


def test_variables_fill_a_prompt_target_and_an_assistants_prompt(tmp_path):
    suite = """
    [[cases]]
    target = "greet"
    variables = {who = "{{x}}"}
    [[cases]]
    prompt = "greet"
    variables = {who = "Bo"}
    input = "Hi"
    """
    with serve(otherwise=says("Hello")) as server:
        project = shop(tmp_path, server, suite, files={"prompts/greet.md": "Greet {{who}}."})
        assert project.outcomes("--update", "-j", 1) == ["passed", "passed"]
    assert [r["messages"][0]["content"] for r in server.requests] == ["Greet {{x}}.", "Greet Bo."]
    assert project.outcomes() == ["passed", "passed"]


def test_a_service_is_tested_without_touching_its_memory(tmp_path):
    code = """
from pathlib import Path
from typing import Protocol
from workbench import ChatMemory, SqliteMemoryStore, ai_service, chat_model

class Counter(Protocol):
    def count(self, text: str) -> int: ...

memory = ChatMemory("me", store=SqliteMemoryStore(Path(__file__).with_name("own.db")))
counter = ai_service(Counter, model=chat_model("m", base_url="URL"), memory=memory)
"""
    suite = """
    [[cases]]
    target = "app:counter"
    variables.text = "one two"
    history = "before.json"
    expect.equals = 2
    """
    before = [{"role": "user", "content": "zero"}, {"role": "assistant", "content": "1"}]
    with serve(says("2.")) as server:
        files = {
            "app.py": code.replace("URL", server.url),
            "suites/before.json": json.dumps(before),
        }
        project = shop(tmp_path, server, suite, files=files)
        assert project.outcomes("--update") == ["passed"]
    assert [m["content"] for m in server.requests[0]["messages"][:2]] == ["zero", "1"]
    assert project.outcomes() == ["passed"]
    assert not (tmp_path / "own.db").exists()


def test_the_clock_in_a_prompt_does_not_make_a_case_stale(tmp_path):
    with serve(says("391")) as server:
        files = {"prompts/brief.md": "It is {{current_date_time}}."}
        project = shop(tmp_path, server, PRICE, files=files)
        project.test("--update")
    ((path, data),) = project.recordings.items()
    year = server.requests[0]["messages"][0]["content"][6:11]
    path.write_bytes(data.replace(year.encode(), b"1999-"))
    assert project.outcomes() == ["passed"]


def test_a_renamed_cases_recording_is_pointed_out(tmp_path):
    with serve(says("391")) as server:
        project = shop(tmp_path, server, PRICE)
        project.test("--update")
    project.edit("suites/shop.toml", '"price"', '"cost"')
    assert "No case uses suites/recordings/shop/price-" in project.test().out
