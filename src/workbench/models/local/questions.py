"""What a question itself says. A small model makes up whatever is missing, so this checks it."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from workbench.core.chat import ToolSpec
from workbench.core.jsondata import Json, JsonObject
from workbench.core.messages import AiMessage, Message, ToolCall, ToolMessage, UserMessage

_NUMBER = re.compile(
    r"\d|\b(half|dozen|zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve"
    r"|\w+teen|(twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|million)\b",
    re.IGNORECASE,
)
_HOW_TO = re.compile(r"\bhow (to|(do|can|should|would) (i|we|one))\b", re.IGNORECASE)
_ELLIPSIS = re.compile(
    r"\s*(and (in|for|at|on|to|from)|(and )?(what|how) about(?! you))(\s+\S+){1,3}\s*",
    re.IGNORECASE,
)
_BACK_REFERENCE = re.compile(
    r"\b(that|the result|(?<!is )it)\b"
    r"(?=\W*$| (by|to|from|in|into|times|plus|minus|divided)\b| [-+*/^])",
    re.IGNORECASE,
)


def turn_start(messages: Sequence[Message]) -> int | None:
    """Return the place of the user's latest question. A reprompt starts no turn."""
    starts = [n for n, m in enumerate(messages) if isinstance(m, UserMessage) and m.own_words]
    return starts[-1] if starts else None


def asks_for_instructions(question: str) -> bool:
    return bool(_HOW_TO.search(question))


def could_serve(tool: ToolSpec, question: str) -> bool:
    """A tool that needs a number is of no use to a question without one."""
    properties = tool.parameters.get("properties", {})
    needed = [properties.get(name) for name in tool.parameters.get("required", ())]
    kinds = [schema.get("type") for schema in needed if isinstance(schema, dict)]
    return not ("number" in kinds or "integer" in kinds) or bool(_NUMBER.search(question))


@dataclass(frozen=True)
class Reading:
    """What a question means, with its references to the turn before filled in."""

    question: str
    repeats: ToolCall | None = None
    """The call that a question such as "And in Cairo?" asks for again, with a change."""


def read(question: str, earlier: Sequence[Message]) -> Reading:
    last_turn = earlier[turn_start(earlier) or 0 :]
    calls = [call for m in last_turn if isinstance(m, AiMessage) for call in m.tool_calls]
    results = [m.text for m in last_turn if isinstance(m, ToolMessage) and not m.failed]
    if not (calls and results):
        return Reading(question)
    if re.fullmatch(r"-?\d+(\.\d+)?", results[-1]) and _BACK_REFERENCE.search(question):
        return Reading(_BACK_REFERENCE.sub(results[-1], question, count=1))
    return Reading(question, calls[-1] if _ELLIPSIS.fullmatch(question) else None)


def grounded(tool: ToolSpec, arguments: JsonObject, reading: Reading) -> JsonObject:
    """Replace the arguments that the question does not mention, or leave optional ones out."""
    required = tool.parameters.get("required", ())
    guessed = {name: value for name, value in arguments.items() if name in required}
    call = reading.repeats
    before = json.loads(call.arguments) if call and call.name == tool.name else {}
    said = {n: value for n, value in arguments.items() if _is_mentioned(n, value, reading.question)}
    return {**guessed, **before, **said}


def _is_mentioned(name: str, value: Json, question: str) -> bool:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return bool(_NUMBER.search(question))
    said = name if isinstance(value, bool) else str(value)
    return not _stems(said).isdisjoint(_stems(question))


def _stems(text: str) -> set[str]:
    return {word[:4] for word in re.findall(r"[^\W_]+", text.casefold())}
