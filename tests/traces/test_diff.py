from copy import deepcopy

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from tests.support.recorded import plan, record
from workbench.core.chat import ChatResponse, Usage
from workbench.core.messages import AiMessage, ToolCall, ToolMessage, UserMessage
from workbench.core.sources import Source
from workbench.guardrails.verdicts import Verdict
from workbench.rag.augmentor import RetrievalAugmentor
from workbench.reports.comparison import render_side_by_side
from workbench.reports.diff import render_diff
from workbench.testing.scripted import ScriptedModel, tool_call
from workbench.traces.changes import Change
from workbench.traces.diff import diff_traces
from workbench.traces.fingerprints import comparable_messages


def price(seats: int) -> int:
    return seats * 23


def cites(request):
    return None if "[1]" in request.text else Verdict.reprompt("No citation.")


def turn(days, *replies):
    def policy(query):
        return [Source(f"Refunds take {days} days.", "policy.md")]

    answer = ChatResponse(AiMessage(replies[-1]), "stop", Usage(100, days), cost=days / 100)
    said = (
        AiMessage(r) if isinstance(r, str) else AiMessage(tool_calls=(r,)) for r in replies[:-1]
    )
    earlier = (ChatResponse(message, usage=Usage(1, 1), cost=0) for message in said)
    return plan(
        ScriptedModel(*earlier, answer),
        tools=[price],
        augmentor=RetrievalAugmentor(policy),
        output_guardrails=[cites],
    )


@pytest.fixture
async def diff():
    before = await record(turn(14, tool_call("price", seats=17), "It costs 391 in all [1]."))
    after = await record(
        turn(30, tool_call("price", seats=1), "[/x]\x1b[2J", "It costs 23 in all [1].")
    )
    return diff_traces(before, after)


def drawn(renderable, width=100):
    console = Console(width=width, no_color=True)
    with console.capture() as shown:
        console.print(renderable)
    return shown.get()


def test_sources_tool_calls_verdicts_and_words_are_compared(diff):
    changes = {(s.address, c.field): (c.before, c.after) for s in diff.steps for c in s.changes}
    assert changes["turn1/retrieval#0", "source policy.md"][1] == "Refunds take 30 days."
    assert changes["turn1/chat#0", "tool call"] == ('price({"seats": 17})', 'price({"seats": 1})')
    assert changes["turn1/tool:price#0", "argument seats"] == ("17", "1")
    assert changes["turn1/tool:price#0", "result"] == ("391", "23")
    assert changes["turn1/guardrail:cites#0", "outcome"] == ("pass", "reprompt")
    assert [s.address for s in diff.steps if s.state == "added"] == [
        "turn1/chat#2",
        "turn1/guardrail:cites#1",
    ]
    assert diff.first.address == "turn1/retrieval#0/retriever:policy#0"
    assert (diff.before.cost, diff.after.cost, diff.after.model_calls) == (0.14, 0.3, 3)


def test_it_reads_without_colour_and_shows_foreign_text_as_text(diff):
    text = drawn(render_diff(diff))
    lines = [line.strip() for line in text.splitlines()]
    assert {"- It costs 391 in all [1].", "+ It costs 23 in all [1].", "+ [/x]␛[2J"} <= set(lines)
    assert "+$0.1600" in text

    rows = [
        " ".join(line.split()) for line in drawn(render_side_by_side(diff.turns[0])).split("\n")
    ]
    assert "~ answer It costs 391 in all [1]. It costs 23 in all [1]." in rows
    assert "~ tool calls price(seats=17) → 391 price(seats=1) → 23" in rows
    assert "message hi hi" in rows


async def test_turns_are_paired_by_their_message_and_figures_are_no_difference():
    async def conversation(*messages, usage):
        reply = ChatResponse(AiMessage("Yes."), usage=usage)
        return await record(*(plan(ScriptedModel(reply), message) for message in messages))

    diff = diff_traces(
        await conversation("a", "b", "c", usage=Usage(1, 1)),
        await conversation("a", "c", usage=None),
    )
    assert [(step.address, step.state) for step in diff.differences] == [("turn2", "removed")]
    assert (diff.before.input_tokens, diff.after.input_tokens) == (3, None)


def test_changed_words_are_kept_together():
    words = Change("text", "The quick brown fox.", "The slow red fox.").words()
    assert words == [
        ("same", "The "),
        ("removed", "quick brown"),
        ("added", "slow red"),
        ("same", " fox."),
    ]


@given(st.text("ab .\n", max_size=30), st.text("ab .\n", max_size=30))
def test_the_words_give_back_both_texts(before, after):
    words = Change("text", before, after).words()
    assert "".join(text for mark, text in words if mark != "added") == before
    assert "".join(text for mark, text in words if mark != "removed") == after


def test_huge_texts_are_not_aligned_word_by_word():
    words = Change("text", "Start " + "a b " * 50_000, "Start " + "b c " * 50_000).words()
    assert [mark for mark, _ in words] == ["same", "removed", "added", "same"]


def test_a_long_request_compares_the_same_whatever_was_compared_before():
    calls = AiMessage(tool_calls=(ToolCall("a", "f", "{}"), ToolCall("b", "f", "{}")))
    messages = [UserMessage(str(n)) for n in range(40)]
    messages += [calls, ToolMessage("a", "f", "1"), ToolMessage("b", "f", "2"), AiMessage("Ok.")]
    edited = [*messages[:35], UserMessage("other"), *messages[36:]]
    requests = [*(messages[:end] for end in (41, 42, 43, 44, 38)), edited, messages]
    for request, unseen in zip(requests, list(map(deepcopy, requests)), strict=True):
        assert comparable_messages(request) == comparable_messages(unseen)
