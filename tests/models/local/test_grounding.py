import pytest

from workbench.core.chat import ToolSpec
from workbench.core.messages import AiMessage, ToolCall, ToolMessage, UserMessage
from workbench.models.local.questions import Reading, could_serve, grounded, read

PROPERTIES = {"city": {"type": "string"}, "days": {"type": "integer"}}
FORECAST = ToolSpec("forecast", "", {"properties": PROPERTIES, "required": ["days"]})
CALL = ToolCall("1", "forecast", '{"city": "Oslo", "days": 3}')
TURN = (UserMessage("?"), AiMessage(tool_calls=(CALL,)), ToolMessage("1", "forecast", "391"))


@pytest.mark.parametrize(
    ("question", "meant"),
    [
        ("Now divide that by 2.", Reading("Now divide 391 by 2.")),
        ("Double it!", Reading("Double 391!")),
        ("What time is it in Rome?", Reading("What time is it in Rome?")),
        ("Is that a prime?", Reading("Is that a prime?")),
        ("And in Cairo?", Reading("And in Cairo?", CALL)),
        ("How about you?", Reading("How about you?")),
        ("And who wrote Emma?", Reading("And who wrote Emma?")),
    ],
)
def test_a_question_is_read_with_the_turn_before(question, meant):
    assert read(question, TURN) == meant
    assert read(question, (*TURN, UserMessage("Hi"), AiMessage("Hello"))) == Reading(question)


def test_made_up_arguments_are_dropped_or_taken_from_the_repeated_call():
    assert grounded(FORECAST, {"city": "Paris", "days": 2}, Reading("Next two days?")) == {
        "days": 2
    }
    again = Reading("And in Cairo?", CALL)
    assert grounded(FORECAST, {"city": "Cairo", "days": 1}, again) == {"city": "Cairo", "days": 3}


def test_a_tool_that_needs_a_number_needs_one_in_the_question():
    assert could_serve(FORECAST, "The next 3 days")
    assert could_serve(FORECAST, "The next fourteen days")
    assert not could_serve(FORECAST, "Tell me a joke")
