import json

import pytest

from tests.support.server import calls, completion, says, serve
from tests.support.suites import shop

CHECKS = """
def polite(invocation):
    return "please" in invocation.text

def priced(invocation):
    invocation.assert_tool_executed("price", {"seats": 17}, result="391").assert_chat_calls(3)

def unpriced(invocation):
    invocation.assert_no_more_tool_executions()

def free(invocation):
    assert invocation.tool_executions[0].result == "0"

def explains(invocation):
    return "too curt"

def broken(invocation):
    return 1 / 0
"""
CASE = '[[cases]]\nname = "c"\ninput = "Price?"\nstubs.price = 391\n'


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """One recording, against which each expectation is checked offline."""
    replies = [
        calls("price", seats=17, currency="EUR", usage=(10, 5)),
        calls("price", seats=17, usage=(10, 5)),
        says('{"total": 391, "note": "Café  prices"}', usage=(20, 10)),
    ]
    files = {"checks.py": CHECKS, "suites/total.json": '{"required": ["sum"]}'}
    with serve(*replies) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("WORKBENCH_HOME", str(tmp_path_factory.mktemp("state")))
        prices = "prices = {input = 1000, output = 2000}"
        project = shop(tmp_path_factory.mktemp("shop"), server, CASE, files=files, model=prices)
        assert project.outcomes("--update") == ["passed"]
    return project


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ('contains = ["CAFE\\u0301 prices", 391]', None),
        ('contains = "392"', 'lacks "392"'),
        ('not_contains = "sorry"', None),
        ('not_contains = "Total"', 'has "Total"'),
        ("regex = '\\d{3}'", None),
        ("regex = '^\\d'", "does not match"),
        ("not_regex = '\\d{3}'", "matches"),
        ('equals = {total = 391.0, note = "Café  prices"}', None),
        ('equals = """ {"total": 391, "note": "Café  prices"}\n"""', None),
        ("equals = {total = 391}", "and not"),
        ('json_schema = {required = ["total"]}', None),
        ('json_schema = {properties.total.type = "string"}', "$.total"),
        ('json_schema = "total.json"', "'sum' is a required"),
        ('tool_called = "price"', None),
        ('tool_called = ["price", {name = "price", arguments.currency = "EUR"}]', None),
        ('tool_called = ["price", "price", "price"]', "no call of price()"),
        ('tool_called = {name = "price", arguments.seats = 18}', '"seats": 17'),
        ('tool_called = "add"', "no call of add()"),
        ('tool_called = ["price", "price"]\nno_other_tools = true', None),
        ('tool_called = "price"\nno_other_tools = true', "also called price"),
        ("no_other_tools = true", "It called price"),
        ("cites = true", "no sources"),
        ("max_tokens = 60", None),
        ("max_tokens = 59", "used 60 tokens"),
        ("max_cost = 0.08", None),
        ("max_cost = 0.079", "cost $0.08"),
        ('error = "input_rejected"', "did not fail"),
        ('guardrails = {kind = "length", max_words = 9}', None),
        ('guardrails = {kind = "length", max_words = 2}', "at most 2"),
        ('python = "checks:priced"', None),
        ('python = "checks:unpriced"', "has unchecked tool executions: price, price"),
        ('python = "checks:polite"', "returned False"),
        ('python = "checks:free"', 'result == "0"'),
        ('python = "checks:explains"', "too curt"),
    ],
)
def test_each_expectation_passes_and_fails(recorded, line, fault):
    recorded.write("suites/shop.toml", f"{CASE}[cases.expect]\n{line}")
    (case,) = recorded.cases()
    assert case["outcome"] == ("failed" if fault else "passed"), case["problems"]
    assert fault is None or fault in case["problems"][0]["message"]


def test_a_function_that_breaks_is_an_error_and_no_failure(recorded):
    recorded.write("suites/shop.toml", CASE + 'expect.python = "checks:broken"')
    (case,) = recorded.cases()
    assert case["outcome"] == "error" and "ZeroDivisionError" in case["problems"][0]["message"]


