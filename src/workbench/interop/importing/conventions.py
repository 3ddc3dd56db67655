"""What a span's attributes mean, by the GenAI conventions or by those of OpenInference."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.core.chat import ChatRequest, ChatResponse, Usage
from workbench.core.json_fields import as_count, as_number, as_object, as_objects, as_text
from workbench.core.jsondata import DataError, Json, JsonObject
from workbench.core.messages import AiMessage, Message, SystemMessage, ToolCall
from workbench.core.payloads import EmbeddingInput, EmbeddingOutput
from workbench.core.sources import Source
from workbench.interop.importing.otlp import Span, numbered
from workbench.protocols.embeddings import packed_vector
from workbench.protocols.messages import parse_embedded, read_messages, text_of
from workbench.protocols.openai_frames import request_of
from workbench.protocols.reading import UNKNOWN_MODEL

_KINDS = {
    "llm": "chat",
    "chat": "chat",
    "text_completion": "chat",
    "generate_content": "chat",
    "embedding": "embedding",
    "embeddings": "embedding",
    "tool": "tool",
    "execute_tool": "tool",
    "retriever": "retrieval",
    "retrieval": "retrieval",
    "agent": "invocation",
    "invoke_agent": "invocation",
    "invoke_workflow": "invocation",
    "chain": "chain",
}
_DETAILS_EVENT = "gen_ai.client.inference.operation.details"
_MESSAGE_EVENTS = {
    f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")
}
_FINISH_REASONS = {"end_turn": "stop", "tool_call": "tool_calls", "max_tokens": "length"}
_NO_CONTENT = "The span holds no messages: its instrumentation did not capture content."


@dataclass(frozen=True)
class SpanCall:
    """A chat call. `warning` says what of it the span lacks."""

    model: str
    request: ChatRequest
    response: ChatResponse
    warning: str | None


def kind_of(span: Span) -> str | None:
    """Return the kind of step that a span stands for, `chain` for mere grouping, or None."""
    named = span.text("openinference.span.kind", "gen_ai.operation.name", "llm.request.type")
    if not named and span.text("gen_ai.request.model"):
        return "chat"
    return _KINDS.get(named.lower())


def conversation_of(span: Span) -> str:
    return span.text("gen_ai.conversation.id", "session.id")


def read_call(span: Span) -> SpanCall:
    for name, fields in span.events:
        if name == _DETAILS_EVENT:
            span.attributes.update(fields)
    parameters = as_object(parse_embedded(span.first("llm.invocation_parameters")))
    parameters = {**parameters, **span.nested("gen_ai.request")}
    parameters["tools"] = _tools(span) or parameters.get("tools")
    if span.text("gen_ai.output.type") == "json":
        parameters.setdefault("response_format", {"type": "json_object"})
    answered_by = span.text("gen_ai.response.model", "llm.model_name")
    model = as_text(parameters.get("model")) or answered_by or UNKNOWN_MODEL
    try:
        messages, answer = read_input(span), read_output(span)
        warning = None if messages else _NO_CONTENT
    except DataError as error:  # most often an attribute that was cut at a length limit
        messages, answer, warning = (), None, f"The span's messages cannot be read: {error}."
    answer = answer or AiMessage()
    cost = as_number(span.first("llm.cost.total", "gen_ai.usage.cost", "workbench.cost"))
    response = ChatResponse(
        answer,
        _finish_reason(span, answer),
        _usage(span),
        answered_by or None,
        cost if cost is not None and 0 <= cost < 1e9 else None,
    )
    return SpanCall(model, request_of(messages, parameters), response, warning)


def read_input(span: Span) -> tuple[Message, ...]:
    told = [
        {"role": _MESSAGE_EVENTS[name], **_event_fields(fields)}
        for name, fields in span.events
        if name in _MESSAGE_EVENTS
    ]
    items = _listed(span, "gen_ai.input.messages") or _flattened(span, "llm.input_messages")
    items = items or _flattened(span, "gen_ai.prompt") or told
    instructions = text_of(parse_embedded(span.first("gen_ai.system_instructions")))
    return read_messages(items, after=(SystemMessage(instructions),) if instructions else ())


def read_output(span: Span) -> AiMessage | None:
    told = [as_object(parse_embedded(choice.get("message"))) for choice in _choice_events(span)]
    choices = _listed(span, "gen_ai.output.messages")[:1]
    # OpenInference lists the items of a Responses answer as messages of their own.
    items = choices or _flattened(span, "llm.output_messages")
    items = items or _flattened(span, "gen_ai.completion")[:1] or told[:1]
    read = read_messages([{**item, "role": "assistant"} for item in as_objects(items)])
    pieces = [piece for piece in read if isinstance(piece, AiMessage)]
    if not pieces:
        return None
    return AiMessage(
        next((piece.text for piece in pieces if piece.text), ""),
        tuple(call for piece in pieces for call in piece.tool_calls),
        next((piece.reasoning for piece in pieces if piece.reasoning), None),
    )


def read_tool(span: Span) -> tuple[ToolCall, str | None]:
    """Return the call that a tool's span ran, and its result if the span holds one."""
    name = span.text("gen_ai.tool.name", "tool.name") or span.name.removeprefix("execute_tool ")
    id = span.text("gen_ai.tool.call.id", "tool.id", "tool_call.id")
    result = span.first("gen_ai.tool.call.result", "output.value")
    wrapper = as_object(parse_embedded(result))
    if "tool_call_id" in (message := as_object(wrapper.get("data")) or wrapper):  # LangChain's
        id, result = id or as_text(message["tool_call_id"]), message.get("content")
    arguments = text_of(span.first("gen_ai.tool.call.arguments", "input.value"))
    return ToolCall(id, name, arguments), None if result is None else text_of(result)


