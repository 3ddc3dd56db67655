"""Responses behind the interface."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from workbench.core.chat import ChatRequest, ChatResponse
from workbench.core.json_fields import as_object, as_text
from workbench.core.jsondata import Json, JsonObject, without_blanks
from workbench.core.messages import Message
from workbench.protocols.answer import AnswerBuffer
from workbench.protocols.dialect import Dialect
from workbench.protocols.openai_frames import OpenAiProtocol, system_in_frame
from workbench.protocols.openai_responses import reply_writer
from workbench.protocols.openai_responses import request as writing
from workbench.protocols.openai_responses.reply import ENDINGS, ResponsesReply, is_in_background
from workbench.protocols.stream import DONE

_POLL = re.compile(r"GET .*/responses/([^/]+)|POST .*/responses/([^/]+)/cancel")


class Responses(OpenAiProtocol):
    name = "responses"
    title = "Responses"
    history_key = "input"
    history_pointers = ("previous_response_id", "conversation")

    def path(self, base_url: str, model: str, stream: bool) -> str:
        return "responses"

    def serves(self, path: str) -> bool:
        return path.endswith("/responses")

    def is_request(self, body: JsonObject) -> bool:
        return "input" in body and "model" in body and "messages" not in body

    def is_reply(self, event: JsonObject) -> bool:
        is_whole = event.get("object") == "response" or type(event.get("output")) is list
        return is_whole or as_text(event.get("type")).startswith("response.")

    def parameters(self, request: ChatRequest, dialect: Dialect, stream: bool) -> JsonObject:
        return {"model": dialect.model, **writing.parameters(request, dialect, stream)}

    def content(
        self, request: ChatRequest, dialect: Dialect
    ) -> tuple[JsonObject, Sequence[Message]]:
        frame, history = system_in_frame(request)
        return frame | without_blanks(tools=list(map(writing.tool, request.tools))), history

    def items(self, run: Sequence[Message], dialect: Dialect, keep_ids: bool) -> list[JsonObject]:
        return [item for message in run for item in writing.items(message, dialect, keep_ids)]

    def read_history(
        self, items: Json, after: tuple[Message, ...], origin: str | None
    ) -> tuple[Message, ...]:
        listed = [{"role": "user", "content": items}] if type(items) is str else items
        return super().read_history(listed, after, origin)

    def written_to(self, frame: JsonObject) -> str | None:
        given = frame.get("conversation")
        return as_text(given) or as_text(as_object(given).get("id")) or None

    def reader(self, request: ChatRequest, answer: AnswerBuffer, origin: str) -> ResponsesReply:
        return ResponsesReply(request, answer, origin)

    def ends_stream(self, event: JsonObject) -> bool:
        return event is DONE or event.get("type") in ENDINGS

    def background_id(self, event: JsonObject) -> str | None:
        response = as_object(event.get("response")) or event
        return as_text(response.get("id")) or None if is_in_background(response) else None

    def polled(self, method: str, path: str) -> str | None:
        found = _POLL.fullmatch(f"{method} {path}")
        return found[1] or found[2] if found else None

    def write_reply(self, response: ChatResponse) -> JsonObject:
        return reply_writer.response_of(response)

    def join_stream(self, events: Sequence[JsonObject]) -> JsonObject:
        return reply_writer.joined(events)

    def split_reply(
        self, whole: JsonObject, pieces: Sequence[str], frame: JsonObject
    ) -> Iterator[JsonObject]:
        # The SDK's stream helper reads the tools of the response.
        return reply_writer.response_events({"tools": frame.get("tools") or [], **whole}, pieces)

    def encode_event(self, event: JsonObject) -> bytes:
        if event is DONE:
            return b"data: [DONE]\n\n"
        if list(event) == ["error"] and as_object(event["error"]).get("type") == "error":
            event = event["error"]  # as it was before the stream's reader wrapped it
        kind = as_text(event.get("type"))
        name = f"event: {kind}\n" if kind and kind.isprintable() else ""
        return name.encode() + super().encode_event(event)
