import csv
import io

import pytest

from tests.support.server import says, serve
from tests.support.suites import shop

SUITE = '[[cases]]\ninputs = "tests.csv"\n'
ASSERTIONS = [
    ("Paris", "Paris", True),
    ("It is Paris", "Paris", False),
    ("Note: x", "Note: x", True),
    ("30", "equals: 30", True),
    ("paris", "contains: Paris", False),
    ("paris", "icontains:Paris", True),
    ("paris", "not-contains: Paris", True),
    ("paris", "not-icontains: Paris", False),
    ("b", "contains-any: a, b", True),
    ("b", "contains-all: a, b", False),
    ("B A", "icontains-all: a, b", True),
    ("b", "not-contains-all: a, b", True),
    ("b", "not-contains-any: a, b", False),
    ("1 and 000", 'contains-all: "1,000", and', False),
    ("1,000 and", 'contains-all: "1,000", and', True),
    ("Yes, sir", "starts-with: Yes", True),
    ("Oh Yes", "starts-with: Yes", False),
    ("in 1999", r"regex: \d{4}", True),
    ("in 1999", r"not-regex: \d{4}", False),
    ('{"a": 1}', "is-json", True),
    ('so {"a": 1}', "is-json", False),
    ('so {"a": 1}', "not-is-json", True),
    ('so {"a": 1}', "contains-json", True),
    ("so {a", "contains-json", False),
    ('so {"a": 1}', 'contains-json: {"required": ["b"]}', False),
    ('{"b": 1}', "is-json: file://schema.json", True),
    ("echo", "contains: {{ question }}", True),
    ("good", "llm-rubric: It is good.", True),
    ("bad", "grade:It is good.", False),
    ("dear", "cost(0.001)", False),
    ("cheap", "cost(0.5)", True),
]


def echo(request):
    system, asked = request["messages"][0]["content"], request["messages"][-1]["content"]
    if "rubric" in system:
        return says(f'{{"reason": "", "passed": {str("good" in asked).lower()}}}')
    return says(asked, usage=(10, 1))


@pytest.fixture
def server():
    with serve(otherwise=echo) as running:
        yield running


def table(*rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def test_each_assertion_means_what_it_does_in_promptfoo(tmp_path, server):
    rows = table(("question", "__expected"), *(row[:2] for row in ASSERTIONS))
    files = {"suites/tests.csv": rows, "suites/schema.json": '{"required": ["b"]}'}
    project = shop(
        tmp_path, server, SUITE, files=files, model="prices = {input = 1000, output = 0}"
    )
    wanted = [(*row[:2], "passed" if row[2] else "failed") for row in ASSERTIONS]
    for outcomes in (project.outcomes("--update"), project.outcomes()):
        assert [(*row[:2], got) for row, got in zip(ASSERTIONS, outcomes, strict=True)] == wanted


def test_the_special_columns(tmp_path, server):
    titles = "__description __prefix q __suffix __expected1 __expected2 __metadata:tags[] __metric"
    rows = [("one", "Say: ", "a", " now", "contains: a", cell, "x,y", "m") for cell in ("", "b")]
    files = {"suites/tests.csv": table(titles.split(), *rows).replace(", now", '," now"')}
    cases = shop(tmp_path, server, SUITE, files=files).cases("--live")
    assert [(case["name"], case["answer"], case["outcome"]) for case in cases] == [
        ("one", "Say: a now", "passed"),
        ("one (2)", "Say: a now", "failed"),
    ]


def test_columns_are_a_prompts_variables(tmp_path, server):
    rows = table(("name", "context", "__expected"), ("Bo", "sea", "Bo at sea"))
    files = {"suites/tests.csv": rows, "prompts/at.md": "{{name}} at {{context}}"}
    project = shop(tmp_path, server, SUITE + 'target = "at"', files=files)
    assert project.outcomes("--live") == ["passed"]


def test_a_mapped_column_keeps_its_meaning_where_there_is_no_prefix(tmp_path, server):
    rows = table(("input", "__expected"), ("a b", "B"), ("c d", "icontains: D"))
    suite = SUITE + 'columns = { __expected = "contains" }'
    project = shop(tmp_path, server, suite, files={"suites/tests.csv": rows})
    assert project.outcomes("--live") == ["passed", "passed"]


def test_a_closing_fence_is_no_case_and_the_input_is_never_guessed(tmp_path, server):
    files = {"suites/tests.csv": "```csv\nq,__expected\nHi,Hi\n```\n"}
    project = shop(tmp_path, server, SUITE, files=files)
    assert project.outcomes("--live") == ["passed"]
    project.write("suites/tests.csv", "q,notes,__expected\nHi,x,Hi\n")
    assert "any of 'q', 'notes'" in " ".join(project.test().err.split())


@pytest.mark.parametrize(
    ("title", "cell", "message"),
    [
        ("__expected", "similar(0.8):Hello", "assertion similar is not supported"),
        ("__expected2", "javascript: output.length < 10", "assertion javascript is not"),
        ("__expected", "not-is-refusal", "assertion not-is-refusal is not"),
        ("__expected", "file://check.py", "file:// is read only as a JSON schema"),
        ("__expected", "contains:", "contains needs a value"),
        ("__expected", "regex: (", "cannot read this regex"),
        ("__expected", "contains: {{ a | upper }}", "is more than {{column}}"),
        ("__expected", 'contains-any: "a" b', "must end before the next comma"),
        ("__threshold", "0.5", "not supported"),
        ("__config:__expected:threshold", "0.5", "not supported"),
    ],
)
def test_what_we_lack_is_refused_by_name(tmp_path, server, title, cell, message):
    files = {"suites/tests.csv": table(("input", title), ("Hi", cell))}
    ran = shop(tmp_path, server, SUITE, files=files).test("--live")
    said = " ".join(ran.err.split())
    assert (ran.status, server.requests) == (2, [])
    assert f"tests.csv, line 2: {title}: " in said and message in said
