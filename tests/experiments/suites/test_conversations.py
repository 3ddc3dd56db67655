import asyncio
import json
from contextlib import closing

import pytest

from tests.support.cli import run
from tests.support.server import calls, says, serve
from tests.support.suites import shop
from workbench.experiments.suites.live import LiveOptions, run_live
from workbench.experiments.suites.suite_files import load_suite
from workbench.project.consent import Consent
from workbench.project.project import Project
from workbench.rerun.policy import Asker, RerunPolicy

THREE = """
[[cases]]
name = "seats"
stubs.price = 391
{whole}
[[cases.turns]]
input = "Hello"
[[cases.turns]]
input = "Price of 17?"
expect.contains = "391"
expect.tool_called = "price"
[[cases.turns]]
input = "Refund it."
"""
USER = """
[[cases]]
name = "buyer"
stubs.price = 391
user = { goal = "Learn the price.", max_turns = 3 }
expect.goal_met = true
"""


def clerk(request):
    """A kind one refunds when it is asked to, and never looks a price up."""
    system, last = request["messages"][0]["content"], request["messages"][-1]
    if system.startswith("You write test"):
        message = "Price of 17?" if "User: Hello" in last["content"] else "Hello"
        reply = {"goal_met": "Assistant: Result: 391" in last["content"], "user_asks": message}
        return says(json.dumps(reply), usage=(100, 0))
    if "rubric" in system:
        passed = "Sorry" not in last["content"]
        return says(json.dumps({"reason": "It says sorry.", "passed": passed}), usage=(7, 0))
    if last["role"] == "tool":
        return says(f"Result: {last['content']}", usage=(9, 1))
    if "Price" in last["content"] and "brief" in system:
        return calls("price", seats=17, usage=(9, 1))
    if "Refund" in last["content"]:
        kind = "kind" in system
        return calls("refund", order="A", usage=(9, 1)) if kind else says("Sorry.", usage=(9, 1))
    return says(f"Hi. {system}", usage=(9, 1))


@pytest.fixture
def server():
    with serve(otherwise=clerk) as running:
        yield running


def said(case):
    return [(problem["turn"], problem["about"], problem["message"]) for problem in case["problems"]]


def texts(request):
    return [message["content"] for message in request["messages"][1:]]


def test_each_turn_is_sent_the_new_answers_before_it(tmp_path, server):
    project = shop(tmp_path, server, THREE.format(whole=""))
    (live,) = project.cases("--update")
    assert texts(server.requests[-1])[:3] == ["Hello", "Hi. Be brief.", "Price of 17?"]
    assert project.run("traces", "--json", "--all").out.count('"passed"') == 3
    asked = len(server.requests)
    (offline,) = project.cases()
    assert len(server.requests) == asked
    for case in (live, offline):
        assert (case["outcome"], case["usage"]["input_tokens"]) == ("passed", 36)
        assert [t["answer"] for t in case["turns"]] == ["Hi. Be brief.", "Result: 391", "Sorry."]
    assert (
        project.run("replay", offline["trace"], "--turn", 2, "--json").json["text"] == "Result: 391"
    )

    project.edit("prompts/brief.md", "brief", "short")
    (live,) = project.cases("--live")
    assert texts(server.requests[-1])[1] == "Hi. Be short."
    assert (live["outcome"], live["change"], live["failed_turn"]) == ("failed", "regressed", 2)
    assert live["trace"] == live["turns"][1]["trace"]
    assert "failed at turn 2" in project.test("--update").out
    assert 'turn 2, contains: The answer lacks "391".' in project.test().out


def test_the_first_turn_that_failed_or_went_stale_is_named(tmp_path, server):
    project = shop(tmp_path, server, THREE.format(whole=""))
    project.test("--update")
    project.edit("suites/shop.toml", "Refund it.", "Refund all.")
    ran = project.test()
    assert "stale at turn 3" in ran.out and "Refund all." in ran.out and "--turn 3" in ran.out
    project.edit("suites/shop.toml", '"391"', '"392"')
    (case,) = project.cases()
    assert case["outcome"] == "failed"
    assert [row[:2] for row in said(case)] == [(2, "contains"), (3, "recording")]
    project.write("suites/shop.toml", THREE.format(whole="") + '[[cases.turns]]\ninput = "Bye"')
    assert said(project.cases()[0]) == [(4, "recording", "The recording ends before this turn.")]


