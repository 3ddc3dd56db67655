"""What a span's attributes mean, by the GenAI conventions or by those of OpenInference."""

from __future__ import annotations

from dataclasses import dataclass, replace

from workbench.core.chat import ChatRequest, ChatResponse, Usage
from workbench.core.json_fields import as_count, as_list, as_number, as_object, as_objects, as_text
from workbench.core.jsondata import DataError, Json, JsonObject
from workbench.core.messages import AiMessage, ToolCall
from workbench.core.payloads import (
    EmbeddingInput,
    EmbeddingOutput,
    GuardrailOutput,
    ScoringInput,
    ScoringOutput,
)
from workbench.core.sources import Source
from workbench.interop.importing.instrumentations import KIND, RAW_USAGE
from workbench.interop.importing.otlp import Span, numbered
from workbench.interop.importing.span_messages import (
    read_input,
    read_output,
    tools_in_body,
    unwrapped,
)
from workbench.protocols.embeddings import packed_vector
from workbench.protocols.messages import parse_embedded, text_of
from workbench.protocols.openai_frames import request_of
from workbench.protocols.request_reader import UNKNOWN_MODEL

_KINDS = {
    "llm": "chat",
    "chat": "chat",
    "text_completion": "chat",
    "completion": "chat",
    "chat.completions": "chat",
    "responses": "chat",
    "generate_content": "chat",
    "embedding": "embedding",
    "embeddings": "embedding",
    "tool": "tool",
    "execute_tool": "tool",
    "retriever": "retrieval",
    "retrieval": "retrieval",
    "agent": "invocation",
    "evaluator": "invocation",  # so that a judge's answer is not taken for the turn's
    "invoke_agent": "invocation",
    "invoke_workflow": "invocation",
    "reranker": "reranker",
    "rerank": "reranker",
    "guardrail": "guardrail",
    "chain": "chain",
    "workflow": "chain",
    "task": "chain",
    "execute_task": "chain",
}
_KIND_KEYS = (KIND, "gen_ai.operation.name", "llm.request.type", "traceloop.span.kind")
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "completed": "stop",
    "tool_call": "tool_calls",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "safety": "content_filter",
}
_NO_CONTENT = "The span holds no messages: its instrumentation did not capture content."


@dataclass(frozen=True)
class SpanCall:
    """A chat call. `warning` says what of it the span lacks."""

    model: str
    request: ChatRequest
    response: ChatResponse
    warning: str | None

    def completed_by(self, other: SpanCall) -> SpanCall:
        """Return what two instrumentations together saw of one call."""
        first, second = (other, self) if self._worth < other._worth else (self, other)
        request = replace(
            first.request,
            tools=first.request.tools or second.request.tools,
            settings=second.request.settings | first.request.settings,
            response_format=first.request.response_format or second.request.response_format,
        )
        known = {k: v for k, v in vars(first.response).items() if v not in (None, AiMessage())}
        model = second.model if first.model == UNKNOWN_MODEL else first.model
        return SpanCall(model, request, replace(second.response, **known), first.warning)

    @property
    def _worth(self) -> tuple[bool, int]:
        return self.warning is None, len(self.request.messages)


def kind_of(span: Span) -> str | None:
    """Return the kind of step that a span stands for, `chain` for mere grouping, or None."""
    if "workbench.guardrail.stage" in span.attributes:
        return "guardrail"
    if named := [name.lower() for key in _KIND_KEYS if (name := span.text(key))]:
        return next((_KINDS[name] for name in named if name in _KINDS), None)
    keys = ("gen_ai.request.model", "gen_ai.response.model", "gen_ai.input.messages")
    if span.first(*keys) or (span.dropped and span.nested("gen_ai.prompt")):
        return "chat"
    return "tool" if span.text("gen_ai.tool.name") else None


def conversation_of(span: Span) -> str:
    return span.text("gen_ai.conversation.id", "session.id")


