"""Chat Completions behind the interface."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from workbench.core.chat import ChatRequest, ChatResponse
from workbench.core.jsondata import JsonObject, without_blanks
from workbench.core.messages import Message
from workbench.protocols.answer import AnswerBuffer
from workbench.protocols.dialect import Dialect
from workbench.protocols.openai_chat import reply_writer
from workbench.protocols.openai_chat import request as writing
from workbench.protocols.openai_chat.reply import CompletionsReply
from workbench.protocols.openai_frames import OpenAiProtocol, system_in_frame
from workbench.protocols.stream import DONE


class ChatCompletions(OpenAiProtocol):
    name = "chat"
    title = "Chat Completions"
    history_key = "messages"
    uncompared_keys = OpenAiProtocol.uncompared_keys | {"store"}

    def path(self, base_url: str, model: str, stream: bool) -> str:
        return "chat/completions"

    def serves(self, path: str) -> bool:
        return path.endswith("/chat/completions")

    def is_request(self, body: JsonObject) -> bool:
        return "messages" in body

    def is_reply(self, event: JsonObject) -> bool:
        return "choices" in event

    def parameters(self, request: ChatRequest, dialect: Dialect, stream: bool) -> JsonObject:
        return {"model": dialect.model, **writing.parameters(request, dialect, stream)}

    def content(
        self, request: ChatRequest, dialect: Dialect
    ) -> tuple[JsonObject, Sequence[Message]]:
        frame, history = system_in_frame(request)
        tools = [writing.tool(spec) for spec in request.tools]
        if request.verbatim and request.verbatim.body.get("functions"):  # their older form
            return frame | without_blanks(functions=[tool["function"] for tool in tools]), history
        return frame | without_blanks(tools=tools), history

    def items(self, run: Sequence[Message], dialect: Dialect, keep_ids: bool) -> list[JsonObject]:
        written = [item for message in run for item in writing.items(message, dialect, keep_ids)]
        return written + writing.attached_to_results(run)

    def reader(self, request: ChatRequest, answer: AnswerBuffer, origin: str) -> CompletionsReply:
        return CompletionsReply(request, answer, origin)

    def ends_stream(self, event: JsonObject) -> bool:
        return event is DONE

    def write_reply(self, response: ChatResponse) -> JsonObject:
        return reply_writer.completion_of(response)

    def join_stream(self, events: Sequence[JsonObject]) -> JsonObject:
        return reply_writer.joined(events)

    def split_reply(
        self, whole: JsonObject, pieces: Sequence[str], frame: JsonObject
    ) -> Iterator[JsonObject]:
        return reply_writer.chunks(whole, pieces, frame)

    def encode_event(self, event: JsonObject) -> bytes:
        return b"data: [DONE]\n\n" if event is DONE else super().encode_event(event)
