"""Replies in Anthropic's protocol for the scripted server, and a check of what it was sent."""

import json
from functools import cache
from types import UnionType
from typing import Annotated, Literal, Required, Union, get_args, get_origin, get_type_hints

from typing_extensions import is_typeddict

from tests.support.server import Whole

THOUGHT = {"type": "thinking", "thinking": "Let me add.", "signature": "c2lnbmVk"}
REDACTED = {"type": "redacted_thinking", "data": "aGlkZGVu"}
CALL = {"type": "tool_use", "id": "toolu_01", "name": "add", "input": {"a": 1, "b": 2}}
SEARCH = {
    "type": "server_tool_use",
    "id": "srvtoolu_1",
    "name": "web_search",
    "input": {"query": "x"},
}
PAGE = {"url": "https://example.com/a", "title": "A"}
FOUND = {
    "type": "web_search_tool_result",
    "tool_use_id": "srvtoolu_1",
    "content": [{"type": "web_search_result", "encrypted_content": "cGFnZQ", **PAGE}],
}
CITATION = {
    "type": "web_search_result_location",
    "cited_text": "3",
    "encrypted_index": "aQ",
    **PAGE,
}
USAGE = {
    "input_tokens": 10,
    "cache_read_input_tokens": 200,
    "cache_creation_input_tokens": 30,
    "output_tokens": 7,
}


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def message(*blocks, stop=None, **fields):
    usual = "tool_use" if any(block["type"] == "tool_use" for block in blocks) else "end_turn"
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-x"}
    ending = {"stop_reason": stop or usual, "stop_sequence": None}
    return {**head, "content": list(blocks), **ending, "usage": USAGE, **fields}


def event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


def stream(whole):
    """Spell a message as the API does, a few characters to an event."""
    start = whole | {"content": [], "stop_reason": None, "usage": USAGE | {"output_tokens": 1}}
    events = [event("message_start", message=start), event("ping")]
    for index, block in enumerate(whole["content"]):
        opening = dict(block)
        cited = opening.pop("citations", ())
        deltas = [{"type": "citations_delta", "citation": citation} for citation in cited]
        for key, kind, name in (
            ("text", "text_delta", "text"),
            ("thinking", "thinking_delta", "thinking"),
            ("input", "input_json_delta", "partial_json"),
        ):
            if key in block:
                spelt = json.dumps(block[key]) if key == "input" else block[key]
                deltas += [{"type": kind, name: spelt[i : i + 4]} for i in range(0, len(spelt), 4)]
                opening[key] = {} if key == "input" else ""
        if opening.pop("signature", None):
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
            opening["signature"] = ""
        events.append(event("content_block_start", index=index, content_block=opening))
        events += [event("content_block_delta", index=index, delta=delta) for delta in deltas]
        events.append(event("content_block_stop", index=index))
    ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    usage = {"output_tokens": whole["usage"]["output_tokens"]}
    return [*events, event("message_delta", delta=ending, usage=usage), event("message_stop")]


def says(*blocks, **fields):
    """Answer whole or as a stream, as the request asks."""
    whole = message(*(text(b) if isinstance(b, str) else b for b in blocks), **fields)
    return lambda request: stream(whole) if request.get("stream") else Whole(whole)


def refusal(words, status=400, kind="invalid_request_error"):
    return Whole({"type": "error", "error": {"type": kind, "message": words}}, status)


def validate(body):
    """Check a request against the SDK's types, which must also know each of its keys."""
    from anthropic.types.message_create_params import MessageCreateParams

    # The API still takes these two for older models, though the SDK has dropped them.
    body = {key: value for key, value in body.items() if key not in ("temperature", "top_p")}
    assert _fits(body, MessageCreateParams), body


def _fits(value, kind):
    """Pydantic would not look into an `Iterable`, and would pass over unknown keys."""
    origin, inner = get_origin(kind), get_args(kind)
    if origin in (Annotated, Required):
        return _fits(value, inner[0])
    if origin in (Union, UnionType):
        return any(_fits(value, option) for option in inner)
    if origin is Literal:
        return value in inner
    if is_typeddict(kind):
        fields = _fields(kind)
        needed = {name for name, field in fields.items() if get_origin(field) is Required}
        has_keys = isinstance(value, dict) and needed <= value.keys() <= fields.keys()
        return has_keys and all(_fits(item, fields[key]) for key, item in value.items())
    if origin is dict:
        return isinstance(value, dict)
    if origin:
        return isinstance(value, list) and all(_fits(item, inner[0]) for item in value)
    return kind is object or type(value) is kind


@cache
def _fields(kind):
    return get_type_hints(kind, include_extras=True)