def read_call(span: Span) -> SpanCall:
    body, reply = (parse_embedded(span.first(key)) for key in ("input.value", "output.value"))
    reply = as_object(reply)
    parameters = {
        **as_object(as_object(body).get("config")),
        **as_object(body),
        **as_object(parse_embedded(span.first("llm.invocation_parameters"))),
        **{name: parse_embedded(value) for name, value in span.nested("gen_ai.request").items()},
    }
    parameters["tools"] = _tools(span, tools_in_body(body)) or parameters.get("tools")
    if schema := as_object(parse_embedded(span.first("ai.schema"))):
        described = {"name": span.text("ai.schema.name") or "answer", "schema": schema}
        parameters["response_format"] = {"type": "json_schema", "json_schema": described}
    elif span.text("gen_ai.output.type") == "json":
        parameters.setdefault("response_format", {"type": "json_object"})
    answered_by = span.text("gen_ai.response.model", "llm.model_name")
    answered_by = answered_by or as_text(reply.get("model"))
    model = as_text(parameters.get("model")) or answered_by or UNKNOWN_MODEL
    try:
        messages, warning = read_input(span, is_call=True)
        warning = warning or (None if messages else _NO_CONTENT)
    except DataError as error:  # most often an attribute that was cut at a length limit
        messages, warning = (), f"The span's messages cannot be read: {error}."
    try:
        answer = read_output(span, is_call=True) or AiMessage()
    except DataError as error:
        answer, warning = AiMessage(), warning or f"The span's answer cannot be read: {error}."
    cost = as_number(span.first("llm.cost.total", "gen_ai.usage.cost", "workbench.cost"))
    response = ChatResponse(
        answer,
        _finish_reason(span, answer, reply),
        _usage(span),
        answered_by or None,
        cost if cost is not None and 0 <= cost < 1e9 else None,
        id=span.text("gen_ai.response.id")
        or as_text(reply.get("usage") and reply.get("id"))
        or None,
    )
    return SpanCall(model, request_of(messages, parameters), response, warning)


def read_tool(span: Span) -> tuple[ToolCall, str | None]:
    """Return the call that a tool's span ran, and its result if the span holds one."""
    name = span.text("gen_ai.tool.name", "tool.name") or span.name.removeprefix("execute_tool ")
    id = span.text("gen_ai.tool.call.id", "tool.id", "tool_call.id")
    result = span.first("gen_ai.tool.call.result", "output.value")
    arguments = span.first("gen_ai.tool.call.arguments", "input.value")
    wrapper, given = as_object(parse_embedded(result)), as_object(parse_embedded(arguments))
    if "input_str" in given:  # OpenLLMetry's record of LangChain's callback
        arguments = given.get("inputs") or given["input_str"]
        result = wrapper.get("output", result)
    elif given.keys() == {"args", "kwargs"} and not given["args"]:  # a decorator's
        arguments = given["kwargs"]
    if "tool_call_id" in (message := as_object(unwrapped(parse_embedded(result)))):  # LangChain's
        id, result = id or as_text(message["tool_call_id"]), message.get("content")
    return ToolCall(id, name, text_of(arguments)), None if result is None else text_of(result)


def read_retrieval(span: Span) -> tuple[str, tuple[Source, ...]]:
    listed = parse_embedded(span.first("gen_ai.retrieval.documents", "output.value"))
    listed = as_object(listed).get("documents", listed)
    sources = _documents(span, "retrieval.documents") or tuple(map(_source, as_list(listed)))
    query = span.first("gen_ai.retrieval.query.text", "input.value")
    return text_of(as_object(parse_embedded(query)).get("query", query)), sources


def read_reranking(span: Span) -> tuple[ScoringInput, ScoringOutput, tuple[Source, ...]]:
    """Return the input and the output of a scoring step, and the passages that were kept."""
    model = span.text("reranker.model_name", "gen_ai.request.model") or span.name
    texts = tuple(source.text for source in _documents(span, "reranker.input_documents"))
    kept = _documents(span, "reranker.output_documents")
    known = {source.text: source.score for source in kept if source.score is not None}
    scores = tuple(known[text] for text in texts) if texts and {*texts} <= {*known} else None
    input = ScoringInput(model, span.text("reranker.query"), texts)
    return input, ScoringOutput(_usage(span), scores=scores), kept


def read_verdict(span: Span) -> GuardrailOutput:
    """No convention names a guardrail's outcome, so one that is not plain is left blank."""
    said = span.first("output.value")
    fields = as_object(parse_embedded(said)) | span.nested("guardrail")
    word = as_text(fields.get("outcome", said)).strip().lower()
    passed = {"pass": True, "passed": True, "fail": False, "failed": False}.get(word)
    for key in ("passed", "validation_passed", "triggered", "tripwire_triggered", "flagged"):
        if type(fields.get(key)) is bool:
            passed = fields[key] == key.endswith("passed")
    outcome = {True: "pass", False: "fail", None: ""}[passed]
    return GuardrailOutput(
        span.text("workbench.guardrail.outcome") or outcome, text_of(said) or None
    )


def read_embedding(span: Span) -> tuple[EmbeddingInput, EmbeddingOutput]:
    """Return the input and the output of an embedding step."""
    items = [as_object(i.get("embedding")) for i in numbered(span.nested("embedding.embeddings"))]
    model = span.text("gen_ai.request.model", "embedding.model_name", "llm.model_name")
    texts = [as_text(item["text"]) for item in items if "text" in item]
    texts = texts or [as_text(i.get("content")) for i in numbered(span.nested("gen_ai.prompt"))]
    vectors = [packed_vector(parse_embedded(item.get("vector"))) for item in items]
    output = EmbeddingOutput(
        _usage(span), vectors=tuple(vectors) if all(vectors) and vectors else None
    )
    return EmbeddingInput(model or UNKNOWN_MODEL, tuple(texts)), output