@pytest.mark.parametrize(
    ("line", "turn", "message"),
    [
        ('contains = "391"', None, None),
        ('contains = "392"', None, "for all 3 turns"),
        ('not_contains = "391"', 2, 'has "391"'),
        ('equals = "Sorry."', None, None),
        ("no_other_tools = true", None, None),
        ("max_tokens = 40", None, None),
        ("max_tokens = 25", 2, "It used 40 tokens"),
        ('tool_not_called = "price"', 2, "It called price("),
        ('tool_not_called = { name = "price", arguments = { seats = 1 } }', None, None),
        ('tool_order = ["refund", "price"]', None, "before refund()"),
        ('tool_order = ["price", "refund"]', None, "no call of refund() after price()"),
        ('judge = "It never says sorry."', None, "It says sorry."),
    ],
)
def test_expectations_of_the_whole(tmp_path, server, line, turn, message):
    project = shop(tmp_path, server, THREE.format(whole=f"expect.{line}"))
    for case in (*project.cases("--update"), *project.cases()):
        assert case["outcome"] == ("failed" if message else "passed")
        assert not message or (said(case)[0][0] == turn and message in said(case)[0][2])
    if "judge" in line:
        shown = json.loads(server.requests[-1]["messages"][-1]["content"])["text"]
        assert (
            shown.startswith("User: Hello\nAssistant: Hi.") and 'price({"seats": 17}): 391' in shown
        )


@pytest.mark.parametrize("keys", ["", "approve = false", "approve = true\nrun_tools = true"])
def test_a_forbidden_call_fails_the_case_and_never_runs(tmp_path, server, keys):
    suite = f'[[cases]]\ninput = "Refund it."\nexpect.tool_not_called = "refund"\n{keys}'
    project = shop(tmp_path, server, suite, assistant='prompt = "kind"')
    for case in (*project.cases("--update", "--run-tools"), *project.cases()):
        assert said(case) == [(None, "tool_not_called", 'It called refund({"order": "A"}).')]
    assert project.ran == []


def test_approve_answers_the_question_and_lets_nothing_run_by_itself(tmp_path, server):
    suite = '[[cases]]\ninput = "Refund it."\napprove = false\n'
    project = shop(tmp_path, server, suite, assistant='prompt = "kind"')
    assert "did not allow" in project.cases("--update", "--run-tools")[0]["answer"]
    assert project.outcomes() == ["passed"]
    project.edit("suites/shop.toml", "false", "true")
    assert (project.outcomes(), project.outcomes("--live"), project.ran) == (
        ["stale"],
        ["error"],
        [],
    )
    assert project.cases("--update", "--run-tools")[0]["answer"] == "Result: refunded"
    project.edit("suites/shop.toml", "approve = true", "")
    assert (project.outcomes("--live", "--run-tools"), project.ran) == (["error"], ["refund"])


def test_a_pass_does_not_hide_a_rejected_attempt(tmp_path):
    guard = 'output_guardrails = [{kind = "regex", name = "no_promises", forbid = "promise"}]'
    expects = [
        '"no_promises"',
        '{ guardrail = "no_promises", outcome = "reprompt" }',
        '["no_promises", { guardrail = "no_promises", outcome = "reprompt" }]',
        '"no_promise"',
    ]
    suite = "".join(f'[[cases]]\ninput = "Hi"\nexpect.verdict = {one}\n' for one in expects)
    with serve(otherwise=lambda r: says("Fine" if r["messages"][1:] else "I promise")) as server:
        cases = shop(tmp_path, server, suite, assistant=guard).cases("--live")
    assert [case["outcome"] for case in cases] == ["failed", "passed", "passed", "failed"]
    assert "was reprompt" in said(cases[0])[0][2] and "did: no_promises" in said(cases[3])[0][2]


def test_retrieved_names_a_file_among_the_sources(tmp_path, server):
    files = {"docs/shipping.md": "Parcels take two days.", "docs/refunds.md": "Money comes back."}
    wanted = ("docs/shipping.md", "docs/refunds.md", "ping.md")
    suite = "".join(f'[[cases]]\ninput = "parcels"\nexpect.retrieved = "{f}"\n' for f in wanted)
    assistant = 'prompt = "brief"\ndocuments = ["docs"]\nsearch = "keyword"'
    project = shop(tmp_path, server, suite, files=files, assistant=assistant)
    assert project.outcomes("--update") == project.outcomes() == ["passed", "failed", "failed"]
    assert "The sources were from docs/shipping.md." in project.test().out


WHO = '''from typing import Annotated
from workbench import MemoryId, ToolContext, tool

@tool
def who(id: Annotated[str, MemoryId], plan: Annotated[str, ToolContext]) -> str:
    """Who asks."""
    return f"{id} on {plan}"
'''


