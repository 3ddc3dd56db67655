"""The body of a request to Chat Completions, Responses or embeddings, made neutral."""

from __future__ import annotations

import json

from workbench.core.chat import ChatRequest, ChatSettings, ResponseFormat, ToolSpec
from workbench.core.json_fields import as_count, as_number, as_object, as_objects, as_text
from workbench.core.jsondata import DataError, Json, JsonObject
from workbench.core.messages import AiMessage, Message, SystemMessage
from workbench.core.payloads import EmbeddingInput
from workbench.interop.importing.messages import parse_embedded, read_messages, text_of

UNKNOWN_MODEL = "unknown"
_REMEMBERED = 10_000


class RequestReader:
    """Remembers answers, because a Responses request may only point at its history."""

    def __init__(self) -> None:
        self._histories: dict[str, tuple[Message, ...]] = {}

    def read(self, body: JsonObject, origin: str | None = None) -> ChatRequest:
        key = "messages" if "messages" in body else "input"
        items = body.get(key, [])
        if type(items) is str and key == "input":
            items = [{"role": "user", "content": items}]
        earlier = self._histories.get(as_text(body.get("previous_response_id")))
        earlier = earlier or self._histories.get(_conversation(body), ())
        try:
            messages = read_messages(items, after=earlier, origin=origin)
        except DataError as error:
            raise error.within(key) from None
        return request_of((*_instructions(body), *messages), body)

    def remember(self, body: JsonObject, request: ChatRequest, id: str, answer: AiMessage) -> None:
        history = (*request.messages[len(_instructions(body)) :], answer)
        for key in filter(None, (id, _conversation(body))):
            self._histories.pop(key, None)
            self._histories[key] = history
        while len(self._histories) > _REMEMBERED:
            del self._histories[next(iter(self._histories))]


def model_of(body: JsonObject) -> str:
    return as_text(body.get("model")) or UNKNOWN_MODEL


def request_of(messages: tuple[Message, ...], parameters: JsonObject) -> ChatRequest:
    """Return a request with the tools, settings and format in `parameters`, of either API."""
    tools = map(_tool, as_objects(parameters.get("tools") or parameters.get("functions")))
    return ChatRequest(
        messages, tuple(filter(None, tools)), _settings(parameters), _format(parameters)
    )


def is_function(tool: JsonObject) -> bool:
    """Tell a program's tools from those that the server runs, such as its web search."""
    return _tool(tool) is not None


def embedding_input(body: JsonObject) -> EmbeddingInput:
    """Return the input of an embedding step. Texts that come as token numbers become JSON."""
    given = body.get("input")
    is_one = type(given) is not list or (given and type(given[0]) is int)
    texts = [
        text if type(text) is str else json.dumps(text)
        for text in ([given] if is_one else given or ())
    ]
    return EmbeddingInput(model_of(body), tuple(texts), as_count(body.get("dimensions")))


def _instructions(body: JsonObject) -> tuple[Message, ...]:
    text = text_of(body.get("instructions") or body.get("system"))
    return (SystemMessage(text),) if text else ()


def _conversation(body: JsonObject) -> str:
    given = body.get("conversation")
    return as_text(given) or as_text(as_object(given).get("id"))


def _tool(tool: JsonObject) -> ToolSpec | None:
    function = as_object(tool.get("function")) or as_object(tool.get("custom")) or tool
    if not (name := as_text(function.get("name"))):
        return None
    spec = name, as_text(function.get("description"))
    schema = as_object(parse_embedded(function.get("parameters") or function.get("input_schema")))
    return ToolSpec(*spec, schema) if schema else ToolSpec(*spec)


def _settings(body: JsonObject) -> ChatSettings:
    limits = (body.get(key) for key in ("max_completion_tokens", "max_output_tokens", "max_tokens"))
    stop = body.get("stop") or body.get("stop_sequences")
    stops = stop if type(stop) is list else [stop]
    effort = body.get("reasoning_effort") or as_object(body.get("reasoning")).get("effort")
    top = as_count(body.get("top_logprobs"))
    return ChatSettings(
        temperature=as_number(body.get("temperature")),
        top_p=as_number(body.get("top_p")),
        max_tokens=as_count(next(filter(None, limits), None)),
        presence_penalty=as_number(body.get("presence_penalty")),
        frequency_penalty=as_number(body.get("frequency_penalty")),
        stop_sequences=tuple(filter(None, map(as_text, stops))) or None,
        seed=body["seed"] if type(body.get("seed")) is int else None,
        user=as_text(body.get("user")) or None,
        reasoning_effort=as_text(effort) or None,
        tool_choice=_tool_choice(body.get("tool_choice")),
        top_logprobs=0 if top is None and body.get("logprobs") is True else top,
    )


def _tool_choice(choice: Json) -> str | None:
    """A neutral request cannot name the tool that must be called, only that one must."""
    if type(choice) is dict:
        mode = as_object(choice.get("allowed_tools")).get("mode") or choice.get("mode")
        choice = mode or choice.get("type") or "required"
    if not choice:
        return None
    return str(choice) if choice in ("auto", "none") else "required"


def _format(body: JsonObject) -> ResponseFormat | None:
    wanted = as_object(body.get("response_format") or as_object(body.get("text")).get("format"))
    if wanted.get("type") not in ("json_object", "json_schema"):
        return None
    named = as_object(wanted.get("json_schema")) or wanted
    return ResponseFormat(
        as_object(named.get("schema")) or None, as_text(named.get("name")) or "answer"
    )
