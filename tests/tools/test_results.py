import enum
import io
import json
import sqlite3
from collections import deque, namedtuple
from dataclasses import dataclass, replace
from decimal import Decimal
from types import MappingProxyType, SimpleNamespace
from typing import Protocol

import httpx2
import numpy as np
import pytest
from pydantic import BaseModel, Field, SecretStr

from workbench import (
    Attachment,
    ChatMemory,
    FunctionInvoked,
    Hooks,
    Kernel,
    ModelError,
    Prompt,
    Result,
    ai_service,
    replay,
    tool,
)
from workbench.testing import ScriptedModel, tool_call
from workbench.traces.file import Trace, from_document, to_document

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


class Desk(Protocol):
    def answer(self, question: str) -> Result[str]: ...


class Status(enum.Enum):
    SHIPPED = enum.auto()


class Order:
    def __init__(self):
        self.id, self.status, self._card = "A-100", Status.SHIPPED, "4111"


class Money:
    def __str__(self):
        return "12 euros"


class Slotted:
    __slots__ = ("seat", "unset")

    def __init__(self):
        self.seat = 4


@dataclass
class Parcel:
    order: object
    price: Decimal = Decimal("1.10")


class Account(BaseModel):
    status: Status = Status.SHIPPED
    password: SecretStr = SecretStr("hunter2")
    internal: int = Field(1, exclude=True)
    photo: Attachment | None = None


ORDER = {"id": "A-100", "status": "SHIPPED"}


def rows():
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    return database.execute("SELECT 1 AS seat")


def circle():
    order = Order()
    order.same = order
    return order


async def pieces():
    yield 1
    yield 2


def told(function):
    """Return the message that the model got for a call of `function`."""
    model = ScriptedModel(tool_call("find"), "Done.")
    find = tool(name="find")(function)
    ai_service(Desk, model=model, tools=[find]).answer("Go")
    return model.requests[-1].messages[-1]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda: Order(), ORDER),
        (lambda: [Parcel(Order())], [{"order": ORDER, "price": "1.10"}]),
        (lambda: Money(), "12 euros"),
        (lambda: Slotted(), {"seat": 4}),
        (lambda: SimpleNamespace(seat=4), {"seat": 4}),
        (lambda: Status.SHIPPED, "SHIPPED"),
        (lambda: Decimal("1.10"), "1.10"),
        (lambda: Account(), {"status": "SHIPPED", "password": "**********", "photo": None}),
        (lambda: namedtuple("Seat", "row number")(1, 2), {"row": 1, "number": 2}),
        (lambda: (number for number in range(2)), [0, 1]),
        (pieces, [1, 2]),
        (
            lambda: {"a": range(2), "b": {1: 2}.keys(), "c": deque([3])},
            {"a": [0, 1], "b": [1], "c": [3]},
        ),
        (lambda: MappingProxyType({Status.SHIPPED: 1, (1, 2): 3}), {"SHIPPED": 1, "[1, 2]": 3}),
        (rows, [{"seat": 1}]),
        (lambda: np.arange(2000), list(range(2000))),
        (lambda: {"mean": np.float32(0.5)}, {"mean": 0.5}),
        (lambda: "é".encode(), "é"),
        (lambda: io.StringIO("a\nb"), "a\nb"),
        (lambda: Attachment("text/csv", b"a,b"), "a,b"),
        (
            lambda: httpx2.Response(404, text="Gone", headers={"set-cookie": "a=1"}),
            {"status": 404, "body": "Gone"},
        ),
        (lambda: ai_service(Desk, model=ScriptedModel("Inner")).answer("Hi"), "Inner"),
        (circle, {**ORDER, "same": "<the Order that holds this>"}),
    ],
)
def test_the_model_gets_what_a_person_would_expect(function, expected):
    message = told(function)
    assert message.text == (expected if isinstance(expected, str) else json.dumps(expected))
    assert not message.failed


