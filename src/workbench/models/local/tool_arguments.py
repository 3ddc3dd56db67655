"""A tool's arguments, written under a grammar that is made of its schema."""

from __future__ import annotations

import json
from dataclasses import replace

from workbench.core.chat import ToolSpec
from workbench.core.jsondata import JsonObject
from workbench.core.text import one_line
from workbench.core.tokens import estimate_tokens
from workbench.models.local.inference import ContinuedText, continuation, few_shot, prepare
from workbench.models.local.questions import Reading, grounded
from workbench.models.local.runtime import Runtime

_SPARE_TOKENS = 96
_INSTRUCTION = (
    "Fill in the tool's arguments from the request. Leave out optional ones it does not mention."
)


def _example(tool: str, parameters: str, request: str, arguments: JsonObject) -> tuple[str, str]:
    return _task(tool, parameters, request), json.dumps(arguments)


def _task(tool: str, parameters: str, request: str) -> str:
    return f"Tool: {tool}\nParameters: {parameters}\nRequest: {request}\nArguments:"


_EXAMPLES = (
    _example(
        "weather - Get the weather forecast.",
        "city (City name, optional)",
        "Will it rain in Oslo? And in Bergen?",
        {"city": "Bergen"},
    ),
    _example(
        "add_cell - Add a formula to the sheet.",
        "formula (A formula, such as 1 + 2)",
        "Three friends share 96 sweets. How many does each get?",
        {"formula": "96 / 3"},
    ),
    _example(
        "list_files - List the files in a folder.",
        "folder (Folder path, optional)",
        "Which files are there?",
        {},
    ),
    _example(
        "translate - Translate a text.",
        "text (The text); language (Target language)",
        "How do you say 'see you next week' in German?",
        {"text": "see you next week", "language": "German"},
    ),
    _example(
        "move_money - Move money between accounts.",
        "amount (number); source (Account to take from); target (Account to pay into)",
        "Top up savings with 250 from checking.",
        {"amount": 250, "source": "checking", "target": "savings"},
    ),
)


async def fill_arguments(runtime: Runtime, tool: ToolSpec, reading: Reading) -> ContinuedText:
    """Return JSON that fits the tool's schema, unless it was cut off."""
    required = tool.parameters.get("required", ())
    parameters = "; ".join(
        f"{name} ({_meaning(schema)}{'' if name in required else ', optional'})"
        for name, schema in tool.parameters.get("properties", {}).items()
    )
    task = _task(f"{tool.name} - {one_line(tool.description, 400)}", parameters, reading.question)
    await prepare(runtime, few_shot(_INSTRUCTION, _EXAMPLES, ""))
    filled = await continuation(
        runtime,
        "arguments",
        few_shot(_INSTRUCTION, _EXAMPLES, task),
        json_schema={"additionalProperties": False, **tool.parameters},
        n_predict=_SPARE_TOKENS + 2 * estimate_tokens(reading.question),
    )
    try:
        arguments = grounded(tool, dict(json.loads(filled.text)), reading)
    except (ValueError, TypeError):
        return filled  # the tool loop reports broken arguments
    return replace(filled, text=json.dumps(arguments, ensure_ascii=False))


def _meaning(schema: JsonObject | bool) -> str:
    if not isinstance(schema, dict):
        return "anything"
    return one_line(str(schema.get("description") or schema.get("type", "value")), 200)
