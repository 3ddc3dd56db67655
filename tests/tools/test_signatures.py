import enum
import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal, Protocol

import pytest
from pydantic import BaseModel, ConfigDict, Field

from workbench import (
    AiMessage,
    ArgumentError,
    DeclarationError,
    Kernel,
    Result,
    Tool,
    ToolCall,
    ToolSpec,
    ai_service,
    tool,
)
from workbench.agents import agent, sequence
from workbench.testing import ScriptedModel


class Desk(Protocol):
    def answer(self, question: str) -> Result[str]: ...


class Speed(enum.Enum):
    SLOW = enum.auto()
    FAST = enum.auto()


@dataclass
class Place:
    town: Annotated[str, "Without the country"]
    floors: list[int] | None = None


class Stay(BaseModel):
    model_config = ConfigDict(strict=True)
    first_day: date = Field(alias="from")


def call(function, arguments):
    """Return the tool's schema and its execution. `arguments` may be the model's own text."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    name = function.name if isinstance(function, Tool) else function.__name__
    model = ScriptedModel(AiMessage(tool_calls=(ToolCall("call00001", name, text),)), "Done.")
    result = ai_service(Desk, model=model, tools=[function]).answer("Go")
    return model.requests[0].tools[0].parameters, result.tool_executions[0]


def taking(annotation, written):
    got = []

    def take(value):
        got.append(value)

    take.__annotations__["value"] = annotation
    schema, execution = call(take, f'{{"value": {written}}}')
    return schema["properties"]["value"], got[0] if got else execution


@pytest.mark.parametrize(
    ("annotation", "written", "expected"),
    [
        (Speed, '"FAST"', Speed.FAST),
        (Speed, '"fast"', Speed.FAST),
        (Speed, "2", Speed.FAST),
        (list[Speed], '["SLOW"]', [Speed.SLOW]),
        (Collection[int], "[1, 2]", [1, 2]),
        (Iterable[int], "[1, 2]", [1, 2]),
        (Decimal, "12345678901234567.890", Decimal("12345678901234567.890")),
        (Decimal, '"0.10"', Decimal("0.10")),
        (dict[str, Decimal], '{"a": 1.10}', {"a": Decimal("1.10")}),
        (list[Decimal], '"[0.1000000000000000001]"', [Decimal("0.1000000000000000001")]),
        (float, "1.50", 1.5),
        (int, "9007199254740993.0", 9007199254740993),
        (list[str], r'"[\"glass\"]"', ["glass"]),
        (Place, r'"{\"town\": \"Tartu\"}"', Place("Tartu")),
        (Place, '{"town": "[1]", "floors": "[1]"}', Place("[1]", [1])),
        (list[Place] | None, r'["{\"town\": \"Tartu\"}"]', [Place("Tartu")]),
        (Literal[1, 2, 3], '"2"', 2),
        (int | None, '"null"', None),
        (str, '"[1]"', "[1]"),
        (str | None, '"null"', "null"),
        (str | list[int], '"[1]"', "[1]"),
        (Stay, '{"from": "2026-03-01"}', Stay(**{"from": date(2026, 3, 1)})),
    ],
)
def test_an_argument_arrives_as_the_value_that_was_meant(annotation, written, expected):
    assert repr(taking(annotation, written)[1]) == repr(expected)


@pytest.mark.parametrize(
    ("annotation", "written"),
    [
        (int, "true"),
        (int, "2.5"),
        (float, '"NaN"'),
        (date, "86400"),
        (list[int], '"1, 2"'),
        (Iterable[int], '["a"]'),
        (Annotated[int, Field(ge=1)], "0"),
        (Speed, '"MEDIUM"'),
    ],
)
def test_an_argument_with_no_such_meaning_is_refused(annotation, written):
    execution = taking(annotation, written)[1]
    assert execution.failed
    assert "value" in execution.result


def test_the_model_sees_names_and_descriptions():
    def ship(
        to: Place, speed: Speed = Speed.SLOW, note: Annotated[str, "For the driver"] | None = None
    ): ...

    shown = call(ship, {})[0]["properties"]
    assert (shown["speed"]["enum"], shown["speed"]["default"]) == (["SLOW", "FAST"], "SLOW")
    assert shown["to"]["properties"]["town"]["description"] == "Without the country"
    assert shown["note"]["description"] == "For the driver"


@tool
def book(
    hotel: str = Field(description="The hotel's name"),
    nights: int = Field(2, ge=1, description="How long"),
    first: str = Field("today", alias="from"),
    extras: list[str] = Field(default_factory=list),  # noqa: B008
    *,
    beds: Annotated[int, Field(default=1)],
) -> str:
    return f"{hotel} {nights} {first} {extras} {beds}"


def test_a_field_gives_a_tool_its_default_alias_and_constraints():
    schema, execution = call(book, {"hotel": "Heron", "from": "Friday", "nights": None})
    assert execution.result == "Heron 2 Friday [] 1"
    assert schema["required"] == ["hotel"]
    nights = {"type": "integer", "default": 2, "minimum": 1, "description": "How long"}
    assert schema["properties"]["nights"] == nights
    assert call(book, {"hotel": "Heron", "nights": 0})[1].failed
    assert call(book, {})[1].failed


def test_a_field_means_the_same_in_the_kernel_and_in_an_agent():
    kernel = Kernel()
    kernel.add_plugin(book, "hotels")
    given = {"hotel": "Heron", "from": "Friday"}
    assert kernel.invoke_sync("hotels.book", given).output == "Heron 2 Friday [] 1"
    assert sequence(book)(**given) == "Heron 2 Friday [] 1"
    with pytest.raises(ArgumentError, match="nights"):
        agent(book)(hotel="Heron", nights=0)
    with pytest.raises(ArgumentError, match="needs 'hotel'"):
        agent(book)()


def test_a_field_is_refused_as_the_default_of_a_service():
    class Writer(Protocol):
        def write(self, topic: str = Field("rain")) -> str: ...

    with pytest.raises(DeclarationError, match="plain default"):
        ai_service(Writer, model=ScriptedModel())


def test_a_tool_with_its_own_schema_gets_unquoted_values_too():
    properties = {"ids": {"$ref": "#/$defs/ids"}, "code": {"type": "string"}}
    ids = {"type": "array", "items": {"type": "integer"}}
    schema = {"type": "object", "properties": properties, "$defs": {"ids": ids}}
    echo = Tool(ToolSpec("echo", "", schema), lambda arguments, context: arguments)
    written = json.dumps(json.dumps({"ids": '["1", 2]', "code": "7"}))
    assert call(echo, written)[1].result == '{"ids": [1, 2], "code": "7"}'
