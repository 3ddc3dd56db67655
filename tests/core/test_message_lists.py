"""Requests that repeat a history hold it once, and still read as plain tuples."""

import copy
import json
import pickle
import tracemalloc
import weakref
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workbench.core.chat import ChatRequest
from workbench.core.message_lists import MessageList, MessageLists
from workbench.core.messages import SystemMessage, UserMessage
from workbench.interop.importing.files import trace_from_text
from workbench.traces.file import trace_text

MESSAGES = tuple(UserMessage(str(number)) for number in range(1000))
EDITS = st.lists(st.tuples(*[st.integers(0, 9)] * 5), min_size=20, max_size=60)


@settings(max_examples=30)
@given(EDITS, st.integers(0, 99), st.integers(0, 99))
def test_a_list_reads_as_what_it_was_made_of(edits, start, stop):
    made, lists, shared = [(MessageList(MESSAGES[:70]), MESSAGES[:70])], MessageLists(), []
    for back, left, right, before, after in edits:
        base, earlier = made[-1 - back % min(2, len(made))]
        head, tail = MESSAGES[:before], MESSAGES[len(made) :][:after]
        end = max(len(earlier) - right, left := min(left, len(earlier)))
        made.append((MessageList(head, base, left, end, tail), head + earlier[left:end] + tail))
        shared.append((lists.share(made[-1][1]), made[-1][1]))
    for each, wanted in (*reversed(made), *shared):
        assert each.part(start, min(stop, len(wanted))) == wanted[start:stop]
        assert (each.whole(), len(each)) == (wanted, len(wanted))


@pytest.mark.parametrize(
    "request_of",
    [
        lambda n: MESSAGES[:n],
        lambda n: (SystemMessage(f"It is {n} o'clock."), *MESSAGES[:n]),
        lambda n: (*MESSAGES[:n], UserMessage("With sources that the next request leaves out.")),
        lambda n: MESSAGES[n % 2 :: 2][: n // 2],
    ],
    ids=["grows", "dated", "changed at its end", "two conversations"],
)
def test_memory_follows_the_calls_and_not_their_square(request_of):
    lists = MessageLists()
    tracemalloc.start()
    try:
        kept = [lists.share(request_of(n)) for n in range(len(MESSAGES))]
        size = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert size < 1000 * len(kept)  # a tuple each would take 2,000 bytes or more


def test_a_sliding_window_lets_go_of_old_messages():
    lists, window = MessageLists(), tuple(UserMessage(str(number)) for number in range(40))
    first = weakref.ref(window[0])
    for number in range(200):
        latest = lists.share(window := (*window[1:], UserMessage(f"new {number}")))
    assert first() is None and latest.whole() == window


def test_a_request_with_shared_messages_is_like_any_other():
    lists, plain = MessageLists(), ChatRequest(MESSAGES)
    shared = [lists.share(MESSAGES[: n + 1]) for n in range(len(MESSAGES))][-1]
    request = ChatRequest(()).with_shared(shared, None)
    assert (request.messages, hash(request), repr(request)) == (MESSAGES, hash(plain), repr(plain))
    assert (
        plain == replace(request) == copy.deepcopy(request) == pickle.loads(pickle.dumps(request))
    )
    assert not hasattr(request, "message")


def span_of(sent):
    value = {"stringValue": json.dumps(sent)}
    attributes = [{"key": "gen_ai.input.messages", "value": value}]
    return {"spanId": str(len(sent)), "startTimeUnixNano": len(sent), "attributes": attributes}


@pytest.mark.parametrize("form", ["messages", "calls", "spans"])
def test_imported_and_loaded_requests_share_their_history(form):
    said = [{"role": ("user", "assistant")[n % 2], "content": str(n)} for n in range(80)]
    calls = [
        {
            "request": {"model": "m", "messages": said[:n]},
            "response": {"choices": [{"message": said[n]}]},
        }
        for n in range(1, 80, 2)
    ]
    spans = [span_of(said[:n]) for n in range(1, 80, 2)]
    logs = {
        "messages": said,
        "calls": calls,
        "spans": {"batches": [{"scopeSpans": [{"spans": spans}]}]},
    }
    imported = trace_from_text(json.dumps(logs[form]), "log", service="app")
    for trace in (imported, trace_from_text(trace_text(imported), "trace", service="app")):
        requests = [turn.chat_calls[0].request for turn in trace.turns]
        assert [[m.text for m in request.messages] for request in requests] == [
            list(map(str, range(n))) for n in range(1, 80, 2)
        ]
        assert "messages" not in vars(requests[-1])
        assert requests[-1].messages[5] is requests[-2].messages[5]
