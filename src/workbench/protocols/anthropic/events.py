"""A message and the stream of events that spells it, each made from the other."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from workbench.core.json_fields import as_count, as_list, as_object, as_objects, as_text
from workbench.core.jsondata import JsonObject, refuse_constant
from workbench.protocols.anthropic.blocks import text_of

_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use")
_PIECES = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
_ENDING = ("stop_reason", "stop_sequence", "stop_details", "container")
_INCOMPLETE = "incomplete_"


@dataclass
class _Block:
    fields: JsonObject
    pieces: dict[str, list[str]] = field(default_factory=dict)
    is_incomplete: bool = False

    def add(self, delta: JsonObject) -> None:
        kind = as_text(delta.get("type"))
        if key := _PIECES.get(kind):
            self.pieces.setdefault(key, []).append(as_text(delta.get(key)))
        elif kind == "citations_delta":
            known = as_list(self.fields.get("citations"))
            self.fields["citations"] = [*known, delta.get("citation")]
        else:  # a signature or a compaction's summary, which comes whole
            self.fields.update((key, value) for key, value in delta.items() if key != "type")

    def whole(self) -> JsonObject:
        block = dict(self.fields)
        for key, pieces in self.pieces.items():
            if key != "partial_json":
                block[key] = as_text(block.get(key)) + "".join(pieces)
            elif (written := "".join(pieces)).strip():
                block["input"] = written  # it stays text if it was cut off
                with suppress(ValueError, RecursionError):
                    block["input"] = json.loads(written, parse_constant=refuse_constant)
        return block


class MessageBuilder:
    """Folds events into the message that a request without `stream` would have got."""

    def __init__(self) -> None:
        self._message: JsonObject = {}
        self._blocks: list[_Block] = []
        self._by_index: dict[int | None, _Block] = {}

    def add(self, event: JsonObject) -> None:
        index = as_count(event.get("index"))
        match event.get("type"):
            case "message_start":
                self._message = dict(as_object(event.get("message")))
                self._blocks += (_Block(dict(b)) for b in as_objects(self._message.get("content")))
            case "content_block_start":
                block = self._begin(index, as_object(event.get("content_block")))
                if block.fields.get("type") == "fallback":  # another model goes on from here
                    self._update({"model": as_object(block.fields.get("to")).get("model")})
            case "content_block_delta":
                delta = as_object(event.get("delta"))
                kind = as_text(delta.get("type")).removesuffix("_delta")
                (self._by_index.get(index) or self._begin(index, {"type": kind})).add(delta)
            case "content_block_stop" if index in self._by_index:
                self._by_index[index].is_incomplete = event.get("incomplete") is True
            case "message_delta":
                # Counts are totals so far. One that is left out stays as it was.
                counts = {k: v for k, v in as_object(event.get("usage")).items() if v is not None}
                self._update(
                    {k: v for k, v in event.items() if k not in ("type", "delta", "usage")}
                )
                self._update(as_object(event.get("delta")))
                self._message["usage"] = as_object(self._message.get("usage")) | counts

    def message(self) -> JsonObject:
        content = [block.whole() for block in self._blocks if not block.is_incomplete]
        cut = [_as_incomplete(block) for block in self._blocks if block.is_incomplete]
        return self._message | {"content": content} | ({"incomplete_content": cut} if cut else {})

    def _begin(self, index: int | None, fields: JsonObject) -> _Block:
        self._blocks.append(block := _Block(dict(fields)))
        self._by_index[index] = block
        return block

    def _update(self, fields: JsonObject) -> None:
        for key, value in fields.items():
            if value is not None or key not in self._message:
                self._message[key] = value


def all_blocks(message: JsonObject) -> list[JsonObject]:
    """Return the content, and after it the block that was cut off, in the form of a whole one."""
    blocks = as_objects(message.get("content"))
    for item in as_objects(message.get("incomplete_content")):
        block = {**item, "type": as_text(item.get("type")).removeprefix(_INCOMPLETE)}
        if block["type"] in _CALLS:
            block.update(id=block.pop("tool_use_id", ""), input=block.pop("partial_json", ""))
        blocks.append(block)
    return blocks


def events_of(message: JsonObject, pieces: Sequence[str] = ()) -> Iterator[JsonObject]:
    """Yield the stream of a whole message. A lone text comes in `pieces`, if they spell it."""
    ending = {key: message[key] for key in _ENDING if key in message}
    start: JsonObject = message | dict.fromkeys(ending) | {"content": []}
    if "incomplete_content" in start:
        start["incomplete_content"] = []
    yield {"type": "message_start", "message": start}
    blocks, finished = all_blocks(message), len(as_objects(message.get("content")))
    pieces = pieces if "".join(pieces) == text_of(blocks) else ()
    for index, block in enumerate(blocks):
        opening, deltas = _split(block, pieces)
        yield {"type": "content_block_start", "index": index, "content_block": opening}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        cut = {"incomplete": True} if index >= finished else {}
        yield {"type": "content_block_stop", "index": index, **cut}
    yield {"type": "message_delta", "delta": ending, "usage": as_object(message.get("usage"))}
    yield {"type": "message_stop"}


def _split(block: JsonObject, pieces: Sequence[str]) -> tuple[JsonObject, list[JsonObject]]:
    kind = block.get("type")
    if kind == "text":
        text, cited = as_text(block.get("text")), as_list(block.get("citations"))
        deltas = [{"type": "citations_delta", "citation": citation} for citation in cited]
        texts = pieces if "".join(pieces) == text else [text]
        deltas += ({"type": "text_delta", "text": piece} for piece in texts)
        return block | {"text": ""} | ({"citations": []} if cited else {}), deltas
    if kind == "thinking":
        keys = [key for key in ("thinking", "signature") if key in block]
        return block | dict.fromkeys(keys, ""), [{"type": f"{k}_delta", k: block[k]} for k in keys]
    if kind in _CALLS:
        given = block.get("input", {})
        written = given if type(given) is str else json.dumps(given, ensure_ascii=False)
        return block | {"input": {}}, [{"type": "input_json_delta", "partial_json": written}]
    return block, []


def _as_incomplete(block: _Block) -> JsonObject:
    item = block.whole()
    if item.get("type") in _CALLS:
        item.pop("input", None)
        written = "".join(block.pieces.get("partial_json", ()))
        item.update(tool_use_id=item.pop("id", ""), partial_json=written)
    item.pop("signature", None)
    return item | {"type": f"{_INCOMPLETE}{item.get('type')}"}
