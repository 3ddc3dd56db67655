"""A server's reply to another program, read by the readers that our own models use."""

from __future__ import annotations

from codecs import BOM_UTF8
from dataclasses import replace
from itertools import islice

from workbench.core.chat import ChatRequest, ChatResponse, ChatSink
from workbench.core.jsondata import JsonObject
from workbench.core.messages import AiMessage
from workbench.core.payloads import HttpOutput
from workbench.core.secrets import redact
from workbench.core.verbatim import VerbatimBody
from workbench.models.protocols import NO_SINK
from workbench.protocols import stored_replies
from workbench.protocols.answer import AnswerBuffer
from workbench.protocols.interface import WireProtocol


class ChatReply:
    """Folds the events of a reply into its first choice. Its methods raise ModelError."""

    def __init__(
        self, protocol: WireProtocol, request: ChatRequest, sink: ChatSink = NO_SINK
    ) -> None:
        sent = request.verbatim or VerbatimBody(protocol.name, {})
        self._protocol, self._request = protocol, request
        self._origin = sent.origin
        self._events: list[JsonObject] = []
        # Given the history, the reader would rename a call whose id repeats. The program won't.
        # It needs only the last answer, whose hosted calls may get their results in this one.
        answers = (each for each in reversed(request.messages) if isinstance(each, AiMessage))
        last = tuple(replace(a, tool_calls=()) if a.tool_calls else a for a in islice(answers, 1))
        offered = ChatRequest(last, request.tools, verbatim=sent)
        self._reply = protocol.reader(offered, AnswerBuffer(sink), sent.origin or "")

    @property
    def is_whole(self) -> bool:
        return self._reply.patience is not None

    def read(self, events: list[JsonObject]) -> None:
        self._events += events
        self._reply.read(events)

    def result(self, head: bytes) -> ChatResponse:
        response = self._reply.result(head)
        spelt = "".join([item.token for item in response.logprobs])
        if spelt and redact(spelt) != spelt:  # token by token, a key would not be recognised
            response, self._events = replace(response, logprobs=()), []
        if response.message.origin == self._origin:
            return response
        return replace(response, message=replace(response.message, origin=self._origin))

    def whole_result(self, head: bytes) -> ChatResponse:
        """Like `result`, for a stream that was taken up midway and so lacks its first pieces."""
        if self._is_one_value(head):
            return self.result(head)
        whole = ChatReply(self._protocol, self._request)
        whole.read([self._protocol.join_stream(self._events)])
        return whole.result(b"{}")

    def whole(self, head: bytes) -> JsonObject | None:
        """Return the reply in its protocol's own words, as if it had not been streamed."""
        if self._is_one_value(head):
            return self._events[0]
        return self._protocol.join_stream(self._events) if self._events else None

    def kept(self, status: int | None, head: bytes, response: ChatResponse | None) -> HttpOutput:
        """Return what the program read, since the neutral answer is only a part of that."""
        known, events = stored_replies.reply_values(self._request, response), self._events
        if not events:
            return HttpOutput(status)
        if self._is_one_value(head):
            return HttpOutput(status, reply=stored_replies.pack_reply(events[0], known))
        return HttpOutput(status, stream=stored_replies.pack_stream(events, known))

    def _is_one_value(self, head: bytes) -> bool:
        return len(self._events) == 1 and head.removeprefix(BOM_UTF8).lstrip().startswith(b"{")
