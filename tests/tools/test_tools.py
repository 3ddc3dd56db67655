"""Tools, as a service offers and runs them."""

import asyncio
import threading
from dataclasses import dataclass
from datetime import date
from enum import Enum
from typing import Annotated

import pytest
from pydantic import BaseModel

from tests.support import server as mock
from tests.support.services import Chat, PerUser, lines, scripted
from workbench import (
    Approval,
    ChatMemory,
    DeclarationError,
    InvocationContext,
    MemoryId,
    Tool,
    ToolCall,
    ToolError,
    ToolSpec,
    ai_service,
    chat_model,
    tool,
)
from workbench.testing import capture, tool_call


@tool
def add(a: int, b: Annotated[int, "the second addend"] = 1) -> int:
    """Add two numbers.

    Args:
        a: the first addend
    """
    return a + b


def executions(*calls, **options):
    """Return what the model is told of each call of one round."""
    service, model = scripted(list(calls), "Done.", **options)
    done = service.result("Go").tool_executions
    assert [m.text for m in model.requests[1].messages[2:]] == [each.result for each in done]
    return [(each.result, each.failed) for each in done]


def test_the_schema_comes_from_annotations_and_the_docstring():
    service, model = scripted("Hi", tools=[add])
    service.say("Hello")
    [spec] = model.requests[0].tools
    assert (spec.name, spec.description, add(1, 2)) == ("add", "Add two numbers.", 3)
    assert spec.parameters["required"] == ["a"]
    assert spec.parameters["properties"] == {
        "a": {"type": "integer", "description": "the first addend"},
        "b": {"type": "integer", "description": "the second addend", "default": 1},
    }


def test_arguments_arrive_in_their_declared_types():
    class Seat(Enum):
        AISLE = "aisle"

    @dataclass
    class Leg:
        day: date

    class Guest(BaseModel):
        name: str

    got = []

    async def book(seat: Seat, legs: list[Leg], guest: Guest, bags: set[int], tip: float) -> None:
        got.extend([seat, legs, guest, bags, tip])

    arguments = {"legs": [{"day": "2030-01-02"}], "guest": {"name": "A"}, "bags": [1], "tip": 2}
    call = tool_call("book", seat="aisle", **arguments)
    assert executions(call, tools=[book]) == [("Success", False)]
    assert got == [Seat.AISLE, [Leg(date(2030, 1, 2))], Guest(name="A"), {1}, 2.0]


def test_an_object_gives_its_tools_and_those_that_it_inherits():
    class Base:
        @tool
        def kind(self) -> str:
            return "base"

        @tool
        async def size(self) -> int:
            return 1

    class Derived(Base):
        def kind(self) -> str:
            return "derived"

        def unmarked(self) -> None: ...

    found = executions(*map(tool_call, ["kind", "size", "unmarked"]), tools=[Derived()])
    assert found[:2] == [("derived", False), ("1", False)] and found[2][1]


def test_a_specification_with_an_executor_is_checked_against_its_schema():
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    double = Tool(ToolSpec("double", "", schema), lambda arguments, context: arguments["n"] * 2)
    good, bad = executions(tool_call("double", n=4), tool_call("double", n="x"), tools=[double])
    assert good == ("8", False) and bad[1] and "integer" in bad[0]


def test_a_provider_chooses_from_the_message_the_history_and_the_memory_id():
    asked = []

    def provide(request):
        asked.append((request.user_message.text, lines(request.messages), request.memory_id))
        return [add] if "sum" in request.user_message.text else []

    service, model = scripted(
        otherwise="ok",
        interface=PerUser,
        tool_provider=provide,
        memory_provider=lambda id: ChatMemory(),
    )
    service.say(7, "hi")
    service.say(7, "sum")
    assert asked[1] == ("sum", ["user: hi", "assistant: ok", "user: sum"], 7)
    assert [len(request.tools) for request in model.requests] == [0, 1]


