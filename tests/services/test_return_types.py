"""How each return type is asked for and read."""

import json
from dataclasses import dataclass, field
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from typing import Literal, Protocol, TypedDict, TypeVar

import pytest
from pydantic import BaseModel

from tests.support import server as mock
from tests.support.services import lines, scripted
from workbench import AiMessage, ChatMemory, OutputError, Result, ai_service, chat_model
from workbench.rag import Source
from workbench.testing import tool_call

T_co = TypeVar("T_co", covariant=True)


class Asking(Protocol[T_co]):
    def ask(self, question: str) -> T_co: ...


class Mood(Enum):
    HAPPY = "glad"
    SAD = "blue"


@dataclass
class Pet:
    name: str
    born: date | None = None
    tags: list[str] = field(default_factory=list)


class Bill(BaseModel):
    total: Decimal
    mood: Mood


class Point(TypedDict):
    x: int


def read(kind, text):
    return scripted(text, interface=Asking[kind], max_output_retries=0)[0].ask("?")


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (str, " as it is. ", " as it is. "),
        (AiMessage, "Hi", AiMessage("Hi")),
        (None, "Hi", None),
        (bool, "TRUE.", True),
        (bool, '{"value": false}', False),
        (int, "42.", 42),
        (int, '{"VALUE": -7}', -7),
        (float, "2.5.", 2.5),
        (Decimal, "0.10000000000000000001", Decimal("0.10000000000000000001")),
        (Decimal, '{"value": 19.990000000000000001}', Decimal("19.990000000000000001")),
        (date, "1968-07-04.", date(1968, 7, 4)),
        (time, '{"value": "23:45:00"}', time(23, 45)),
        (datetime, "1968-07-04T23:45:00", datetime(1968, 7, 4, 23, 45)),
        (Mood, "happy.", Mood.HAPPY),
        (Mood, "BLUE", Mood.SAD),
        (Mood, '{"value": "Sad"}', Mood.SAD),
        (Literal["low", "high"], "High.", "high"),
        (list[int], "[1, 2]", [1, 2]),
        (list[str], '{"values": ["a", "b"]}', ["a", "b"]),
        (list[str], "a\r\n\r\nb", ["a", "b"]),
        (list[str], "Here:\n- a\n* b\n3. c", ["a", "b", "c"]),
        (set[Mood], "1) happy\n2) sad\n3) glad", {Mood.HAPPY, Mood.SAD}),
        (list[Pet], '[{"name": "Rex"}]', [Pet("Rex")]),
        (Pet, '{"name": "Rex", "born": "2020-01-02"}', Pet("Rex", date(2020, 1, 2))),
        (Pet, 'Sure:\n```json\n{"name": "Rex"}\n```\nAnything else?', Pet("Rex")),
        (Pet, 'Not {"nick": "Tom"} but {"name": "Rex"} [1].', Pet("Rex")),
        (Pet, '```json\n{"name": "a ``` b `c`"}\n```', Pet("a ``` b `c`")),
        (Pet, '{"name": "Rex", "tags": null}', Pet("Rex")),
        (Bill, '{"total": 0.1, "mood": "happy"}', Bill(total=Decimal("0.1"), mood=Mood.HAPPY)),
        (Point, '{"x": 1}', {"x": 1}),
        (dict[str, int], '{"a": 1}', {"a": 1}),
        (Pet | Point, '{"x": 1}', {"x": 1}),
        (Pet | None, "null", None),
        (int | None, '{"value": null}', None),
    ],
)
def test_an_answer_is_read_as_the_return_type(kind, text, value):
    found = read(kind, text)
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("kind", "text", "reason"),
    [
        (int, "42.5", "integer|whole"),
        (int, "", "empty"),
        (bool, "maybe", "true|boolean"),
        (date, "the fourth of July", "date"),
        (Mood, "angry", "glad|HAPPY"),
        (Pet, '{"born": null}', "name"),
        (Pet, '{"name": "Rex", "tags": [{"name": "Tom"}', "broken or cut off"),
        (Pet, "No idea.", "no JSON"),
    ],
)
def test_an_answer_that_does_not_fit_raises_with_its_text(kind, text, reason):
    with pytest.raises(OutputError, match=reason) as raised:
        read(kind, text)
    assert (raised.value.text, raised.value.invocation.status) == (text, "failed")


def test_an_unparsable_answer_is_reprompted_with_the_reason_and_not_remembered():
    memory = ChatMemory()
    service, model = scripted("{}", '{"name": "Rex"}', interface=Asking[Pet], memory=memory)
    assert service.ask("Who?") == Pet("Rex")
    *_, rejected, reason = lines(model.requests[1])
    assert rejected == "assistant: {}" and "name" in reason
    assert lines(memory.messages) == ["user: Who?", 'assistant: {"name": "Rex"}']


def test_a_schema_is_asked_for_else_json_mode_else_only_instructions():
    def refuse(request):
        if wanted := request.get("response_format"):
            return mock.error(400, f"response_format {wanted['type']} is not supported")
        return None

    with mock.serve(mock.says('{"name": "Rex"}'), refuse=refuse) as server:
        service = ai_service(Asking[Pet], model=chat_model("m", base_url=server.url))
        assert service.ask("Who?") == Pet("Rex")
    formats = [request.get("response_format", {}).get("type") for request in server.requests]
    assert list(dict.fromkeys(formats)) == ["json_schema", "json_object", None]
    assert "born" in server.requests[0]["response_format"]["json_schema"]["schema"]["properties"]
    assert "born" in json.dumps(server.requests[-1]["messages"])


def test_a_result_adds_usage_sources_tool_executions_and_the_finish_reason():
    def age() -> int:
        return 3

    with mock.serve(mock.calls("age", usage=(10, 2)), mock.says("3", usage=(15, 1))) as server:
        model = chat_model("m", base_url=server.url)
        options = {"tools": [age], "retriever": lambda query: [Source("Rex is young.")]}
        result = ai_service(Asking[Result[int]], model=model, **options).ask("Age?")
    assert (result.output, result.text, result.finish_reason) == (3, "3", "stop")
    assert (result.usage.input_tokens, result.usage.output_tokens) == (25, 3)
    assert [source.text for source in result.sources] == ["Rex is young."]
    assert [(done.name, done.result) for done in result.tool_executions] == [("age", "3")]


def test_a_result_holds_none_for_a_method_without_a_value():
    service, _ = scripted(tool_call("x"), "Done.", interface=Asking[Result[None]])
    result = service.ask("?")
    assert (result.output, result.text) == (None, "Done.")
