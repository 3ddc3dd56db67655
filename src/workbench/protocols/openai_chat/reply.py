"""Reading the reply of Chat Completions, streamed or whole."""

from __future__ import annotations

import re

from workbench.core.chat import ChatRequest, ChatResponse, TokenLogprobs
from workbench.core.json_fields import as_object, as_objects, as_text, storable
from workbench.core.jsondata import Json, JsonObject, without_blanks
from workbench.core.messages import AiMessage
from workbench.protocols.answer import AnswerBuffer, read_logprobs
from workbench.protocols.failures import cut_short, is_bare_error, reported, unexpected
from workbench.protocols.openai_chat.hosted import HostedWork
from workbench.protocols.stop_reasons import incomplete_reason
from workbench.protocols.stream import DONE, SECONDS_TO_CLOSE
from workbench.protocols.tool_calls import ToolCalls
from workbench.protocols.usage import UsageTally

SECONDS_FOR_USAGE = 10.0
_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "thinking")
_PLAIN_FIELDS = frozenset({"content", "role"})
_ECHOED_FIELD = re.compile("extra_content|signature|encrypted|opaque")
_ECHOED_LISTS = ("reasoning_details", "thinking_blocks")
_STREAMED_KEYS = ("text", "summary", "thinking")
# The calls themselves decide whether the reason is `tool_calls`.
_STOPS = (
    "end_turn",
    "eos",
    "eos_token",
    "stop_sequence",
    "tool_calls",
    "tool_use",
    "function_call",
)
_FAILED_REASONS = ("error", "abort", "network_error", "insufficient_system_resource")


