import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from tests.support.recordings import record
from workbench.core.chat import ChatResponse, Usage
from workbench.core.messages import AiMessage
from workbench.reports.comparison import render_side_by_side
from workbench.reports.diff import render_change, render_diff, render_side
from workbench.traces.changes import Change
from workbench.traces.diff import diff_traces
from workbench.traces.file import Trace


def prompt(lines, **edits):
    rules = (
        f"Rule {n}: answer the customer in one short and plain sentence." for n in range(lines)
    )
    return "\n\n".join(edits.get(f"at{n}", rule) for n, rule in enumerate(rules))


@pytest.mark.parametrize("lines", [60, 5000])
def test_only_the_changed_lines_are_removed_and_added(lines):
    edits = {"at1": "Rule 1: be kind.", "at58": "Rule 58: be brief."}
    change = Change("system message", prompt(lines), prompt(lines, **edits))
    drawn = render_change(change).plain.split("\n")
    assert [line[:9] for line in drawn if line[0] in "+-"] == [
        *("- Rule 1:", "+ Rule 1:", "- Rule 58", "+ Rule 58")
    ]
    assert "  … 111 unchanged lines" in drawn and len(drawn) < 14
    side = render_side(change.words(), "added").plain
    assert "be kind.\n… 113 unchanged lines\nRule 58: be brief." in side
    assert sum(len(text) for mark, text in change.words() if mark != "same") < 150


def test_an_added_line_removes_nothing():
    assert render_change(Change("text", "a\nb", "a\nb\nc")).plain == "  a\n  b\n+ c"
    assert render_change(Change("text", "a", "a\n")).plain == "  a\n+ (empty)"


@given(*[st.text("ab \n", max_size=30)] * 2)
def test_the_stretches_make_up_both_texts(before, after):
    stretches = Change("text", before, after).lines()
    assert "\n".join(one.before for one in stretches if one.before is not None) == before
    assert "\n".join(one.after for one in stretches if one.after is not None) == after


async def test_a_higher_cost_is_red_and_a_lower_one_green():
    cheap, dear = [
        Trace.of(await record("?", ChatResponse(AiMessage("a"), usage=Usage(n, 1), cost=n / 100)))
        for n in (10, 30)
    ]

    def colour(drawn, words):
        segments = Console(width=120).render(drawn)
        return next(one.style.color.name for one in segments if words in one.text)

    up, down = diff_traces(cheap, dear), diff_traces(dear, cheap)
    assert colour(render_diff(up), "+$0.2000") == "red"
    assert colour(render_diff(down), "−$0.2000") == "green"
    assert colour(render_side_by_side(up.turns[0]), "$0.3000") == "red"
    assert colour(render_side_by_side(up.turns[0]), "30 in") == "red"
    assert colour(render_side_by_side(down.turns[0]), "$0.1000") == "green"
