import pytest

from tests.support.recorded import plan, record
from workbench.core.chat import ChatResponse, HostedCall, Usage
from workbench.core.messages import AiMessage
from workbench.memory.window import ChatMemory
from workbench.testing.scripted import ScriptedModel
from workbench.view.prompt_cache import cache_breaks
from workbench.view.tokens import TokenTally, chat_calls


def answer(sent, cached=None, **more):
    return ChatResponse(AiMessage("Fine."), "stop", Usage(sent, 2, cached), **more)


def weather(city: str) -> str:
    return "Fog"


def tallied(trace):
    (tally := TokenTally(trace.tree.roots)).count(chat_calls(trace.tree.roots))
    return tally


async def test_a_turn_keeps_its_number_when_the_window_moves_and_words_repeat():
    model, memory = ScriptedModel(otherwise=answer(1001)), ChatMemory(max_messages=4)
    messages = "long " * 300, "yes", "yes", "yes", "bye"
    trace = await record(*(plan(model, message, memory=memory) for message in messages))
    tally = tallied(trace)

    times = {s.part.name: s.times_sent for s in tally.largest() if s.part.kind == "history"}
    sent = [len(request.messages) // 2 - 1 for request in model.requests]
    assert (sent, times) == (
        [0, 1, 1, 1, 1],
        dict.fromkeys(("turn1", "turn2", "turn3", "turn4"), 1),
    )
    assert tally.total == sum(share.tokens for share in tally.largest()) == 5005

    tally.count(chat_calls(trace.tree.roots[:1]))
    assert [(s.part.kind, s.times_sent) for s in tally.largest()] == [("message", 1), ("system", 1)]
    assert tally.total == 1001


async def test_what_the_providers_own_tool_read_is_not_blamed_on_the_prompt():
    model = ScriptedModel(answer(9000, hosted_calls=(HostedCall("web_search"),)))
    largest, *others = tallied(await record(plan(model))).largest()
    assert largest.part[:2] == ("tool_result", "web_search")
    assert sum(share.tokens for share in others) < 20


@pytest.mark.parametrize(
    ("second", "cached", "expected"),
    [
        ({"system": "Rules\nIt is 10:02."}, 0, "line 2 of the system prompt changed"),
        ({"tools": [weather]}, 0, "the tools changed"),
        ({}, 0, "nothing changed, yet the cache was not read"),
        ({}, 1920, None),
        ({"tools": [weather]}, None, None),
    ],
)
async def test_what_broke_the_cached_prefix(second, cached, expected):
    model = ScriptedModel(answer(2000, cached and 0), answer(2100, cached))
    first = {"system": "Rules\nIt is 10:01.", "memory": ChatMemory()}
    trace = await record(plan(model, "One", **first), plan(model, "Two", **first | second))
    found = list(cache_breaks(chat_calls(trace.tree.roots)))

    assert [(one.cause, one.tokens) for one in found] == ([(expected, 2000)] if expected else [])
    if "system" in second:
        assert found[0].change == "“It is 10:01.” → “It is 10:02.”"


async def test_a_moving_window_breaks_the_prefix():
    model, memory = ScriptedModel(otherwise=answer(2000, 1024)), ChatMemory(max_messages=4)
    trace = await record(*(plan(model, f"Turn {n}", memory=memory) for n in range(3)))
    (found,) = cache_breaks(chat_calls(trace.tree.roots))
    assert (found.kind, found.call.address, found.tokens) == ("history", "turn3/chat#0", 976)
    assert "window" in found.cause