@pytest.mark.parametrize(
    ("function", "said"),
    [(lambda: object(), "The tool ran, but"), (lambda: iter(int, 1), "more than 1,000,000 items")],
)
def test_what_cannot_be_read_is_an_error(function, said):
    message = told(function)
    assert message.failed
    assert said in message.text


@pytest.mark.parametrize(
    "returned",
    [PNG, ["Chart", Attachment("image/png", PNG)], Account(photo=Attachment("image/png", PNG))],
)
def test_an_image_goes_as_an_image(returned):
    message = told(lambda: returned)
    assert message.attachments == (Attachment("image/png", PNG),)
    assert "[attachment 1: image/png]" in message.text


def test_an_image_that_the_model_refuses_does_not_fail_later_turns():
    def text_only(request):
        if any(message.role == "tool" and message.attachments for message in request.messages):
            raise ModelError("It reads only text.")
        return "Fine."

    model = ScriptedModel(tool_call("chart"), text_only, text_only)
    desk = ai_service(Desk, model=model, tools=[chart], memory=ChatMemory(max_messages=20))
    with pytest.raises(ModelError):
        desk.answer("Draw it")
    assert desk.answer("Never mind").output == "Fine."


def test_a_template_gets_the_same():
    kernel = Kernel(ScriptedModel("Fine."))
    kernel.add_plugin(tool(name="order")(lambda: Order()), "shop")
    sent = kernel.invoke_sync(Prompt.of("{{shop.order}}")).invocation.user_message
    assert json.loads(sent.text) == ORDER


@tool
def order() -> str:
    return {}["A-999"]


@tool
def chart() -> bytes:
    return PNG


def recorded(**options):
    events = []
    model = ScriptedModel(tool_call("order"), tool_call("chart"), "Sorry.")
    desk = ai_service(Desk, model=model, tools=[order, chart], listeners=[events.append], **options)
    result = desk.answer("Where?")
    return desk, result, json.loads(json.dumps(to_document(Trace(tuple(events)))))


def test_an_error_has_its_type_for_the_model_and_its_place_in_the_trace():
    _, result, document = recorded()
    assert result.tool_executions[0].result == "KeyError: 'A-999'"
    (error,) = [event["error"] for event in document["events"] if "error" in event]
    place, line, _ = error["traceback"].splitlines()
    assert place.startswith("tests/tools/test_results.py:")
    assert line.strip() == 'return {}["A-999"]'


@pytest.mark.parametrize("options", [{}, {"on_tool_error": lambda error, call: f"No {error}"}])
def test_errors_and_images_replay_from_a_file(options):
    desk, result, document = recorded(**options)
    with replay(from_document(document, "trace")):
        assert desk.answer("Where?").tool_executions == result.tool_executions


def test_an_error_that_was_recorded_without_its_type_replays_as_it_was():
    desk, _, document = recorded()
    older = json.loads(json.dumps(document).replace("KeyError: 'A-999'", "'A-999'"))
    for event in older["events"]:
        event.get("error", {}).pop("traceback", None)
    with replay(from_document(older, "trace")):
        assert desk.answer("Where?").tool_executions[0].result == "'A-999'"


@pytest.mark.parametrize(
    ("change", "pictures"),
    [
        (lambda text: f"{text} Checked.", [PNG]),
        (lambda text: "Withheld.", []),
        (lambda text: PNG + b"blurred", [PNG + b"blurred"]),
    ],
    ids=["added to", "replaced by text", "replaced by a picture"],
)
def test_a_result_that_a_hook_changed_has_the_pictures_that_it_names(change, pictures):
    def photo() -> bytes:
        return PNG

    def edit(invoked):
        is_tool = invoked.function == "photo"
        return replace(invoked, result=change(invoked.result)) if is_tool else None

    hooks, model = Hooks(), ScriptedModel(tool_call("photo"), "Done.")
    hooks.add(FunctionInvoked, edit)
    ai_service(Desk, model=model, tools=[photo], hooks=hooks).answer("?")
    assert [item.data for item in model.requests[1].messages[-1].attachments] == pictures
