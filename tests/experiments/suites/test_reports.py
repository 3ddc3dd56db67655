import csv
from xml.etree import ElementTree

import pytest

from tests.support.server import error, says, serve
from tests.support.suites import shop

ODD = '=HYPERLINK("x");=1 \x1b[2J [bold] <a>&\uffff'
SUITE = """
expect.contains = "yes"
[[cases]]
input = "passes"
[[cases]]
input = "@fails"
"""


@pytest.fixture
def mixed(tmp_path):
    with serve(says("yes"), says(ODD)) as server:
        project = shop(tmp_path, server, SUITE)
        project.test("--update", "-j", 1)
    project.write("suites/shop.toml", SUITE + '[[cases]]\ninput = "unrecorded"')
    return project


def test_the_terminal_gets_no_escape_and_no_markup(mixed):
    out = mixed.test().out
    assert "1 passed, 1 failed, 1 stale" in out and "[bold]" in out and "\x1b" not in out
    assert "passes" not in mixed.test("--quiet").out


def test_junit_tells_failures_from_stale_recordings(mixed):
    assert mixed.test("--junit", "out/report.xml").status == 1
    root = ElementTree.parse(mixed.folder / "out/report.xml").getroot()
    assert [root.get(key) for key in ("tests", "failures", "errors")] == ["3", "1", "1"]
    passed, failed, stale = root.iter("testcase")
    assert "workbench replay suites/recordings/" in passed.find("system-out").text
    assert failed.find("failure").get("message") == 'contains: The answer lacks "yes".'
    assert stale.find("error").get("type") == "stale"


def test_the_csv_report_holds_no_formula(mixed):
    mixed.test("--csv", "report.csv")
    with (mixed.folder / "report.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["outcome"] for row in rows] == ["passed", "failed", "stale"]
    assert rows[1]["name"] == "'@fails" and rows[1]["answer"].startswith("'=HYPERLINK")
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row.values())


def test_a_comparison_has_a_row_for_each_prompt_and_model(tmp_path):
    def answer(request):
        system, asked = (message["content"] for message in request["messages"][:2])
        if "rubric" in system:
            assert request["model"] == "m"
            return says('{"reason": "", "passed": true}', usage=(100, 0))
        if (request["model"], system, asked) == ("large", "Be brief.", "passes"):
            return error(400, "no")
        is_right = system == "Be kind." and (request["model"] == "large" or asked == "passes")
        return says("yes" if is_right else "no", usage=(10, 1))

    flags = ["--live", "--repeat", 3, "--prompt", "brief", "--prompt", "kind"]
    flags += ["--model", "mock", "--model", "mock:large"]
    with serve(otherwise=answer) as server:
        suite = 'expect.judge = "Fine."' + SUITE
        project = shop(tmp_path, server, suite, model="prices = {input = 1000, output = 0}")
        variants = project.test(*flags, "--json").json["variants"]
        table = project.test(*flags).out.splitlines()
    assert [(v["variant"], v["passed"], v["runs"], v["errors"]) for v in variants] == [
        ("brief · mock", 0, 6, 0),
        ("brief · mock:large", 0, 3, 3),
        ("kind · mock", 3, 6, 0),
        ("kind · mock:large", 6, 6, 0),
    ]
    half = variants[2]
    assert half["interval"] == [0.1876, 0.8124] and variants[3]["interval"] == [0.6097, 1]
    assert (half["cost"], half["judge"]["cost"]) == pytest.approx((0.06, 0.6))
    assert 0 < half["median_seconds"] <= half["p95_seconds"]
    table = table[-10:]  # it comes last, where no list of cases can push it out of sight
    assert table[3].split()[:6] == ["3", "kind", "·", "mock", "3/6", "50%"]
    assert "19–81%" in table[3] and table[3].split()[-5:] == [
        "66",
        "$0.0600",
        "600",
        "$0.6000",
        "0",
    ]
    assert table[5:8] == [
        "2 against 1: no difference in 1 case",
        "3 against 1: 1 case better, 0 worse, 1 the same: within chance (p = 1)",
        "4 against 1: 2 cases better, 0 worse, 0 the same: within chance (p = 0.5)",
    ]
    assert project.recordings == {}
