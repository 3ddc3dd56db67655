"""A recorded answer in the words of a server again, whole or as an event stream."""

from __future__ import annotations

import base64
import json
import os
import struct
import time
from collections.abc import Iterator, Sequence

from workbench.core.chat import ChatResponse, Usage
from workbench.core.json_fields import as_object, as_objects, as_text
from workbench.core.jsondata import JsonObject, without_blanks

_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


def completion_of(response: ChatResponse, contents: Sequence[str] = ()) -> JsonObject:
    """Return a reply of Chat Completions, with one choice for each of `contents` if given."""
    said = response.message
    calls = [
        {
            **call.opaque,
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": call.arguments},
        }
        for call in said.tool_calls
    ]
    first = {**as_object(said.opaque.get("fields")), **without_blanks(tool_calls=calls)}
    if said.reasoning and (field := said.opaque.get("reasoning_field") or not contents):
        first[as_text(field) or "reasoning_content"] = said.reasoning
    if response.finish_reason == "refusal":
        first |= {"content": None, "refusal": said.text}
    reason = response.finish_reason if response.finish_reason != "refusal" else None
    choices: list[JsonObject] = [
        {
            "index": index,
            "message": {"role": "assistant", "content": text or (None if calls else "")},
            "finish_reason": reason or ("tool_calls" if calls else "stop"),
        }
        for index, text in enumerate(contents or [said.text])
    ]
    choices[0]["message"] |= first
    if response.logprobs:
        choices[0]["logprobs"] = {"content": _logprobs(response)}
    return {
        "id": f"chatcmpl-{os.urandom(12).hex()}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": response.model or "",
        "choices": choices,
        **without_blanks(usage=_usage(response.usage, "prompt", "completion")),
    }


def completion_events(
    whole: JsonObject, pieces: Sequence[str], with_usage: bool
) -> Iterator[bytes]:
    head = {key: whole.get(key) for key in ("id", "created", "model")}
    head["object"] = "chat.completion.chunk"
    for index, choice in enumerate(as_objects(whole.get("choices"))):
        opening = without_blanks(**as_object(choice.get("message")))
        content, calls = as_text(opening.pop("content", "")), opening.pop("tool_calls", ())
        deltas = [opening, *({"content": piece} for piece in _split(content, pieces))]
        deltas += ({"tool_calls": [{**c, "index": at}]} for at, c in enumerate(as_objects(calls)))
        for delta in deltas:
            yield _event(
                {**head, "choices": [{"index": index, "delta": delta, "finish_reason": None}]}
            )
        ending = {key: choice.get(key) for key in ("finish_reason", "logprobs")}
        yield _event({**head, "choices": [{"index": index, "delta": {}, **ending}]})
    if with_usage and whole.get("usage"):
        yield _event({**head, "choices": [], "usage": whole["usage"]})
    yield b"data: [DONE]\n\n"


def response_of(response: ChatResponse) -> JsonObject:
    """Return a reply of Responses."""
    said, id = response.message, os.urandom(12).hex()
    output: list[JsonObject] = []
    if said.reasoning:
        summary = [{"type": "summary_text", "text": said.reasoning}]
        output.append({"type": "reasoning", "id": f"rs_{id}", "summary": summary})
    if said.text or not said.tool_calls:
        content = [{"type": "output_text", "text": said.text, "annotations": []}]
        output.append(
            {"type": "message", "id": f"msg_{id}", "role": "assistant", "content": content}
        )
    for number, call in enumerate(said.tool_calls):
        asked = {"call_id": call.id, "name": call.name, "arguments": call.arguments}
        output.append({"type": "function_call", "id": f"fc_{id}{number}", **asked})
    cut = _INCOMPLETE.get(response.finish_reason or "")
    return {
        "id": f"resp_{id}",
        "object": "response",
        "created_at": int(time.time()),
        "model": response.model or "",
        "status": "incomplete" if cut else "completed",
        "incomplete_details": cut and {"reason": cut},
        "output": [{**item, "status": "completed"} for item in output],
        "usage": _usage(response.usage, "input", "output"),
    }


