"""generateContent behind the interface."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import parse_qs

from workbench.core.chat import ChatRequest, ChatResponse
from workbench.core.json_fields import as_text, as_texts
from workbench.core.jsondata import Json, JsonObject
from workbench.core.messages import Message
from workbench.protocols import quirks
from workbench.protocols.answer import AnswerBuffer
from workbench.protocols.dialect import Dialect
from workbench.protocols.failures import AttemptError
from workbench.protocols.gemini import addresses, frames, refusals, reply_writer, settings
from workbench.protocols.gemini import request as writing
from workbench.protocols.gemini.chunks import chunks_in
from workbench.protocols.gemini.fields import fields, key_in
from workbench.protocols.gemini.history import read_contents
from workbench.protocols.gemini.reply import GeminiReply
from workbench.protocols.google_errors import STATUS_NAMES, classify_google_error
from workbench.protocols.interface import Addressed, HostedTool, WireProtocol

_REPLY_KEYS = frozenset({"candidates", "promptFeedback", "usageMetadata"})


class GenerateContent(WireProtocol):
    name = "gemini"
    title = "Gemini"
    history_key = "contents"
    content_keys = ("tools", "systemInstruction", "system_instruction")
    history_pointers = ("cachedContent", "cached_content")
    tool_settings = frames.TOOL_SETTINGS
    uncompared_keys = frozenset({"model", "labels", "store"})

    def path(self, base_url: str, model: str, stream: bool) -> str:
        return addresses.generation_path(base_url, model, stream)

    def models_path(self, base_url: str) -> str:
        return addresses.versioned(base_url, "models?pageSize=1000")

    def root(self, base_url: str) -> str:
        return addresses.root(base_url)

    def headers(self, key: str | None) -> dict[str, str]:
        if key and key.startswith("ya29."):  # an OAuth token, as gcloud prints for Vertex AI
            return super().headers(key)
        return {"x-goog-api-key": key} if key else {}

    def serves(self, path: str) -> bool:
        return addresses.is_generation(path)

    def addressed(self, path: str, body: JsonObject) -> Addressed:
        model, stream = addresses.read_path(path)
        return Addressed(model or addresses.bare_model(as_text(body.get("model"))), stream)

    def is_request(self, body: JsonObject) -> bool:
        return "contents" in body

    def is_reply(self, event: JsonObject) -> bool:
        first = fields(next(chunks_in([event]), None))
        return "choices" not in first and not _REPLY_KEYS.isdisjoint(first)

    def parameters(self, request: ChatRequest, dialect: Dialect, stream: bool) -> JsonObject:
        return settings.parameters(request, dialect)

    def losses(self, request: ChatRequest, dialect: Dialect) -> Iterable[tuple[str, str]]:
        return settings.losses(request, dialect)

    def content(
        self, request: ChatRequest, dialect: Dialect
    ) -> tuple[JsonObject, Sequence[Message]]:
        return writing.content(request)

    def items(self, run: Sequence[Message], dialect: Dialect, keep_ids: bool) -> list[JsonObject]:
        return writing.contents(run, dialect)  # Gemini takes any other server's ids

    def patched(self, sent: JsonObject, before: JsonObject, after: JsonObject) -> JsonObject:
        return frames.patched(sent, before, after)

    def key_in(self, holder: JsonObject, name: str) -> str:
        return key_in(holder, name)

    def usual_spelling(self, frame: JsonObject) -> JsonObject:
        return frames.usual_spelling(frame)

    def read_frame(self, frame: JsonObject) -> ChatRequest:
        return frames.read_frame(frame)

    def read_history(
        self, items: Json, after: tuple[Message, ...], origin: str | None
    ) -> tuple[Message, ...]:
        return read_contents(self.name, items, after, origin)

    def hosted_tools(self, frame: JsonObject) -> list[HostedTool]:
        return frames.hosted_tools(frame)

    def without_hosted_tools(self, frame: JsonObject) -> JsonObject:
        return frames.without_hosted_tools(frame)

    def forced_tools(self, frame: JsonObject) -> list[str]:
        return list(as_texts(settings.calling_config(frame).get("allowedFunctionNames")))

    def reader(self, request: ChatRequest, answer: AnswerBuffer, origin: str) -> GeminiReply:
        return GeminiReply(request, answer, origin)

    def ends_stream(self, event: JsonObject) -> bool:
        return False  # no event marks the end, so a client reads until the reply closes

    def classify(self, error: AttemptError) -> None:
        classify_google_error(error)

    def adaptations(
        self,
        error: AttemptError,
        request: ChatRequest,
        parameters: JsonObject,
        known: quirks.Quirks,
    ) -> list[quirks.Adaptation]:
        return refusals.adaptations(error, known)

    def write_reply(self, response: ChatResponse) -> JsonObject:
        return reply_writer.reply_of(response)

    def join_stream(self, events: Sequence[JsonObject]) -> JsonObject:
        return reply_writer.joined(events)

    def split_reply(
        self, whole: JsonObject, pieces: Sequence[str], frame: JsonObject
    ) -> Iterator[JsonObject]:
        return reply_writer.chunks(whole, pieces)

    def encode_stream(
        self, events: Iterable[JsonObject], query: str
    ) -> tuple[str, Iterable[bytes]]:
        asked = parse_qs(query)
        if "sse" in asked.get("alt", asked.get("$alt", ())):
            return "text/event-stream", reply_writer.as_events(events)
        return "application/json", reply_writer.as_array(events)

    def error_body(self, message: str, code: str, status: int) -> JsonObject:
        name = STATUS_NAMES.get(status, "UNKNOWN")
        return {"error": {"code": status, "message": message, "status": name}}