def test_the_memory_id_and_the_context_are_given_and_hidden_from_the_model():
    def whoami(user: Annotated[int, MemoryId], context: InvocationContext) -> str:
        return f"{user} {context.service}.{context.method} {context.arguments['message']}"

    service, model = scripted(
        [tool_call("whoami"), tool_call("whoami", user=1)],
        "ok",
        interface=PerUser,
        tools=[whoami],
        memory_provider=lambda id: ChatMemory(),
    )
    service.say(7, "Who?")
    honest, forged = model.requests[1].messages[-2:]
    assert model.requests[0].tools[0].parameters["properties"] == {}
    assert (honest.text, forged.failed) == ("7 PerUser.say Who?", True)


@pytest.mark.parametrize(
    ("value", "text"),
    [('a "b"', 'a "b"'), (None, "Success"), ({"é": date(2030, 1, 2)}, '{"é": "2030-01-02"}')],
)
def test_a_result_is_text_as_it_is_success_or_json(value, text):
    assert executions(tool_call("give"), tools=[tool(name="give")(lambda: value)]) == [
        (text, False)
    ]


def test_an_immediate_result_goes_to_the_caller():
    memory = ChatMemory()
    receipt = tool(name="receipt", immediate=True)(lambda: "No. 12")
    service, model = scripted(tool_call("receipt"), tools=[receipt], memory=memory)
    assert ("".join(service.stream("Go")), len(model.requests)) == ("No. 12", 1)
    assert lines(memory.messages)[-2:] == ["tool: No. 12", "assistant: No. 12"]


@pytest.mark.parametrize(
    ("approver", "told"),
    [
        (None, "did not allow"),
        (lambda name, arguments: Approval(False, "Not today."), "Not today."),
        (lambda name, arguments: "no", "did not allow"),
        (lambda name, arguments: (name, arguments) == ("send", {"to": "Oslo"}), "sent"),
    ],
)
def test_a_tool_that_needs_approval_runs_only_after_a_yes(approver, told):
    ran = []

    @tool(approval=True)
    def send(to: str) -> str:
        ran.append(to)
        return "sent"

    [(result, failed)] = executions(tool_call("send", to="Oslo"), tools=[send], approver=approver)
    assert told in result and bool(ran) == (not failed) == (told == "sent")


def test_a_hung_tool_times_out_and_the_model_is_told():
    release = threading.Event()
    hang = tool(name="hang", timeout=0.02)(lambda: release.wait(60))
    [(result, failed)] = executions(tool_call("hang"), tools=[hang])
    release.set()
    assert failed and "did not finish within 0.02 seconds" in result


async def test_a_sync_tool_does_not_block_the_event_loop():
    loop, ran = asyncio.get_running_loop(), threading.Event()

    def wait() -> bool:
        loop.call_soon_threadsafe(ran.set)
        return ran.wait(60)

    service, model = scripted(tool_call("wait"), "ok", tools=[wait])
    await service.ask("Go")
    assert model.requests[1].messages[-1].text == "true"


def test_calls_run_in_order_unless_concurrency_is_on_and_results_keep_their_order():
    def run(concurrent):
        log = []

        async def step(name: str, turns: int) -> str:
            for _ in range(turns):
                await asyncio.sleep(0)
            log.append(name)
            return name

        calls = tool_call("step", name="slow", turns=50), tool_call("step", name="quick", turns=0)
        assert executions(*calls, tools=[step], concurrent_tools=concurrent) == [
            ("slow", False),
            ("quick", False),
        ]
        return log

    assert (run(False), run(True)) == (["slow", "quick"], ["quick", "slow"])


def broken() -> None:
    raise KeyError("no such order")


FAULTS = {
    "on_tool_error": (tool_call("broken"), "no such order"),
    "on_bad_arguments": (tool_call("add", a="many"), "a: "),
    "on_unknown_tool": (tool_call("ad"), "Did you mean 'add'"),
}


@pytest.mark.parametrize("handler", FAULTS)
class TestFaults:
    def test_the_model_is_told_what_was_wrong(self, handler):
        call, told = FAULTS[handler]
        [(result, failed)] = executions(call, tools=[add, broken])
        assert failed and told in result

    def test_only_its_own_handler_replaces_the_text(self, handler):
        handlers = {name: lambda error, call, name=name: f"{name} {call.name}" for name in FAULTS}
        call = FAULTS[handler][0]
        assert executions(call, tools=[add, broken], **handlers) == [
            (f"{handler} {call.name}", True)
        ]

    def test_a_handler_may_raise(self, handler):
        def reraise(error, call):
            raise error

        with pytest.raises(KeyError if handler == "on_tool_error" else ToolError):
            executions(FAULTS[handler][0], tools=[add, broken], **{handler: reraise})


