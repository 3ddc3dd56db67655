"""Tool calls that a model writes as text, on a server that has no parser for them."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from contextlib import suppress

from workbench.core.chat import ChatSink, ToolSpec
from workbench.core.json_fields import as_object, as_text, whole_characters
from workbench.core.jsondata import Json, refuse_constant
from workbench.core.messages import ToolCall
from workbench.protocols.tool_calls import MAX_CALLS, new_call_id

_OPENING = "<tool_call>"
_DECODER = json.JSONDecoder(strict=False, parse_constant=refuse_constant)
_BEGINS = re.compile(r"\s*<tool_call>\s*")
_ENDS = re.compile(r"\s*(?:</tool_call>\s*|\Z)")  # some servers stop at the closing tag
_FUNCTION = re.compile(r"<function=([^<>\n]+)>\s*")
_PARAMETER = re.compile(r"<parameter=([^<>\n]+)>\n?(.*?)\n?</parameter>\s*", re.S)


class CallHolder:
    """A sink that holds text back for as long as the whole of it may turn out to be a call."""

    def __init__(self, sink: ChatSink, *, may_be_call: bool) -> None:
        self.has_shown = False
        self._sink = sink
        self._held: list[str] | None = [] if may_be_call else None
        self._start = ""

    def text(self, piece: str) -> None:
        if self._held is None:
            self.has_shown = True
            self._sink.text(piece)
            return
        self._held.append(piece)
        self._start = (self._start + piece).lstrip()[: len(_OPENING)]
        if not _OPENING.startswith(self._start):
            self.release()

    def reasoning(self, piece: str) -> None:
        self.has_shown = True
        self._sink.reasoning(piece)

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    def release(self) -> None:
        held, self._held = self._held, None
        if held:
            self.text("".join(held))


def written_calls(text: str, tools: Sequence[ToolSpec]) -> tuple[ToolCall, ...]:
    """Return the calls, if `text` is nothing but calls of these tools."""
    offered = {tool.name: tool for tool in tools}
    calls: list[ToolCall] = []
    position = 0
    while position < len(text):
        if not (begun := _BEGINS.match(text, position)) or len(calls) == MAX_CALLS:
            return ()
        try:
            name, arguments, position = _read_call(text, begun.end(), offered)
        except (ValueError, RecursionError):
            return ()
        if name not in offered or not (ended := _ENDS.match(text, position)):
            return ()
        if type(arguments) is not str:
            arguments = json.dumps({} if arguments is None else arguments, ensure_ascii=False)
        calls.append(ToolCall(new_call_id(), name, whole_characters(arguments)))
        position = ended.end()
    return tuple(calls)


def _read_call(text: str, position: int, offered: dict[str, ToolSpec]) -> tuple[str, Json, int]:
    """Read JSON, as SmolLM3, Hermes and Qwen write it, or the tags of Qwen3-Coder."""
    if not (function := _FUNCTION.match(text, position)):
        value, end = _DECODER.raw_decode(text, position)
        call = as_object(value)
        if call.keys() - {"name", "arguments", "parameters", "id", "type"}:
            raise ValueError("its arguments may be under a key that would be lost")
        return as_text(call.get("name")), call.get("arguments", call.get("parameters")), end
    name, position = function[1], function.end()
    schemas = as_object(offered[name].parameters.get("properties")) if name in offered else {}
    arguments = {}
    while parameter := _PARAMETER.match(text, position):
        arguments[parameter[1]] = _typed(parameter[2], schemas.get(parameter[1]))
        position = parameter.end()
    if not text.startswith("</function>", position):
        raise ValueError("the function is not closed")
    return name, arguments, position + len("</function>")


def _typed(text: str, schema: Json) -> Json:
    """Between tags a string has no quotes, so only the schema tells `7` from `"7"`."""
    fields = as_object(schema)
    kinds = (as_object(option).get("type") for option in (fields, *fields.get("anyOf", ())))
    if not any("string" in str(kind) for kind in kinds):
        with suppress(ValueError):
            return _DECODER.decode(text.lower() if text in ("True", "False") else text)
    return text
