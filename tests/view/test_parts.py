"""A request cut into parts, and put together again without some of them."""

import json
from itertools import combinations

import pytest

from workbench.core.chat import ChatRequest, ChatSettings, ResponseFormat, ToolSpec
from workbench.core.events import Ended, Started
from workbench.core.messages import AiMessage, SystemMessage, ToolCall, ToolMessage, UserMessage
from workbench.core.payloads import ChatInput, InvocationInput, RetrievalInput, RetrievalOutput
from workbench.core.sources import Source
from workbench.core.steps import StepTree
from workbench.view.cuts import with_cuts
from workbench.view.parts import parts_of
from workbench.view.sentences import sentences

SOURCE = Source("Returns are free.\nThey take 9 days. Keep the box.", "docs/old.md", line=3)
ASKED = "I am cross. How long is a return?"
REQUEST = ChatRequest(
    (
        SystemMessage("Be brief. Be kind.\n\nSign as Ann."),
        UserMessage("Hello"),
        AiMessage("", (ToolCall("a", "order", "{}"),)),
        ToolMessage("a", "order", "None yet."),
        AiMessage("Hi."),
        UserMessage(f"{ASKED}\n\nUse these:\n\n[1] docs/old.md\n{SOURCE.text}", question=ASKED),
        AiMessage("", (ToolCall("b", "order", "{}"),)),
        ToolMessage("b", "order", '{"id": 7, "note": "Late. Lost \\"twice\\".", "tags": ["x"]}'),
    ),
    (ToolSpec("order", "Find an order."),),
    ChatSettings(temperature=1, tool_choice="required"),
)


def parts(request=REQUEST):
    tree = StepTree(
        [
            Started("t", 0, None, "", InvocationInput()),
            Started("r", 0, "t", "", RetrievalInput()),
            Ended("r", 0, "ok", RetrievalOutput((SOURCE,))),
            Started("c", 0, "t", "", ChatInput(request=request)),
        ]
    )
    return parts_of(tree.steps["c"])


def without(*gone, request=REQUEST):
    return with_cuts(request, [cut for part in gone for cut in part.cuts])


def test_each_part_has_a_kind_and_a_location():
    assert [(part.kind, part.location, part.text[:12]) for part in parts()] == [
        ("system", "system:1", "Be brief. Be"),
        ("system", "system:3", "Sign as Ann."),
        ("history", "turn1", "user: Hello\n"),
        ("message", "turn2", "I am cross."),
        ("message", "turn2", "How long is "),
        ("system", "turn2", "Use these:"),
        ("source", "docs/old.md:3", "Returns are "),
        ("tool_result", "turn2/tool:order", '{"id": 7, "n'),
        ("tool", "tool:order", "order: Find "),
        ("setting", "temperature", "temperature "),
        ("setting", "tool_choice", "tool_choice "),
    ]
    assert [piece.location[-1] for piece in parts()[6].pieces] == ["3", "4", "4"]


def test_what_is_left_keeps_its_layout():
    found = parts()
    edited = without(found[0].pieces[1], found[3], found[6].pieces[1])
    assert edited.messages[0].text == "Be brief.\n\nSign as Ann."
    assert edited.messages[5].question == "How long is a return?"
    assert edited.messages[5].text == (
        "How long is a return?\n\nUse these:\n\n[1] docs/old.md\nReturns are free.\nKeep the box."
    )
    assert without() == REQUEST


def test_any_two_can_go_and_the_request_stays_valid():
    every = [one for part in parts() for one in (part, *part.pieces)]
    for gone in [*combinations(every, 2), every]:
        edited = without(*gone)
        calls = [call.id for m in edited.messages for call in getattr(m, "tool_calls", ())]
        assert calls == [m.call_id for m in edited.messages if isinstance(m, ToolMessage)]
        assert all(m.text or m.tool_calls for m in edited.messages)
        assert edited.tools or edited.settings.tool_choice is None
        assert edited != REQUEST


def test_a_json_result_stays_json():
    pieces = parts()[7].pieces
    assert [piece.text for piece in pieces] == ['"id": 7', "Late.", 'Lost \\"twice\\".', '"x"']
    left = json.loads(without(pieces[0], pieces[2]).messages[-1].text)
    assert left == {"id": None, "note": "Late.", "tags": ["x"]}


def test_json_mode_keeps_the_word_that_servers_demand():
    messages = (SystemMessage("Give JSON."), UserMessage("Hi"))
    request = ChatRequest(messages, response_format=ResponseFormat())
    assert "JSON" in without(parts(request)[0], request=request).messages[0].text


@pytest.mark.parametrize(
    "expected",
    [
        ["1. Ask Dr. Lee, e.g. by mail.", "It costs $3.50!", "Really?"],
        ["A line that is\nwrapped.", "Another."],
        ["退货免费。", "需要九天。"],
    ],
)
def test_sentences(expected):
    text = ("" if "。" in expected[0] else " ").join(expected)
    assert [text[start:end] for start, end in sentences(text)] == expected
