"""The server's answers over Responses, Anthropic's and Gemini's protocol.

A stream answers `stream KIND CHUNKS`. A whole answer says how many messages came.
"""

import json

import answers

_GEMINI_USAGE = {"promptTokenCount": 9, "candidatesTokenCount": 9, "totalTokenCount": 18}
_GEMINI_HEAD = {"usageMetadata": _GEMINI_USAGE, "modelVersion": "bench", "responseId": "1"}


def responses_events(body):
    chunks = _chunks(body["input"][-1]["content"])
    place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    part = {"type": "output_text", "text": "".join(chunks), "annotations": []}
    item = {"id": "msg_1", "type": "message", "role": "assistant", "status": "completed"}
    head = {"id": "resp_1", "object": "response", "created_at": 1_700_000_000, "model": "bench"}
    usage = {
        "input_tokens": 9,
        "input_tokens_details": {"cached_tokens": 0},
        "total_tokens": 18,
        "output_tokens": 9,
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    whole = {**head, "status": "completed", "output": [{**item, "content": [part]}], "usage": usage}
    begun = {**item, "status": "in_progress", "content": []}
    events = [
        ("created", {"response": {**head, "status": "in_progress", "output": []}}),
        ("output_item.added", {"output_index": 0, "item": begun}),
        ("content_part.added", {**place, "part": {**part, "text": ""}}),
        *(("output_text.delta", {**place, "delta": chunk, "logprobs": []}) for chunk in chunks),
        ("output_text.done", {**place, "text": part["text"], "logprobs": []}),
        ("content_part.done", {**place, "part": part}),
        ("output_item.done", {"output_index": 0, "item": whole["output"][0]}),
        ("completed", {"response": whole}),
    ]
    return [
        _named(f"response.{kind}", sequence_number=number, **fields)
        for number, (kind, fields) in enumerate(events)
    ]


def anthropic_events(body):
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"]}
    usage = {"input_tokens": 9, "output_tokens": 1}
    chunks = _chunks(body["messages"][-1]["content"])
    deltas = ({"type": "text_delta", "text": chunk} for chunk in chunks)
    end = {"stop_reason": "end_turn", "stop_sequence": None}
    return [
        _named("message_start", message={**message, "content": [], "usage": usage}),
        _named("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        *(_named("content_block_delta", index=0, delta=delta) for delta in deltas),
        _named("content_block_stop", index=0),
        _named("message_delta", delta=end, usage={"output_tokens": 9}),
        _named("message_stop"),
    ]


def gemini_events(body):
    chunks = _chunks(body["contents"][-1]["parts"])
    candidates = [{"content": {"role": "model", "parts": [{"text": chunk}]}} for chunk in chunks]
    candidates[-1]["finishReason"] = "STOP"
    return [
        f"data: {json.dumps({'candidates': [one], **_GEMINI_HEAD})}\r\n\r\n".encode()
        for one in candidates
    ]


def anthropic_answer(body):
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": [{"type": "text", "text": f"{len(body['messages'])} messages"}],
        "stop_reason": "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 9, "output_tokens": 9},
    }


def gemini_answer(body):
    content = {"role": "model", "parts": [{"text": f"{len(body['contents'])} messages"}]}
    return {"candidates": [{"content": content, "finishReason": "STOP"}], **_GEMINI_HEAD}


def _chunks(content):
    _, kind, count = (content if isinstance(content, str) else content[0]["text"]).split()
    text, size = answers.text(kind, int(count)), answers.CHUNK_LENGTH
    return [text[at : at + size] for at in range(0, len(text), size)]


def _named(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


def anthropic_reply(body):
    return anthropic_events(body) if body.get("stream") else anthropic_answer(body)


ROUTES = {
    "/v1/responses": responses_events,
    "/v1/messages": anthropic_reply,
    "/v1beta/models/bench:streamGenerateContent": gemini_events,
    "/v1beta/models/bench:generateContent": gemini_answer,
}
