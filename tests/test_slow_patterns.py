"""Wherever users give a regular expression, one that would run for ever is stopped and named."""

import json
import re
import sys

import pytest
from jsonschema import Draft7Validator, Draft201909Validator

from tests.support.cli import run, write_project
from tests.support.kills import APP
from tests.support.processes import Command
from tests.support.server import completion, says, serve
from workbench import Tool, ToolError, ToolSpec, UsageError
from workbench.core import patterns
from workbench.core.patterns import UserPattern
from workbench.core.schema_checks import json_checker

SLOW, TEXT = r"^(\w|\w\w|[a-z])+$", "a" * 80 + "!"
STOPPED = "was stopped after"


@pytest.fixture(autouse=True)
def little_time(monkeypatch):
    monkeypatch.setattr(patterns, "SECONDS", 0.05)


@pytest.mark.filterwarnings("ignore:Possible nested set")
@pytest.mark.parametrize(
    "pattern",
    ["a{e}", "x{s<=1}", "[[:alpha:]]", "[:a]", "a{,2}b", "a{}", r"\{d}", r"\N{BULLET}", "(?i)É$"],
)
def test_a_pattern_means_what_it_means_to_re(pattern):
    for text in ("a{e}", "b", "x{s<=1}", "a]", ":", "aab", "a{}", "{d}", "•", "é\n", ""):
        assert UserPattern(pattern).removed_from(text) == re.sub(pattern, "", text)


def test_a_huge_repeat_is_refused_before_it_fills_the_memory():
    with pytest.raises(ValueError, match="at most 100,000"):
        UserPattern("a{999999999}")


def test_a_guardrail(tmp_path):
    with serve(otherwise=says(TEXT)) as server:
        rule = f"output_guardrails = [{{ kind = 'regex', forbid = '{SLOW}' }}]"
        ran = run("ask", "Hi", cwd=write_project(tmp_path, server.url, assistant=rule))
    assert ran.status and not ran.out and f"{SLOW} {STOPPED}" in ran.err


BY_NAME = {"patternProperties": {SLOW: {"type": "string"}}}
DRAFT_7, DRAFT_2019 = Draft7Validator.META_SCHEMA["$id"], Draft201909Validator.META_SCHEMA["$id"]
SCHEMAS = [
    {"additionalProperties": {"pattern": SLOW}},
    {"propertyNames": {"pattern": SLOW}},
    BY_NAME,
    {"additionalProperties": False, **BY_NAME},
    {"unevaluatedProperties": False, "$ref": "#/$defs/a", "$defs": {"a": BY_NAME}},
    {"$schema": DRAFT_2019, "unevaluatedProperties": False, **BY_NAME},
    {"allOf": [{"$schema": DRAFT_7, "additionalProperties": {"pattern": SLOW}}]},
]


@pytest.mark.parametrize("schema", SCHEMAS)
def test_a_json_schema(schema):
    fault_in = json_checker(schema)
    with pytest.raises(UsageError, match=STOPPED):
        fault_in(json.dumps({TEXT: TEXT}))
    assert fault_in('{"a": "b"}') is None and fault_in('{"!": "!", "a": 1}')


@pytest.mark.parametrize("schema", SCHEMAS)
def test_the_schema_of_a_tool(schema):
    tool = Tool(ToolSpec("save", "Save it.", {"type": "object", **schema}), print)
    with pytest.raises(ToolError, match=STOPPED):
        tool.checked({TEXT: TEXT})
    assert tool.checked({"a": "b"}) == {"a": "b"}


def test_the_hosts_own_use_of_jsonschema_has_no_limits():
    json_checker({})("1")
    assert not Draft7Validator({"pattern": "a{999999}"}).is_valid("a")


@pytest.mark.parametrize("key", ["regex", "not_regex"])
def test_a_case(tmp_path, key):
    suite = {"suites/s.toml": f"version = 1\n[[cases]]\ninput = 'Hi'\nexpect.{key} = '{SLOW}'"}
    with serve(otherwise=says(TEXT)) as server:
        ran = run("test", "--live", "--json", cwd=write_project(tmp_path, server.url, files=suite))
    assert ran.json["cases"][0]["outcome"] == "error" and STOPPED in ran.out


@pytest.mark.parametrize("is_live", [False, True])
def test_ignore(tmp_path, is_live):
    (tmp_path / "app.py").write_text(APP)
    program = "--", sys.executable, "app.py"
    with serve(otherwise=completion("Fine.")) as server:
        upstream = "--upstream", server.url
        assert run("record", *upstream, "--trace", "t.json", *program, TEXT, cwd=tmp_path).err
        server.requests.clear()
        flags = "--replay", "t.json", "--ignore", SLOW, *("--live", *upstream) * is_live
        ran = run("record", *flags, *program, f"b{TEXT}", cwd=tmp_path)
    assert ran.status and f"{SLOW} {STOPPED}" in ran.err and not server.requests


def test_why(tmp_path):
    with serve(otherwise=says(TEXT)) as server:
        run("ask", "Hi", cwd=write_project(tmp_path, server.url))
        ran = run("why", "last", "--regex", SLOW, cwd=tmp_path)
    assert ran.status == 2 and f"{SLOW} {STOPPED}" in ran.err


def test_a_breakpoint_holds_the_call_that_it_cannot_judge(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    with serve() as server:
        flags = "--upstream", server.url, "--break", f"text:{SLOW}"
        with Command(
            tmp_path, "debug", *flags, sys.executable, "app.py", TEXT, terminal=True
        ) as ui:
            ui.wait_for("regex too slow")
    assert not server.requests
