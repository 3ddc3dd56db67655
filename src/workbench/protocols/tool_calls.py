"""Tool calls put together from streamed fragments, whose ids and indexes cannot be trusted."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field

from workbench.core.chat import ChatRequest
from workbench.core.json_fields import as_count, as_object, as_text, storable, whole_characters
from workbench.core.jsondata import Json, JsonObject
from workbench.core.messages import AiMessage, Message, ToolCall
from workbench.protocols.failures import AttemptError

MAX_CALLS = 1000
_DECODER = json.JSONDecoder(parse_constant=int)  # `int` refuses NaN, as servers do
_OWN_FIELDS = frozenset({"index", "id", "type", "function", "name", "arguments", "custom"})


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    opaque: JsonObject = field(default_factory=dict)
    was_named_again: bool = False
    """Whether the name came again after the last piece, as it does when another call begins."""

    @property
    def arguments(self) -> str:
        """The pieces joined, or the first other reading of them that is a JSON object."""
        joined = "".join(self.pieces)
        if len(self.pieces) < 2 or is_json_object(joined):
            return joined
        filled = [piece for piece in self.pieces if piece.strip() != "{}"] or ["{}"]
        *earlier, last = filled
        repeats = last.startswith("".join(earlier)) or all(map(last.startswith, earlier))
        readings = ["".join(filled), last if repeats else ""]
        return next(filter(is_json_object, readings), joined)

    @property
    def is_whole(self) -> bool:
        ends = bool(self.pieces) and self.pieces[-1].rstrip().endswith("}")
        return ends and is_json_object(self.arguments)


class ToolCalls:
    """The calls of one answer."""

    def __init__(self, request: ChatRequest) -> None:
        self._request = request
        self._calls: list[_Call] = []
        self._by_index: dict[int, _Call] = {}
        self._by_id: dict[str, _Call] = {}

    def __bool__(self) -> bool:
        return bool(self._calls)

    def add(self, fragment: JsonObject, *, whole: bool = False) -> None:
        """Take a fragment in the form of Chat Completions. A `whole` one is a call by itself."""
        function = as_object(fragment.get("function")) or fragment
        # Snowflake also sends the kind of call that is not meant, with its fields left blank.
        if custom := any(as_object(fragment.get("custom")).values()) and fragment["custom"]:
            function = {"name": custom.get("name"), "arguments": custom.get("input")}
        index, raw_id = as_count(fragment.get("index")), fragment.get("id")
        id = str(raw_id) if type(raw_id) is int else as_text(raw_id).strip()
        name, piece = as_text(function.get("name")), _as_piece(function.get("arguments"))
        call = None if whole else self._continued(index, id, name, piece)
        if call is None or self._begins_another(call, index, id, name, piece):
            call = self._begin(call.name if call else "", name)
        elif name:
            self._extend_name(call, name)
        if index is not None:
            self._by_index[index] = call
        if id:
            call.id = call.id or id
            self._by_id[id] = call
        if piece:
            call.pieces.append(piece)
            call.was_named_again = False
        call.opaque.update(_other_fields(fragment), **({"custom": True} if custom else {}))
        if function is not fragment and (others := _other_fields(function)):
            call.opaque.setdefault("function", {}).update(others)

    def finish(self) -> tuple[ToolCall, ...]:
        """Return the calls, each with an id that no other call of the conversation has."""
        if not self._calls:
            return ()
        taken = call_ids_in(self._request.messages) | {""}
        calls = []
        for call in self._calls:
            if call.name or call.pieces:
                id = new_call_id() if call.id in taken else call.id
                taken.add(id)
                name, arguments = self._plain_name(call.name), _plain_arguments(call.arguments)
                if call.opaque.get("custom"):  # any text is right, so none is mended
                    arguments = whole_characters("".join(call.pieces))
                calls.append(ToolCall(whole_characters(id), name, arguments, storable(call.opaque)))
        return tuple(calls)

    def _begin(self, previous_name: str, name: str) -> _Call:
        check_call_count(len(self._calls) + 1)
        self._calls.append(call := _Call(name=name or previous_name))
        return call

    def _continued(self, index: int | None, id: str, name: str, piece: str) -> _Call | None:
        """Return the call that a fragment seems to belong to."""
        if not self._calls:
            return None
        opens = not piece or piece.lstrip().startswith("{")
        if index is not None and index not in self._by_index:
            # A new index is a new call, unless the server counts fragments rather than calls.
            call = self._by_id.get(id) if id else self._calls[-1]
            if call is None or call.is_whole or (opens and (name or call.pieces)):
                return None
            return call
        call = self._calls[-1] if index is None else self._by_index[index]
        if not id or id == call.id:
            return call
        if id in self._by_id:
            return self._by_id[id]
        # A new id is a new call, unless it came late or the server makes one for each fragment.
        if not call.id and not (call.name and call.is_whole):
            return call
        is_head = (name or call.is_whole) and opens
        return None if is_head else call

    def _begins_another(
        self, call: _Call, index: int | None, id: str, name: str, piece: str
    ) -> bool:
        """Tell calls apart that share their index and id, or have none."""
        if name and call.name and name != call.name:
            if self._is_offered_prefix(call.name + name):
                return False
            if name.startswith(call.name) and not call.pieces:
                return False
            return bool(call.pieces) or self._is_offered(call.name)
        if not (name or call.was_named_again) or not piece.lstrip().startswith("{"):
            return False
        if not call.is_whole or (arguments := call.arguments).strip() == "{}":
            return False
        is_repeat = piece == arguments and (index is not None or bool(id))
        return not is_repeat and piece.strip() != "{}"

    def _extend_name(self, call: _Call, name: str) -> None:
        joined = call.name + name
        if name == call.name and (self._is_offered(name) or not self._is_offered_prefix(joined)):
            call.was_named_again = True
        elif name.startswith(call.name) and not self._is_offered_prefix(joined):
            call.name = name
        else:
            call.name = joined

    def _plain_name(self, name: str) -> str:
        """Take off what leaks from some chat templates, as in `functions.add<|channel|>`."""
        bare = name.partition("<|")[0].strip().removeprefix("functions.")
        return bare if self._is_offered(bare) else whole_characters(name)

    def _is_offered(self, name: str) -> bool:
        return any(tool.name == name for tool in self._request.tools)

    def _is_offered_prefix(self, name: str) -> bool:
        return any(tool.name.startswith(name) for tool in self._request.tools)


def new_call_id() -> str:
    """Nine letters or digits suit every server."""
    return os.urandom(5).hex()[:9]


def call_ids_in(messages: Iterable[Message]) -> set[str]:
    return {call.id for m in messages if type(m) is AiMessage for call in m.tool_calls}


def check_call_count(count: int) -> None:
    if count > MAX_CALLS:
        message = f"The answer has more than the limit of {MAX_CALLS} tool calls."
        raise AttemptError(message, code="reply_too_long")


def is_json_object(text: str) -> bool:
    return type(_parsed(text)) is dict


def _parsed(text: str) -> Json:
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError):
        return None


def _as_piece(arguments: Json) -> str:
    if arguments is None or type(arguments) is str:
        return arguments or ""
    return json.dumps(arguments, ensure_ascii=False)


def _plain_arguments(text: str) -> str:
    if text.strip() in ("", "null"):
        return "{}"
    if text.startswith('"') and is_json_object(inner := as_text(_parsed(text))):  # encoded twice
        text = inner
    return whole_characters(text)


def _other_fields(fields: JsonObject) -> JsonObject:
    return {name: value for name, value in fields.items() if name not in _OWN_FIELDS and value}