def test_a_suites_expectations_add_to_a_cases_own(recorded):
    suite = 'expect = {contains = "one", max_tokens = 1}\n'
    recorded.write(
        "suites/shop.toml", suite + CASE + 'expect = {contains = "two", max_tokens = 99}'
    )
    assert [problem["message"] for problem in recorded.cases()[0]["problems"]] == [
        'The answer lacks "one".',
        'The answer lacks "two".',
    ]


def test_a_ceiling_on_what_was_not_reported_fails(tmp_path):
    with serve(says("Hi")) as server:
        project = shop(tmp_path, server, CASE + "expect = {max_tokens = 9999, max_cost = 9}")
        (case,) = project.cases("--live")
    assert [problem["about"] for problem in case["problems"]] == ["max_tokens", "max_cost"]


def test_a_rejection_can_be_expected(tmp_path):
    guarded = 'input_guardrails = [{kind = "regex", forbid = "Price"}]'
    with serve() as server:
        project = shop(tmp_path, server, CASE, assistant=guarded)
        assert project.outcomes("--update") == ["failed"]
    project.write("suites/shop.toml", CASE + 'expect.error = "input_rejected"')
    assert project.outcomes() == ["passed"]


def test_a_citation_must_name_a_given_source(tmp_path):
    documents = 'documents = ["docs"]\nsearch = "keyword"'
    with serve(says("See [1]."), says("See [7].")) as server:
        files = {"docs/prices.md": "The price is 23."}
        suite = CASE + 'expect.cites = "prices.md"'
        project = shop(tmp_path, server, suite, files=files, assistant=documents)
        assert project.outcomes("--update") == ["passed"]
        assert project.outcomes("--live") == ["failed"]
    assert project.outcomes() == ["passed"]
    project.edit("suites/shop.toml", "prices.md", "ices.md")
    assert "and not ices.md" in project.test().out
    project.write("docs/prices.md", "The price is 240.")
    assert project.outcomes() == ["stale"]


def test_a_judge_is_recorded_and_its_cost_kept_apart(tmp_path):
    verdict = says(json.dumps({"reason": "It is rude.", "passed": False}), usage=(100, 7))
    with serve(says("Go away.", usage=(10, 2)), verdict) as server:
        suite = CASE + 'expect = {judge = "It is polite.", max_tokens = 12}'
        project = shop(tmp_path, server, suite)
        (live,) = project.cases("--update")
    assert "It is polite." in server.requests[1]["messages"][0]["content"]
    assert project.run("replay", live["judge"]["trace"]).status == 0
    for case in (live, *project.cases()):
        assert [problem["message"] for problem in case["problems"]] == ["It is rude."]
        assert (case["usage"]["input_tokens"], case["judge"]["usage"]["input_tokens"]) == (10, 100)
    project.edit("suites/shop.toml", "polite", "short")
    assert project.outcomes() == ["stale"]


def test_a_judge_that_gives_no_verdict_is_an_error(tmp_path):
    with serve(says("Hi"), otherwise=says("Perhaps.")) as server:
        project = shop(tmp_path, server, CASE + 'expect.judge = "It is polite."')
        assert (project.outcomes("--update"), project.recordings) == (["error"], {})


def test_a_decision_model_judges_by_probability(tmp_path):
    def decide(request):
        reply = completion("yes")
        top = [{"token": "yes", "logprob": -0.357}, {"token": "no", "logprob": -1.204}]
        reply.body["choices"][0]["logprobs"] = {"content": [{**top[0], "top_logprobs": top}]}
        return reply

    with serve(says("Hi"), otherwise=decide) as server:
        suite = CASE + 'expect.judge = {rubric = "Is it polite?", threshold = 0.6}'
        project = shop(tmp_path, server, suite)
        assert project.outcomes("--update") == ["passed"]
    project.edit("suites/shop.toml", "0.6", "0.8")
    assert "is 0.70, below 0.8" in project.test().out
