"""Turns that repeat a long history share its blocks, and still load whole."""

import random
from contextlib import closing

import pytest

from workbench.core.chat import ChatRequest, ChatResponse
from workbench.core.messages import AiMessage, UserMessage
from workbench.core.payloads import ChatOutput, InvocationInput
from workbench.interop.importing.steps import ImportedStep, chat_input
from workbench.traces import blocks
from workbench.traces.store import TraceStore


def record_turn(store, number, *requests):
    turn = ImportedStep(store.record, number, number, InvocationInput())
    for messages in requests:
        call = turn.child(number, chat_input("m", ChatRequest(messages)))
        call.end(output=ChatOutput(ChatResponse(AiMessage("Noted"))))
    turn.end()
    return turn.id


@pytest.mark.parametrize("seed", range(3))
def test_a_history_loads_as_it_was_sent_however_it_changes_and_whatever_was_erased(tmp_path, seed):
    chance = random.Random(seed)

    def changed(messages):
        at = chance.choice([0, len(messages), len(messages), chance.randint(0, len(messages))])
        new = [UserMessage(str(chance.randrange(500))) for _ in range(chance.choice([1, 2, 90]))]
        return (*messages[:at], *new, *messages[at + chance.choice([0, 0, 1, 40]) :])

    history, kept = (), {}
    with closing(TraceStore(tmp_path / "traces.db")) as store:
        for number in range(20):
            requests = [history := changed(history) for _ in range(chance.randint(1, 3))]
            kept[record_turn(store, number, *requests)] = requests
            if number % 6 == 5:  # the blocks that the next turn takes over go with them
                for id, requests in kept.items():
                    calls = store.load(id).turns[0].chat_calls
                    assert [call.request.messages for call in calls] == requests
                store.delete(store.search())
                kept.clear()
        assert len(history) > 200 and store.failure is None


def test_a_turn_folds_only_what_it_adds(tmp_path, monkeypatch):
    history, folded, runs_of = tuple(UserMessage(str(n)) for n in range(2000)), [], blocks._runs_of
    with closing(TraceStore(tmp_path / "traces.db")) as store:
        record_turn(store, 1, history[:-2])
        monkeypatch.setattr(
            blocks, "_runs_of", lambda names: folded.extend(names) or runs_of(names)
        )
        record_turn(store, 2, history)
    assert 2 <= sum(not blocks.is_block(name) for name in folded) < 70