def _documents(span: Span, prefix: str) -> tuple[Source, ...]:
    return tuple(_source(item.get("document")) for item in numbered(span.nested(prefix)))


def _source(given: Json) -> Source:
    document = as_object(unwrapped(given))
    metadata = as_object(parse_embedded(document.get("metadata")))
    name = as_text(metadata.get("source")) or text_of(document.get("id"))
    texts = (document.get(key) for key in ("content", "page_content", "pageContent", "text"))
    text = as_text(next(filter(None, texts), given))
    return Source(text, name, as_number(document.get("score")), metadata=metadata)


def _tools(span: Span, in_body: list[JsonObject]) -> list[JsonObject]:
    schemas = [
        as_object(item.get("tool")).get("json_schema")
        for item in numbered(span.nested("llm.tools"))
    ]
    defined = as_list(parse_embedded(span.first("gen_ai.tool.definitions")))
    older = numbered(span.nested("llm.request.functions"))
    own = as_object(parse_embedded(span.first("model_request_parameters")))  # pydantic-ai's
    offered = [*as_list(own.get("function_tools")), *as_list(own.get("output_tools"))]
    found = (span.dropped and in_body) or schemas or defined or older or in_body
    tools = as_objects(list(map(parse_embedded, found or offered)))
    return [
        {"parameters": tool.get("inputSchema") or tool.get("parameters_json_schema"), **tool}
        for tool in tools
    ]


def _finish_reason(span: Span, answer: AiMessage, reply: JsonObject) -> str | None:
    given = parse_embedded(span.first("gen_ai.response.finish_reasons", "llm.finish_reason"))
    choices = as_objects(parse_embedded(span.first("gen_ai.output.messages")))
    choices += numbered(span.nested("gen_ai.completion")) + as_objects(reply.get("choices"))
    choices += [fields for name, fields in span.events if name == "gen_ai.choice"]
    found = [
        *(given if type(given) is list else [given]),
        *(c.get("finish_reason") for c in choices),
        reply.get("stop_reason"),
    ]
    reason = next(filter(None, map(as_text, found)), "").lower().replace("-", "_")
    reason = _FINISH_REASONS.get(reason, reason)
    return "tool_calls" if answer.tool_calls and reason in ("", "stop") else reason or None


def _usage(span: Span) -> Usage | None:
    def count(*names: str) -> int | None:
        prefixes = ("gen_ai.usage", "llm.token_count", "llm.usage")
        return as_count(span.first(*(f"{p}.{name}" for name in names for p in prefixes)))

    sent = count("input_tokens", "prompt_tokens", "prompt")
    received = count("output_tokens", "completion_tokens", "completion")
    if sent is None or received is None:
        reply = as_object(parse_embedded(span.first("output.value")))
        told = reply.get("usage") or as_object(reply.get("llm_output")).get("token_usage")
        raw = _raw_usage(as_object(parse_embedded(span.first(RAW_USAGE)) or told))
        if raw or sent is received:
            return raw
    cached = count("cache_read.input_tokens", "prompt_details.cache_read")
    reasoning = count("reasoning.output_tokens", "completion_details.reasoning")
    written = count("cache_creation.input_tokens", "prompt_details.cache_write")
    return Usage(sent or 0, received or 0, cached, reasoning, written or None)


def _raw_usage(usage: JsonObject) -> Usage | None:
    """Read a provider's own counts, or Langfuse's.

    OpenAI's nested details are parts of its counts. Anthropic's and Langfuse's flat ones add up.
    """
    flat = {key: n for key, value in usage.items() if (n := as_count(value)) is not None}
    nested = {k: as_count(v) for details in usage.values() for k, v in as_object(details).items()}

    def total(inclusive: str, word: str) -> int | None:
        parts = [n for key, n in flat.items() if word in key]
        return flat.get(inclusive, sum(parts) if parts else None)

    def part(*words: str) -> int | None:
        counts = (flat | nested).items()
        return next(
            (n for key, n in counts if n is not None and any(w in key for w in words)), None
        )

    sent, received = total("prompt_tokens", "input"), total("completion_tokens", "output")
    if sent is None and received is None:
        return None
    cached, written = part("cached", "cache_read"), part("cache_creation", "cache_write")
    return Usage(sent or 0, received or 0, cached, part("reasoning"), written or None)
