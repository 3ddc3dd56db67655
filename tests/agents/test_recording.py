from dataclasses import dataclass

import pytest

from workbench import ReplayError, replay
from workbench.agents import agent, sequence
from workbench.core import gate
from workbench.traces.file import Trace


@dataclass
class Receipt:
    number: int


def recorded(flow, **values):
    events = []
    with gate.listening(events.append):
        flow(**values)
    return Trace(tuple(events))


def test_a_function_is_not_run_again_unless_it_is_declared_pure():
    ran = []

    def send(text: str) -> Receipt:
        ran.append("send")
        return Receipt(7)

    def show(receipt: Receipt) -> Receipt:
        ran.append("show")
        return receipt

    flow = sequence(agent(send, output="receipt"), agent(show, side_effects=False))
    with replay(recorded(flow, text="Hi")):
        assert flow(text="Hi") == Receipt(7)
    assert ran == ["send", "show", "show"]


@pytest.mark.parametrize(
    "function",
    [
        lambda items: Receipt(7),
        lambda items: (1, 2),
        lambda scope: 1,
        lambda items: items.append(1),
    ],
)
def test_a_result_that_cannot_stand_in_for_the_call_stops_a_check(function):
    flow = sequence(function)
    trace = recorded(flow, items=[])
    with pytest.raises(ReplayError, match="side_effects=False"), replay(trace):
        flow(items=[])


def test_a_result_of_other_code_is_not_reused():
    trace = recorded(agent(lambda seats: seats * 23), seats=2)
    with replay(trace):
        assert agent(lambda seats: seats * 23)(seats=2) == 46
    with pytest.raises(ReplayError, match="code"), replay(trace):
        agent(lambda seats: seats * 2300)(seats=2)
