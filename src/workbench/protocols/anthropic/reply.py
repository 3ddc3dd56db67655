"""Reading a reply, streamed or whole, and writing one from a neutral answer."""

from __future__ import annotations

import json
from dataclasses import replace

from workbench.core.chat import ChatRequest, ChatResponse, Usage
from workbench.core.finish_reasons import PAUSED
from workbench.core.json_fields import as_object, as_objects, as_text, storable
from workbench.core.jsondata import JsonObject, digest, without_blanks
from workbench.core.messages import AiMessage
from workbench.protocols.answer import AnswerBuffer
from workbench.protocols.anthropic import blocks, hosted
from workbench.protocols.anthropic.events import MessageBuilder, all_blocks
from workbench.protocols.dialect import valid_arguments
from workbench.protocols.failures import cut_short, is_bare_error, reported, unexpected
from workbench.protocols.stop_reasons import incomplete_reason
from workbench.protocols.stream import SECONDS_TO_CLOSE
from workbench.protocols.tool_calls import ToolCalls
from workbench.protocols.usage import UsageTally

_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "pause_turn": PAUSED,
}
_STOP_REASONS = {ours: theirs for theirs, ours in reversed(_FINISH_REASONS.items())}
_BILLED_APART = ("compaction", "advisor_message")


class MessagesReply:
    """Passes text and thinking on as they come, and reads the rest from the whole message."""

    def __init__(self, request: ChatRequest, answer: AnswerBuffer, origin: str) -> None:
        self.patience: float | None = None
        self._request = request
        self._answer = answer
        self._origin = origin
        self._builder = MessageBuilder()
        self._whole: JsonObject | None = None
        self._has_begun = self._has_ended = False
        self._text_gap = self._reasoning_gap = ""
        answer.reads_tags = False

    def read(self, events: list[JsonObject]) -> None:
        for event in events:
            if not self._has_ended:
                self._read_event(event)
        self._answer.flush()

    def result(self, head: bytes) -> ChatResponse:
        if not self._has_begun:
            raise unexpected(head)
        if self.patience is None:
            raise cut_short()
        message = self._whole or self._builder.message()
        text, reasoning = self._answer.close()
        content, found = all_blocks(message), ToolCalls(self._request)
        for block in content:
            if block.get("type") == "tool_use":
                call = blocks.call_of(block)
                found.add(
                    {"id": call.id, "name": call.name, "arguments": call.arguments}, whole=True
                )
        calls = found.finish()
        opaque = without_blanks(
            blocks=blocks.outline(as_objects(message.get("content"))),
            container=as_object(message.get("container")).get("id"),
        )
        reason = as_text(message.get("stop_reason"))
        reason = _FINISH_REASONS.get(reason) or incomplete_reason(reason) or reason
        usage, cost = _usage(as_object(message.get("usage")))
        return ChatResponse(
            AiMessage(text, calls, reasoning, self._origin, storable(opaque)),
            "tool_calls" if calls and reason in ("", "stop") else storable(reason) or None,
            usage,
            storable(as_text(message.get("model"))) or None,
            cost,
            id=storable(as_text(message.get("id"))) or None,
            hosted_calls=hosted.hosted_calls(content, self._request.messages),
            citations=hosted.citations(content),
        )

    def _read_event(self, event: JsonObject) -> None:
        if event.get("error") or is_bare_error(event):
            raise reported(event.get("error") or event)
        self._builder.add(event)
        match event.get("type"):
            case "content_block_delta":
                self._pass_on(as_object(event.get("delta")))
            case "content_block_start":
                self._begin(as_object(event.get("content_block")))
            case "message_start":  # it has content when a hosted program calls a tool again
                for block in as_objects(as_object(event.get("message")).get("content")):
                    self._begin(block)
            case "message_delta":
                if as_object(event.get("delta")).get("stop_reason"):
                    self.patience = SECONDS_TO_CLOSE
            case "message_stop":
                self.patience, self._has_ended = SECONDS_TO_CLOSE, True
            case "message" | None if type(event.get("content")) is list:
                for block in all_blocks(event):
                    self._begin(block)
                self._whole, self.patience, self._has_ended = event, SECONDS_TO_CLOSE, True
            case _:
                return
        self._has_begun = True

    def _begin(self, block: JsonObject) -> None:
        if self._answer.has_text and block.get("type") != "text":
            self._text_gap = blocks.BETWEEN_PARTS
        if self._answer.has_reasoning:
            self._reasoning_gap = blocks.BETWEEN_PARTS
        self._pass_on(block)

    def _pass_on(self, part: JsonObject) -> None:
        kind = as_text(part.get("type")).removesuffix("_delta")
        if kind == "text" and (piece := as_text(part.get("text"))):
            self._answer.add_text(self._text_gap + piece)
            self._text_gap = ""
        elif kind == "thinking" and (piece := as_text(part.get("thinking"))):
            self._answer.add_reasoning(self._reasoning_gap + piece)
            self._reasoning_gap = ""


def message_of(response: ChatResponse) -> JsonObject:
    said, usage = response.message, response.usage or Usage(0, 0)
    calls = [
        {"type": "tool_use", "id": c.id, "name": c.name, "input": json.loads(valid_arguments(c))}
        for c in said.tool_calls
    ]
    content = blocks.filled(said.opaque.get("blocks"), said.text, calls)
    if said.reasoning and not blocks.reasoning_of(content):
        content.insert(0, {"type": "thinking", "thinking": said.reasoning, "signature": ""})
    reason = response.finish_reason or ("tool_calls" if calls else "stop")
    in_cache = (usage.cached_tokens or 0) + (usage.cache_write_tokens or 0)
    return {
        "id": response.id or f"msg_{digest(said.stored)}",
        "type": "message",
        "role": "assistant",
        "model": response.model or "",
        "content": content,
        "stop_reason": "refusal"
        if reason == "content_filter"
        else _STOP_REASONS.get(reason, reason),
        "stop_sequence": None,
        "usage": without_blanks(
            input_tokens=max(usage.input_tokens - in_cache, 0),
            output_tokens=usage.output_tokens,
            cache_read_input_tokens=usage.cached_tokens,
            cache_creation_input_tokens=usage.cache_write_tokens,
            output_tokens_details=without_blanks(thinking_tokens=usage.reasoning_tokens),
        ),
    }


def _usage(report: JsonObject) -> tuple[Usage | None, float | None]:
    tally, extra = UsageTally(), 0
    tally.add(report)
    for iteration in as_objects(report.get("iterations")):
        if iteration.get("type") in _BILLED_APART:
            (apart := UsageTally()).add(iteration)
            extra += (apart.total() or Usage(0, 0)).total_tokens
    usage = tally.total()
    return usage and replace(usage, extra_tokens=extra or None), tally.cost