def read_retrieval(span: Span) -> tuple[str, tuple[Source, ...]]:
    documents = as_objects(parse_embedded(span.first("gen_ai.retrieval.documents"))) or [
        as_object(item.get("document")) for item in numbered(span.nested("retrieval.documents"))
    ]
    return span.text("gen_ai.retrieval.query.text", "input.value"), tuple(map(_source, documents))


def read_embedding(span: Span) -> tuple[EmbeddingInput, EmbeddingOutput]:
    """Return the input and the output of an embedding step."""
    items = [as_object(i.get("embedding")) for i in numbered(span.nested("embedding.embeddings"))]
    model = span.text("gen_ai.request.model", "embedding.model_name", "llm.model_name")
    texts = [as_text(item["text"]) for item in items if "text" in item]
    vectors = [packed_vector(item.get("vector")) for item in items]
    output = EmbeddingOutput(
        _usage(span), vectors=tuple(vectors) if all(vectors) and vectors else None
    )
    return EmbeddingInput(model or UNKNOWN_MODEL, tuple(texts)), output


def _source(document: JsonObject) -> Source:
    metadata = as_object(parse_embedded(document.get("metadata")))
    name = as_text(metadata.get("source")) or text_of(document.get("id"))
    score = as_number(document.get("score"))
    return Source(as_text(document.get("content")), name, score, metadata=metadata)


def _listed(span: Span, key: str) -> list[Json]:
    items = parse_embedded(span.first(key)) or []
    if type(items) is not list:
        raise DataError("is not a whole JSON list", key)
    return items


def _flattened(span: Span, prefix: str) -> list[Json]:
    """Gather messages that are spread over attributes such as `PREFIX.0.message.role`."""
    messages = []
    for item in numbered(span.nested(prefix)):
        message = {"role": "user", **(as_object(item.get("message")) or item)}
        calls = numbered(message.get("tool_calls"))
        message["tool_calls"] = [as_object(call.get("tool_call")) or call for call in calls]
        if name := message.get("function_call_name"):
            arguments = message.get("function_call_arguments_json")
            message["function_call"] = {"name": name, "arguments": arguments}
        if parts := numbered(message.get("contents")):
            message["content"] = [_part(as_object(part.get("message_content"))) for part in parts]
        messages.append(message)
    return messages


def _part(part: JsonObject) -> JsonObject:
    if image := as_object(as_object(part.get("image")).get("image")):
        return {"type": "image", "url": image.get("url")}
    return {"type": "text", **part}


def _event_fields(fields: JsonObject) -> JsonObject:
    return {**fields, "tool_calls": parse_embedded(fields.get("tool_calls"))}


def _choice_events(span: Span) -> list[JsonObject]:
    return [fields for name, fields in span.events if name == "gen_ai.choice"]


def _tools(span: Span) -> list[Json]:
    schemas = [
        as_object(item.get("tool")).get("json_schema")
        for item in numbered(span.nested("llm.tools"))
    ]
    defined = as_objects(parse_embedded(span.first("gen_ai.tool.definitions")))
    older = numbered(span.nested("llm.request.functions"))
    return [*map(parse_embedded, schemas)] or defined or older


def _finish_reason(span: Span, answer: AiMessage) -> str | None:
    given = span.first("gen_ai.response.finish_reasons", "llm.finish_reason")
    choices = as_objects(parse_embedded(span.first("gen_ai.output.messages")))
    choices += numbered(span.nested("gen_ai.completion"))
    found = [
        *(given if type(given) is list else [given]),
        *(c.get("finish_reason") for c in choices),
    ]
    reason = next(filter(None, map(as_text, found)), "").lower()
    reason = _FINISH_REASONS.get(reason, reason)
    return "tool_calls" if answer.tool_calls and reason in ("", "stop") else reason or None


def _usage(span: Span) -> Usage | None:
    def count(*names: str) -> int | None:
        keys = [f"{p}.{name}" for name in names for p in ("gen_ai.usage", "llm.token_count")]
        return as_count(span.first(*keys))

    sent = count("input_tokens", "prompt_tokens", "prompt")
    received = count("output_tokens", "completion_tokens", "completion")
    if sent is None and received is None:
        return None
    cached = count("cache_read.input_tokens", "prompt_details.cache_read")
    reasoning = count("reasoning.output_tokens", "completion_details.reasoning")
    written = count("cache_creation.input_tokens", "prompt_details.cache_write")
    return Usage(sent or 0, received or 0, cached, reasoning, written or None)
