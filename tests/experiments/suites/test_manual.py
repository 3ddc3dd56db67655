"""The manual's conversations, rules and promptfoo file run, live and then offline."""

import json

import pytest

from tests.support.server import calls, says, serve
from tests.support.suites import shop
from tests.test_docs import ROOT, blocks

PAGES = ROOT / "docs/suites.md", ROOT / "docs/conversation-tests.md"
FILES = ROOT / "tests/manual_project"
MARKS = ("[[cases.turns]]", "user = ", "context = ", '"tests.csv"')
ASSISTANT = """
documents = ["docs"]
search = "keyword"
output_guardrails = ["checks:no_promises"]
"""


def clerk(request):
    first, last = request["messages"][0]["content"], request["messages"][-1]
    if first.startswith("You write test"):
        return says(
            json.dumps({"goal_met": "refunded" in last["content"], "user_asks": "Refund it."})
        )
    if "rubric" in first:
        return says('{"reason": "", "passed": true}')
    if last["role"] == "tool":
        return says(f"It is {last['content']}.")
    if "order A-100" in last["content"]:
        return calls("order_status", order="A-100")
    return (
        calls("refund", order="A-100") if "Refund it" in last["content"] else says("Yes, refunded.")
    )


@pytest.mark.parametrize("mark", MARKS)
def test_the_example_passes(tmp_path, mark):
    (suite,) = (block for page in PAGES for block in blocks(page, "toml") if mark in block)
    (table,) = blocks(PAGES[0], "csv")
    assert table.lstrip() == (FILES / "tests.csv").read_text()
    files = {
        "tools/shop.py": (FILES / "tools/shop_tools.py").read_text(),
        "checks.py": (FILES / "checks.py").read_text(),
        "docs/refunds.md": "Refund an order within 14 days.",
        "suites/tests.csv": table,
    }
    if "tests.csv" in mark:
        suite = 'stubs.order_status = "lost"' + suite
    with serve(otherwise=clerk) as server:
        project = shop(tmp_path, server, suite, files=files, assistant=ASSISTANT)
        assert set(project.outcomes("--update")) == {"passed"}
    assert set(project.outcomes()) == {"passed"}
