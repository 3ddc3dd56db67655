"""A server's reply to another program, read by the readers that our own models use."""

from __future__ import annotations

import base64
import struct
from dataclasses import replace

from workbench.core.chat import ChatRequest, ChatResponse
from workbench.core.json_fields import as_count, as_object, as_objects, as_text
from workbench.core.jsondata import Json, JsonObject
from workbench.core.payloads import EmbeddingOutput
from workbench.models.protocols import ChatSink
from workbench.models.wire.answer import AnswerBuffer
from workbench.models.wire.apis import APIS
from workbench.models.wire.failures import reported, unexpected
from workbench.models.wire.stream import DONE
from workbench.models.wire.usage import UsageTally


class _Unheard:
    def text(self, piece: str) -> None:
        pass

    def reasoning(self, piece: str) -> None:
        pass


class ChatReply:
    """Folds the events of a reply into its first choice. Its methods raise ModelError."""

    def __init__(
        self, api: str, request: ChatRequest, origin: str | None, sink: ChatSink | None = None
    ) -> None:
        self.id = ""
        self._origin = origin
        # Given the history, the reader would rename a call whose id repeats. The program won't.
        offered = ChatRequest((), request.tools)
        self._reply = APIS[api].reply(offered, AnswerBuffer(sink or _Unheard()), origin or "")

    @property
    def is_whole(self) -> bool:
        return self._reply.patience is not None

    def read(self, events: list[JsonObject]) -> None:
        for event in events:
            self.id = self.id or as_text((as_object(event.get("response")) or event).get("id"))
        self._reply.read([_first_choice(event) for event in events])

    def result(self, head: bytes) -> ChatResponse:
        response = self._reply.result(head)
        return replace(response, message=replace(response.message, origin=self._origin))


def _first_choice(event: JsonObject) -> JsonObject:
    choices = () if event is DONE else as_objects(event.get("choices"))
    first = [choice for choice in choices if not choice.get("index")]
    return event if len(first) == len(choices) else {**event, "choices": first}


def embedding_output(reply: JsonObject, head: bytes) -> EmbeddingOutput:
    """Return the output of an embedding step, or raise ModelError."""
    if error := reply.get("error"):
        raise reported(error)
    results = sorted(as_objects(reply.get("data")), key=lambda r: as_count(r.get("index")) or 0)
    vectors = [packed_vector(result.get("embedding")) for result in results]
    if not vectors or not all(vectors):
        raise unexpected(head)
    tally = UsageTally()
    tally.add(reply.get("usage"))
    return EmbeddingOutput(tally.total(), tally.cost, tuple(vectors))


def packed_vector(value: Json) -> str:
    """Return a vector as traces store it, in base64 of 32-bit floats; or nothing if it is none."""
    try:
        if type(value) is str:
            data = base64.b64decode(value, validate=True)
        else:
            data = struct.pack(f"<{len(value)}f", *value)
    except (TypeError, ValueError, OverflowError, struct.error):
        return ""
    return "" if len(data) % 4 else base64.b64encode(data).decode()