@pytest.mark.parametrize(
    ("old", "new", "now"), [("free", "pro", "c1 on pro"), ("c1", "c2", "c2 on free")]
)
def test_a_result_for_another_customer_is_never_reused(tmp_path, old, new, now):
    def answer(request):
        last = request["messages"][-1]
        return says(last["content"]) if last["role"] == "tool" else calls("who")

    suite = '[[cases]]\ninput = "Me?"\nconversation = "c1"\ncontext = { plan = "free" }'
    with serve(otherwise=answer) as server:
        project = shop(tmp_path, server, suite, files={"tools/who.py": WHO})
        assert project.cases("--update", "--run-tools")[0]["answer"] == "c1 on free"
        assert project.outcomes() == project.outcomes("--live") == ["passed"]
        project.edit("suites/shop.toml", old, new)
        assert "recorded with another context or conversation" in project.test().out
        assert (project.outcomes(), project.outcomes("--live")) == (["stale"], ["error"])
        assert project.cases("--live", "--run-tools")[0]["answer"] == now
        project.run("ask", "Me?", "--conversation", "c1", "--context", "plan=x")
        assert len(server.requests[-2]["messages"]) == 2  # no case wrote to that conversation


def test_a_call_that_moves_to_another_turn_keeps_its_recorded_result(tmp_path, server):
    project = shop(tmp_path, server, THREE.format(whole="").replace("stubs.price = 391", ""))
    project.test("--update", "--run-tools")
    project.edit("suites/shop.toml", "Hello", "Price?")
    assert (project.outcomes("--live"), project.ran) == (["passed"], ["price"])


def test_a_simulated_user_stops_at_its_goal_and_is_paid_for_apart(tmp_path, server):
    project = shop(tmp_path, server, USER)
    ran = project.test("--update")
    assert "goal met in 2 turns" in ran.out and "simulated user 400 tokens" in ran.out
    asked = len(server.requests)
    (case,) = project.cases()
    assert (case["outcome"], len(server.requests)) == ("passed", asked)
    assert [turn["input"] for turn in case["turns"]] == ["Hello", "Price of 17?"]
    assert (case["usage"]["input_tokens"], case["user"]["usage"]["input_tokens"]) == (27, 400)
    assert project.run("replay", case["trace"], "--turn", 2, "--json").json["text"] == "Result: 391"

    (case,) = project.cases("--live", "--prompt", "kind")
    assert (case["change"], len(case["turns"]), case["user"]["goal_met"]) == ("regressed", 3, False)
    assert said(case) == [
        (None, "goal_met", "The simulated user's goal was not met after 3 turns.")
    ]
    project.edit("suites/shop.toml", "the price", "the date")
    assert "The simulated user has no recorded message" in project.test().out


def test_one_user_meets_every_model_and_an_input_opens(tmp_path, server):
    project = shop(tmp_path, server, USER + 'input = "Price of 17?"')
    (case,) = project.cases("--live", "--model", "mock:large")
    assert (case["outcome"], len(case["turns"])) == ("passed", 1)
    assert [request["model"] for request in server.requests] == ["large", "large", "m"]


def test_a_user_that_cannot_be_understood_is_an_error(tmp_path):
    with serve(says("Gladly!")) as server:
        project = shop(tmp_path, server, USER)
        (case,) = project.cases("--update")
    assert case["outcome"] == "error" and "The simulated user failed." in said(case)[0][2]
    assert project.recordings == {}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("turns = []", "turns is empty"),
        ('turns = [{ inptu = "a" }]', "turns[1].input is missing"),
        ('turns = [{ input = " " }]', "turns[1].input: this is blank"),
        ('input = "a"\nturns = [{ input = "b" }]', "either input or turns"),
        ('user.goal = "a"\nturns = [{ input = "b" }]', "either turns or user"),
        ('user = { goal = "a", max_turns = 0 }', "user.max_turns must be"),
        ('user = { goal = "a", model = "mok" }', "user.model:"),
        ('target = "brief"\nuser.goal = "a"', "user goes with an assistant"),
        ('input = "a"\nexpect.goal_met = true', "user is missing"),
        ('input = "a"\nexpect.tool_not_called = "refnud"', "Did you mean 'refund'?"),
        ('turns = [{ input = "a", expect.tool_order = ["x"] }]', "turns[1].tool_order names 'x'"),
        ('input = "a"\nexpect.verdict = { guardrail = "g", outcome = "ok" }', "outcome must be"),
        ('input = "a"\ncontext = "free"', "context must be a table"),
    ],
)
def test_a_fault_names_the_file_the_case_and_the_key(tmp_path, server, keys, message):
    ran = shop(tmp_path, server, f'[[cases]]\nname = "mine"\n{keys}').test()
    assert ran.status == 2
    assert all(words in " ".join(ran.err.split()) for words in ("shop.toml", "'mine'", message))


