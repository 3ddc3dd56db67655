"""Asking a chat model for its view of some data, as a JSON object with known fields."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress

from workbench.core.chat import ChatRequest, ChatSettings, ResponseFormat
from workbench.core.errors import OutputError
from workbench.core.jsondata import JsonObject
from workbench.core.messages import SystemMessage, UserMessage
from workbench.core.parsing.json_search import decode
from workbench.core.text import one_line
from workbench.models.calls import call_chat
from workbench.models.protocols import ChatModel

_TYPES = {"string": str, "boolean": bool}


async def review(
    model: ChatModel, purpose: str, task: str, data: Mapping[str, object] | str, fields: JsonObject
) -> JsonObject:
    """Return the answer, which has all `fields`. One that does not is an error, never a pass."""
    schema = {
        "type": "object",
        "properties": fields,
        "required": list(fields),
        "additionalProperties": False,
    }
    shown = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    request = ChatRequest(
        (SystemMessage(task), UserMessage(shown)),
        settings=ChatSettings(temperature=0),
        response_format=ResponseFormat(schema, purpose),
    )
    text = (await call_chat(model, request, purpose=purpose)).message.text
    with suppress(ValueError, RecursionError):
        answer: JsonObject = decode(text[text.index("{") : text.rindex("}") + 1])
        if all(type(answer.get(name)) is _TYPES[kind["type"]] for name, kind in fields.items()):
            return answer
    raise OutputError(
        f"The {purpose} did not answer with JSON of {' and '.join(fields)}: {one_line(text, 200)}",
        text=text,
    )
