"""A reply of Chat Completions as a server sends it, whole or as chunks."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence

from workbench.core.chat import ChatResponse
from workbench.core.json_fields import as_count, as_object, as_objects, as_text
from workbench.core.jsondata import Json, JsonObject, without_blanks
from workbench.core.messages import ToolCall
from workbench.protocols.openai_frames import split_text, written_usage
from workbench.protocols.stream import DONE

_PIECES = frozenset(
    {"content", "refusal", "arguments", "text", "summary", "thinking", "transcript", "data"}
    | {"reasoning", "reasoning_content", "reasoning_text", "input"}
)


def completion_of(response: ChatResponse) -> JsonObject:
    said = response.message
    calls = [{**call.opaque, "id": call.id, **_asked(call)} for call in said.tool_calls]
    first = {**as_object(said.opaque.get("fields")), **without_blanks(tool_calls=calls)}
    if said.reasoning:
        first[as_text(said.opaque.get("reasoning_field")) or "reasoning_content"] = said.reasoning
    if response.finish_reason == "refusal":
        first |= {"content": None, "refusal": said.text}
    reason = response.finish_reason if response.finish_reason != "refusal" else None
    choice: JsonObject = {
        "index": 0,
        "message": {"role": "assistant", "content": said.text or (None if calls else ""), **first},
        "finish_reason": reason or ("tool_calls" if calls else "stop"),
    }
    if response.logprobs:
        choice["logprobs"] = {"content": _logprobs(response)}
    return {
        "id": response.id or f"chatcmpl-{os.urandom(12).hex()}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": response.model or "",
        "choices": [choice],
        **without_blanks(usage=written_usage(response.usage, "prompt", "completion")),
    }


def _asked(call: ToolCall) -> JsonObject:
    if call.is_custom:
        return {"type": "custom", "custom": {"name": call.name, "input": call.arguments}}
    return {"type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def chunks(whole: JsonObject, pieces: Sequence[str], frame: JsonObject) -> Iterator[JsonObject]:
    head = {key: value for key, value in whole.items() if key not in ("choices", "usage")}
    head["object"] = "chat.completion.chunk"
    for index, choice in enumerate(as_objects(whole.get("choices"))):
        opening = without_blanks(**as_object(choice.get("message")))
        text = opening.pop("content") if type(opening.get("content")) is str else ""
        calls = as_objects(opening.pop("tool_calls", None))
        deltas = [opening, *({"content": piece} for piece in split_text(text, pieces))]
        deltas += ({"tool_calls": [{**call, "index": at}]} for at, call in enumerate(calls))
        for delta in deltas:
            yield {**head, "choices": [{"index": index, "delta": delta, "finish_reason": None}]}
        ending = {key: value for key, value in choice.items() if key != "message"}
        yield {**head, "choices": [{"index": index, "delta": {}, **ending}]}
    if as_object(frame.get("stream_options")).get("include_usage") and whole.get("usage"):
        yield {**head, "choices": [], "usage": whole["usage"]}
    yield DONE


def joined(events: Sequence[JsonObject]) -> JsonObject:
    whole: JsonObject = {}
    choices: dict[int, JsonObject] = {}
    for chunk in (event for event in events if event is not DONE):
        whole.update(item for item in chunk.items() if item[1] or item[0] not in whole)
        for piece in as_objects(chunk.get("choices")):
            index = as_count(piece.get("index")) or 0
            message = {"role": "assistant", "content": None}
            choice = choices.setdefault(index, {"index": index, "message": message})
            _add(choice["message"], as_object(piece.get("delta")))
            _add(choice, {k: v for k, v in piece.items() if k not in ("delta", "message")})
    for choice in choices.values():
        for call in as_objects(choice["message"].get("tool_calls")):
            call.pop("index", None)
    whole.pop("obfuscation", None)  # it only pads the chunks
    return whole | {"object": "chat.completion", "choices": [choices[at] for at in sorted(choices)]}


def _add(whole: JsonObject, delta: JsonObject) -> JsonObject:
    """Texts and lists grow, an item with an `index` continues its like, the rest is replaced."""
    for key, value in delta.items():
        had = whole.get(key)
        if type(value) is dict:
            whole[key] = _add(as_object(had), value)
        elif type(value) is list:
            whole[key] = _extend(had if type(had) is list else [], value)
        elif key in _PIECES and type(had) is type(value) is str:
            whole[key] = had + value
        elif value or had is None:
            whole[key] = value
    return whole


def _extend(whole: list[Json], items: list[Json]) -> list[Json]:
    for item in items:
        like = (old for old in reversed(whole) if _continues(as_object(item), as_object(old)))
        is_piece = "index" in as_object(item) or "function" in as_object(item)
        if is_piece and (begun := next(like, None)):
            _add(begun, item)
        else:
            whole.append(_add({}, item) if type(item) is dict else item)
    return whole


def _continues(piece: JsonObject, begun: JsonObject) -> bool:
    labels = (key for key in ("id", "type") if piece.get(key) and begun.get(key))
    return piece.get("index") == begun.get("index") and all(piece[k] == begun[k] for k in labels)


def _logprobs(response: ChatResponse) -> list[JsonObject]:
    return [
        {
            "token": item.token,
            "logprob": item.logprob,
            "top_logprobs": [{"token": token, "logprob": logprob} for token, logprob in item.top],
        }
        for item in response.logprobs
    ]