def test_blank_arguments_are_an_empty_object():
    assert executions(ToolCall("1", "one", " "), tools=[tool(name="one")(lambda: 1)]) == [
        ("1", False)
    ]


@pytest.mark.parametrize("arguments", ['{"a": 1', "[1]", '{"a": NaN}'])
def test_broken_arguments_never_run_and_the_model_may_mend_them(arguments):
    replies = mock.calls("add", arguments), mock.calls("add", a=1), mock.says("2")
    with mock.serve(*replies) as server:  # it refuses a history that is not valid
        service = ai_service(Chat, model=chat_model("m", base_url=server.url), tools=[add])
        first, second = service.result("Go").tool_executions
    assert (first.arguments, first.failed, second.result) == (arguments, True, "2")


@pytest.mark.parametrize(("options", "rounds"), [({}, 25), ({"max_tool_rounds": 2}, 2)])
def test_too_many_rounds_raise(options, rounds):
    service, _ = scripted(otherwise=tool_call("add", a=1), tools=[add], **options)
    with pytest.raises(ToolError, match=f"after {rounds} rounds") as raised:
        service.say("Go")
    assert len(raised.value.invocation.tool_executions) == rounds


async def test_a_cancel_answers_unfinished_calls_and_drops_late_results():
    reached, release, returned = threading.Event(), threading.Event(), threading.Event()
    memory = ChatMemory()

    def slow() -> str:
        reached.set()
        release.wait(60)
        returned.set()
        return "late"

    calls = [tool_call("add", a=1), tool_call("slow"), tool_call("add", a=5)]
    service, _ = scripted(calls, tools=[add, slow], memory=memory)
    with capture() as captured:
        task = asyncio.ensure_future(service.ask("Go"))
        await asyncio.to_thread(reached.wait, 60)
        task.cancel()
        await asyncio.wait([task])
    release.set()
    await asyncio.to_thread(returned.wait, 60)
    results = [message.text for message in memory.messages[2:]]
    assert results[0] == "2" and "may have taken effect" in results[1]
    assert "It did not run" in results[2]
    assert [(e.name, e.failed) for e in captured.invocation.tool_executions] == [
        ("add", False),
        ("slow", True),
    ]


def takes_a_lock(lock: threading.Event) -> None: ...


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (add, "as a list"),
        ([object()], "holds no tools"),
        ([dict], "an instance"),
        ([takes_a_lock], "'lock' of the tool 'takes_a_lock'"),
        ([tool(name="a b")(lambda: 1)], "cannot name a tool"),
    ],
)
def test_a_wrong_tool_is_refused_when_the_service_is_built(given, message):
    with pytest.raises(DeclarationError, match=message):
        scripted(tools=given)


def test_an_override_keeps_the_need_for_approval_however_it_is_given():
    class Base:
        @tool(approval=True)
        def wipe(self) -> None: ...

    class Derived(Base):
        def wipe(self) -> None: ...

    for given in (Derived(), Derived().wipe):
        assert "did not allow" in executions(tool_call("wipe"), tools=[given])[0][0]


def test_a_specification_is_checked_as_far_as_its_references_resolve():
    properties = {"price": {"multipleOf": 0.01}, "note": {"$ref": "#/$defs/missing"}}
    spec = ToolSpec("pay", parameters={"type": "object", "properties": properties})
    right, wrong = executions(
        tool_call("pay", price=19.99),
        tool_call("pay", price=0.005, note="x"),
        tools=[Tool(spec, lambda arguments, context: "Paid.")],
    )
    assert right == ("Paid.", False)
    assert wrong == (
        "The arguments for pay are wrong: price: 0.005 is not a multiple of 0.01",
        True,
    )


def test_only_true_approves():
    pay = tool(name="pay", approval=True)(lambda: "Paid.")
    [(result, failed)] = executions(
        tool_call("pay"), tools=[pay], approver=lambda name, arguments: Approval("no")
    )
    assert failed and "did not allow" in result
