"""What each instrumentation calls things, put into the words that `conventions` reads.

Those are the attributes of the GenAI conventions, and OpenInference's kinds, inputs and outputs.
"""

from __future__ import annotations

import json
import re

from workbench.core.json_fields import as_list, as_object, as_objects, as_text
from workbench.core.jsondata import Json, JsonObject
from workbench.interop.importing.otlp import Span, failure_of
from workbench.protocols.messages import parse_embedded

KIND = "openinference.span.kind"
RAW_USAGE = "gen_ai.usage.raw"
_EVENTS_OF_ATTRIBUTES = (
    "gen_ai.client.inference.operation.details",
    "gen_ai.content.prompt",
    "gen_ai.content.completion",
)
_SYNONYMS = {
    "input.value": (
        "langfuse.observation.input",
        "request_data",  # Logfire
        "tool_arguments",  # pydantic-ai
        "traceloop.entity.input",
        "gcp.vertex.agent.tool_call_args",
        "gcp.vertex.agent.llm_request",
        "ai.prompt.messages",
        "ai.prompt",
    ),
    "output.value": (
        "langfuse.observation.output",
        "response_data",
        "tool_response",
        "final_result",
        "traceloop.entity.output",
        "gcp.vertex.agent.tool_response",
        "gcp.vertex.agent.llm_response",
    ),
    "llm.model_name": ("langfuse.observation.model.name",),
    "llm.invocation_parameters": ("langfuse.observation.model.parameters",),
    "llm.cost.total": ("operation.cost",),
    RAW_USAGE: ("langfuse.observation.usage_details",),
    "session.id": (
        "langfuse.session.id",
        "traceloop.association.properties.session_id",
        "traceloop.association.properties.thread_id",
        "ai.telemetry.metadata.sessionId",
    ),
    "agent.name": ("agent_name", "ai.telemetry.functionId", "traceloop.entity.name"),
    "tool.name": ("ai.toolCall.name", "traceloop.entity.name"),
    "tool.id": ("ai.toolCall.id", "traceloop.association.properties.lc_tool_call_id"),
    "gen_ai.tool.call.arguments": ("ai.toolCall.args", "ai.toolCall.input"),
    "gen_ai.request.model": ("ai.model.id",),
    "gen_ai.request.temperature": ("ai.settings.temperature",),
    "gen_ai.request.top_p": ("ai.settings.topP",),
    "gen_ai.request.max_tokens": ("ai.settings.maxOutputTokens", "ai.settings.maxTokens"),
    "gen_ai.request.seed": ("ai.settings.seed",),
    "gen_ai.request.tool_choice": ("ai.prompt.toolChoice",),
    "gen_ai.tool.definitions": ("ai.prompt.tools",),
    "gen_ai.response.model": ("ai.response.model",),
    "gen_ai.response.id": ("ai.response.id",),
    "gen_ai.response.finish_reasons": (
        "ai.response.finishReason",
        "ai.finishReason",
        "anthropic.message.stop_reason",
    ),
    "gen_ai.usage.input_tokens": (
        "ai.usage.inputTokens",
        "ai.usage.promptTokens",
        "ai.usage.tokens",
    ),
    "gen_ai.usage.output_tokens": ("ai.usage.outputTokens", "ai.usage.completionTokens"),
    "gen_ai.usage.cache_read.input_tokens": (
        "ai.usage.inputTokenDetails.cacheReadTokens",
        "ai.usage.cachedInputTokens",
        "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.details.cache_read_tokens",
    ),
    "gen_ai.usage.cache_creation.input_tokens": (
        "ai.usage.inputTokenDetails.cacheWriteTokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.details.cache_write_tokens",
    ),
    "gen_ai.usage.reasoning.output_tokens": (
        "ai.usage.outputTokenDetails.reasoningTokens",
        "ai.usage.reasoningTokens",
        "gen_ai.usage.reasoning_tokens",
        "gen_ai.usage.details.reasoning_tokens",
    ),
}
_VERCEL_KINDS = {
    r"ai\.\w+\.do(Generate|Stream)": "llm",
    r"ai\.(generate|stream)(Text|Object)": "agent",
    r"ai\.toolCall": "tool",
    r"ai\.\w+\.doEmbed": "embedding",
    r"ai\..*": "chain",
}
# Langfuse and OpenLIT write these where the program set nothing.
_FILLED_IN = {"top_p": 1, "frequency_penalty": 0, "presence_penalty": 0, "temperature": 1}


