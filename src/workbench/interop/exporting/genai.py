"""A step in the words of OpenTelemetry's GenAI conventions."""

from __future__ import annotations

from collections.abc import Iterable
from urllib.parse import urlsplit

from workbench.core.chat import ChatRequest, Usage
from workbench.core.events import Started
from workbench.core.invocation import Invocation, ToolExecution
from workbench.core.jsondata import Json, JsonObject, without_blanks
from workbench.core.messages import AiMessage, Attachment, Message, ToolMessage, UserMessage
from workbench.core.payloads import ChatInput, EmbeddingInput
from workbench.core.steps import (
    ChatStep,
    EmbeddingStep,
    GuardrailStep,
    HttpStep,
    InvocationStep,
    ModelStep,
    PromptStep,
    RetrievalStep,
    Step,
    ToolStep,
)
from workbench.models.presets import provider_at
from workbench.protocols.messages import parse_embedded
from workbench.traces.jsontext import READABLE, write_json

OPERATIONS = {
    "invocation": "invoke_agent",
    "chat": "chat",
    "embedding": "embeddings",
    "tool": "execute_tool",
    "retrieval": "retrieval",
}
_SETTINGS = (
    "temperature",
    "top_p",
    "max_tokens",
    "presence_penalty",
    "frequency_penalty",
    "stop_sequences",
    "seed",
)
_PROVIDERS = {"azure": "azure.ai.openai", "gemini": "gcp.gemini", "mistral": "mistral_ai"}


def span_name(start: Started) -> str:
    given = start.input
    subject = given.model if isinstance(given, ChatInput | EmbeddingInput) else start.name
    return f"{OPERATIONS.get(start.kind, start.kind)} {subject or ''}".strip()


def attributes(step: Step) -> JsonObject:
    """Return what says nothing of what was asked or answered."""
    usage = step.usage or Usage(0, 0)
    common = {
        "gen_ai.operation.name": OPERATIONS.get(step.kind),
        "gen_ai.conversation.id": Invocation(step.root).input.conversation,
        "gen_ai.request.model": step.input.model if isinstance(step, ModelStep) else None,
        "gen_ai.response.time_to_first_chunk": step.seconds_to_first_token,
        "gen_ai.usage.input_tokens": step.usage and usage.input_tokens,
        "gen_ai.usage.output_tokens": step.usage and usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
        "error.type": step.error and step.error.code,
        "workbench.step": step.id,
        "workbench.status": step.status if step.end else "interrupted",
        "workbench.cost": step.cost,
        "workbench.reused": step.reused or None,
    }
    return without_blanks(**(common | _own_attributes(step)))


def _own_attributes(step: Step) -> JsonObject:
    match step:
        case InvocationStep():
            return {"gen_ai.agent.name": step.name, "gen_ai.request.model": step.input.model}
        case ToolStep():
            return {
                "gen_ai.tool.name": step.name,
                "gen_ai.tool.call.id": step.input.call_id,
                "gen_ai.tool.type": "function",
            }
        case GuardrailStep():
            return {
                "workbench.guardrail.stage": step.input.stage,
                "workbench.guardrail.outcome": step.output.outcome or None,
            }
        case HttpStep():
            return {
                "http.request.method": step.input.method,
                "http.response.status_code": step.output.status,
                "url.full": step.input.url,
            }
        case EmbeddingStep():
            return _server(step)
        case ChatStep(request=request, response=response):
            settings, reason = request.settings.as_json(), response and response.finish_reason
            return {
                **_server(step),
                **{f"gen_ai.request.{name}": settings.get(name) for name in _SETTINGS},
                "gen_ai.output.type": "json" if request.response_format else None,
                "gen_ai.response.id": response and response.id,
                "gen_ai.response.model": response and response.model,
                "gen_ai.response.finish_reasons": [reason] if reason else None,
                "workbench.purpose": step.name or None,
            }
    return {}


def content_attributes(step: Step) -> JsonObject:
    """Return the messages, arguments, results and sources, as JSON text."""
    found: JsonObject = {}
    match step:
        case ChatStep(request=request, response=response):
            found["gen_ai.input.messages"] = _messages(request.messages)
            found["gen_ai.tool.definitions"] = _tools(request)
            if response:
                found["gen_ai.output.messages"] = _answer(response.message, response.finish_reason)
        case InvocationStep():
            for prompt in step.children_of(PromptStep)[:1]:
                found["gen_ai.input.messages"] = _messages(prompt.output.messages)
            for answer in step.output.messages[:1]:
                found["gen_ai.output.messages"] = _answer(answer, None)
        case ToolStep():
            execution = ToolExecution.of(step)
            found["gen_ai.tool.call.arguments"] = execution.arguments
            found["gen_ai.tool.call.result"] = None if step.error else execution.result
        case RetrievalStep():
            found["gen_ai.retrieval.query.text"] = step.input.query
            found["gen_ai.retrieval.documents"] = [
                without_blanks(id=source.location, score=source.score, content=source.text)
                for source in step.output.sources
            ]
    return {key: as_attribute_text(value) for key, value in without_blanks(**found).items()}


def as_attribute_text(value: Json) -> str:
    return value if isinstance(value, str) else write_json(value, READABLE)


def _server(step: Step) -> JsonObject:
    """The conventions call any server `openai` that is known only to speak OpenAI's API."""
    urls = [attempt.input.url for attempt in step.children_of(HttpStep)]
    try:
        address = urlsplit(urls[-1] if urls else "")
        host, port = address.hostname, address.port
    except ValueError:
        host = port = None
    provider = (host and provider_at(urls[-1])) or "openai"
    return {
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider) if urls else "workbench",
        "server.address": host,
        "server.port": port,
    }


def _tools(request: ChatRequest) -> list[JsonObject]:
    return [
        {
            "type": "function",
            "name": t.name,
            "description": t.description,
            "parameters": t.parameters,
        }
        for t in request.tools
    ]


def _answer(message: Message, reason: str | None) -> list[JsonObject]:
    reason = "tool_call" if reason == "tool_calls" else reason or "stop"
    return [{**_messages([message])[0], "finish_reason": reason}]


def _messages(messages: Iterable[Message]) -> list[JsonObject]:
    return [{"role": message.role, "parts": _parts(message)} for message in messages]


def _parts(message: Message) -> list[JsonObject]:
    if isinstance(message, ToolMessage):
        return [{"type": "tool_call_response", "id": message.call_id, "response": message.text}]
    parts: list[JsonObject] = [{"type": "text", "content": message.text}] if message.text else []
    if isinstance(message, UserMessage):
        parts += map(_attachment, message.attachments)
    elif isinstance(message, AiMessage):
        if message.reasoning:
            parts.insert(0, {"type": "reasoning", "content": message.reasoning})
        parts += (
            {
                "type": "tool_call",
                "id": c.id,
                "name": c.name,
                "arguments": parse_embedded(c.arguments),
            }
            for c in message.tool_calls
        )
    return parts


def _attachment(attachment: Attachment) -> JsonObject:
    """Its bytes stay behind, since collectors refuse spans of that size."""
    kind = {"mime_type": attachment.media_type, "modality": attachment.media_type.partition("/")[0]}
    if attachment.url:
        return {"type": "uri", **kind, "uri": attachment.url}
    return {"type": "file", **kind, "file_id": attachment.name or "attachment"}
