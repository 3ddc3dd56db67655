"""What the json_schema guardrail takes for a number or a format."""

import json

import pytest

from tests.support.services import scripted
from workbench import (
    DeclarationError,
    ExecutionSettings,
    GuardrailError,
    Kernel,
    Prompt,
    ResponseFormat,
)
from workbench.guardrails import json_schema
from workbench.testing import ScriptedModel

CENTS = {"multipleOf": 0.01}
NESTED = {"$schema": "http://json-schema.org/draft-07/schema#", "items": {"$ref": "#"}, **CENTS}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (CENTS, 19.99, 19.991),
        (CENTS, 10**30, 1e-7),
        (NESTED, [19.99], [0.005]),
        ({"format": "date"}, "2024-02-29", "banana"),
        ({"format": "date"}, 3, "2023-02-29"),
        ({"format": "date-time"}, "2016-12-31T23:59:60Z", "2024-01-01T25:00:00Z"),
        ({"format": "time"}, "12:30:00.5+02:00", "noon"),
        ({"format": "duration"}, "P1DT2H", "PT"),
        ({"format": "email"}, "ada@example.com", "ask @ada"),
        ({"format": "hostname"}, "example.com", "a b"),
        ({"format": "uri"}, "https://example.com/a%20b?c#d", "banana"),
        ({"format": "uuid"}, "123e4567-e89b-12d3-a456-426614174000", "banana"),
    ],
)
def test_values_are_held_to_the_schema_as_they_are_written(schema, good, bad):
    options = {"output_guardrails": [json_schema(schema)], "max_output_retries": 0}
    service, _ = scripted(json.dumps(good), json.dumps(bad), **options)
    assert json.loads(service.say("?")) == good
    with pytest.raises(GuardrailError):
        service.say("?")


def test_a_reference_to_nothing_is_named():
    wanted = ResponseFormat({"properties": {"n": {"$ref": "#/$defs/missing"}}})
    kernel = Kernel(ScriptedModel('{"n": 1}'))
    with pytest.raises(DeclarationError, match="defs/missing"):
        kernel.invoke_sync(Prompt.of("Count"), settings=ExecutionSettings(response_format=wanted))
