"""Chat Completions in the form of Ollama's own `/api/chat`, which alone takes a context size.

Its `/v1` cuts a prompt to the default context, 4,096 tokens on most machines, and says nothing.
"""

from __future__ import annotations

import json
import re

from workbench.core.chat import ChatRequest, ChatResponse
from workbench.core.errors import ArgumentError
from workbench.core.json_fields import as_count, as_object, as_objects, as_text
from workbench.core.jsondata import JsonObject, without_blanks
from workbench.core.messages import attachments_of
from workbench.core.tokens import estimate_message_tokens, estimate_tokens
from workbench.protocols.dialect import attached_text
from workbench.protocols.interface import ReplyReader
from workbench.protocols.messages import parse_embedded
from workbench.protocols.quirks import Quirks

PATH = "api/chat"

_CONTEXT_QUIRK = "ollama_context="
_FITS_THE_DEFAULT = 1500  # by an estimate, which is half the truth for tables and code
_ROOM_TO_ANSWER = 2048
_SMALLEST_CONTEXT = 8192
_WORD = re.compile(r"\w{1,12}")
_OPTIONS = {
    "max_tokens": "num_predict",
    **{key: key for key in ("temperature", "top_p", "seed", "presence_penalty")},
    "frequency_penalty": "frequency_penalty",
}
_THINKING = {"none": False, "minimal": "low", "xhigh": "max", "ultra": "max"}
_TRANSLATED = {*_OPTIONS, "stop", "response_format", "reasoning", "reasoning_effort"}


def context_for(request: ChatRequest) -> int | None:
    """Return a context that holds the request and an answer, or None if the default does."""
    tools = json.dumps([tool.stored for tool in request.tools], ensure_ascii=False)
    sent = sum(map(estimate_message_tokens, request.messages)) + estimate_tokens(tools)
    if sent <= _FITS_THE_DEFAULT:
        return None
    needed = sent * 5 // 4 + max(request.settings.max_tokens or 0, _ROOM_TO_ANSWER)
    # Each new size makes Ollama load the model again, so there are few.
    return max(_SMALLEST_CONTEXT, 1 << (needed - 1).bit_length())


def given_context(extra_body: JsonObject) -> int | None:
    return as_count(as_object(extra_body.get("options")).get("num_ctx"))


def context_quirk(tokens: int) -> str:
    """Return the word by which a trace says that a request went this way."""
    return f"{_CONTEXT_QUIRK}{tokens}"


def context_in(quirks: Quirks) -> int | None:
    sizes = (q.removeprefix(_CONTEXT_QUIRK) for q in quirks if q.startswith(_CONTEXT_QUIRK))
    return next(map(int, sizes), None)


def least_tokens(request: ChatRequest) -> int:
    """Return a count below that of any tokenizer: a word is at least one token."""
    texts = [message.text for message in request.messages]
    texts += (attached_text(file) or "" for m in request.messages for file in attachments_of(m))
    return sum(len(_WORD.findall(text)) for text in texts) * 9 // 10


def native_bytes(body: bytes, context: int) -> bytes:
    return json.dumps(native_body(json.loads(body), context), ensure_ascii=False).encode()


def native_body(body: JsonObject, context: int) -> JsonObject:
    options = {"temperature": 1, "top_p": 1, "num_ctx": context}  # as its /v1 samples
    options |= {name: body[key] for key, name in _OPTIONS.items() if body.get(key) is not None}
    stop = body.get("stop")
    effort = as_object(body.get("reasoning")).get("effort") or body.get("reasoning_effort")
    wanted = as_object(body.get("response_format"))
    schema = as_object(wanted.get("json_schema")).get("schema")
    names: dict[str, str] = {}
    return {
        "truncate": False,
        **{key: value for key, value in body.items() if key not in _TRANSLATED},
        "messages": [_message(item, names) for item in as_objects(body.get("messages"))],
        "stream": bool(body.get("stream")),
        "options": options
        | without_blanks(stop=[stop] if type(stop) is str else stop)
        | as_object(body.get("options")),
        **({"think": _THINKING.get(effort, effort)} if effort else {}),
        **without_blanks(format=schema or ("json" if "json" in str(wanted.get("type")) else None)),
    }


def _message(item: JsonObject, names: dict[str, str]) -> JsonObject:
    """`names` gathers the tools' names by call id, since a result is labelled by name."""
    content = item.get("content")
    parts = as_objects(content) if type(content) is list else [{"type": "text", "text": content}]
    calls = []
    for call in as_objects(item.get("tool_calls")):
        function = as_object(call.get("function"))
        name = names[as_text(call.get("id"))] = as_text(function.get("name"))
        arguments = parse_embedded(function.get("arguments")) or {}
        calls.append({"id": call.get("id"), "function": {"name": name, "arguments": arguments}})
    texts = (as_text(part.get("text")) for part in parts if part.get("type") == "text")
    return {"role": item.get("role"), "content": "\n\n".join(texts)} | without_blanks(
        images=[_media(part) for part in parts if part.get("type") != "text"],
        thinking=item.get("reasoning"),
        tool_calls=calls,
        tool_call_id=item.get("tool_call_id"),
        tool_name=names.get(as_text(item.get("tool_call_id"))) if "tool_call_id" in item else None,
    )


def _media(part: JsonObject) -> str:
    url = as_text(as_object(part.get("image_url")).get("url") or part.get("image_url"))
    image = url.partition(";base64,")[2] if url.startswith("data:") else ""
    if data := image or as_text(as_object(part.get("input_audio")).get("data")):
        return data
    raise ArgumentError("Ollama takes only text, and images or audio that are sent as data.")


class NativeReply:
    """Hands Ollama's events to the reader of Chat Completions, as chunks."""

    def __init__(self, chunks: ReplyReader[ChatResponse]) -> None:
        self.patience: float | None = None
        self._chunks = chunks
        self._calls = 0

    def read(self, events: list[JsonObject]) -> None:
        self._chunks.read([self._chunk(event) for event in events])
        self.patience = self._chunks.patience

    def result(self, head: bytes) -> ChatResponse:
        return self._chunks.result(head)

    def _chunk(self, event: JsonObject) -> JsonObject:
        if type(message := event.get("message")) is not dict:
            return event
        calls = []
        for call in as_objects(message.get("tool_calls")):  # each comes whole
            function = as_object(call.get("function"))
            named = {key: function.get(key) for key in ("name", "arguments")}
            calls.append({"index": self._calls, "id": call.get("id"), "function": named})
            self._calls += 1
        choice = {
            "delta": without_blanks(
                content=message.get("content"), reasoning=message.get("thinking"), tool_calls=calls
            ),
            "logprobs": event.get("logprobs"),
            "finish_reason": (event.get("done_reason") or "stop") if event.get("done") else None,
        }
        usage = without_blanks(
            prompt_tokens=event.get("prompt_eval_count"), completion_tokens=event.get("eval_count")
        )
        return {"model": event.get("model"), "choices": [choice], "usage": usage}
