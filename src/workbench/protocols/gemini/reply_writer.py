"""A reply of generateContent as a server sends it, whole or as chunks."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence

from workbench.core.chat import ChatResponse, TokenLogprobs, Usage
from workbench.core.json_fields import as_object, as_objects, as_text
from workbench.core.jsondata import JsonObject, without_blanks
from workbench.protocols.gemini.answer_parts import answer_parts
from workbench.protocols.gemini.chunks import JoinedReply, chunks_in

_FINISH_REASONS = {
    "length": "MAX_TOKENS",
    "content_filter": "SAFETY",
    "malformed_call": "MALFORMED_FUNCTION_CALL",
    "interrupted": "OTHER",
}


def reply_of(response: ChatResponse) -> JsonObject:
    said = response.message
    parts = answer_parts(said, signed=True)
    if said.reasoning and not any(part.get("thought") for part in parts):
        parts.insert(0, {"text": said.reasoning, "thought": True})
    ending = as_object(said.opaque.get("ending"))
    candidate = {
        "content": without_blanks(role="model", parts=parts),
        "finishReason": _FINISH_REASONS.get(response.finish_reason or "", "STOP"),
        "index": 0,
        **as_object(said.opaque.get("grounding")),
        **without_blanks(logprobsResult=_logprobs(response.logprobs)),
    }
    return without_blanks(
        candidates=None if "blockReason" in ending else [candidate | ending],
        promptFeedback=ending if "blockReason" in ending else None,
        usageMetadata=response.usage and _usage(response.usage),
        modelVersion=response.model,
        responseId=response.id,
    )


def joined(events: Sequence[JsonObject]) -> JsonObject:
    reply = JoinedReply()
    for chunk in chunks_in(events):
        reply.add(chunk)
    return reply.whole()


def chunks(whole: JsonObject, pieces: Sequence[str]) -> Iterator[JsonObject]:
    """Stream the first candidate's parts. The last chunk has all else that the reply holds."""
    first, *others = as_objects(whole.get("candidates")) or [{}]
    content = as_object(first.get("content"))
    parts = [piece for part in as_objects(content.get("parts")) for piece in _split(part, pieces)]
    head: JsonObject = {key: whole[key] for key in ("modelVersion", "responseId") if key in whole}
    for part in parts[:-1]:
        yield {"candidates": [{"content": {**content, "parts": [part]}, "index": 0}], **head}
    last = {**first, "content": {**content, "parts": parts[-1:]}}
    yield {**whole, "candidates": [last, *others]} if parts else whole


def _split(part: JsonObject, pieces: Sequence[str]) -> list[JsonObject]:
    is_answer = part.keys() == {"text"} and pieces and as_text(part["text"]) == "".join(pieces)
    return [{"text": piece} for piece in pieces] if is_answer else [part]


def as_events(events: Iterable[JsonObject]) -> Iterator[bytes]:
    return (f"data: {json.dumps(chunk)}\r\n\r\n".encode() for chunk in chunks_in(events))


def as_array(events: Iterable[JsonObject]) -> Iterator[bytes]:
    yield b"["
    for number, chunk in enumerate(chunks_in(events)):
        yield b",\r\n" * bool(number) + json.dumps(chunk).encode()
    yield b"]"


def _usage(usage: Usage) -> JsonObject:
    return without_blanks(
        promptTokenCount=usage.input_tokens,
        candidatesTokenCount=max(usage.output_tokens - (usage.reasoning_tokens or 0), 0),
        totalTokenCount=usage.total_tokens,
        cachedContentTokenCount=usage.cached_tokens,
        thoughtsTokenCount=usage.reasoning_tokens,
    )


def _logprobs(tokens: Sequence[TokenLogprobs]) -> JsonObject:
    def written(token: str, logprob: float) -> JsonObject:
        return {"token": token, "logProbability": logprob}

    return without_blanks(
        chosenCandidates=[written(item.token, item.logprob) for item in tokens],
        topCandidates=[{"candidates": [written(*top) for top in item.top]} for item in tokens],
    )