def translate(span: Span) -> None:
    """Add the conventional attributes that a span has under other names."""
    attributes = span.attributes
    for event in as_objects(parse_embedded(span.first("events"))):  # Logfire's older form
        span.events.append((as_text(event.get("event.name")), event))
    for name, fields in span.events:
        if name in _EVENTS_OF_ATTRIBUTES:
            attributes.update(fields)
    for key, synonyms in _SYNONYMS.items():
        if key not in attributes and (value := span.first(*synonyms)) is not None:
            attributes[key] = value
    if operation := span.text("ai.operationId"):
        _vercel(span, operation)
    if kind := span.text("langfuse.observation.type"):
        _langfuse(span, kind)
    if span.scope.startswith("logfire") or "logfire.msg" in attributes:
        _logfire(span)
    if span.scope.startswith("openlit") or span.text("telemetry.sdk.name") == "openlit":
        for name, value in (_FILLED_IN | {"seed": 0}).items():
            if attributes.get(f"gen_ai.request.{name}") == value:
                del attributes[f"gen_ai.request.{name}"]
        if attributes.get("gen_ai.usage.cost") == 0:  # it knows no price
            del attributes["gen_ai.usage.cost"]


def _vercel(span: Span, operation: str) -> None:
    attributes = span.attributes
    kinds = (kind for pattern, kind in _VERCEL_KINDS.items() if re.fullmatch(pattern, operation))
    attributes[KIND] = next(kinds, "chain")
    answer = {
        "content": span.first("ai.response.text", "ai.response.object", "ai.result.text"),
        "toolCalls": span.first("ai.response.toolCalls", "ai.result.toolCalls"),
        "reasoning": span.first("ai.response.reasoning"),
    }
    if any(answer.values()):
        attributes["gen_ai.output.messages"] = [{"role": "assistant", **answer}]
    if (result := span.first("ai.toolCall.result", "ai.toolCall.output")) is not None:
        attributes["gen_ai.tool.call.result"] = _decoded(result)
    if "Object" in operation:
        attributes.setdefault("gen_ai.output.type", "json")
    for field, key in (("text", "ai.values"), ("vector", "ai.embeddings")):
        for number, value in enumerate(as_list(parse_embedded(span.first(key)))):
            plain = _decoded(value) if field == "text" else parse_embedded(value)
            attributes[f"embedding.embeddings.{number}.embedding.{field}"] = plain


def _langfuse(span: Span, kind: str) -> None:
    attributes = span.attributes
    if not span.text(KIND, "gen_ai.operation.name") and kind != "event":
        names_model = span.text("llm.model_name") and kind not in ("embedding", "agent", "chain")
        usual = {"generation": "llm", "span": "chain"}.get(kind, kind)
        attributes[KIND] = "llm" if names_model else usual
    parameters = _object(span, "llm.invocation_parameters")
    if "Infinity" in (parameters.get("max_tokens"), parameters.get("max_completion_tokens")) or (
        span.name.startswith("OpenAI-")
    ):
        kept = {k: v for k, v in parameters.items() if _FILLED_IN.get(k, "Infinity") != v}
        attributes["llm.invocation_parameters"] = kept
    if cost := _object(span, "langfuse.observation.cost_details").get("total"):
        attributes.setdefault("llm.cost.total", cost)
    if span.text("langfuse.observation.level") == "ERROR" and not span.error:
        span.error = failure_of(span.text("langfuse.observation.status_message"), {}, {})


def _logfire(span: Span) -> None:
    attributes, template = span.attributes, span.text("logfire.msg_template") or span.name
    if template.startswith("Function: "):  # of the OpenAI Agents SDK
        named = {"tool.name": "name", "input.value": "input", "output.value": "output"}
        attributes |= {KIND: "tool", **{key: span.first(own) for key, own in named.items()}}
    elif template.startswith("Agent run: ") or template.endswith("agent run"):
        attributes |= {KIND: "agent", "agent.name": span.text("agent.name", "name")}
    elif not span.text("gen_ai.operation.name") and _object(span, "request_data").get("model"):
        attributes[KIND] = "embedding" if template.startswith("Embedding") else "llm"
    reply = _object(span, "response_data")
    if "combined_chunk_content" in reply:
        reply = {"message": {"role": "assistant", "content": reply["combined_chunk_content"]}}
    if "anthropic" in span.scope:  # it wraps each call's arguments
        for call in as_objects(as_object(reply.get("message")).get("tool_calls")):
            function = as_object(call.get("function"))
            if list(arguments := as_object(parse_embedded(function.get("arguments")))) == ["input"]:
                function["arguments"] = arguments["input"]
    if reply:
        attributes["output.value"] = reply


def _object(span: Span, key: str) -> JsonObject:
    return as_object(parse_embedded(span.first(key)))


def _decoded(value: Json) -> Json:
    """The Vercel AI SDK writes even a string as JSON."""
    try:
        return json.loads(value) if as_text(value).startswith('"') else value
    except ValueError:
        return value
