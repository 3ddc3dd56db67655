import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Annotated, Protocol

import pytest

from workbench import (
    ArgumentError,
    Kernel,
    Prompt,
    TokenStream,
    ToolContext,
    ai_service,
    replay,
    tool,
)
from workbench.agents import agent, parallel, sequence
from workbench.core import gate
from workbench.testing import ScriptedModel, tool_call
from workbench.traces.file import Trace, to_document


@dataclass
class Account:
    token: str
    seats: int = 1


ADA = Account("opensesame", 3)


@tool
def seats(account: Annotated[Account, ToolContext]) -> int:
    return account.seats


class Desk(Protocol):
    def answer(self, account: Annotated[Account, ToolContext], question: str) -> str: ...

    def stream(self, question: str, account: Annotated[Account, ToolContext]) -> TokenStream: ...


class Plain(Protocol):
    def answer(self, question: str) -> str: ...


def echoing(request):
    last = request.messages[-1]
    return last.text if last.role == "tool" else tool_call(request.tools[0].name)


def service(interface=Desk, tools=(seats,), **options):
    return ai_service(interface, model=ScriptedModel(*[echoing] * 40), tools=tools, **options)


def test_it_reaches_the_tool_and_neither_the_model_nor_the_trace():
    events = []
    desk = service(listeners=[events.append])
    assert desk.answer(ADA, "How many?") == "3"
    trace = Trace(tuple(events))
    stored = json.dumps(to_document(trace))
    assert "opensesame" not in stored
    assert "account" not in stored
    with replay(trace):
        assert desk.answer(question="How many?") == "3"
    assert "".join(desk.stream("How many?", ADA)) == "3"


def test_calls_side_by_side_each_have_their_own():
    desk = service()
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda n: desk.answer(Account("t", n), "How many?"), range(8)))
    assert answers == list(map(str, range(8)))


def test_a_nested_invocation_inherits_it():
    def ask_inner() -> str:
        return service(Plain).answer("How many?")

    assert service(tools=[ask_inner]).answer(ADA, "Ask") == "3"


def test_the_kernel_gives_it_to_functions_and_templates():
    kernel = Kernel(ScriptedModel(lambda request: request.messages[-1].text))
    kernel.add_plugin(seats, "plan")
    assert kernel.invoke_sync("plan.seats", context=ADA).output == 3
    assert kernel.invoke_sync(Prompt.of("Has {{plan.seats}}"), context=ADA).output == "Has 3"


def test_agents_give_it_to_functions_and_services_and_keep_it_out_of_the_scope():
    both = parallel(seats, agent(service().answer))
    result = sequence(both).with_context(ADA).run(question="How many?")
    assert result.output == {"seats": 3, "answer": "3"}
    assert result.scope.as_dict() == {"question": "How many?"}


def given(annotation, context):
    def take(token):
        return token

    take.__annotations__["token"] = annotation
    with gate.providing(context):
        return agent(take, side_effects=False)()


def test_a_mapping_is_converted_and_anything_else_arrives_as_it_is():
    assert given(Annotated[Account, ToolContext], {"token": "t", "seats": "7"}) == Account("t", 7)
    assert given(Annotated[int, ToolContext], {"token": "7"}) == 7
    assert given(Annotated[Account, ToolContext] | None, None) is None
    connection, shared = sqlite3.connect(":memory:"), {"token": "t"}
    assert given(Annotated[sqlite3.Connection, ToolContext], connection) is connection
    assert given(Annotated[sqlite3.Connection, ToolContext], {"token": connection}) is connection
    assert given(Annotated[dict[str, str], ToolContext], shared) is shared
    connection.close()


@pytest.mark.parametrize(
    ("context", "said"),
    [
        (None, "none was given"),
        ("opensesame", "str, not Account"),
        ({"token": "t", "seats": "opensesame"}, "seats: Input should be a valid integer"),
    ],
)
def test_a_missing_or_wrong_context_is_the_callers_error(context, said):
    with pytest.raises(ArgumentError, match=said) as caught:
        service().answer(context, "How many?")
    assert "opensesame" not in str(caught.value)