def talk(project, *messages):
    for message in messages:
        assert project.run("ask", message, "--conversation", "talk").status == 0


def test_a_conversation_is_kept_as_one_case(tmp_path, server):
    project = shop(tmp_path, server, assistant='prompt = "brief"\nmax_messages = 3')
    talk(project, "Hello", "Price of 17?", "Refund it.")
    ran = project.test("--add", "last", "--whole", "--contains", "sorry")
    assert ran.status == 0 and "1 passed" in ran.out
    assert (tmp_path / "suites/saved.toml").read_text().count("[[cases.turns]]") == 3
    assert project.test("--add", "talk", "--whole", "--turn", 2).status == 0
    assert [len(case["turns"]) for case in project.cases("--live")] == [3, 2]
    assert (project.outcomes(), project.ran) == (["passed", "passed"], ["price"])
    project.run("ask", "Bye", "--conversation", "talk", "--prompt", "kind")
    assert "Turn 4 ran with another 'prompt'" in project.test("--add", "last", "--whole").err


def test_replay_carries_a_new_answer_forward(tmp_path, server):
    project = shop(tmp_path, server)
    talk(project, "Hello", "Hello again", "Bye")
    flags = ("replay", "talk", "--live", "--system", "New.")
    project.run(*flags)
    assert texts(server.requests[-1])[1::2] == ["Hi. Be brief.", "Hi. Be brief."]
    assert project.run(*flags, "--carry-forward").status == 0
    assert texts(server.requests[-1])[1::2] == ["Hi. New.", "Hi. New."]
    project.run(*flags, "--carry-forward", "--turn", 2, "--message", "Yo")
    assert texts(server.requests[-1]) == ["Hello", "Hi. Be brief.", "Yo", "Hi. New.", "Bye"]
    for refused in ("--as-recorded", "--no-memory"):
        assert "Leave out --carry-forward" in project.run(*flags, "--carry-forward", refused).err


def test_chat_goes_on_with_a_named_conversation(tmp_path, server):
    project = shop(tmp_path, server)
    assert run("chat", "--conversation", "talk", cwd=tmp_path, stdin="Hello\n").status == 0
    talk(project, "Two")
    assert run("chat", "--conversation", "talk", cwd=tmp_path, stdin="Three\n").status == 0
    assert texts(server.requests[-1])[::2] == ["Hello", "Two", "Three"]


def test_stale_cases_are_grouped_by_cause(tmp_path, server):
    suite = "".join(f'[[cases]]\ninput = "q{n}"\nvariables.who = "p{n}"\n' for n in range(30))
    project = shop(tmp_path, server, suite, files={"prompts/brief.md": "Be brief, {{who}}."})
    project.test("--update")
    project.edit("prompts/brief.md", "brief", "terse")
    project.write("suites/new.toml", '[[cases]]\ninput = "new"\nvariables.who = "x"')
    out = project.test().out
    assert "30 cases are stale for one cause" in out and "q4 and 25 more" in out
    assert "It has no recording yet." in out and len(out.splitlines()) < 15


async def test_a_question_names_its_case_and_is_no_part_of_its_time(tmp_path, server):
    suite = '[[cases]]\nname = "mine"\ninput = "Refund it."'
    shop(tmp_path, server, suite, assistant='prompt = "kind"')
    named, results = [], []

    async def ask(name, arguments):
        await asyncio.sleep(0.3)
        return Consent(True)

    with closing(Project.open(tmp_path / "workbench.toml")) as project:
        options = LiveOptions(policy=RerunPolicy(ask=Asker(ask, named.append)))
        cases = load_suite(project, tmp_path / "suites/shop.toml")
        await run_live(project, cases, options, results.append)
        whole = project.traces.load(results[0].trace).turns[0].seconds
    assert named == ["mine"] and 0 < results[0].seconds <= whole - 0.29


def test_a_credential_in_any_turn_reaches_no_file(tmp_path, server):
    key = "sk-" + "a1B2c3D4e5" * 4
    project = shop(tmp_path, server)
    talk(project, f"My key is {key}", "Bye")
    assert "1 passed" in project.test("--add", "talk", "--whole").out
    written = [path for path in (tmp_path / "suites").rglob("*") if path.is_file()]
    assert len(written) == 2 and not any(key in path.read_text() for path in written)
    project.write("suites/saved.toml", f'[[cases]]\nturns = [{{ input = "{key}" }}]')
    assert key not in project.test("--live", "--json").out
