"""Anthropic Messages behind the interface."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from workbench.core.chat import ChatRequest, ChatResponse
from workbench.core.json_fields import as_object, as_text
from workbench.core.jsondata import Json, JsonObject
from workbench.core.messages import Message
from workbench.protocols import quirks
from workbench.protocols.answer import AnswerBuffer
from workbench.protocols.anthropic import history, refusals, request_reader
from workbench.protocols.anthropic import request as writing
from workbench.protocols.anthropic.events import MessageBuilder, events_of
from workbench.protocols.anthropic.reply import MessagesReply, message_of
from workbench.protocols.dialect import Dialect
from workbench.protocols.failures import AttemptError
from workbench.protocols.interface import Addressed, HostedTool, WireProtocol
from workbench.protocols.stream import DONE

_VERSION = "/v1"
_ERROR_TYPES = {
    400: "invalid_request_error",
    404: "not_found_error",
    401: "authentication_error",
    403: "permission_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class AnthropicMessages(WireProtocol):
    name = request_reader.API
    title = "Anthropic Messages"
    history_key = "messages"
    content_keys = ("system", "tools")
    tool_settings = ("tool_choice",)
    uncompared_keys = frozenset({"stream", "metadata", "diagnostics"})
    feature_headers = ("anthropic-beta",)

    def path(self, base_url: str, model: str, stream: bool) -> str:
        return _versioned(base_url, "messages")

    def models_path(self, base_url: str) -> str:
        return _versioned(base_url, "models?limit=1000")

    def root(self, base_url: str) -> str:
        return base_url.removesuffix(_VERSION)

    def headers(self, key: str | None) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})

    def serves(self, path: str) -> bool:
        return path == "/messages" or path.endswith("/v1/messages")  # not those of a thread

    def addressed(self, path: str, body: JsonObject) -> Addressed:
        return Addressed(as_text(body.get("model")), bool(body.get("stream")))

    def is_request(self, body: JsonObject) -> bool:
        return request_reader.is_request(body)

    def is_reply(self, event: JsonObject) -> bool:
        match event.get("type"):
            case "message":  # Responses has items of this type
                return "stop_reason" in event or "usage" in event
            case "error":
                return type(event.get("error")) is dict and "sequence_number" not in event
            case kind:
                return bool(kind == "message_start")

    def parameters(self, request: ChatRequest, dialect: Dialect, stream: bool) -> JsonObject:
        return writing.parameters(request, dialect, stream)

    def content(
        self, request: ChatRequest, dialect: Dialect
    ) -> tuple[JsonObject, Sequence[Message]]:
        return writing.content(request, dialect)

    def items(self, run: Sequence[Message], dialect: Dialect, keep_ids: bool) -> list[JsonObject]:
        return history.items(run, dialect)

    def losses(self, request: ChatRequest, dialect: Dialect) -> Iterator[tuple[str, str]]:
        return writing.losses(request, dialect)

    def patched(self, sent: JsonObject, before: JsonObject, after: JsonObject) -> JsonObject:
        body = super().patched(sent, before, after)
        if "thinking" in after and before.get("thinking") != after["thinking"]:
            body = body | {"thinking": after["thinking"]}  # each of its types has other keys
        return body

    def usual_spelling(self, frame: JsonObject) -> JsonObject:
        usual = dict(frame)
        if wanted := usual.pop("output_format", None):
            usual["output_config"] = as_object(frame.get("output_config")) | {"format": wanted}
        return usual

    def read_frame(self, frame: JsonObject) -> ChatRequest:
        return request_reader.read_frame(frame)

    def read_history(
        self, items: Json, after: tuple[Message, ...], origin: str | None
    ) -> tuple[Message, ...]:
        return request_reader.read_history(items, after, origin)

    def hosted_tools(self, frame: JsonObject) -> list[HostedTool]:
        return request_reader.hosted_tools(frame)

    def without_hosted_tools(self, frame: JsonObject) -> JsonObject:
        kept = {key: value for key, value in frame.items() if key != "mcp_servers"}
        return self._keeping_tools(kept, request_reader.is_custom)

    def forced_tools(self, frame: JsonObject) -> list[str]:
        name = as_text(as_object(frame.get("tool_choice")).get("name"))
        return [name] if name else []

    def reader(self, request: ChatRequest, answer: AnswerBuffer, origin: str) -> MessagesReply:
        return MessagesReply(request, answer, origin)

    def ends_stream(self, event: JsonObject) -> bool:
        return event.get("type") == "message_stop"

    def classify(self, error: AttemptError) -> None:
        refusals.classify(error)

    def adaptations(
        self,
        error: AttemptError,
        request: ChatRequest,
        parameters: JsonObject,
        known: quirks.Quirks,
    ) -> list[quirks.Adaptation]:
        return refusals.adaptations(error, request, parameters, known)

    def write_reply(self, response: ChatResponse) -> JsonObject:
        return message_of(response)

    def join_stream(self, events: Sequence[JsonObject]) -> JsonObject:
        builder = MessageBuilder()
        for event in events:
            builder.add(event)
        return builder.message()

    def split_reply(
        self, whole: JsonObject, pieces: Sequence[str], frame: JsonObject
    ) -> Iterator[JsonObject]:
        return events_of(whole, pieces)

    def encode_event(self, event: JsonObject) -> bytes:
        """The SDK goes by an event's name, and passes over one that has none."""
        if event is DONE:  # which the import puts after a list of events
            return b""
        name = "error" if event.get("error") else "".join(as_text(event.get("type")).split())
        return f"event: {name}\n".encode(errors="replace") + super().encode_event(event)

    def error_body(self, message: str, code: str, status: int) -> JsonObject:
        kind = _ERROR_TYPES.get(status, "api_error")
        return {"type": "error", "error": {"type": kind, "message": message, "code": code}}


def _versioned(base_url: str, path: str) -> str:
    return path if base_url.endswith(_VERSION) else f"v1/{path}"
