"""A reply of Responses as a server sends it, whole or as an event stream."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence

from workbench.core.chat import ChatResponse
from workbench.core.json_fields import as_object, as_objects, as_text
from workbench.core.jsondata import JsonObject, without_blanks
from workbench.protocols.openai_frames import split_text, written_usage
from workbench.protocols.openai_responses.reply import CALL_TEXTS

_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


def response_of(response: ChatResponse) -> JsonObject:
    """Return a reply of Responses."""
    said, id = response.message, os.urandom(12).hex()
    output: list[JsonObject] = []
    if said.reasoning:
        summary = [{"type": "summary_text", "text": said.reasoning}]
        output.append({"type": "reasoning", "id": f"rs_{id}", "summary": summary})
    if said.text or not said.tool_calls:
        content = [{"type": "output_text", "text": said.text, "annotations": []}]
        if response.finish_reason == "refusal":
            content = [{"type": "refusal", "refusal": said.text}]
        output.append(
            {"type": "message", "id": f"msg_{id}", "role": "assistant", "content": content}
        )
    for number, call in enumerate(said.tool_calls):
        kind, prefix = ("custom_tool_call", "ctc") if call.is_custom else ("function_call", "fc")
        asked = {"call_id": call.id, "name": call.name, CALL_TEXTS[kind]: call.arguments}
        asked |= without_blanks(namespace=call.opaque.get("namespace"))
        output.append({"type": kind, "id": f"{prefix}_{id}{number}", **asked})
    cut = _INCOMPLETE.get(response.finish_reason or "")
    return {
        "id": response.id or f"resp_{id}",
        "object": "response",
        "created_at": int(time.time()),
        "model": response.model or "",
        "status": "incomplete" if cut else "completed",
        "incomplete_details": cut and {"reason": cut},
        "output": [{**item, "status": "completed"} for item in output],
        "usage": written_usage(response.usage, "input", "output"),
    }


def response_events(whole: JsonObject, pieces: Sequence[str]) -> Iterator[JsonObject]:
    begun: JsonObject = {
        "response": {**whole, "status": "in_progress", "output": [], "usage": None}
    }
    events = [("created", begun), ("in_progress", begun)]
    for index, item in enumerate(as_objects(whole.get("output"))):
        place = {"item_id": item.get("id"), "output_index": index}
        events += [(kind, place | fields) for kind, fields in _item_events(item, pieces)]
    ending = whole["status"] if whole.get("status") in ("incomplete", "failed") else "completed"
    for number, (kind, fields) in enumerate([*events, (ending, {"response": whole})]):
        yield {"type": f"response.{kind}", "sequence_number": number, **fields}


def joined(events: Sequence[JsonObject]) -> JsonObject:
    """The last event holds the whole response, though some servers leave out its output."""
    responses = [as_object(event["response"]) for event in events if "response" in event]
    done = [e.get("item") for e in events if e.get("type") == "response.output_item.done"]
    whole = responses[-1] if responses else {}
    return whole if len(as_objects(whole.get("output"))) >= len(done) else whole | {"output": done}


def _item_events(item: JsonObject, pieces: Sequence[str]) -> Iterator[tuple[str, JsonObject]]:
    emptied = {"content": [], "summary": [], "arguments": "", "input": ""}
    yield (
        "output_item.added",
        {"item": {key: emptied.get(key, value) for key, value in item.items()}},
    )
    if item.get("type") == "function_call":
        yield "function_call_arguments.delta", {"delta": item.get("arguments")}
        yield "function_call_arguments.done", {key: item.get(key) for key in ("name", "arguments")}
    if item.get("type") == "custom_tool_call":
        yield "custom_tool_call_input.delta", {"delta": item.get("input")}
        yield "custom_tool_call_input.done", {"input": item.get("input")}
    for key, group in (("summary", "reasoning_summary_part"), ("content", "content_part")):
        for index, part in enumerate(as_objects(item.get(key))):
            place = {f"{key}_index": index}
            kinds = {"summary_text": "reasoning_summary_text", "reasoning_text": "reasoning_text"}
            field = "refusal" if "refusal" in part else "text"
            kind = kinds.get(as_text(part.get("type")), "output_text" if field == "text" else field)
            blank: JsonObject = {field: ""} | ({"annotations": []} if "annotations" in part else {})
            yield f"{group}.added", {**place, "part": part | blank}
            for piece in split_text(as_text(part.get(field)), pieces):
                yield f"{kind}.delta", {**place, "delta": piece, "logprobs": []}
            for at, note in enumerate(as_objects(part.get("annotations"))):
                cited = {**place, "annotation_index": at, "annotation": note}
                yield "output_text.annotation.added", cited
            yield f"{kind}.done", {**place, field: part.get(field), "logprobs": []}
            yield f"{group}.done", {**place, "part": part}
    yield "output_item.done", {"item": item}