class CompletionsReply:
    """Folds chunks into a response."""

    def __init__(self, request: ChatRequest, answer: AnswerBuffer, origin: str) -> None:
        self.patience: float | None = None
        self._answer = answer
        self._origin = origin
        self._calls = ToolCalls(request)
        self._usage = UsageTally()
        self._hosted = HostedWork()
        self._logprobs: list[TokenLogprobs] = []
        self._echo: JsonObject = {}
        self._reasoning_field: str | None = None
        self._whole_message: JsonObject = {}
        self._model = self._id = ""
        self._is_first_only = request.verbatim is not None
        self._finish_reason: str | None = None
        self._has_choice = self._has_refused = self._is_done = self._thinks_in_content = False

    def read(self, events: list[JsonObject]) -> None:
        for event in events:
            if event is DONE:
                self._is_done, self.patience = True, SECONDS_TO_CLOSE
            elif self._is_done:
                self._usage.add(event.get("usage"))
            else:
                self._read_chunk(event)
        self._answer.flush()

    def result(self, head: bytes) -> ChatResponse:
        if not self._has_choice:
            raise unexpected(head)
        is_unstreamed = self._whole_message and head.lstrip().startswith(b"{")
        if self.patience is None and not is_unstreamed:
            raise cut_short()
        if self._whole_message:
            self._read_whole_message()
        text, reasoning = self._answer.close()
        calls = self._calls.finish()
        opaque = without_blanks(
            reasoning_field=self._reasoning_field,
            thinking_chunk=self._thinks_in_content or None,
            fields=storable(self._echo),
        )
        reason = self._finish_reason
        if reason in (None, "stop"):
            reason = "tool_calls" if calls else "refusal" if self._has_refused else reason
        return ChatResponse(
            AiMessage(text, calls, reasoning, self._origin, opaque),
            storable(reason),
            self._usage.total(),
            storable(self._model) or None,
            self._usage.cost,
            logprobs=tuple(self._logprobs),
            id=storable(self._id) or None,
            hosted_calls=self._hosted.calls(),
            citations=self._hosted.citations(),
        )

    def _read_chunk(self, chunk: JsonObject) -> None:
        choices = chunk.get("choices")
        if error := chunk.get("error"):
            raise reported(error)
        if choices is None and is_bare_error(chunk):
            raise reported(chunk)
        self._model = self._model or as_text(chunk.get("model"))
        self._id = self._id or as_text(chunk.get("id"))
        if usage := chunk.get("usage") or chunk.get("usageMetadata"):
            self._usage.add(usage)
        if "x_groq" in chunk:
            self._usage.add(as_object(chunk["x_groq"]).get("usage"))
        if "citations" in chunk or "search_results" in chunk:
            self._hosted.read_chunk(chunk)
        if "timings" in chunk:
            self._usage.add_timings(chunk["timings"])
        for choice in as_objects(choices):
            if not (self._is_first_only and choice.get("index")):
                self._read_choice(choice)

    def _read_choice(self, choice: JsonObject) -> None:
        self._has_choice = True
        if type(delta := choice.get("delta")) is dict:
            self._read_delta(delta)
        elif "text" in choice:
            self._answer.add_text(as_text(choice["text"]))
        if message := choice.get("message"):
            self._whole_message = as_object(message)
        if logprobs := choice.get("logprobs"):
            self._logprobs += read_logprobs(logprobs)
        if usage := choice.get("usage"):
            self._usage.add(usage)
        if error := choice.get("error"):
            raise reported(error)
        if (reason := choice.get("finish_reason")) and reason != "null":
            reason = as_text(reason).lower()
            if reason in _FAILED_REASONS:
                raise reported(f"it ended the answer with the reason {reason!r}")
            if self._finish_reason in (None, "stop"):
                self._finish_reason = (
                    "stop" if reason in _STOPS else incomplete_reason(reason) or reason
                )
            self.patience = SECONDS_FOR_USAGE

    def _read_delta(self, delta: JsonObject, *, whole: bool = False) -> None:
        content = delta.get("content")
        if type(content) is str and delta.keys() <= _PLAIN_FIELDS:  # nearly every chunk
            self._answer.add_text(content)
            return
        self._read_reasoning(delta)
        self._hosted.read_delta(delta)
        self._read_content(content)
        if refusal := as_text(delta.get("refusal")):
            self._has_refused = True
            self._answer.add_text(refusal)
        for fragment in as_objects(delta.get("tool_calls") or delta.get("function_call")):
            self._calls.add(fragment, whole=whole)
        if usage := delta.get("usage"):
            self._usage.add(usage)

    def _read_whole_message(self) -> None:
        """Take what did not stream, since some servers send the whole message after its pieces."""
        message = dict(self._whole_message)
        if self._answer.has_text:
            message.update(content=None, refusal=None)
        if self._answer.has_reasoning:
            message.update(dict.fromkeys(_REASONING_FIELDS + _ECHOED_LISTS))
        if self._calls:
            message.update(tool_calls=None, function_call=None)
        self._read_delta(message, whole=True)

    def _read_reasoning(self, delta: JsonObject) -> None:
        """The same reasoning often comes under several names at once."""
        field = next((name for name in _REASONING_FIELDS if as_text(delta.get(name))), None)
        piece = delta[field] if field else _text_of(delta.get("reasoning"))
        self._reasoning_field = self._reasoning_field or field
        for name in _ECHOED_LISTS:
            if blocks := as_objects(delta.get(name)):
                piece = piece or _text_of(blocks)
                _merge_blocks(self._echo.setdefault(name, []), blocks)
        self._answer.add_reasoning(piece)
        self._echo.update(
            item for item in delta.items() if item[1] and _ECHOED_FIELD.search(item[0])
        )

    def _read_content(self, content: Json) -> None:
        for block in content if type(content) is list else [content]:
            kind = as_text(as_object(block).get("type"))
            if "thinking" in kind or "reasoning" in kind or as_object(block).get("thought"):
                self._answer.add_reasoning(_text_of(block))
                self._thinks_in_content |= type(as_object(block).get("thinking")) is list
            else:
                self._has_refused |= kind == "refusal"
                self._answer.add_text(_text_of(block))


def _text_of(value: Json, depth: int = 0) -> str:
    """Return the text of a block, or of blocks inside blocks."""
    if type(value) is str:
        return value
    if not value or depth > 4:
        return ""
    if type(value) is list:
        return "".join(_text_of(item, depth + 1) for item in value)
    inner = (as_object(value).get(key) for key in (*_STREAMED_KEYS, "content", "refusal"))
    return _text_of(next(filter(None, inner), None), depth + 1)


def _merge_blocks(merged: list[JsonObject], blocks: list[JsonObject]) -> None:
    """Join the streamed pieces of each block, because its signature covers the whole text."""
    for block in blocks:
        last = merged[-1] if merged else {}
        is_same = all(last.get(key) == block.get(key) for key in ("type", "index"))
        if not last or not is_same or last.get("signature") or "data" in block:
            merged.append(dict(block))
            continue
        for key, value in block.items():
            if key in _STREAMED_KEYS:
                last[key] = as_text(last.get(key)) + as_text(value)
            elif value:
                last[key] = value