def response_events(whole: JsonObject, pieces: Sequence[str]) -> Iterator[bytes]:
    begun: JsonObject = {
        "response": {**whole, "status": "in_progress", "output": [], "usage": None}
    }
    events = [("created", begun), ("in_progress", begun)]
    for index, item in enumerate(as_objects(whole.get("output"))):
        place = {"item_id": item.get("id"), "output_index": index}
        events += [(kind, place | fields) for kind, fields in _item_events(item, pieces)]
    ending = "incomplete" if whole.get("status") == "incomplete" else "completed"
    for number, (kind, fields) in enumerate([*events, (ending, {"response": whole})]):
        data = {"type": f"response.{kind}", "sequence_number": number, **fields}
        yield f"event: response.{kind}\n".encode() + _event(data)


def embeddings_of(model: str, output: JsonObject, as_base64: bool) -> JsonObject:
    vectors = output["vectors"]
    if not as_base64:
        packed = map(base64.b64decode, vectors)
        vectors = [[number for (number,) in struct.iter_unpack("<f", data)] for data in packed]
    tokens = as_object(output.get("usage")).get("input_tokens", 0)
    return {
        "object": "list",
        "model": model,
        "data": [
            {"object": "embedding", "index": at, "embedding": v} for at, v in enumerate(vectors)
        ],
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }


def _item_events(item: JsonObject, pieces: Sequence[str]) -> Iterator[tuple[str, JsonObject]]:
    emptied = {"content": [], "summary": [], "arguments": ""}
    yield (
        "output_item.added",
        {"item": {key: emptied.get(key, value) for key, value in item.items()}},
    )
    if item.get("type") == "function_call":
        yield "function_call_arguments.delta", {"delta": item.get("arguments")}
        yield "function_call_arguments.done", {key: item.get(key) for key in ("name", "arguments")}
    for key, group in (("summary", "reasoning_summary_part"), ("content", "content_part")):
        for index, part in enumerate(as_objects(item.get(key))):
            place = {f"{key}_index": index}
            kinds = {"summary_text": "reasoning_summary_text", "reasoning_text": "reasoning_text"}
            field = "refusal" if "refusal" in part else "text"
            kind = kinds.get(as_text(part.get("type")), "output_text" if field == "text" else field)
            yield f"{group}.added", {**place, "part": {**part, field: ""}}
            for piece in _split(as_text(part.get(field)), pieces):
                yield f"{kind}.delta", {**place, "delta": piece, "logprobs": []}
            yield f"{kind}.done", {**place, field: part.get(field), "logprobs": []}
            yield f"{group}.done", {**place, "part": part}
    yield "output_item.done", {"item": item}


def _split(text: str, pieces: Sequence[str]) -> Sequence[str]:
    return pieces if "".join(pieces) == text else [text] if text else []


def _usage(usage: Usage | None, sent: str, received: str) -> JsonObject | None:
    if usage is None:
        return None
    details = {
        f"{sent}_tokens_details": without_blanks(cached_tokens=usage.cached_tokens),
        f"{received}_tokens_details": without_blanks(reasoning_tokens=usage.reasoning_tokens),
    }
    counts = {f"{sent}_tokens": usage.input_tokens, f"{received}_tokens": usage.output_tokens}
    return {**counts, "total_tokens": usage.total_tokens, **without_blanks(**details)}


def _logprobs(response: ChatResponse) -> list[JsonObject]:
    return [
        {
            "token": item.token,
            "logprob": item.logprob,
            "top_logprobs": [{"token": token, "logprob": logprob} for token, logprob in item.top],
        }
        for item in response.logprobs
    ]


def _event(data: JsonObject) -> bytes:
    return f"data: {json.dumps(data)}\n\n".encode()
